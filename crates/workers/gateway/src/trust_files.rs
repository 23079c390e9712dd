//! A worker's lists of certificate authorities: PEM for most clients, and a key store for Java.

use std::fs::File;
use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use cofferdam_protocol::confinement::TrustFiles;
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

pub fn write(files: TrustFiles, own: &CertificateDer, roots: &[u8]) -> io::Result<()> {
    let all: Vec<CertificateDer> = [own.clone().into_owned()]
        .into_iter()
        .chain(CertificateDer::pem_slice_iter(roots).flatten())
        .collect();
    File::from(files.pem.0).write_all(&all.iter().flat_map(pem).collect::<Vec<u8>>())?;
    File::from(files.java.0).write_all(&key_store(&all))
}

fn pem(certificate: &CertificateDer) -> Vec<u8> {
    let lines = certificate
        .chunks(48)
        .map(|line| BASE64_STANDARD.encode(line) + "\n");
    format!(
        "-----BEGIN CERTIFICATE-----\n{}-----END CERTIFICATE-----\n",
        lines.collect::<String>()
    )
    .into()
}

/// The JKS format, with the password that Java's own list has.
fn key_store(certificates: &[CertificateDer]) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();

    let mut store = [MAGIC, VERSION, certificates.len() as u32]
        .map(u32::to_be_bytes)
        .concat();
    for (index, certificate) in certificates.iter().enumerate() {
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(text(&format!("root-{index}")));
        store.extend(0u64.to_be_bytes());
        store.extend(text("X.509"));
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend_from_slice(certificate);
    }
    let mut check = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    check.update(
        &"changeit"
            .encode_utf16()
            .flat_map(u16::to_be_bytes)
            .collect::<Vec<u8>>(),
    );
    check.update(b"Mighty Aphrodite");
    check.update(&store);
    [&store, check.finish().as_ref()].concat()
}
