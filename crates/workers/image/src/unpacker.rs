//! Turning an image's layers into one tree, and checking each digest on the way.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use cofferdam_ipc::{Channel, Never};
use cofferdam_protocol::image::{
    ImageAnswer, ImageFacts, ImageRequest, LAYOUT, SOURCE, Source, TREE, Unpack,
};

use crate::compression::decompressed;
use crate::digest::{Hasher, Hashing};
use crate::layout::{self, Found};
use crate::{Budget, ProgressTimer, about, finish, layer, refusal};

const NO_IMAGE: &str =
    "it is not an OCI layout, an archive from `docker save`, or a tar of a whole system";

/// The unpacker's whole life.
pub fn main(unpack: Unpack, broker: OwnedFd) -> io::Result<()> {
    let broker = Channel::<ImageRequest, Never>::from(broker);
    // The unpacking goes on without it.
    let report = |text| _ = broker.offer(&ImageRequest::Progress(text));
    Ok(broker.send(&finish(run(unpack, report).map(ImageAnswer::Unpacked)))?)
}

fn run(Unpack { source, wanted }: Unpack, report: impl Fn(String)) -> io::Result<ImageFacts> {
    let budget = Budget::default();
    let (directory, archive) = match source {
        Source::Pulled => (LAYOUT, None),
        Source::Directory => (SOURCE, None),
        Source::Archive(archive) => (LAYOUT, Some(extract(File::from(archive.0), &budget)?)),
    };
    match (
        layout::find(Path::new(directory), wanted.as_ref())?,
        archive,
    ) {
        (Some(found), archive) => unpack(found, &budget, archive.is_none(), report),
        (None, Some(facts))
            if ["bin", "usr"]
                .iter()
                .any(|name| Path::new(LAYOUT).join(name).exists()) =>
        {
            fs::rename(LAYOUT, TREE).map(|()| facts)
        }
        (None, _) => Err(refusal(NO_IMAGE)),
    }
}

/// Returns the facts that hold if the archive turns out to be a whole system.
fn extract(archive: File, budget: &Budget) -> io::Result<ImageFacts> {
    let mut hashing = Hashing(budget.earning(archive), Hasher::default());
    apply(&mut hashing, LAYOUT, None, budget)?;
    Ok(ImageFacts {
        digest: hashing.1.finish(),
        bytes: budget.restart(),
        ..ImageFacts::default()
    })
}

/// `expected` is the digest of `archive` once it is decompressed.
fn apply(
    archive: impl Read,
    tree: &str,
    expected: Option<&str>,
    budget: &Budget,
) -> io::Result<()> {
    let mut tar = Hashing(budget.spending(decompressed(archive)?), Hasher::default());
    // `umoci insert` leaves out the zeros that end an archive. With a digest, one that is really cut short is still refused.
    let ending = io::repeat(0).take(if expected.is_some() { 3 * 512 } else { 0 });
    layer::apply((&mut tar).chain(ending), &File::open(tree)?.into(), budget)?;
    tar.check(expected)
}

/// With `earns`, the layers have not been counted yet as a part of an archive.
fn unpack(
    found: Found,
    budget: &Budget,
    earns: bool,
    report: impl Fn(String),
) -> io::Result<ImageFacts> {
    let Found {
        name,
        digest,
        configuration,
        layers,
    } = found;
    configuration.platform.check()?;
    let expected = configuration.rootfs.diff_ids.unwrap_or_default();
    if expected.len() != layers.len() {
        return Err(refusal(
            "its configuration does not have a digest for each of its layers",
        ));
    }
    fs::create_dir(TREE)?;
    let (mut seen, mut timer) = (HashSet::new(), ProgressTimer::new());
    for (index, ((path, stored), expected)) in layers.iter().zip(&expected).enumerate() {
        let label = format!("layer {} of {}", index + 1, layers.len());
        if index == 0 || timer.is_due() {
            report(format!("unpacking: {label}"));
        }
        let mut unpack_layer = || {
            if seen.insert(path) {
                let file = layout::open(path)?;
                budget.earn(if earns { file.metadata()?.len() } else { 0 });
                Hashing(file, Hasher::default()).check(stored.as_deref())?;
            }
            apply(layout::open(path)?, TREE, Some(expected), budget)
        };
        unpack_layer().map_err(about(label))?;
    }
    let settings = configuration.config.unwrap_or_default();
    let variables = settings
        .env
        .iter()
        .flatten()
        .filter_map(|each| each.split_once('='));
    Ok(ImageFacts {
        name,
        digest,
        bytes: budget.restart(),
        environment: variables
            .map(|(name, value)| (name.into(), value.into()))
            .collect(),
    })
}
