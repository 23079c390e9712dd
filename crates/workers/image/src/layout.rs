//! Finding one image in a directory: an OCI layout, or what `docker save` writes.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cofferdam_policy::ImageName;
use serde::Deserialize;

use crate::digest::Hasher;
use crate::oci::{self, Configuration, Descriptor, Document, MAX_DOCUMENT_BYTES, MAX_INDEX_DEPTH};
use crate::{about, refusal};

const FULL_NAME: &str = "io.containerd.image.name";
const REFERENCE: &str = "org.opencontainers.image.ref.name";

pub struct Found {
    pub name: Option<String>,
    pub digest: String,
    pub configuration: Configuration,
    /// The lowest is first. Each has the digest that its file must have, if that is known.
    pub layers: Vec<(PathBuf, Option<String>)>,
}

/// One entry of `manifest.json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: PathBuf,
    repo_tags: Option<Vec<String>>,
    layers: Vec<PathBuf>,
}

/// Nothing, if `directory` is neither.
pub fn find(directory: &Path, wanted: Option<&ImageName>) -> io::Result<Option<Found>> {
    let has = |name| directory.join(name).exists();
    if has("index.json") && has("blobs") {
        in_oci_layout(directory, wanted).map(Some)
    } else if has("manifest.json") && !has("bin") && !has("usr") {
        in_docker_archive(directory, wanted).map(Some)
    } else {
        Ok(None)
    }
}

/// Opening a pipe would never return.
pub fn open(path: &Path) -> io::Result<File> {
    let name = path.file_name().unwrap_or_default().display();
    match path.metadata().map_err(about(&name))?.is_file() {
        true => File::open(path).map_err(about(&name)),
        false => Err(refusal(format!("{name} is not a file"))),
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?
        .take(MAX_DOCUMENT_BYTES as u64)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn read_blob(directory: &Path, blob: &Descriptor, what: &str) -> io::Result<Vec<u8>> {
    let bytes = read(&blob.path(directory)?)?;
    Hasher::of(&bytes)
        .check(&blob.digest)
        .map_err(about(format_args!("its {what}")))?;
    Ok(bytes)
}

/// Those of `images` that are called `wanted`, or all of them if they have a single name.
fn choose<T>(
    images: Vec<(Option<String>, T)>,
    wanted: Option<&ImageName>,
) -> io::Result<Vec<(Option<String>, T)>> {
    let is_wanted = |name: &Option<String>| {
        let both = name.as_ref().zip(wanted);
        both.is_some_and(|(name, wanted)| {
            name == wanted.version() || name.parse().as_ref() == Ok(wanted)
        })
    };
    if images.iter().any(|(name, _)| is_wanted(name)) {
        return Ok(images
            .into_iter()
            .filter(|(name, _)| is_wanted(name))
            .collect());
    }
    let mut names: Vec<&str> = images
        .iter()
        .flat_map(|(name, _)| name.as_deref())
        .collect();
    names.dedup();
    match names.len() {
        0 | 1 => Ok(images),
        _ => Err(refusal(format!(
            "it holds several images; after its path, name one of: {}",
            names.join(", ")
        ))),
    }
}

fn in_oci_layout(directory: &Path, wanted: Option<&ImageName>) -> io::Result<Found> {
    let index: Document = oci::parse("index", &read(&directory.join("index.json"))?)?;
    let named = index.manifests.into_iter().flatten().map(|each| {
        let annotation = |key| each.annotations.as_ref()?.get(key).cloned();
        (annotation(FULL_NAME).or(annotation(REFERENCE)), each)
    });
    let (names, mut manifests): (Vec<_>, Vec<_>) =
        choose(named.collect(), wanted)?.into_iter().unzip();
    // Most tools write only a tag there.
    let name = names
        .into_iter()
        .flatten()
        .find(|name| name.contains([':', '/']));
    // The digest in a name is usually that of an index, which lists an image for each kind of machine.
    let called = wanted.cloned().or_else(|| name.as_ref()?.parse().ok());
    let is_in_name = |digest: &String| called.as_ref().is_some_and(|name| name.version() == digest);
    let mut named_index = None;
    for _ in 0..MAX_INDEX_DEPTH {
        let chosen = oci::for_this_machine(&manifests)?;
        let document: Document =
            oci::parse("manifest", &read_blob(directory, &chosen, "manifest")?)?;
        if let Some(inner) = document.manifests {
            manifests = inner;
            named_index = named_index.or(Some(chosen.digest).filter(is_in_name));
            continue;
        }
        let (configuration, layers) = document.into_parts()?;
        let configuration = read_blob(directory, &configuration, "configuration")?;
        let locate = |layer: Descriptor| Ok((layer.path(directory)?, Some(layer.digest)));
        return Ok(Found {
            name,
            digest: named_index.unwrap_or(chosen.digest),
            configuration: oci::parse("configuration", &configuration)?,
            layers: layers.into_iter().map(locate).collect::<io::Result<_>>()?,
        });
    }
    Err(refusal("its indexes are nested too deeply"))
}

fn in_docker_archive(directory: &Path, wanted: Option<&ImageName>) -> io::Result<Found> {
    let saved: Vec<Saved> = oci::parse("manifest", &read(&directory.join("manifest.json"))?)?;
    let named = saved.into_iter().map(|each| {
        let tags = || each.repo_tags.iter().flatten();
        let asked_for = tags().find(|tag| tag.parse().ok().as_ref() == wanted);
        (asked_for.or(tags().next()).cloned(), each)
    });
    let chosen = choose(named.collect(), wanted)?.into_iter().next();
    let (name, saved) = chosen.ok_or_else(|| refusal("it holds no image"))?;
    oci::check_layer_count(saved.layers.len())?;
    let configuration = read(&directory.join(&saved.config))?;
    let digest = Hasher::of(&configuration).finish();
    // Its file is named after its digest.
    let claimed = format!(
        "sha256:{}",
        saved.config.file_stem().unwrap_or_default().display()
    );
    if cofferdam_policy::is_digest(&claimed) {
        Hasher::of(&configuration)
            .check(&claimed)
            .map_err(about("its configuration"))?;
    }
    Ok(Found {
        name,
        digest,
        configuration: oci::parse("configuration", &configuration)?,
        layers: saved
            .layers
            .iter()
            .map(|path| (directory.join(path), None))
            .collect(),
    })
}
