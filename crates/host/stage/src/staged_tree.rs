//! One staged tree: its overlay, and what is stored beside that.

use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cofferdam_protocol::confinement::Overlay;

#[derive(Debug)]
pub struct StagedTree {
    /// The host's tree.
    pub lower: PathBuf,
    /// What the run wrote.
    pub upper: PathBuf,
    pub path: PathBuf,
}

impl StagedTree {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        Ok(Self {
            lower: path.join("lower").read_link()?,
            upper: path.join("upper"),
            path,
        })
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

    /// When the run began.
    pub fn began(&self) -> io::Result<SystemTime> {
        self.path.join("lower").symlink_metadata()?.modified()
    }

    /// Where the git index at `relative` is copied when the run begins.
    pub fn index_copy(&self, relative: &Path) -> PathBuf {
        self.path.join(format!(
            "index-{}",
            cofferdam_files::digest(relative.as_os_str().as_encoded_bytes())
        ))
    }
}
