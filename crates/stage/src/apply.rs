//! Making staged changes real.
//!
//! Each is one atomic step on the host, and the stage is kept until all are on disk. So after a kill
//! every file is either the old one or the new, and applying again finishes the job.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::Path;

use cofferdam_jail::describe;

use crate::Stage;
use crate::change::{Change, Kind, State, open};

const CHANGED: &str = "it has changed since the run began";

impl Stage {
    /// Applies `changes`, and returns those that were refused, each with the reason. With
    /// `overwrite`, a file that has changed meanwhile is replaced all the same.
    pub fn apply<'a>(&self, changes: &'a [Change], overwrite: bool) -> io::Result<Vec<(&'a Change, String)>> {
        let flush = |path: &Path| io::Result::Ok(rustix::fs::syncfs(File::open(path)?)?);
        flush(&self.path)?;
        self.remove_leftovers(changes);
        // Half of a repository's changes would leave its index and its branches at odds.
        let is_at_odds = |change: &&Change| !overwrite && change.state() == State::Conflict;
        let at_odds: Vec<_> =
            changes.iter().filter(|change| change.git_directory().is_some()).filter(is_at_odds).collect();
        let refusal = |change: &'a Change| {
            if let Some(other) = at_odds.iter().find(|other| other.git_directory() == change.git_directory())
            {
                return Some((
                    change,
                    format!(
                        "{} has changed since the run began, and a repository is applied whole",
                        other.relative.display()
                    ),
                ));
            }
            let why = match change.apply(&self.unfinished_name(), overwrite).err()? {
                error if error.kind() == ErrorKind::DirectoryNotEmpty => {
                    "it holds files that were not staged for removal".into()
                }
                error => describe(&error),
            };
            Some((change, why))
        };
        // A removal may be half of a rename, and must not leave the stage with the only copy.
        let (removals, others): (Vec<_>, Vec<_>) =
            changes.iter().partition(|change| change.new.is_none() && !change.makes_way);
        let mut refused: Vec<_> = others.into_iter().filter_map(refusal).collect();
        if refused.iter().any(|(change, _)| change.verb() == "added") {
            refused.extend(
                removals
                    .into_iter()
                    .map(|change| (change, "it may have been renamed to a file that was refused".into())),
            );
        } else {
            refused.extend(removals.into_iter().filter_map(refusal));
        }
        self.overlays().iter().try_for_each(|overlay| flush(&overlay.lower))?;
        Ok(refused)
    }

    /// Removes the file that a killed `apply` was writing.
    pub fn remove_leftovers(&self, changes: &[Change]) {
        for target in changes.iter().filter_map(|change| change.target().ok()) {
            _ = fs::remove_file(target.path.with_file_name(self.unfinished_name()));
        }
    }

    fn unfinished_name(&self) -> String {
        format!(".cofferdam-{}", self.id)
    }
}

impl Change {
    fn apply(&self, unfinished_name: &str, overwrite: bool) -> io::Result<()> {
        let check = || match self.state() {
            State::Conflict if !overwrite => Err(io::Error::other(CHANGED)),
            state => Ok(state),
        };
        if check()? == State::Done {
            return Ok(());
        }
        let target =
            self.target().map_err(|_| io::Error::other("its directory is gone, or has become a link"))?;
        let (path, unfinished) = (&target.path, target.path.with_file_name(unfinished_name));
        let permissions = Permissions::from_mode(self.permissions().unwrap_or_default());
        let prepared = match (self.new, self.kind()) {
            (None, Kind::Directory) => return fs::remove_dir(path),
            (None, _) => return fs::remove_file(path),
            (Some(_), Kind::Directory) => return make_directory(path, permissions),
            (Some(_), Kind::Link) => {
                self.staged().read_link().and_then(|target| symlink(target, &unfinished))
            }
            (Some(_), Kind::File) => copy(&self.staged(), &unfinished, permissions),
        };
        // Copying takes time, in which the user may have saved the file.
        let placed = prepared.and_then(|()| check()).and_then(|_| fs::rename(&unfinished, path));
        placed.inspect_err(|_| _ = fs::remove_file(&unfinished))
    }
}

fn make_directory(path: &Path, permissions: Permissions) -> io::Result<()> {
    if !path.symlink_metadata().is_ok_and(|file| file.is_dir()) {
        fs::DirBuilder::new().mode(0o700).create(path)?;
    }
    // A shared project's directories pass their group on, and must go on doing so.
    let directory = open(path)?;
    let inherited = directory.metadata()?.permissions().mode() & 0o3000;
    directory.set_permissions(Permissions::from_mode(permissions.mode() | inherited))
}

fn copy(from: &Path, to: &Path, permissions: Permissions) -> io::Result<()> {
    let (mut from, mut to) =
        (open(from)?, File::options().write(true).create_new(true).mode(0o600).open(to)?);
    io::copy(&mut from, &mut to)?;
    // Build tools compare these times.
    to.set_modified(from.metadata()?.modified()?)?;
    to.set_permissions(permissions)
}
