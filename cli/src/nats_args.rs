//! The flags with which a coordinator or a worker connects to NATS.

use std::path::PathBuf;

use muster_net::nats::{ClientCertificate, Security};
use muster_proto::subjects::Subjects;

/// The flags that name the pool on NATS, and give credentials and certificates for it.
#[derive(clap::Args)]
#[command(next_help_heading = "NATS")]
pub struct NatsArgs {
    /// The pool's name on NATS, where several share one server
    #[arg(
        long,
        env = "MUSTER_POOL",
        default_value = "default",
        value_name = "NAME"
    )]
    pub pool: Subjects,
    /// The authority that signed the server's certificate, as PEM. It makes TLS a must
    #[arg(long, env = "MUSTER_NATS_CA", value_name = "FILE")]
    nats_ca: Option<PathBuf>,
    /// A client certificate, for a server that asks for one
    #[arg(
        long,
        env = "MUSTER_NATS_CERT",
        value_name = "FILE",
        requires = "nats_key"
    )]
    nats_cert: Option<PathBuf>,
    /// The key of that certificate
    #[arg(
        long,
        env = "MUSTER_NATS_KEY",
        value_name = "FILE",
        requires = "nats_cert"
    )]
    nats_key: Option<PathBuf>,
    /// A .creds file, or a file that holds an NKey's seed
    #[arg(long, env = "MUSTER_NATS_CREDS", value_name = "FILE")]
    nats_creds: Option<PathBuf>,
    /// Allow a NATS server off loopback that asks for no credentials
    #[arg(long)]
    insecure: bool,
}

impl NatsArgs {
    /// Returns the files with which anyone could connect as this process does.
    pub fn credential_files(&self) -> Vec<PathBuf> {
        self.nats_key
            .iter()
            .chain(&self.nats_creds)
            .cloned()
            .collect()
    }

    /// Returns the credentials and the TLS settings that the flags give.
    pub fn security(&self) -> Security {
        let certificate_and_key = self.nats_cert.clone().zip(self.nats_key.clone());
        Security {
            authority: self.nats_ca.clone(),
            client_certificate: certificate_and_key
                .map(|(certificate, key)| ClientCertificate { certificate, key }),
            credentials_file: self.nats_creds.clone(),
            allows_open_server: self.insecure,
        }
    }
}
