//! Provides the TLS setup that the drivers share.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::{Error, Result};

/// The dependencies enable two crypto providers, and rustls then panics unless one is selected.
pub fn choose_provider() {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    read.map_err(|cause| {
        Error::new(format!("cannot read the certificate {}: {cause}", path.display()), "name a PEM file")
    })
}

/// Returns a configuration that verifies the server's name and certificate against `authority`, or else against the
/// system's root certificates.
pub fn verifying(authority: Option<&Path>) -> Result<Arc<ClientConfig>> {
    let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        authority.map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)?,
    );
    let builder = builder.with_safe_default_protocol_versions().map_err(Error::internal)?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth().into())
}
