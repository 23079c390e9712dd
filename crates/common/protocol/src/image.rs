//! Getting an image: a puller downloads it, and an unpacker turns its layers into one tree.

use cofferdam_ipc::{Blob, Fd};
use cofferdam_policy::{ImageName, OsPath};
use serde::{Deserialize, Serialize};

use crate::http::Exchange;
use crate::refusal::WorkerError;

crate::messages!(ImageRequest);

/// Where both workers find the OCI layout, and where the unpacker leaves the tree.
pub const LAYOUT: &str = "/work/layout";
pub const TREE: &str = "/work/root";
pub const WORK: &str = "/work";
/// Where the unpacker finds a layout that is a directory of the user's.
pub const SOURCE: &str = "/source";

/// The most that an image may unpack to.
pub const MAX_BYTES: u64 = 64 << 30;
pub const MAX_ENTRIES: u64 = 2_000_000;

#[derive(Debug, Serialize, Deserialize)]
pub struct Pull {
    pub name: ImageName,
    /// The digest of the manifest that is stored under this name.
    pub stored: Option<String>,
    pub login: Login,
}

/// How far logging in to the registry has come. A courier that has the user's password lets no
/// token through, so getting a token and using it are separate runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Login {
    /// Use the token that the registry gives anyone, if it wants one.
    Anonymous,
    /// Only get a token, from this URL.
    GetToken(String),
    Token(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Unpack {
    pub source: Source,
    /// Which image to take, if there are several.
    pub wanted: Option<ImageName>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Source {
    /// At [`LAYOUT`].
    Pulled,
    /// At [`SOURCE`].
    Directory,
    /// A tar archive, perhaps compressed.
    Archive(Fd),
}

/// All that either worker may ask. Only the puller may ask for the network.
#[derive(Debug, Serialize, Deserialize)]
pub enum ImageRequest {
    Http(Exchange),
    /// How far it has come, for the user.
    Progress(String),
    /// The layout is whole.
    Pulled,
    /// An [`ImageAnswer`], encoded.
    Finish(Result<Blob, WorkerError>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ImageAnswer {
    Unpacked(ImageFacts),
    /// The registry has what is stored.
    Unchanged,
    /// The registry wants a password, at this URL for a token, or else with each request.
    NeedsLogin(Option<String>),
    Token(String),
}

/// What the unpacker says of an image. A stranger wrote all of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ImageFacts {
    /// What the archive calls it.
    pub name: Option<String>,
    /// Of its manifest, or of its configuration if it has none.
    pub digest: String,
    pub bytes: u64,
    pub environment: Vec<(String, String)>,
}

/// A root of the worker's own, in place of the host's system.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Root {
    /// An image's tree. Without one, the host's `/usr` is shown.
    pub image: Option<OsPath>,
    /// What a snapshot or a build has changed.
    pub changes: Option<OsPath>,
    /// A directory of this worker's alone, which takes what it writes.
    pub own: OsPath,
    pub environment: Vec<(String, String)>,
}

impl Root {
    /// The directories in `own`: what the worker wrote, the overlay's own, and one that stands for no image.
    pub const UPPER: &str = "upper";
    pub const WORK: &str = "work";
    pub const EMPTY: &str = "empty";
}
