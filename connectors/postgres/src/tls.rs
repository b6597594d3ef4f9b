//! Configures TLS, with libpq's meanings of `sslmode`.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use veilflow_connectors::tls::certificates;
use veilflow_connectors::{Error, Result};

use crate::settings::Settings;

fn mode(settings: &Settings) -> &str {
    settings.get("sslmode").unwrap_or(if settings.get("sslrootcert") == Some("system") {
        "verify-full"
    } else {
        "prefer"
    })
}

/// The TLS modes to try, in order.
pub fn attempts(settings: &Settings) -> &'static [SslMode] {
    match mode(settings) {
        "disable" => &[SslMode::Disable],
        "allow" => &[SslMode::Disable, SslMode::Require],
        "prefer" => &[SslMode::Prefer, SslMode::Disable],
        _ => &[SslMode::Require],
    }
}

/// `attempt` is the mode that has worked for the other sessions.
pub fn for_replication(settings: &Settings, attempt: SslMode) -> pgwire_replication::TlsConfig {
    use pgwire_replication::SslMode as ReplicationSslMode;
    veilflow_connectors::tls::choose_provider();
    let mut config = pgwire_replication::TlsConfig::default();
    let file = |name, default_path| settings.file(name, default_path).filter(|path| path.exists());
    config.ca_pem_path = file("sslrootcert", ".postgresql/root.crt");
    config.client_cert_pem_path = file("sslcert", ".postgresql/postgresql.crt");
    config.client_key_pem_path = file("sslkey", ".postgresql/postgresql.key");
    config.mode = match (attempt, mode(settings)) {
        (SslMode::Disable, _) => ReplicationSslMode::Disable,
        (_, "verify-full") => ReplicationSslMode::VerifyFull,
        _ if config.ca_pem_path.is_some() => ReplicationSslMode::VerifyCa,
        (SslMode::Prefer, _) => ReplicationSslMode::Prefer,
        _ => ReplicationSslMode::Require,
    };
    config
}

pub fn connector(settings: &Settings) -> Result<MakeRustlsConnect> {
    let mode = mode(settings);
    let trusted = match settings.file("sslrootcert", ".postgresql/root.crt") {
        _ if mode == "disable" => None,
        _ if settings.get("sslrootcert") == Some("system") => {
            if mode != "verify-full" {
                return Err(Error::new(
                    "`sslrootcert=system` needs `sslmode=verify-full`",
                    "set that, or name a CA file",
                ));
            }
            Some(rustls_native_certs::load_native_certs().certs)
        }
        Some(path) if mode.starts_with("verify") || path.exists() => Some(certificates(&path)?),
        None if mode.starts_with("verify") => {
            return Err(Error::new(
                format!("`sslmode={mode}` needs a root certificate"),
                "give `sslrootcert=FILE`, put it in ~/.postgresql/root.crt, or use `sslrootcert=system`",
            ));
        }
        _ => None,
    };
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = Verifier {
        trusted,
        checks_name: mode == "verify-full",
        binds_channel: settings.get("channel_binding") == Some("require"),
        algorithms: provider.signature_verification_algorithms,
    };
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().map_err(Error::internal)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let config = match settings.file("sslcert", ".postgresql/postgresql.crt").filter(|_| mode != "disable") {
        None => builder.with_no_client_auth(),
        Some(path) => {
            let bad_key =
                || Error::new("the client certificate's key cannot be read", "give `sslkey=FILE`: PEM, not encrypted");
            let key = settings
                .file("sslkey", ".postgresql/postgresql.key")
                .and_then(|path| PrivateKeyDer::from_pem_file(path).ok());
            builder.with_client_auth_cert(certificates(&path)?, key.ok_or_else(bad_key)?).map_err(|_| bad_key())?
        }
    };
    Ok(MakeRustlsConnect::new(config))
}

#[derive(Debug)]
struct Verifier {
    /// `None` accepts any server, as `sslmode=require` does.
    trusted: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    /// Channel binding proves nothing unless the server has shown that it holds the certificate's key.
    binds_channel: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// rustls cannot read X.509 version 1, which is no reason to refuse a server whose identity is not checked.
    fn tolerate_unreadable_certificate(&self, error: rustls::Error) -> Result<HandshakeSignatureValid, rustls::Error> {
        match error {
            rustls::Error::InvalidCertificate(CertificateError::Other(_))
                if self.trusted.is_none() && !self.binds_channel =>
            {
                Ok(HandshakeSignatureValid::assertion())
            }
            error => Err(error),
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(server)?;
        // A self-signed certificate may be given as its own root.
        if !trusted.iter().any(|root| root == server) {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(trusted.iter().cloned());
            verify_server_cert_signed_by_trust_anchor(&parsed, &roots, intermediates, now, self.algorithms.all)?;
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
            .or_else(|error| self.tolerate_unreadable_certificate(error))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
            .or_else(|error| self.tolerate_unreadable_certificate(error))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
