//! Showing a further view in a worker that is running.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use cofferdam_files::tree::is_directory;
use cofferdam_policy::OsPath;
use cofferdam_protocol::confinement::Content;
use cofferdam_protocol::inside::PRIVATE;
use cofferdam_protocol::setup::{SetupError, Step};
use cofferdam_protocol::widen::{AttachCommand, Placement};
use cofferdam_sys::descriptor::{handle, handle_beneath};
use cofferdam_sys::mount;
use nix::fcntl::readlinkat;
use nix::sched::{CloneFlags, setns};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};

use super::{LiveView, create, mount_point, parent_and_name};

impl LiveView {
    /// Leaves this process in the worker's namespace. The whole view is mounted there, since its pins
    /// hold only where they are mounted, and it follows the original, which the guard looks after.
    pub fn attach(&self, command: &AttachCommand) -> Result<(), SetupError> {
        const STEP: &str = "mount the new grants";
        setns(&self.namespace, CloneFlags::CLONE_NEWNS).step(STEP)?;
        let view = handle("/").and_then(mount::copy).step(STEP)?;
        mount::make_follow(&view).step(STEP)?;

        setns(&command.mount, CloneFlags::CLONE_NEWNS).step(STEP)?;
        let (root, place) = (
            handle("/").step(STEP)?,
            Path::new(PRIVATE).join(format!("allowed-{}", command.view)),
        );
        mount_point(&root, &place, true)
            .and_then(|target| mount::attach(&view, target))
            .step(STEP)?;
        let writable_root = mount::copy(&root).step(STEP)?;
        mount::allow_changes(&writable_root).step(STEP)?;
        for placement in &command.placements {
            match placement {
                Placement::Mount { path, kept } => {
                    mount_over(&view, &root, path, kept).step(format_args!("mount {path}"))?
                }
                Placement::Link(path) => {
                    let target = place.join(path.strip_prefix("/").unwrap_or(path));
                    link(&writable_root, path, &target).step(format_args!("show {path}"))?
                }
                // The grant can still be reached by its real path.
                Placement::Alias { path, target } => {
                    _ = create(&writable_root, path, &Content::Link(target.clone()))
                }
            }
        }
        Ok(())
    }
}

/// Replaces the link of an earlier try that failed further on.
fn link(root: &OwnedFd, path: &Path, target: &Path) -> io::Result<()> {
    let (parent, name) = parent_and_name(root, path)?;
    if readlinkat(&parent, name).is_ok_and(|earlier| Path::new(&earlier).starts_with(PRIVATE)) {
        unlinkat(&parent, name, UnlinkatFlags::NoRemoveDir)?;
    }
    Ok(symlinkat(target, parent, name)?)
}

fn mount_over(view: &OwnedFd, root: &OwnedFd, path: &Path, kept: &[OsPath]) -> io::Result<()> {
    let tree = mount::copy(handle_beneath(view, path)?)?;
    let copies = kept
        .iter()
        .map(|path| mount::copy(handle_beneath(root, path)?))
        .collect::<io::Result<Vec<_>>>()?;
    mount::attach(&tree, mount_point(root, path, is_directory(&tree)?)?)?;
    kept.iter()
        .zip(copies)
        .try_for_each(|(path, copy)| mount::attach(copy, handle_beneath(root, path)?))
}
