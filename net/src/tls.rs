//! Builds the TLS settings of clients. For HTTPS they trust certificate authorities. For an invite they trust only
//! one pinned public key.

use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use muster_proto::{Hash, Refusal};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

#[allow(
    deprecated,
    reason = "it lacks post-quantum key exchange, but the other provider is a large C library"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Refusal> {
    let unreadable = |why: String| {
        Refusal::bad_input(
            format!("cannot read a certificate from {}: {why}", path.display()),
            "name a PEM file",
        )
    };
    let certificates = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .map_err(|error| unreadable(error.to_string()))?;
    if certificates.is_empty() {
        return Err(unreadable("it has none".to_owned()));
    }
    Ok(certificates)
}

/// Returns TLS settings for HTTPS that trust the certificates in `file`, or else the system's authorities.
pub fn for_https(file: Option<&Path>) -> Result<TlsConfig, Refusal> {
    let roots = match file {
        Some(path) => read_certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    Ok(trusting(&roots))
}

/// Returns TLS settings for HTTPS that trust only the certificates in `pem`.
pub(crate) fn trusting_pem(pem: &str) -> TlsConfig {
    let roots = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten();
    trusting(&roots.collect::<Vec<_>>())
}

fn trusting(roots: &[CertificateDer<'_>]) -> TlsConfig {
    let roots: Vec<_> = roots
        .iter()
        .map(|der| Certificate::from_der(der).to_owned())
        .collect();
    TlsConfig::builder()
        .root_certs(RootCerts::Specific(Arc::new(roots)))
        .unversioned_rustls_crypto_provider(provider())
        .build()
}

/// Returns the certificates of a PEM file, without any key that it holds too.
pub(crate) fn certificates_as_pem(path: &Path) -> Result<String, Refusal> {
    let mut pem = String::new();
    for certificate in read_certificates(path)? {
        let encoded = BASE64_STANDARD.encode(certificate);
        pem += &format!("-----BEGIN CERTIFICATE-----\n{encoded}\n-----END CERTIFICATE-----\n");
    }
    Ok(pem)
}

/// Returns TLS settings that trust whoever proves to have the public key with this hash, under any name.
/// `on_key` is told of each server whether it has that key.
pub(crate) fn pinned(
    pin: Hash,
    on_key: impl Fn(bool) + Send + Sync + 'static,
) -> Result<ClientConfig, Refusal> {
    let provider = provider();
    let verifier = Arc::new(Pinned {
        pin,
        on_key: Box::new(on_key),
        algorithms: provider.signature_verification_algorithms,
    });
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder =
        builder.map_err(|error| Refusal::bad_input(error.to_string(), "rebuild muster"))?;
    Ok(builder
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth())
}

/// A verifier that knows a server by the hash of its public key.
struct Pinned {
    pin: Hash,
    on_key: Box<dyn Fn(bool) + Send + Sync>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl std::fmt::Debug for Pinned {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Pinned({})", self.pin)
    }
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        cert: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let public_key = ParsedCertificate::try_from(cert)?.subject_public_key_info();
        let has_the_key = Hash::of(&public_key) == self.pin;
        (self.on_key)(has_the_key);
        if has_the_key {
            Ok(ServerCertVerified::assertion())
        } else {
            Err(CertificateError::ApplicationVerificationFailure.into())
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, cert, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, cert, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
