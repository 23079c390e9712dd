//! A certificate authority that lasts as long as one worker, and that only that worker trusts.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cofferdam_ipc::Blob;
use cofferdam_policy::net::Host;
use cofferdam_protocol::confinement::TrustFiles;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

use crate::trust_files;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_CERTIFICATES: usize = 1024;

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    issued: RefCell<HashMap<Host, Arc<ServerConfig>>>,
}

impl Authority {
    /// Makes the authority, and writes it with the usual `roots` to the files that the worker trusts.
    pub fn install(files: TrustFiles, roots: &Blob) -> io::Result<Self> {
        let key = KeyPair::generate().map_err(io::Error::other)?;
        // Two authorities with one name confuse clients, as when one Cofferdam runs inside another.
        let mark: String = key.public_key_raw()[1..7]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        let mut own = parameters(&format!("Cofferdam worker {mark}"), Vec::new())?;
        own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        own.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let certificate = own.self_signed(&key).map_err(io::Error::other)?;
        trust_files::write(files, certificate.der(), &roots.to_vec()?)?;
        Ok(Self {
            issuer: Issuer::new(own, key),
            issued: RefCell::default(),
        })
    }

    /// How to answer a client as `host`.
    pub fn impersonate(&self, host: &Host) -> io::Result<Arc<ServerConfig>> {
        let mut issued = self.issued.borrow_mut();
        if let Some(config) = issued.get(host) {
            return Ok(config.clone());
        }
        let key = KeyPair::generate().map_err(io::Error::other)?;
        let name = host.to_string().trim_matches(['[', ']']).to_owned();
        // Over loopback, a client may use either the name or the address.
        let is_local = host.address().is_some_and(|address| address.is_loopback());
        let names = [name.clone()]
            .into_iter()
            .chain(is_local.then(|| "localhost".into()));
        let mut leaf = parameters(&name[..name.len().min(64)], names.collect())?;
        leaf.is_ca = IsCa::ExplicitNoCa;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = leaf
            .signed_by(&key, &self.issuer)
            .map_err(io::Error::other)?;

        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let builder = ServerConfig::builder_with_provider(cofferdam_net::cryptography())
            .with_safe_default_protocol_versions();
        let config = builder.and_then(|builder| {
            builder
                .with_no_client_auth()
                .with_single_cert(vec![certificate.into()], key)
        });
        let mut config = config.map_err(io::Error::other)?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        if issued.len() == MAX_CERTIFICATES {
            issued.clear();
        }
        Ok(issued
            .entry(host.clone())
            .or_insert(Arc::new(config))
            .clone())
    }
}

/// Strict clients want key identifiers, and a life of under 398 days.
fn parameters(common_name: &str, names: Vec<String>) -> io::Result<CertificateParams> {
    let now = rcgen::date_time_ymd(1970, 1, 1)
        + SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
    let mut parameters = CertificateParams::new(names).map_err(io::Error::other)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters
        .distinguished_name
        .push(DnType::CommonName, common_name);
    (parameters.not_before, parameters.not_after) = (now - DAY, now + DAY * 390);
    parameters.use_authority_key_identifier_extension = true;
    Ok(parameters)
}
