//! What lasts of the roles' homes. Each project has a directory in `homes`, with one for each role,
//! and a link `.project` that says whose it is.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use cofferdam_files::{paths_in, short_name};

/// No role's name starts with a dot.
const LINK: &str = ".project";

/// The directory of `project`.
pub fn of(state: &Path, project: &Path) -> PathBuf {
    state.join("homes").join(short_name(project))
}

/// Notes whose directory that is, if it exists.
pub fn label(state: &Path, project: &Path) {
    // It is usually there already. Without it, the directory is never cleaned away.
    _ = symlink(project, of(state, project).join(LINK));
}

/// Each directory, and its project. One that the first release made is left out until a run has used it.
pub fn all(state: &Path) -> Vec<(PathBuf, PathBuf)> {
    paths_in(state.join("homes"))
        .filter_map(|directory| Some((directory.clone(), directory.join(LINK).read_link().ok()?)))
        .collect()
}
