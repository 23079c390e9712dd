//! Adding a mask to a view whose workers are already running.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use cofferdam_files::tree::is_directory;
use cofferdam_protocol::guard::{Mask, MaskKind};
use cofferdam_protocol::setup::{SetupError, Step};
use cofferdam_protocol::text::shown_path;
use cofferdam_sys::descriptor::{handle, handle_beneath};
use cofferdam_sys::mount::{self, Forbid};
use nix::fcntl::OFlag;
use nix::sched::{CloneFlags, setns};
use rustix::fs::{AtFlags, StatxAttributes, StatxFlags, statx};

use super::MaskSource;
use crate::namespaces::Proc;

/// Where later pins are stacked, out of any worker's sight.
pub(super) const PINNED_FILES: &str = "pinned-files";
pub(super) const PINNED_DIRECTORIES: &str = "pinned-directories";

/// A view that has been built.
pub struct LiveView {
    /// Its mount namespace, which each worker starts from a copy of.
    pub namespace: OwnedFd,
    pub(super) mask_source: Option<MaskSource>,
}

impl LiveView {
    /// This process's own mount namespace, whose masks come from the view that it is a copy of.
    pub fn current(proc: &Proc) -> Result<Self, SetupError> {
        let namespace = proc.own("ns/mnt", OFlag::O_RDONLY);
        Ok(Self {
            namespace: namespace.step("open a mount namespace")?.into(),
            mask_source: None,
        })
    }

    /// Adds `masks`, for running workers and later ones. Returns, for each, whether its path exists.
    pub fn add_masks(&self, masks: &[Mask], proc: &Proc) -> Result<Vec<bool>, SetupError> {
        let Some(source) = &self.mask_source else {
            return Ok(vec![true; masks.len()]);
        };
        let run = proc
            .own("ns/mnt", OFlag::O_RDONLY)
            .step("open a mount namespace")?;
        setns(&self.namespace, CloneFlags::CLONE_NEWNS).step("enter a view")?;
        let add = |mask: &Mask| match source.add(mask) {
            Err(error) if is_gone(&error) => Ok(false),
            added => added
                .map(|()| true)
                .step(format_args!("mask {}", shown_path(&mask.path))),
        };
        let added = masks.iter().map(add).collect();
        setns(run, CloneFlags::CLONE_NEWNS).step("return to the run's mount namespace")?;
        added
    }
}

/// The path was removed, or a directory on the way to it has become a file or a link.
fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        || error.raw_os_error() == Some(libc::ELOOP)
}

impl MaskSource {
    fn add(&self, Mask { path, kind }: &Mask) -> io::Result<()> {
        let target = handle_beneath(handle("/")?, path)?;
        let status = statx(&target, c"", AtFlags::EMPTY_PATH, StatxFlags::empty())?;
        if status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
            if self.layered.iter().any(|layered| *layered == **path) {
                // If this fails, the host's change shows only once the kernel forgets the old file.
                _ = mount::forget_lookups(&target);
            }
            return Ok(());
        }
        let (mask, stack) = if is_directory(&target)? {
            (&self.directory_mask, PINNED_DIRECTORIES)
        } else {
            (&self.file_mask, PINNED_FILES)
        };
        match (kind, self.stand_ins.get(&**path)) {
            (MaskKind::Hide | MaskKind::ReadOnly, Some(name)) if stack == PINNED_FILES => {
                attach(handle_beneath(&self.directory, name)?, &target)
            }
            (MaskKind::Hide, _) => attach(mask, &target),
            (MaskKind::ReadOnly, _) => attach(&target, &target),
            (MaskKind::Pin, _) => {
                // With a mask on an unreachable copy of it, the path is a mount point, and cannot be moved.
                let top = || handle_beneath(&self.directory, Path::new(stack));
                attach(&target, top()?)?;
                attach(mask, top()?)
            }
        }
    }
}

fn attach(source: impl AsFd, target: impl AsFd) -> io::Result<()> {
    let mask = mount::copy(source)?;
    // A copy would otherwise share what is mounted on it with its source.
    mount::make_private(&mask)?;
    mount::restrict_tree(&mask, Forbid::CHANGES)?;
    mount::attach(mask, target)
}
