//! From one role's grants to namespaces, mounts, Landlock, seccomp and limits.
//!
//! The work has three stages, in three processes: the supervisor makes a [`plan`], the zygote
//! builds its [`view`] once, and each worker then [`enter`]s a copy.
//!
//! Not public API: depend on `cofferdam`.

pub mod cgroup;
pub mod enter;
pub mod helper;
mod landlock;
pub mod layers;
pub mod limits;
pub mod namespaces;
pub mod part;
pub mod plan;
mod scratch;
pub mod seccomp;
mod sockets;
mod syscalls;
pub mod tree;
pub mod view;

use std::fmt::Display;
use std::io;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use cofferdam_protocol::jail::SetupError;

/// Cofferdam's own directory inside a worker.
pub const OWN: &str = "/.cofferdam";

/// Where a worker's stubs call command roles.
pub const CALL_SOCKET: &str = "/.cofferdam/private/calls";

const PRIVATE: &str = "/.cofferdam/private";
/// The certificate authorities that a worker trusts.
pub const TRUST_PEM: &str = "/.cofferdam/private/roots.pem";
/// The same, for Java.
pub const TRUST_JAVA: &str = "/.cofferdam/private/roots.jks";

/// The result of applying or planning a layer.
pub type Setup<T> = Result<T, SetupError>;

/// Names the step that an error came from.
pub trait Step<T> {
    /// `step` is what was being done, to follow "cannot".
    fn step(self, step: impl Display) -> Setup<T>;
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn step(self, step: impl Display) -> Setup<T> {
        self.map_err(|error| failure(step, describe(&error.into())))
    }
}

/// An error in `step`, with a cause of our own wording.
pub fn failure(step: impl Display, cause: impl Display) -> SetupError {
    SetupError { step: step.to_string(), cause: cause.to_string() }
}

/// An error's text, without its number.
pub fn describe(error: &io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or_default().into()
}

/// A name that no other has, or starts with. One process may have several runs, and two of its
/// threads may read the same time.
pub fn unique_name() -> String {
    static NAMED: AtomicU32 = AtomicU32::new(0);
    let nanoseconds = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().subsec_nanos();
    format!("{}-{nanoseconds:08x}{:08x}", std::process::id(), NAMED.fetch_add(1, Ordering::Relaxed))
}
