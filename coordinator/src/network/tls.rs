//! Provides the pool's self-signed certificate, and sets up TLS for the HTTP API.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use muster_proto::{Hash, Refusal, disk};
use rcgen::{CertificateParams, DnType, KeyPair, PublicKeyData};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::storage::home::{Home, TLS_CERT, TLS_KEY};

/// A certificate and its key, as PEM files.
#[derive(Clone)]
pub struct Files {
    /// The certificate, with its chain.
    pub cert: PathBuf,
    /// The private key.
    pub key: PathBuf,
}

/// A certificate that the pool has signed itself.
pub struct Identity {
    /// Where it is kept.
    pub files: Files,
    /// The hash of its public key.
    pub pin: Hash,
}

impl Identity {
    /// The key is made once. The certificate is made at each start, for the names that the machine
    /// has then; its subject and key stay, so copies of an earlier one still vouch for it.
    pub fn of(home: &Home, host: &str) -> anyhow::Result<Identity> {
        let files = Files {
            cert: home.folder.join(TLS_CERT),
            key: home.folder.join(TLS_KEY),
        };
        if !files.key.exists() {
            disk::write_durably(&files.key, KeyPair::generate()?.serialize_pem().as_bytes())?;
        }
        let key = KeyPair::from_pem(&std::fs::read_to_string(&files.key)?).with_context(|| {
            format!(
                "{} is damaged: remove it, and invite the workers again",
                files.key.display()
            )
        })?;
        let mut names = ["localhost", "127.0.0.1", "::1"]
            .map(str::to_owned)
            .to_vec();
        names.extend(
            (host.is_ascii() && !names.iter().any(|name| name == host)).then(|| host.to_owned()),
        );
        let mut params = CertificateParams::new(names)?;
        let pin = Hash::of(&key.subject_public_key_info());
        params
            .distinguished_name
            .push(DnType::CommonName, format!("muster pool {pin:.12}"));
        disk::write_durably(&files.cert, params.self_signed(&key)?.pem().as_bytes())?;
        Ok(Identity { files, pin })
    }
}

#[allow(
    deprecated,
    reason = "it lacks post-quantum key exchange, but the other provider is a large C library"
)]
/// The cryptography that all of TLS here uses.
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// Reads a certificate and its key, for a server.
pub fn acceptor(Files { cert, key }: &Files) -> Result<TlsAcceptor, Refusal> {
    let unusable = |path: &Path, why: String| {
        let remedy = "give the certificate, with its chain, and its unencrypted key as PEM files";
        Refusal::bad_input(
            format!("cannot use {} for TLS: {why}", path.display()),
            remedy,
        )
    };
    let chain = CertificateDer::pem_file_iter(cert).and_then(Iterator::collect);
    let chain: Vec<_> = chain.map_err(|error| unusable(cert, error.to_string()))?;
    let private =
        PrivateKeyDer::from_pem_file(key).map_err(|error| unusable(key, error.to_string()))?;
    acceptor_with(chain, private).map_err(|error| unusable(cert, error.to_string()))
}

/// Makes a certificate for `name` whose key is never stored. Returns it as PEM, with its acceptor.
pub(crate) fn for_one_start(name: &str) -> anyhow::Result<(String, TlsAcceptor)> {
    let key = KeyPair::generate()?;
    let certificate = CertificateParams::new([name.to_owned()])?.self_signed(&key)?;
    let private = PrivateKeyDer::from_pem_slice(key.serialize_pem().as_bytes())?;
    let acceptor = acceptor_with(vec![certificate.der().clone()], private)?;
    Ok((certificate.pem(), acceptor))
}

fn acceptor_with(
    chain: Vec<CertificateDer<'static>>,
    private: PrivateKeyDer<'static>,
) -> Result<TlsAcceptor, rustls::Error> {
    let config = rustls::ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, private)?;
    Ok(Arc::new(config).into())
}
