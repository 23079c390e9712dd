//! The copier reads and writes trees that a sandbox has made, so that no trusted process has to.

#[doc(hidden)]
pub mod archive;
mod attributes;
mod merge;

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use cofferdam_confine::{enter, process_kind};
use cofferdam_ipc::Channel;
use cofferdam_policy::Access;
use cofferdam_protocol::copier::{Copied, CopierCommand, CopierReply, CopierTask, Merge};
use cofferdam_protocol::setup::describe;
use cofferdam_protocol::substitute::Substitute;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};

use crate::layer::{names_in, open_directory};
use crate::refusal;

const TREE: &str = "/tree";
const BASES: &str = "/bases";
const MAX_DEPTH: usize = 512;
const BYTES_PER_ENTRY: u64 = 4096;
/// It keeps the path of each file that it unpacks.
const MAX_MEMORY_BYTES: u64 = 2 << 30;

/// The copier's whole life. `run_substitute` takes its place, once it is confined, if its parent says so.
pub fn main(run_substitute: impl FnOnce(Substitute) -> io::Result<()>) -> io::Result<()> {
    let server: Channel<CopierReply, CopierCommand> = process_kind::begin("copier")?;
    process_kind::raise_open_files()?;
    process_kind::limit_memory(MAX_MEMORY_BYTES)?;
    let CopierCommand {
        tree,
        task,
        most,
        substitute,
    } = server.receive()?;
    let confined = enter::with_trees(&match &task {
        CopierTask::Measure | CopierTask::Pack(_) => vec![(&*tree, TREE, Access::Read)],
        CopierTask::Unpack { .. } => vec![(&*tree, TREE, Access::Write)],
        // Only files in one mount can be linked.
        CopierTask::Merge(merge) => vec![
            (&*tree, TREE, Access::Read),
            (&*merge.bases, BASES, Access::Write),
        ],
    });
    if let (Ok(()), Some(substitute)) = (&confined, substitute) {
        return run_substitute(substitute);
    }
    let mut count = Count { bytes: 0, most };
    let done = confined
        .map_err(io::Error::other)
        .and_then(|()| run(task, &mut count));
    let result = match done {
        Err(error) if count.bytes <= most => Err(describe(&error).into()),
        done => Ok(Copied {
            bytes: count.bytes,
            digest: done.unwrap_or_default(),
        }),
    };
    Ok(server.send(&CopierReply(result))?)
}

/// Returns the tree's digest, if it has packed that.
fn run(task: CopierTask, count: &mut Count) -> io::Result<Option<String>> {
    let tree = File::open(TREE)?.into();
    match task {
        CopierTask::Measure => count.measure(&tree, 0, &mut HashSet::new())?,
        CopierTask::Merge(Merge { base, into, .. }) => {
            let open = |name: &Path| File::open(Path::new(BASES).join(name)).map(OwnedFd::from);
            let base = base.as_deref().map(open).transpose()?;
            merge::merge(&tree, base.as_ref(), &open(&into)?, count)?
        }
        CopierTask::Pack(None) => return archive::pack(&tree, io::sink()).map(Some),
        CopierTask::Pack(Some(to)) => return archive::pack(&tree, File::from(to.0)).map(Some),
        CopierTask::Unpack { from, digest } => {
            archive::unpack(File::from(from.0), &digest, &tree, count)?
        }
    }
    Ok(None)
}

#[expect(missing_docs)]
pub struct Count {
    pub bytes: u64,
    pub most: u64,
}

impl Count {
    fn add(&mut self, bytes: u64) -> io::Result<()> {
        self.bytes = self.bytes.saturating_add(bytes.max(BYTES_PER_ENTRY));
        match self.bytes <= self.most {
            true => Ok(()),
            false => Err(io::ErrorKind::QuotaExceeded.into()),
        }
    }

    /// The sandbox goes on meanwhile, so any entry may have gone.
    fn measure(
        &mut self,
        directory: &OwnedFd,
        depth: usize,
        linked: &mut HashSet<u64>,
    ) -> io::Result<()> {
        if depth > MAX_DEPTH {
            // Anything could be hidden down there.
            return self.add(u64::MAX);
        }
        for name in names_in(directory).unwrap_or_default() {
            let Ok(status) = fs::statat(directory, &name, AtFlags::SYMLINK_NOFOLLOW) else {
                continue;
            };
            let is_counted = status.st_nlink > 1 && !linked.insert(status.st_ino);
            self.add(if is_counted {
                0
            } else {
                status.st_blocks as u64 * 512
            })?;
            if FileType::from_raw_mode(status.st_mode).is_dir()
                && let Ok(inner) = open_directory(directory, name.as_os_str())
            {
                self.measure(&inner, depth + 1, linked)?;
            }
        }
        Ok(())
    }
}

fn too_deep() -> io::Error {
    refusal(format!(
        "it has more than {MAX_DEPTH} directories within each other"
    ))
}

fn open_file(directory: &OwnedFd, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(fs::openat(directory, name, flags, Mode::empty())?.into())
}

fn create_file(directory: &OwnedFd, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(fs::openat(directory, name, flags, Mode::RWXU)?.into())
}
