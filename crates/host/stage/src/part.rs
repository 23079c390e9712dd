//! One staged tree: its overlay, and what is stored beside that.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::{fs, io};

use cofferdam_protocol::jail::Overlay;

use crate::change::Change;
use crate::{find, other_groups, snapshot};

#[derive(Debug)]
pub struct Part {
    /// The host's tree.
    pub lower: PathBuf,
    /// What the run wrote.
    pub upper: PathBuf,
    path: PathBuf,
}

impl Part {
    /// Makes one at `path` for `tree`.
    pub fn create(path: &Path, tree: &Path, warn: &dyn Fn(String)) -> io::Result<()> {
        ["upper", "work"].iter().try_for_each(|layer| fs::create_dir_all(path.join(layer)))?;
        symlink(tree, path.join("lower"))?;
        let part = Self::open(path.into())?;
        let mut foreign = other_groups::Foreign::default();
        snapshot::take(tree, &part.base(), |path, status| foreign.note(path, status))?;
        foreign.copy_up(&part, warn)?;
        fs::set_permissions(&part.upper, tree.metadata()?.permissions())
    }

    pub fn open(path: PathBuf) -> io::Result<Self> {
        Ok(Self { lower: path.join("lower").read_link()?, upper: path.join("upper"), path })
    }

    /// The snapshot of the host's tree.
    pub fn base(&self) -> PathBuf {
        self.path.join("base")
    }

    /// The snapshot of what was copied to `upper` in advance, if anything was.
    pub fn copies(&self) -> PathBuf {
        self.path.join("copies")
    }

    pub fn overlay(&self) -> Overlay {
        Overlay {
            lower: self.lower.clone().into(),
            upper: self.upper.clone().into(),
            work: self.path.join("work").into(),
        }
    }

    /// Every entry of the upper layer as a change, whether or not the host has it already.
    pub fn all_changes(self: &Rc<Self>) -> io::Result<Vec<Change>> {
        find::changes(self, &snapshot::read(&self.base())?)
    }

    /// Once the run is over, drops all that is stored about what it did not change.
    pub fn settle(self: &Rc<Self>) -> io::Result<()> {
        let settled = self.path.join("settled");
        if settled.exists() {
            return Ok(());
        }
        other_groups::remove_unchanged_copies(self)?;
        let changes = self.all_changes()?;
        let needed = changes.into_iter().filter_map(|change| Some((change.relative, change.old?)));
        // On a full disk the whole snapshot stays, and serves as well.
        _ = snapshot::write(&needed.collect(), &self.base()).and_then(|()| fs::write(settled, ""));
        Ok(())
    }
}
