//! Downloading one image, for this machine's platform, into an OCI layout.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use cofferdam_ipc::Channel;
use cofferdam_policy::is_digest;
use cofferdam_policy::units::show_size;
use cofferdam_protocol::image::{ImageAnswer, ImageRequest, LAYOUT, Login, MAX_BYTES, Pull};
use serde_json::json;

use crate::digest::Hasher;
use crate::oci::{self, Descriptor, Document, MAX_DOCUMENT_BYTES, MAX_INDEX_DEPTH};
use crate::registry::{Broker, Registry, Stop, patiently};
use crate::{ProgressTimer, about, finish, megabytes, refusal};

/// A download that breaks off is begun again this often.
const MAX_RETRIES: usize = 2;

/// The puller's whole life.
pub async fn main(pull: Pull, broker: OwnedFd) -> io::Result<()> {
    let broker: Broker = Channel::from(broker).into_async()?;
    let mut registry = Registry {
        broker: &broker,
        name: &pull.name,
        origins: pull.name.origins(),
        token: None,
    };
    let pulled = match pull.login {
        Login::GetToken(realm) => get_token(&registry, &realm)
            .await
            .map(Some)
            .map_err(Stop::from),
        Login::Token(token) => {
            registry.token = Some(token);
            download(&mut registry, pull.stored).await
        }
        Login::Anonymous => download(&mut registry, pull.stored).await,
    };
    let last = match pulled {
        Ok(None) => ImageRequest::Pulled,
        Ok(Some(answer)) => finish(Ok(answer)),
        Err(Stop::NeedsLogin(realm)) => finish(Ok(ImageAnswer::NeedsLogin(realm.map(Into::into)))),
        Err(Stop::Failed(error)) => finish(Err(error)),
    };
    Ok(broker.send(last).await?)
}

async fn get_token(registry: &Registry<'_>, realm: &str) -> io::Result<ImageAnswer> {
    let realm = realm.parse().map_err(refusal)?;
    registry.get_token(&realm).await.map(ImageAnswer::Token)
}

/// Nothing, once the layout is whole.
async fn download(
    registry: &mut Registry<'_>,
    stored: Option<String>,
) -> Result<Option<ImageAnswer>, Stop> {
    let (manifest, bytes) = find_manifest(registry).await?;
    let digest = Hasher::of(&bytes).finish();
    if stored.as_ref() == Some(&digest) {
        return Ok(Some(ImageAnswer::Unchanged));
    }
    let (configuration, layers) = manifest.into_parts()?;
    let sizes = layers.iter().chain([&configuration]).map(|blob| blob.size);
    if sizes.fold(0, u64::saturating_add) > MAX_BYTES {
        return Err(refusal(format!(
            "it is larger than the limit of {}",
            show_size(MAX_BYTES)
        ))
        .into());
    }
    let layout = Path::new(LAYOUT);
    fs::create_dir_all(layout.join("blobs/sha256"))?;
    save(registry, &configuration, "configuration").await?;
    for (index, layer) in layers.iter().enumerate() {
        save(
            registry,
            layer,
            &format!("layer {} of {}", index + 1, layers.len()),
        )
        .await?;
    }
    fs::write(layout.join("blobs").join(digest.replace(':', "/")), &bytes)?;
    let index = json!({ "manifests": [{ "digest": digest, "size": bytes.len() }] });
    fs::write(layout.join("index.json"), index.to_string())?;
    Ok(None)
}

async fn find_manifest(registry: &mut Registry<'_>) -> Result<(Document, Vec<u8>), Stop> {
    let mut version = registry.name.version().to_owned();
    for _ in 0..MAX_INDEX_DEPTH {
        let reply = registry.get(&format!("manifests/{version}")).await?;
        let bytes = patiently(reply.body(MAX_DOCUMENT_BYTES)).await?;
        if is_digest(&version) {
            Hasher::of(&bytes)
                .check(&version)
                .map_err(about("its manifest"))?;
        }
        let document: Document = oci::parse("manifest", &bytes)?;
        let Some(manifests) = &document.manifests else {
            return Ok((document, bytes));
        };
        let chosen = oci::for_this_machine(manifests)?;
        chosen.path(Path::new(LAYOUT))?;
        version = chosen.digest;
    }
    Err(refusal("its indexes are nested too deeply").into())
}

/// Downloads a blob, unless an earlier run has.
async fn save(registry: &mut Registry<'_>, blob: &Descriptor, label: &str) -> Result<(), Stop> {
    let path = blob.path(Path::new(LAYOUT))?;
    let (unfinished, mut retries) = (path.with_extension("part"), 0);
    while !path.exists() {
        match save_once(registry, blob, label, File::create(&unfinished)?).await {
            Ok(()) => fs::rename(&unfinished, &path)?,
            Err(Stop::Failed(error))
                if error.kind() == io::ErrorKind::Other && retries < MAX_RETRIES =>
            {
                retries += 1
            }
            Err(Stop::Failed(error)) => return Err(about(label)(error).into()),
            Err(other) => return Err(other),
        }
    }
    Ok(())
}

async fn save_once(
    registry: &mut Registry<'_>,
    blob: &Descriptor,
    label: &str,
    mut file: File,
) -> Result<(), Stop> {
    let reply = registry.get(&format!("blobs/{}", blob.digest)).await?;
    let (mut hasher, mut length, mut timer) = (Hasher::default(), 0, ProgressTimer::new());
    let report = |length| {
        let text = format!("{label}: {} of {}", megabytes(length), megabytes(blob.size));
        // The pull goes on without it.
        _ = registry.broker.offer(&ImageRequest::Progress(text));
    };
    while let Some(piece) = patiently(reply.piece()).await? {
        length += piece.len() as u64;
        if length > blob.size {
            return Err(
                refusal("it is longer than its manifest says, so its digest cannot match").into(),
            );
        }
        hasher.add(&piece);
        file.write_all(&piece)?;
        if timer.is_due() {
            report(length);
        }
    }
    hasher.check(&blob.digest)?;
    if label.starts_with("layer") {
        report(length);
    }
    Ok(())
}
