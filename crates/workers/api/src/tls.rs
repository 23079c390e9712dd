//! The operator's certificate.

use std::sync::Arc;

use cofferdam_ipc::Blob;
use cofferdam_protocol::setup::{SetupError, Step, failure};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

const STEP: &str = "use the TLS certificate";

fn text(blob: &Blob) -> Result<String, SetupError> {
    let text = cofferdam_policy::decode_text(&blob.to_vec().step(STEP)?);
    text.map_err(|_| {
        failure(
            STEP,
            "the certificate and the key must both be PEM, which is text",
        )
    })
}

pub fn acceptor(chain: &Blob, key: &Blob) -> Result<TlsAcceptor, SetupError> {
    let chain: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(text(chain)?.as_bytes()).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    let chain =
        chain.ok_or_else(|| failure(STEP, "its file holds no whole certificate, as PEM"))?;
    let key = PrivateKeyDer::from_pem_slice(text(key)?.as_bytes());
    let key = key.map_err(|_| {
        failure(
            STEP,
            "the key's file holds no whole private key, as PEM with no password",
        )
    })?;
    let mut config = ServerConfig::builder_with_provider(cofferdam_net::cryptography())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|why| match why {
            rustls::Error::InconsistentKeys(_) => {
                failure(STEP, "the key is not that of the first certificate")
            }
            why => failure(STEP, why),
        })?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}
