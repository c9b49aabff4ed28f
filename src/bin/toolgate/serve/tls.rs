//! TLS on the listener.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::config::Tls;
use crate::files::read_text;

pub(super) fn get_crypto_provider() -> CryptoProvider {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds in seconds")]
    rustls::crypto::ring::default_provider()
}

/// Reads the certificate chain and the private key that `config` names.
pub(super) fn load_acceptor(config: &Tls) -> Result<TlsAcceptor> {
    let certificate_path = config.certificate_file.display();
    let key_path = config.key_file.display();
    let certificate_pem = read_text(&config.certificate_file).context("tls.certificate_file")?;
    let chain = CertificateDer::pem_slice_iter(certificate_pem.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .with_context(|| format!("tls.certificate_file: {certificate_path} is not valid PEM"))?;
    ensure!(!chain.is_empty(), "tls.certificate_file: {certificate_path} has no PEM certificate");
    let key_pem = read_text(&config.key_file).context("tls.key_file")?;
    // The parser's error is dropped, because it can quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(key_pem.as_bytes())
        .ok()
        .with_context(|| format!("tls.key_file: {key_path} has no unencrypted PEM private key"))?;
    let mut server_config = ServerConfig::builder_with_provider(get_crypto_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .with_context(|| format!("cannot use the key {key_path} with {certificate_path}"))?;
    server_config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(server_config).into())
}
