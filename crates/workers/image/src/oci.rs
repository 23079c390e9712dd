//! The JSON documents of an image, as far as they are used.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::refusal;

pub const MAX_DOCUMENT_BYTES: usize = 8 << 20;
/// Docker itself stops at 127.
const MAX_LAYERS: usize = 512;
/// An index may name another.
pub const MAX_INDEX_DEPTH: usize = 4;
const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") {
    "arm64"
} else {
    "amd64"
};

/// Names a blob.
#[derive(Clone, Debug, Deserialize)]
pub struct Descriptor {
    pub digest: String,
    pub size: u64,
    pub platform: Option<Platform>,
    pub annotations: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Platform {
    os: String,
    architecture: String,
}

/// An index, which has `manifests`, or a manifest, which has the rest.
#[derive(Debug, Deserialize)]
pub struct Document {
    pub manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Debug, Deserialize)]
pub struct Configuration {
    #[serde(flatten)]
    pub platform: Platform,
    pub config: Option<Settings>,
    pub rootfs: Layers,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Settings {
    pub env: Option<Vec<String>>,
}

#[derive(Debug, Deserialize)]
pub struct Layers {
    /// The digest of each, once it is decompressed.
    pub diff_ids: Option<Vec<String>>,
}

pub fn parse<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> io::Result<T> {
    serde_json::from_slice(bytes)
        .map_err(|error| refusal(format!("its {what} cannot be read: {error}")))
}

impl Descriptor {
    /// Where it is in `layout`. The digest is checked, since it goes into paths and URLs.
    pub fn path(&self, layout: &Path) -> io::Result<PathBuf> {
        match cofferdam_policy::is_digest(&self.digest) {
            true => Ok(layout.join("blobs").join(self.digest.replace(':', "/"))),
            false => Err(refusal(format!(
                "{:?} is not a SHA-256 digest",
                self.digest
            ))),
        }
    }
}

impl Platform {
    fn is_ours(&self) -> bool {
        ["", "linux"].contains(&&*self.os) && ["", ARCHITECTURE].contains(&&*self.architecture)
    }

    pub fn check(&self) -> io::Result<()> {
        self.is_ours()
            .then_some(())
            .ok_or_else(|| for_others([self]))
    }
}

fn for_others<'a>(platforms: impl IntoIterator<Item = &'a Platform>) -> io::Error {
    let real = platforms.into_iter().filter(|each| each.os != "unknown");
    let names: Vec<_> = real
        .map(|each| format!("{}/{}", each.os, each.architecture))
        .collect();
    refusal(format!(
        "it is for {}, and this machine is linux/{ARCHITECTURE}",
        names.join(", ")
    ))
}

/// The first of an index's entries that can run here.
pub fn for_this_machine(manifests: &[Descriptor]) -> io::Result<Descriptor> {
    let fits = |each: &&Descriptor| each.platform.as_ref().is_none_or(Platform::is_ours);
    match manifests.iter().find(fits) {
        Some(found) => Ok(found.clone()),
        None if manifests.is_empty() => Err(refusal("it holds no image")),
        None => Err(for_others(manifests.iter().flat_map(|each| &each.platform))),
    }
}

impl Document {
    /// A manifest's configuration and layers.
    pub fn into_parts(self) -> io::Result<(Descriptor, Vec<Descriptor>)> {
        let layers = self.layers.unwrap_or_default();
        check_layer_count(layers.len())?;
        let why = "it has no manifest of an OCI image, or of Docker's second schema";
        Ok((self.config.ok_or_else(|| refusal(why))?, layers))
    }
}

pub fn check_layer_count(count: usize) -> io::Result<()> {
    match count {
        ..=MAX_LAYERS => Ok(()),
        _ => Err(refusal(format!(
            "it has more than the limit of {MAX_LAYERS} layers"
        ))),
    }
}
