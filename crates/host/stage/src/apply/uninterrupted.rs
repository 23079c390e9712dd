//! The part of applying that must not be cut short.

use std::path::PathBuf;
use std::{fs, io};

use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use nix::sys::signal::{SigSet, SigmaskHow};

use crate::{APPLYING, Stage};

/// Until it is dropped, signals wait. A file in the stage tells of a SIGKILL.
pub struct Uninterrupted {
    marker: PathBuf,
    before: SigSet,
}

impl Uninterrupted {
    pub fn begin(stage: &Stage) -> io::Result<Self> {
        let before = SigSet::from_iter([SIGHUP, SIGINT, SIGQUIT, SIGTERM])
            .thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let marker = stage.path.join(APPLYING);
        // A full disk must not keep the user from applying a removal.
        _ = fs::write(&marker, "");
        Ok(Self { marker, before })
    }
}

impl Drop for Uninterrupted {
    fn drop(&mut self) {
        // The marker may never have been written, and the signal mask is one that the kernel gave.
        _ = fs::remove_file(&self.marker);
        _ = self.before.thread_set_mask();
    }
}
