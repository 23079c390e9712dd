//! The workers that handle trees of files which a stranger made.
//!
//! - The [`puller`] downloads an image into an OCI layout, and opens no layer.
//! - The [`unpacker`] has no network, and turns a layout's layers into one tree.
//! - The [`copier`] measures what a sandbox wrote, makes a snapshot of it, and packs and unpacks templates.
//!
//! Not public API: depend on `cofferdam`.

mod budget;
pub mod challenge;
mod compression;
pub mod copier;
mod digest;
pub mod layer;
mod layout;
mod oci;
pub mod puller;
mod registry;
pub mod unpacker;

use std::io;
use std::time::{Duration, Instant};

use cofferdam_ipc::{Blob, codec};
use cofferdam_protocol::image::{ImageAnswer, ImageRequest};
use cofferdam_protocol::setup::describe;

pub use crate::budget::Budget;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// An error about the image, in words for the user.
fn refusal(why: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.to_string())
}

/// Says what `error` is about.
fn about(subject: impl std::fmt::Display) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{subject}: {}", describe(&error)))
}

/// A worker's last message.
fn finish(result: io::Result<ImageAnswer>) -> ImageRequest {
    let encoded = result.and_then(|answer| {
        let mut bytes = Vec::new();
        codec::encode(&answer, &mut bytes)?;
        Blob::new(&bytes)
    });
    let shown = |error| {
        cofferdam_protocol::text::shortened(&describe(&error), 1000)
            .as_ref()
            .into()
    };
    ImageRequest::Finish(encoded.map_err(shown))
}

fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}

/// Keeps reports of progress apart.
struct ProgressTimer(Instant);

impl ProgressTimer {
    fn new() -> Self {
        Self(Instant::now())
    }

    fn is_due(&mut self) -> bool {
        let is_due = self.0.elapsed() >= PROGRESS_INTERVAL;
        if is_due {
            self.0 = Instant::now();
        }
        is_due
    }
}
