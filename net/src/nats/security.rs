//! The credentials and the TLS settings of a connection to NATS.

use std::path::PathBuf;

use async_nats::ConnectOptions;
use muster_proto::Refusal;
use percent_encoding::percent_decode_str;

use super::Server;
use crate::{read_setting, tls};

/// How muster and a NATS server prove to each other who they are, beside what the server's address says.
pub struct Security {
    /// A PEM file with the authority that signed the server's certificate. With it, TLS is required.
    pub authority: Option<PathBuf>,
    /// The certificate to show to a server that asks for one.
    pub client_certificate: Option<ClientCertificate>,
    /// A `.creds` file, or a file with an NKey's seed.
    pub credentials_file: Option<PathBuf>,
    /// Whether a server that is not on loopback may be one that checks no credentials.
    pub allows_open_server: bool,
}

/// The PEM files of a TLS client certificate.
pub struct ClientCertificate {
    /// The file with the certificate.
    pub certificate: PathBuf,
    /// The file with its private key.
    pub key: PathBuf,
}

impl Security {
    /// Whether `server` is refused unless it checks a password, a token or a key.
    pub(super) fn requires_login(&self, server: &Server) -> bool {
        !self.allows_open_server && self.client_certificate.is_none() && !server.is_on_loopback()
    }

    pub(super) fn has_login(&self, server: &Server) -> bool {
        self.credentials_file.is_some() || server.login().is_some()
    }

    /// Reads the files, and returns the options for one try to connect.
    pub(super) fn options(&self, server: &Server) -> Result<ConnectOptions, Refusal> {
        self.add_tls(self.credentials(server)?, server)
    }

    fn credentials(&self, server: &Server) -> Result<ConnectOptions, Refusal> {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let options = match server.login() {
            Some((user, Some(password))) => {
                ConnectOptions::new().user_and_password(decoded(user), decoded(password))
            }
            Some((token, None)) => ConnectOptions::new().token(decoded(token)),
            None => ConnectOptions::new(),
        };
        let Some(path) = &self.credentials_file else {
            return Ok(options);
        };
        let text = read_setting(path, "credentials for NATS")?;
        if text.starts_with("SU") {
            return Ok(options.nkey(text));
        }
        options.credentials(&(text + "\n")).map_err(|error| {
            Refusal::bad_input(
                format!("{} holds no credentials: {error}", path.display()),
                "name a .creds file, or one with an NKey's seed",
            )
        })
    }

    fn add_tls(
        &self,
        mut options: ConnectOptions,
        server: &Server,
    ) -> Result<ConnectOptions, Refusal> {
        if let Some(pin) = server.pin {
            return Ok(options.tls_client_config(tls::pinned(pin, server.key_listener())?));
        }
        // Each file is read here first, so that the refusal names the one that is missing.
        if let Some(authority) = &self.authority {
            read_setting(authority, "PEM in it")?;
            options = options
                .require_tls(true)
                .add_root_certificates(authority.clone());
        }
        if let Some(ClientCertificate { certificate, key }) = &self.client_certificate {
            read_setting(certificate, "PEM in it")?;
            read_setting(key, "PEM in it")?;
            options = options
                .require_tls(true)
                .add_client_certificate(certificate.clone(), key.clone());
        }
        Ok(options)
    }
}
