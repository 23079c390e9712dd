//! What `changes apply` and `undo` both need in order to change the user's files.

use std::path::Path;
use std::process::{Command, Stdio};

use cofferdam_confine::namespaces;
use cofferdam_plan::helper;
use cofferdam_protocol::helper::{Finding, Input, Question};
use cofferdam_supervisor::choose_layers;

/// A worker may have left files that even their owner cannot read, and directories that they cannot
/// write. In a user namespace, the owner's own files have no such bar.
pub fn gain_access_to_own_files() {
    let identity = cofferdam_sys::privilege::identity();
    if identity.0 != 0 {
        _ = namespaces::Proc::open()
            .and_then(|proc| namespaces::enter_user(&proc, identity, namespaces::NO_OTHERS));
    }
}

/// A worker of an earlier run may have written an index, so a helper reads them.
pub fn is_same_index(before: Vec<u8>, after: Vec<u8>) -> bool {
    let input = Input::GitIndexes {
        before: before.into(),
        after: after.into(),
    };
    let ask = |layers| helper::ask(Question::Read { layers, input });
    matches!(
        choose_layers(true).map(ask),
        Ok(Ok(Finding::SameIndex(true)))
    )
}

/// Asks git whether every object that `git_directory` refers to is there. Its config may be a
/// worker's, so git runs confined.
pub fn is_intact(git_directory: &Path) -> bool {
    let Ok(log) = tempfile::NamedTempFile::new() else {
        return false;
    };
    let mut check = Command::new("/proc/self/exe");
    check
        .args(["run", "--internal", "--policy=read-only", "--audit"])
        .arg(log.path());
    check.args([
        "--",
        "git",
        "--git-dir=.",
        "rev-list",
        "--objects",
        "--all",
        "--indexed-objects",
        "--quiet",
    ]);
    check
        .current_dir(git_directory)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    check.status().is_ok_and(|status| status.success())
}
