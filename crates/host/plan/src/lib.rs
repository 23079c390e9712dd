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
mod post_run_check;
mod project;
mod scan;
pub mod vm;

use std::path::PathBuf;

use cofferdam_flow::LabelledTree;
use cofferdam_policy::{FileRules, OsPath};
use cofferdam_protocol::confinement::{Content, Entry, Profile, View, WorkerEnv};
use cofferdam_protocol::notice::{Note, Warning};

pub use self::home::kept::can_hold_layers;
pub use self::planner::{Planner, Retained, Workspace};
pub use self::post_run_check::{Found, PostRunCheck};
pub use self::project::Project;
pub use self::scan::grants::check_grants;
pub use self::scan::host_files::HostFiles;
pub use self::scan::masks::Masks;
pub use self::scan::network::{RESOLVER_FILES, dialer, listening, system_bundle};
pub use self::scan::own_root::refuse_in_host_system;
pub use self::scan::registries::Registry;
pub use self::scan::tool_settings::ToolSettings;

/// How one role is confined.
#[derive(Debug)]
#[expect(missing_docs)]
pub struct Plan {
    pub view: View,
    pub worker_env: WorkerEnv,
    pub profile: Profile,
    pub rules: FileRules,
    pub labelled_trees: Vec<LabelledTree>,
}

/// Files that the run itself depends on, which no grant may put in a worker's hands.
#[derive(Clone, Debug, Default)]
pub struct OwnFiles {
    /// These can be read, if they are granted, but not changed.
    pub policies: Vec<PathBuf>,
    /// This can be neither.
    pub audit: Option<PathBuf>,
    /// Nor can these, which the worker already has by another view.
    pub elsewhere: Vec<PathBuf>,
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
    Entry {
        path: path.into(),
        content,
    }
}
