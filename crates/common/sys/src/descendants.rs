//! A process and all that descend from it, as `/proc` shows them.

use std::fs;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;

/// What `kcmp` is to compare: the address spaces.
const KCMP_VM: libc::c_long = 1;

/// One process.
pub struct Descendant {
    /// The directory of each of its threads.
    pub threads: Vec<PathBuf>,
    /// The same of the thread whose child it is.
    parent: Option<PathBuf>,
}

impl Descendant {
    /// Whether its memory is its parent's, as it is between `vfork` and `exec`.
    pub fn shares_memory_with_parent(&self) -> bool {
        let id = |thread: &PathBuf| thread.file_name()?.to_str()?.parse::<libc::c_long>().ok();
        let (own, parent) = (self.threads.last(), self.parent.as_ref());
        own.and_then(id)
            .zip(parent.and_then(id))
            .is_some_and(|(own, parent)| {
                // SAFETY: with this type, the call takes no pointer.
                unsafe { libc::syscall(libc::SYS_kcmp, own, parent, KCMP_VM, 0, 0) == 0 }
            })
    }
}

/// Whether this kernel lists children. It needs `CONFIG_PROC_CHILDREN`.
pub fn are_listed() -> bool {
    Path::new("/proc/thread-self/children").exists()
}

/// `ancestor` first, and then its descendants. One that starts or ends meanwhile may be missed.
pub fn with_threads(ancestor: Pid) -> Vec<Descendant> {
    let (mut found, mut ahead) = (Vec::new(), vec![(ancestor.to_string(), None)]);
    while let Some((process, parent)) = ahead.pop() {
        let listing = fs::read_dir(format!("/proc/{process}/task"));
        let threads = listing.into_iter().flatten().flatten();
        let threads: Vec<PathBuf> = threads.map(|thread| thread.path()).collect();
        for thread in &threads {
            let children = fs::read_to_string(thread.join("children")).unwrap_or_default();
            let children = children.split_whitespace();
            ahead.extend(children.map(|child| (child.into(), Some(thread.clone()))));
        }
        found.push(Descendant { threads, parent });
    }
    found
}
