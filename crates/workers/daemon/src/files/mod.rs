//! The calls about files.

mod entry;
mod transfer;
mod watch;

use std::fs;
use std::path::Path;

use cofferdam_web::Problem;
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::watch::Watchers;
use crate::account::Account;
use crate::{Daemon, about};

/// The most entries in one listing.
const MAX_LISTED: usize = 100_000;

/// Any of them.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Call {
    path: String,
    source: String,
    destination: String,
    depth: u32,
    recursive: bool,
    include_entry: bool,
    watcher_id: String,
}

fn answer_with(path: &Path) -> Result<Value, Problem> {
    Ok(json!({ "entry": entry::describe(path).map_err(about(path.display()))? }))
}

fn create_parent(path: &Path) -> Result<(), Problem> {
    let parent = path.parent().unwrap_or(path);
    fs::create_dir_all(parent).map_err(about(parent.display()))
}

fn require_directory(path: &Path) -> Result<(), Problem> {
    match path.metadata().map_err(about(path.display()))?.is_dir() {
        true => Ok(()),
        false => Err(Problem::invalid(format!(
            "path {} is not a directory",
            path.display()
        ))),
    }
}

impl Daemon {
    pub fn describe(&self, account: Account, call: Call) -> Result<Value, Problem> {
        answer_with(&self.locate(account, &call.path))
    }

    pub fn make_directory(&self, account: Account, call: Call) -> Result<Value, Problem> {
        let path = self.locate(account, &call.path);
        if path.is_dir() {
            return Err(Problem::new(
                409,
                format!("directory already exists: {}", path.display()),
            ));
        }
        self.require_room()?;
        fs::create_dir_all(&path).map_err(about(path.display()))?;
        answer_with(&path)
    }

    pub fn rename(&self, account: Account, call: Call) -> Result<Value, Problem> {
        let [from, to] = [call.source, call.destination].map(|path| self.locate(account, &path));
        from.symlink_metadata().map_err(about(from.display()))?;
        create_parent(&to)?;
        match fs::rename(&from, &to) {
            // An overlay cannot rename a directory that came with the template.
            Err(error) if error.kind() == std::io::ErrorKind::CrossesDevices => {
                move_by_copying(&from, &to)
            }
            renamed => renamed,
        }
        .map_err(about(format_args!(
            "cannot move {} to {}",
            from.display(),
            to.display()
        )))?;
        answer_with(&to)
    }

    pub fn remove(&self, account: Account, call: Call) -> Result<Value, Problem> {
        if call.path.is_empty() {
            return Err(Problem::invalid("the path to remove is empty"));
        }
        let path = self.locate(account, &call.path);
        match remove_all(&path) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                Err(about(path.display())(error))
            }
            _ => Ok(json!({})),
        }
    }

    /// Each directory is followed by what it holds, and each level is in order.
    pub fn list(&self, account: Account, call: Call) -> Result<Value, Problem> {
        let top = self.locate(account, &call.path);
        require_directory(&top)?;
        let within = |directory: &Path, depth: u32| {
            let mut paths = Vec::new();
            for entry in directory.read_dir()?.take(MAX_LISTED + 1) {
                paths.push((entry?.path(), depth + 1));
            }
            paths.sort_by(|one, other| other.cmp(one));
            std::io::Result::Ok(paths)
        };
        let (mut ahead, mut entries) = (within(&top, 0).map_err(about(top.display()))?, Vec::new());
        while let Some((path, depth)) = ahead.pop() {
            // It may have gone since it was listed, or be closed to the user.
            entries.extend(entry::describe(&path));
            if depth < call.depth && !path.is_symlink() {
                ahead.extend(within(&path, depth).unwrap_or_default());
            }
            if entries.len() + ahead.len() > MAX_LISTED {
                return Err(Problem::invalid(format!(
                    "the listing has more than the limit of {MAX_LISTED} entries"
                )));
            }
        }
        Ok(json!({ "entries": entries }))
    }

    fn require_room(&self) -> Result<(), Problem> {
        match self.is_disk_full.get() {
            true => Err(Problem::new(
                507,
                "the sandbox has reached its limit on disk space; remove some files",
            )),
            false => Ok(()),
        }
    }
}

/// The copy is renamed into place, so it replaces only what a rename would, and only once it is whole.
fn move_by_copying(from: &Path, to: &Path) -> std::io::Result<()> {
    let copy = to.with_file_name(format!(".moving-{:x}", crate::random()));
    crate::copy::tree(from, &copy, None)
        .and_then(|()| fs::rename(&copy, to))
        .inspect_err(|_| _ = remove_all(&copy))?;
    remove_all(from)
}

fn remove_all(path: &Path) -> std::io::Result<()> {
    match path.symlink_metadata()?.is_dir() {
        true => fs::remove_dir_all(path),
        false => fs::remove_file(path),
    }
}
