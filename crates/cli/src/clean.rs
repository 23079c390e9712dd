//! `cofferdam clean`.

use std::collections::HashSet;
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use cofferdam_files::paths_in;
use cofferdam_files::tree::remove_tree;
use cofferdam_policy::units::parse_duration;
use cofferdam_stage::Stage;
use cofferdam_stage::checkpoint::Checkpoint;
use cofferdam_state::images::Images;
use cofferdam_state::runs::RunRecord;
use cofferdam_state::{HostEnv, homes};

use crate::{Exit, cannot, places, print, say};

#[derive(Args)]
pub struct Clean {
    /// Remove logs and checkpoints that are older than this
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = age)]
    older_than: Duration,
    /// Only say what would be removed
    #[arg(long)]
    dry_run: bool,
}

fn age(text: &str) -> Result<Duration, cofferdam_policy::ValueError> {
    if text.trim_end_matches(char::is_alphabetic) == "0" {
        Ok(Duration::ZERO)
    } else {
        parse_duration(text)
    }
}

pub fn main(
    Clean {
        older_than,
        dry_run,
    }: Clean,
) -> Exit {
    let host_env = HostEnv::discover()?;
    let state = &host_env.state;
    let live: Vec<_> = RunRecord::all(state)
        .into_iter()
        .filter(|run| run.is_live)
        .collect();
    let live_logs: HashSet<_> = live
        .iter()
        .filter_map(|run| run.audit.as_ref()?.0.file_name())
        .collect();
    let is_old = |path: &PathBuf| {
        path.symlink_metadata()
            .and_then(|file| file.modified())
            .is_ok_and(|time| time.elapsed().unwrap_or_default() >= older_than)
    };
    let is_idle = |path: &PathBuf| {
        !path
            .file_name()
            .is_some_and(|name| live_logs.contains(name))
            && File::open(path).is_ok_and(|file| file.try_lock().is_ok())
    };
    let old = |paths: Vec<PathBuf>| {
        paths
            .into_iter()
            .filter(is_old)
            .filter(is_idle)
            .collect::<Vec<_>>()
    };

    let mut kinds = vec![
        (
            "audit logs".to_owned(),
            old(paths_in(state.join("audit")).collect()),
        ),
        (
            "records of runs".into(),
            old(paths_in(state.join("runs")).collect()),
        ),
        (
            "checkpoints and their indexes".into(),
            old(Checkpoint::all_paths(state)),
        ),
        (
            "sets of rescued files".into(),
            old(paths_in(state.join("rescued")).collect()),
        ),
    ];
    for (home, project) in homes::all(state) {
        if is_gone(&project) && !live.iter().any(|run| run.directory.0.starts_with(&project)) {
            kinds.push((
                format!(
                    "HOME, of {}, which is gone",
                    places::shown(&project, &host_env)
                ),
                vec![home],
            ));
        }
    }
    kinds.retain(|(_, paths)| !paths.is_empty());
    let verb = if dry_run { "would remove" } else { "removed" };
    for (what, paths) in &kinds {
        paths
            .iter()
            .filter(|_| !dry_run)
            .for_each(|path| remove_tree(path));
        print(format!("{verb} {} {what}\n", paths.len()))?;
    }

    let mut has_removed = !kinds.is_empty();
    for mut stage in Stage::all(state)
        .into_iter()
        .filter(|stage| stage.began.elapsed().unwrap_or_default() >= older_than)
    {
        if stage.lock().is_err() {
            continue;
        } else if stage.fault.is_some() || is_gone(&stage.directory) || !stage.is_empty() {
            say(&format!(
                "kept the stage {0} of {1}, which may have changes\n  to remove it: cofferdam changes discard {0}",
                stage.id,
                places::shown(&stage.directory, &host_env)
            ));
        } else if dry_run || stage.discard().is_ok() {
            has_removed = true;
            print(format!("{verb} the empty stage {}\n", stage.id))?;
        }
    }
    if !dry_run {
        Checkpoint::sweep(state).map_err(cannot("free the store of checkpoints"))?;
        Images::within(state)
            .sweep()
            .map_err(cannot("free the store of images"))?;
    }
    if has_removed {
        Ok(0)
    } else {
        print("nothing is to be removed\n")
    }
}

/// A disk that is not mounted leaves an empty directory or none, so what held the project must still hold something.
fn is_gone(project: &Path) -> bool {
    let is_missing = |path: &Path| {
        path.symlink_metadata()
            .is_err_and(|error| error.kind() == ErrorKind::NotFound)
    };
    let nearest = project.ancestors().find(|each| !is_missing(each));
    let holds_disks = |directory: &Path| {
        ["/media", "/mnt", "/run/media", "/net"]
            .iter()
            .any(|usual| directory.starts_with(usual))
            && Some(directory) != project.parent()
    };
    is_missing(project)
        && nearest.is_some_and(|directory| {
            !holds_disks(directory)
                && directory
                    .read_dir()
                    .is_ok_and(|mut entries| entries.next().is_some())
        })
}
