//! Widening a run that is going on, at the user's word.

use cofferdam_flow::Mark;
use cofferdam_ipc::{Blob, Channel, Fd, Never};
use cofferdam_policy::OsPath;
use serde::{Deserialize, Serialize};

use crate::broker::ResolvedPolicy;
use crate::confinement::{Listening, Sockets};
use crate::setup::SetupError;
use crate::worker::Inbound;

crate::messages!(Listeners, Listened);

/// What the user's command hands over before it starts, so that it can be given more later.
#[derive(Debug, Serialize, Deserialize)]
pub struct Namespaces {
    pub mount: Fd,
    pub network: Fd,
    /// Where its gateway listens, if that is elsewhere.
    pub gateway: Option<Fd>,
    /// Where its DNS queries arrive, if it has no gateway yet.
    pub resolver: Option<Fd>,
}

/// For the broker, which audits it and raises the labels before any of it is in a worker's reach.
#[derive(Debug, Serialize, Deserialize)]
pub struct Widening {
    /// As the user typed them.
    pub grants: Vec<String>,
    pub resolved_policy: ResolvedPolicy,
    pub marks: Vec<Mark>,
    pub roots: Blob,
    /// For the command's first gateway, if it had none.
    pub sockets: Option<Sockets>,
    pub listeners: Listeners,
    /// A sandbox's client has replaced its rules, so nothing that was opened under the old ones may stay.
    pub replaces_rules: bool,
    pub reply_to: Channel<Result<(), SetupError>, Never>,
}

/// Further sockets for a gateway to serve.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Listeners {
    /// Where the worker connects.
    pub inside: Vec<Fd>,
    /// Where the host connects, each with the port inside.
    pub published: Vec<(u16, Fd)>,
    /// The way to the worker's process 1, if those need one.
    pub inbound: Option<Channel<Inbound, Never>>,
    /// First cut every connection that is open.
    pub cuts_connections: bool,
}

/// For the zygote: open what `wanted` has and `earlier` had not, in a worker's namespaces.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListenCommand {
    pub wanted: Listening,
    pub earlier: Option<Listening>,
    pub network: Fd,
    pub gateway: Option<Fd>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Listened {
    pub listeners: Vec<Fd>,
    /// The gateway's own namespace, if one was made.
    pub gateway: Option<Fd>,
}

/// For the zygote: show the view `view` in a worker's `mount` namespace.
#[derive(Debug, Serialize, Deserialize)]
pub struct AttachCommand {
    pub view: usize,
    pub mount: Fd,
    pub placements: Vec<Placement>,
}

/// How one path of that view comes to its usual place.
#[derive(Debug, Serialize, Deserialize)]
pub enum Placement {
    /// As a mount. What the worker has at each of `kept`, which are beneath it, stays on top.
    Mount { path: OsPath, kept: Vec<OsPath> },
    /// As a link into the view, where the worker's Landlock rules would not let it use a mount.
    Link(OsPath),
    /// It is a link on the way to a grant, and is left out if something is there.
    Alias { path: OsPath, target: OsPath },
}
