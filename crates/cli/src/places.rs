//! Which project, which run and which files a command is about.

use std::path::{Path, PathBuf};

use cofferdam_files::resolve_existing_part;
use cofferdam_plan::Project;
use cofferdam_policy::{Checkpoints, OsPath};
use cofferdam_protocol::text::one_line;
use cofferdam_state::HostEnv;
use cofferdam_state::runs::RunRecord;
use cofferdam_supervisor::{choose_layers, load};

use crate::Failure;

pub fn project(host_env: &HostEnv) -> Result<Project, Failure> {
    Ok(Project::around(host_env, choose_layers(true)?)?)
}

/// Those of `runs` that began in the working directory, or else in the nearest one above it in its project.
pub fn here(mut runs: Vec<RunRecord>, host_env: &HostEnv) -> Vec<RunRecord> {
    let top = || project(host_env).map_or(host_env.directory.clone(), |project| project.top);
    let above = runs
        .iter()
        .map(|run| &run.directory.0)
        .filter(|directory| host_env.directory.starts_with(directory));
    let nearest = above
        .max()
        .filter(|nearest| **nearest == host_env.directory || nearest.starts_with(top()))
        .cloned();
    runs.retain(|run| Some(&run.directory.0) == nearest.as_ref());
    runs
}

/// The run whose id starts with `id`, or else this directory's newest.
pub fn run(id: Option<&str>, host_env: &HostEnv) -> Result<RunRecord, Failure> {
    let mut runs = RunRecord::all(&host_env.state);
    let Some(id) = id else {
        let newest = here(runs, host_env).into_iter().next();
        return newest.ok_or(
            "this directory has had no run; `cofferdam runs --all` shows the others".into(),
        );
    };
    runs.retain(|run| run.id.starts_with(id));
    match runs.pop() {
        Some(run) if runs.is_empty() => Ok(run),
        Some(_) => Err(format!("more than one run starts with {}", one_line(id)).into()),
        None => Err(format!("there is no run {}{}", one_line(id), hint_of_path(id)).into()),
    }
}

/// For an id that looks as if it were meant for a path.
pub fn hint_of_path(id: &str) -> &'static str {
    if id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        ""
    } else {
        "; to name a path, put -- before it"
    }
}

/// Where each of `paths` is. A link at its end is not followed, since it may be what changed.
pub fn named(paths: &[PathBuf], host_env: &HostEnv) -> Vec<PathBuf> {
    let locate = |path: &PathBuf| {
        let whole = OsPath::from(host_env.directory.join(path)).without_dots();
        // A worker may have replaced a directory of the project by a link.
        match whole
            .parent()
            .zip(whole.file_name())
            .filter(|_| !whole.starts_with(&host_env.directory))
        {
            Some((parent, name)) => resolve_existing_part(parent).join(name),
            None => whole,
        }
    };
    paths.iter().map(locate).collect()
}

/// From the policy that a run here would have. One that cannot be read sets none.
pub fn checkpoint_limits(host_env: &HostEnv) -> Checkpoints {
    let loaded = choose_layers(true).and_then(|layers| load::for_user(host_env, layers));
    loaded
        .map(|loaded| loaded.policy.checkpoints)
        .unwrap_or_default()
}

/// `directory`, with `~` for the user's home.
pub fn shown(directory: &Path, host_env: &HostEnv) -> String {
    let short = directory
        .strip_prefix(&host_env.home)
        .map_or(directory.into(), |rest| Path::new("~").join(rest));
    one_line(short.to_string_lossy().trim_end_matches('/')).into()
}
