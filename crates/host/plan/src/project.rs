//! The project that a directory belongs to, for what is stored about it.

use std::path::{Path, PathBuf};

use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::setup::SetupError;
use cofferdam_state::HostEnv;

use crate::scan::repository::Repository;

/// The working tree around the working directory, or that directory if there is none.
pub struct Project {
    /// Its top.
    pub top: PathBuf,
    /// The top of its repository's main worktree, if that points back to this one, and otherwise `top`.
    pub main: PathBuf,
}

impl Project {
    /// Looks upwards from the working directory.
    pub fn around(host_env: &HostEnv, layers: Layers) -> Result<Self, SetupError> {
        Ok(Self::of(
            Repository::around(host_env, layers)?.as_ref(),
            &host_env.directory,
        ))
    }

    pub(crate) fn of(repository: Option<&Repository>, directory: &Path) -> Self {
        let Some(Repository { top, git, common }) = repository else {
            return Self {
                top: directory.into(),
                main: directory.into(),
            };
        };
        // A bare repository has no main worktree, and stands for one.
        let main = common
            .parent()
            .filter(|_| common.ends_with(".git"))
            .unwrap_or(common);
        Self {
            top: top.clone(),
            main: if git == common {
                top.clone()
            } else {
                main.into()
            },
        }
    }

    /// Where `path` is in the main worktree.
    pub fn in_main(&self, path: &Path) -> PathBuf {
        path.strip_prefix(&self.top).map_or(path.into(), |rest| {
            self.main.join(rest).components().collect()
        })
    }
}
