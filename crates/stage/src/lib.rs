//! Staged changes: a run's writes land in overlays, for the user to read and then apply or discard.
//!
//! A stage is a directory. It holds `version`, a link `directory` to where the run was, and for each
//! staged tree `N`: a link `N/lower` to the tree, its snapshot `N/base`, and the overlay's `N/upper`.
//! Everything in `upper` was written by a worker, so no link there is ever followed.
//!
//! Not public API: depend on `cofferdam`.

mod apply;
mod change;
mod find;
mod snapshot;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use change::{Change, Kind, State};
use cofferdam_jail::plan::{digest, private_directory, remove_tree};
use cofferdam_protocol::jail::Overlay;

const FORMAT: &str = "cofferdam stage 1\n";

/// One run's staged changes.
pub struct Stage {
    /// What `cofferdam changes` calls it.
    pub id: String,
    /// Where it is kept.
    pub path: PathBuf,
    /// The run's working directory.
    pub directory: PathBuf,
    /// When the run began.
    pub began: SystemTime,
    lock: File,
}

impl Stage {
    /// A new stage for `trees`, which is locked until it is dropped.
    pub fn create(state: &Path, directory: &Path, trees: &[&Path]) -> io::Result<Self> {
        let unique = format!("{:?} {}", SystemTime::now(), cofferdam_jail::unique_name());
        let stages = private_directory(&state.join("stages"))?;
        sweep(&stages);
        let building = File::open(&stages)?;
        building.lock_shared()?;
        // It gets its name last, so that a kill leaves no half of it to be read.
        let path = stages.join(&digest(unique.as_bytes())[..8]).with_extension("new");
        fs::create_dir(&path)?;
        let fill = || {
            symlink(directory, path.join("directory"))?;
            for (number, tree) in trees.iter().enumerate() {
                let part = path.join(number.to_string());
                ["upper", "work"].iter().try_for_each(|layer| fs::create_dir_all(part.join(layer)))?;
                fs::set_permissions(part.join("upper"), tree.metadata()?.permissions())?;
                symlink(tree, part.join("lower"))?;
                snapshot::take(tree, &part.join("base"))?;
            }
            fs::write(path.join("version"), FORMAT)?;
            let stage = Self::at(path.clone())?;
            stage.lock()?;
            let (id, whole) = (stage.id.replace(".new", ""), path.with_extension(""));
            fs::rename(&path, &whole).map(|()| Self { id, path: whole, ..stage })
        };
        fill().inspect_err(|_| remove_tree(&path))
    }

    fn at(path: PathBuf) -> io::Result<Self> {
        if fs::read_to_string(path.join("version"))? != FORMAT {
            return Err(io::Error::other(format!("{} is from a later Cofferdam", path.display())));
        }
        Ok(Self {
            id: path.file_name().unwrap_or_default().to_string_lossy().into(),
            directory: path.join("directory").read_link()?,
            began: path.join("version").metadata()?.modified()?,
            lock: File::open(&path)?,
            path,
        })
    }

    /// Every stage, the newest first.
    pub fn all(state: &Path) -> io::Result<Vec<Self>> {
        sweep(&state.join("stages"));
        let paths =
            fs::read_dir(state.join("stages")).into_iter().flatten().flatten().map(|entry| entry.path());
        let whole = paths.filter(|path| path.extension().is_none() && path.join("version").exists());
        let mut stages: Vec<Self> = whole.map(Self::at).collect::<io::Result<_>>()?;
        stages.sort_by_key(|stage| std::cmp::Reverse(stage.began));
        Ok(stages)
    }

    /// Makes sure that no run is writing it, and that nobody else applies it.
    pub fn lock(&self) -> io::Result<()> {
        self.lock.try_lock().map_err(|_| io::Error::other("its run is still going, or it is being applied"))
    }

    fn parts(&self) -> impl Iterator<Item = (PathBuf, Overlay)> {
        (0..).map(|number: u32| self.path.join(number.to_string())).map_while(|part| {
            let lower = part.join("lower").read_link().ok()?.into();
            Some((
                part.join("base"),
                Overlay { lower, upper: part.join("upper").into(), work: part.join("work").into() },
            ))
        })
    }

    /// The overlays to mount.
    pub fn overlays(&self) -> Vec<Overlay> {
        self.parts().map(|(_, overlay)| overlay).collect()
    }

    /// Whether `path` lies in one of the staged trees.
    pub fn covers(&self, path: &Path) -> bool {
        self.parts().any(|(_, overlay)| path.starts_with(&overlay.lower))
    }

    /// What has not been applied yet, in the order in which to apply it.
    pub fn changes(&self) -> io::Result<Vec<Change>> {
        let mut changes = Vec::new();
        for (base, overlay) in self.parts() {
            changes.extend(find::changes(&overlay, &snapshot::read(&base)?)?);
        }
        changes.retain(|change| change.state() != State::Done);
        Ok(changes)
    }

    /// Removes the stage. One rename makes it gone, so a kill leaves no half of it to be applied.
    pub fn discard(&self) -> io::Result<()> {
        fs::rename(&self.path, self.path.with_extension("gone"))?;
        remove_tree(&self.path.with_extension("gone"));
        Ok(())
    }
}

/// Removes the stages that a killed process was creating or discarding, unless one is being created now.
fn sweep(stages: &Path) {
    let Some(_alone) = File::open(stages).ok().filter(|lock| lock.try_lock().is_ok()) else { return };
    let paths = stages.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    paths
        .filter(|path| path.extension().is_some_and(|ending| ending == "new" || ending == "gone"))
        .for_each(|path| remove_tree(&path));
}
