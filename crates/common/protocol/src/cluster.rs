//! Several servers that act as one. Each is a *node*, and only their HTTP fronts talk to each other.
//!
//! What has `#[serde(default)]` here also goes between fronts, as JSON. Those may be of different
//! releases during an upgrade, so such a type may only gain fields.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use cofferdam_ipc::Fd;
use serde::{Deserialize, Serialize};

use crate::daemon::{Defaults, StartCommand};
use crate::image::ImageFacts;
use crate::service::{Signed, Size, TemplateInfo};

crate::messages!(WantedTree);

/// A sandbox's id is the name of its node, and then so many letters.
pub const RANDOM_ID_LETTERS: usize = 16;

/// The node that has the sandbox `id`, if that can be an id at all.
pub fn node_of(id: &str) -> Option<&str> {
    let is_letter = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    let node = id.get(..id.len().checked_sub(RANDOM_ID_LETTERS)?)?;
    ((4..=8).contains(&node.len()) && id.bytes().all(is_letter)).then_some(node)
}

/// What a front needs to be a node's.
#[derive(Debug, Serialize, Deserialize)]
pub struct NodeConfig {
    /// For the other nodes.
    pub listener: Fd,
    pub own: Member,
    /// The seed of the key that signs each node's certificate. It cannot sign a [`Member`].
    pub authority: [u8; 32],
}

/// Where a node listens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub node: String,
    pub address: SocketAddr,
    /// By that node's server, so that no front can have a connection opened to anywhere else.
    pub signature: [u8; 32],
}

/// What a node's front may ask with no key.
#[derive(Debug, Serialize, Deserialize)]
pub enum NodeRequest {
    Dial(Member),
    /// A connection to one of the addresses after `--join`.
    DialAny,
    Load,
    /// The id of the sandbox whose token has signed this.
    FindSigner(Signed),
    /// For the log: a node answers, or else why not.
    Note(String, Result<(), String>),
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Load {
    /// How many sandboxes have processes, and how many may.
    pub running: u32,
    pub limit: u32,
    pub is_stopping: bool,
}

/// All that a node needs to copy a template, but for the trees that it names by their digests.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    /// With only the builds that are ready.
    pub info: TemplateInfo,
    /// By the id of each of those.
    pub bases: BTreeMap<String, BaseManifest>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BaseManifest {
    pub role: String,
    pub image: Option<(String, ImageFacts)>,
    pub layer: Option<String>,
    pub defaults: Defaults,
    pub start: Option<StartCommand>,
    pub size: Size,
}

/// The server lacks a tree of a [`Manifest`], and the front is to write it to `to`.
#[derive(Debug, Serialize, Deserialize)]
pub struct WantedTree {
    pub digest: String,
    pub to: Fd,
}
