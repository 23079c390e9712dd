//! Planning each role's confinement, in the supervisor, before any worker exists.
//!
//! `scan` reads the disk for facts, `home` readies the role's private HOME, and `assemble` turns the
//! policy and those facts into a [`Plan`]. Applying a plan, which `cofferdam-confine` does, decides
//! nothing.
//!
//! Not public API: depend on `cofferdam`.

mod assemble;
pub mod helper;
mod home;
pub mod layers;
mod planner;
mod scan;
pub mod vm;
mod watch;

use std::path::PathBuf;

use cofferdam_flow::Place;
use cofferdam_policy::{FileRules, OsPath};
use cofferdam_protocol::jail::{Content, Entry, Profile, Setting, View};
use cofferdam_protocol::notice::{Note, Warning};

pub use self::home::kept::can_hold_layers;
pub use self::planner::{Planner, Retained};
pub use self::scan::covers::Covers;
pub use self::scan::grants::check_grants;
pub use self::scan::host_files::HostFiles;
pub use self::scan::network::{dialer, system_bundle};
pub use self::watch::Watch;

/// How one role is confined.
#[derive(Debug)]
#[expect(missing_docs)]
pub struct Plan {
    pub view: View,
    pub setting: Setting,
    pub profile: Profile,
    pub rules: FileRules,
    pub places: Vec<Place>,
}

/// Files that the run itself depends on, which no grant may put in a worker's hands.
#[derive(Clone, Debug, Default)]
pub struct OwnFiles {
    /// These can be read, if they are granted, but not changed.
    pub policies: Vec<PathBuf>,
    /// This can be neither.
    pub audit: Option<PathBuf>,
}

/// What the user should be told about the roles that have been planned.
#[derive(Default)]
pub struct Remarks {
    /// What they may need to act on.
    pub warnings: Vec<Warning>,
    /// What they may like to know.
    pub notes: Vec<Note>,
}

fn entry(path: impl Into<OsPath>, content: Content) -> Entry {
    Entry { path: path.into(), content }
}
