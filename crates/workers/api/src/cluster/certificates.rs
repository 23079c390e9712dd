//! How nodes know each other: by TLS, with certificates from an authority that each derives from the
//! cluster's key. Nothing has to be issued or renewed.

use std::error::Error;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, PKCS_ED25519};
use rustls::pki_types::{InvalidDnsNameError, PrivatePkcs8KeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// Each certificate has this name, and its own node's beneath that.
const ANY_NODE: &str = "cluster.invalid";
/// What comes before the seed in an Ed25519 private key, by RFC 8410.
const PKCS8_START: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// What to expect of `node`. Its address may since have become another node's.
pub fn name_of(node: Option<&str>) -> Result<ServerName<'static>, InvalidDnsNameError> {
    node.map_or(ANY_NODE.into(), |node| format!("{node}.{ANY_NODE}"))
        .try_into()
}

pub fn make(seed: &[u8; 32], node: &str) -> Result<(TlsAcceptor, TlsConnector), Box<dyn Error>> {
    let signer =
        KeyPair::from_pkcs8_der_and_sign_algo(&[PKCS8_START, seed].concat().into(), &PKCS_ED25519)?;
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority
        .distinguished_name
        .push(DnType::CommonName, "Cofferdam cluster");
    let mut roots = RootCertStore::empty();
    roots.add(authority.self_signed(&signer)?.into())?;
    let roots = Arc::new(roots);

    let key = KeyPair::generate_for(&PKCS_ED25519)?;
    let own = CertificateParams::new([ANY_NODE.into(), name_of(Some(node))?.to_str().into()])?;
    let chain = vec![own.signed_by(&key, &Issuer::new(authority, signer))?.into()];
    let key = || PrivatePkcs8KeyDer::from(key.serialize_der()).into();

    let (provider, versions) = (cofferdam_net::cryptography(), [&rustls::version::TLS13]);
    let callers =
        WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build()?;
    let server = ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&versions)?
        .with_client_cert_verifier(callers)
        .with_single_cert(chain.clone(), key())?;
    let client = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions)?
        .with_root_certificates(roots)
        .with_client_auth_cert(chain, key())?;
    Ok((Arc::new(server).into(), Arc::new(client).into()))
}
