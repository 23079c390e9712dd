//! Hearing of changes in the granted trees, by inotify.

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use cofferdam_files::tree::ShortPath;
use cofferdam_sys::descriptor::{self, Wait};
use nix::errno::Errno;
use nix::sys::inotify::{
    AddWatchFlags as Flags, InitFlags, Inotify, InotifyEvent, WatchDescriptor,
};

/// The user's editor needs watches too, so a run takes at most one part in this many.
const SHARE_OF_WATCHES: usize = 8;

/// A flood must not keep the guard from acting on what it has read.
const MAX_BATCH: usize = 4096;

/// What has happened at a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Created,
    /// With where it came from, if that is watched.
    MovedHere(Option<PathBuf>),
    Removed,
    /// Only for a file that is watched by itself.
    Modified,
    /// It was closed, having been open for writing.
    Written,
}

#[derive(Debug)]
pub enum Event {
    At {
        path: PathBuf,
        is_directory: bool,
        change: Change,
    },
    /// The kernel's queue was full, so anything may have happened.
    Lost,
}

pub struct Watches {
    inotify: Option<Inotify>,
    paths: HashMap<WatchDescriptor, PathBuf>,
    limit: usize,
    /// The first half of the latest rename.
    moved_from: Option<(u32, PathBuf)>,
}

impl Watches {
    pub fn new() -> Self {
        let allowed =
            std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
        Self {
            inotify: Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok(),
            paths: HashMap::new(),
            limit: allowed
                .trim()
                .parse()
                .map_or(usize::MAX, |allowed: usize| allowed / SHARE_OF_WATCHES),
            moved_from: None,
        }
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    pub fn has_room(&self) -> bool {
        self.paths.len() < self.limit
    }

    /// Returns false if the kernel has no watch to give.
    pub fn add_directory(&mut self, path: &Path) -> bool {
        self.add(
            path,
            Flags::IN_CREATE
                | Flags::IN_MOVE
                | Flags::IN_DELETE
                | Flags::IN_CLOSE_WRITE
                | Flags::IN_ONLYDIR,
        )
    }

    /// Reports each write to the file, by whatever name it is made.
    pub fn add_file(&mut self, path: &Path) -> bool {
        self.add(
            path,
            Flags::IN_MODIFY | Flags::from_bits_retain(nix::libc::IN_MASK_ADD),
        )
    }

    fn add(&mut self, path: &Path, flags: Flags) -> bool {
        let Some(inotify) = &self.inotify else {
            return false;
        };
        let Ok(short) = ShortPath::to(path) else {
            return true;
        };
        match inotify.add_watch(&*short, flags | Flags::IN_DONT_FOLLOW) {
            Ok(watch) => {
                self.paths.insert(watch, path.into());
                true
            }
            // Any other error means that there is nothing there to watch.
            Err(error) => !matches!(error, Errno::ENOSPC | Errno::ENOMEM),
        }
    }

    /// The events that are waiting, and whether those were all.
    pub fn read(&mut self) -> (Vec<Event>, bool) {
        let mut events = Vec::new();
        while events.len() < MAX_BATCH {
            let Some(Ok(batch)) = self.inotify.as_ref().map(Inotify::read_events) else {
                return (events, true);
            };
            events.extend(batch.into_iter().filter_map(|event| self.translate(event)));
        }
        (events, false)
    }

    fn translate(
        &mut self,
        InotifyEvent {
            wd,
            mask,
            cookie,
            name,
        }: InotifyEvent,
    ) -> Option<Event> {
        if mask.contains(Flags::IN_Q_OVERFLOW) {
            return Some(Event::Lost);
        }
        if mask.contains(Flags::IN_IGNORED) {
            self.paths.remove(&wd);
        }
        let mut path = self.paths.get(&wd)?.clone();
        path.extend(name);
        let is_directory = mask.contains(Flags::IN_ISDIR);
        let change = match mask - Flags::IN_ISDIR {
            Flags::IN_CREATE => Change::Created,
            Flags::IN_DELETE => Change::Removed,
            Flags::IN_MODIFY => Change::Modified,
            Flags::IN_CLOSE_WRITE => Change::Written,
            Flags::IN_MOVED_TO => Change::MovedHere(
                self.moved_from
                    .take_if(|from| from.0 == cookie)
                    .map(|from| from.1),
            ),
            Flags::IN_MOVED_FROM => {
                if is_directory {
                    self.forget_beneath(&path);
                }
                self.moved_from = Some((cookie, path.clone()));
                Change::Removed
            }
            _ => return None,
        };
        Some(Event::At {
            path,
            is_directory,
            change,
        })
    }

    /// Their paths are no longer true. If the directory is still in a grant, it is walked again.
    fn forget_beneath(&mut self, directory: &Path) {
        let Some(inotify) = &self.inotify else { return };
        for (watch, _) in self.paths.extract_if(|_, path| path.starts_with(directory)) {
            // It fails only if the kernel has removed the watch already.
            _ = inotify.rm_watch(watch);
        }
    }
}

/// Closing an inotify descriptor waits some ten milliseconds for the kernel, which would nearly
/// double a short run. In a queue that only its own contents keep open, the kernel's collector closes it.
impl Drop for Watches {
    fn drop(&mut self) {
        let Some((inotify, (sender, queue))) = self.inotify.take().zip(UnixDatagram::pair().ok())
        else {
            return;
        };
        let both = [inotify.as_fd().as_raw_fd(), queue.as_raw_fd()];
        // If this fails, it is closed in the usual way.
        _ = descriptor::send(sender.as_fd(), b".", &both, Wait::No);
        drop(inotify);
    }
}
