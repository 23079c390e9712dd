//! A process and all that descend from it, as `/proc` shows them.

use std::fs;
use std::path::PathBuf;

use nix::unistd::Pid;

/// One process.
pub struct Descendant {
    /// The directory of each of its threads.
    pub threads: Vec<PathBuf>,
}

/// `ancestor` first, and then its descendants. One that starts or ends meanwhile may be missed.
pub fn with_threads(ancestor: Pid) -> Vec<Descendant> {
    let (mut found, mut ahead) = (Vec::new(), vec![ancestor.to_string()]);
    while let Some(process) = ahead.pop() {
        let listing = fs::read_dir(format!("/proc/{process}/task"));
        let threads = listing.into_iter().flatten().flatten();
        let threads: Vec<PathBuf> = threads.map(|thread| thread.path()).collect();
        for thread in &threads {
            let children = fs::read_to_string(thread.join("children")).unwrap_or_default();
            ahead.extend(children.split_whitespace().map(String::from));
        }
        found.push(Descendant { threads });
    }
    found
}
