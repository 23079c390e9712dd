//! Adding a cover to a view whose workers are already running.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use cofferdam_files::tree::is_directory;
use cofferdam_protocol::guard::{Cover, CoverKind};
use cofferdam_protocol::setup::{Setup, Step};
use cofferdam_protocol::text::shown_path;
use cofferdam_sys::descriptor::{handle, handle_beneath};
use cofferdam_sys::mount::{self, Forbid};
use nix::fcntl::OFlag;
use nix::sched::{CloneFlags, setns};
use rustix::fs::{AtFlags, StatxAttributes, StatxFlags, statx};

use super::Workshop;
use crate::namespaces::Proc;

/// Where later pins are stacked, out of any worker's sight.
pub(super) const PINNED_FILES: &str = "pinned-files";
pub(super) const PINNED_DIRECTORIES: &str = "pinned-directories";

/// A view that has been built.
pub struct LiveView {
    /// Its mount namespace, which each worker starts from a copy of.
    pub namespace: OwnedFd,
    pub(super) masks: Option<Workshop>,
}

impl LiveView {
    /// Adds `covers`, for running workers and later ones. Returns, for each, whether its path exists.
    pub fn add_covers(&self, covers: &[Cover], proc: &Proc) -> Setup<Vec<bool>> {
        let Some(masks) = &self.masks else { return Ok(vec![true; covers.len()]) };
        let run = proc.own("ns/mnt", OFlag::O_RDONLY).step("open a mount namespace")?;
        setns(&self.namespace, CloneFlags::CLONE_NEWNS).step("enter a view")?;
        let add = |cover: &Cover| match masks.add(cover) {
            Err(error) if is_gone(&error) => Ok(false),
            added => added.map(|()| true).step(format_args!("cover {}", shown_path(&cover.path))),
        };
        let added = covers.iter().map(add).collect();
        setns(run, CloneFlags::CLONE_NEWNS).step("return to the run's mount namespace")?;
        added
    }
}

/// The path was removed, or a directory on the way to it has become a file or a link.
fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        || error.raw_os_error() == Some(libc::ELOOP)
}

impl Workshop {
    fn add(&self, Cover { path, kind }: &Cover) -> io::Result<()> {
        let target = handle_beneath(handle("/")?, path)?;
        let status = statx(&target, c"", AtFlags::EMPTY_PATH, StatxFlags::empty())?;
        if status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
            return Ok(());
        }
        let (mask, stack) = if is_directory(&target)? {
            (&self.shut_directory, PINNED_DIRECTORIES)
        } else {
            (&self.shut_file, PINNED_FILES)
        };
        match (kind, self.stand_ins.get(&**path)) {
            (CoverKind::Hide, Some(name)) if stack == PINNED_FILES => {
                attach(handle_beneath(&self.directory, name)?, &target)
            }
            (CoverKind::Hide, _) => attach(mask, &target),
            (CoverKind::ReadOnly, _) => attach(&target, &target),
            (CoverKind::Pin, _) => {
                // With a mask on an unreachable copy of it, the path is a mount point, and cannot be moved.
                let top = || handle_beneath(&self.directory, Path::new(stack));
                attach(&target, top()?)?;
                attach(mask, top()?)
            }
        }
    }
}

fn attach(source: impl AsFd, target: impl AsFd) -> io::Result<()> {
    let cover = mount::copy(source)?;
    // A copy would otherwise share what is mounted on it with its source.
    mount::make_private(&cover)?;
    mount::restrict_tree(&cover, Forbid::CHANGES)?;
    mount::attach(cover, target)
}
