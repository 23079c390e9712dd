//! Watching a directory, for a client that keeps a stream open or for one that polls.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cofferdam_sys::descriptor::watch;
use cofferdam_web::Problem;
use futures_util::FutureExt;
use futures_util::stream::{self, StreamExt};
use nix::sys::inotify::{
    AddWatchFlags as Flags, InitFlags, Inotify, InotifyEvent, WatchDescriptor,
};
use serde_json::{Value, json};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::{JoinHandle, spawn_local};

use super::{Call, entry, require_directory};
use crate::Daemon;
use crate::account::Account;
use crate::rpc::Messages;

/// The most events that wait for a client.
const MAX_WAITING: usize = 10_000;
const KINDS: [(Flags, &str); 5] = [
    (
        Flags::IN_CREATE.union(Flags::IN_MOVED_TO),
        "EVENT_TYPE_CREATE",
    ),
    (Flags::IN_MODIFY, "EVENT_TYPE_WRITE"),
    (Flags::IN_DELETE, "EVENT_TYPE_REMOVE"),
    (Flags::IN_MOVED_FROM, "EVENT_TYPE_RENAME"),
    (Flags::IN_ATTRIB, "EVENT_TYPE_CHMOD"),
];

pub struct Watch {
    inotify: Inotify,
    readable: Rc<AsyncFd<OwnedFd>>,
    top: PathBuf,
    call: Call,
    /// Each from the top.
    directories: HashMap<WatchDescriptor, PathBuf>,
    ready: VecDeque<Value>,
}

fn cannot_watch(error: impl Into<io::Error>) -> Problem {
    let error = error.into();
    match error.raw_os_error() {
        Some(nix::libc::EMFILE | nix::libc::ENOSPC) => {
            Problem::new(500, "the sandbox has reached its limit on watches")
        }
        _ => crate::about("cannot watch it")(error),
    }
}

fn too_many_events() -> Problem {
    Problem::new(
        500,
        "the watch has ended, since events came faster than they were read",
    )
}

impl Daemon {
    pub fn watch(&self, account: Account, call: Call) -> Result<Watch, Problem> {
        let top = self.locate(account, &call.path);
        require_directory(&top)?;
        let inotify =
            Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).map_err(cannot_watch)?;
        let readable = inotify
            .as_fd()
            .try_clone_to_owned()
            .and_then(|copy| watch(copy, Interest::READABLE));
        let mut watch = Watch {
            inotify,
            readable: Rc::new(readable.map_err(cannot_watch)?),
            top,
            call,
            directories: HashMap::new(),
            ready: VecDeque::new(),
        };
        watch.add(PathBuf::new(), false)?;
        Ok(watch)
    }
}

impl Watch {
    /// With `is_new`, what is in it already came too soon for an event, and gets one now.
    fn add(&mut self, directory: PathBuf, is_new: bool) -> Result<(), Problem> {
        let wanted = KINDS
            .iter()
            .fold(Flags::IN_ONLYDIR, |all, (flags, _)| all | *flags);
        let mut ahead = vec![directory];
        while let Some(directory) = ahead.pop() {
            let path = self.top.join(&directory);
            match self.inotify.add_watch(&path, wanted) {
                // It has gone again.
                Err(nix::Error::ENOENT | nix::Error::ENOTDIR) => continue,
                added => self
                    .directories
                    .insert(added.map_err(cannot_watch)?, directory.clone()),
            };
            let entries = self.call.recursive.then(|| path.read_dir());
            for entry in entries.into_iter().flatten().flatten().flatten() {
                let name = directory.join(entry.file_name());
                if is_new {
                    self.note(&name, KINDS[0].1);
                }
                ahead.extend(
                    entry
                        .file_type()
                        .is_ok_and(|kind| kind.is_dir())
                        .then_some(name),
                );
            }
        }
        Ok(())
    }

    fn note(&mut self, name: &Path, kind: &str) {
        let mut event = json!({ "name": name.to_string_lossy(), "type": kind });
        let is_there = !kind.ends_with("REMOVE") && !kind.ends_with("RENAME");
        if self.call.include_entry
            && is_there
            && let Ok(entry) = entry::describe(&self.top.join(name))
        {
            event["entry"] = entry;
        }
        self.ready.push_back(event);
    }

    fn translate(
        &mut self,
        InotifyEvent { wd, mask, name, .. }: InotifyEvent,
    ) -> Result<(), Problem> {
        if mask.contains(Flags::IN_Q_OVERFLOW) {
            return Err(too_many_events());
        } else if mask.contains(Flags::IN_IGNORED) {
            self.directories.remove(&wd);
        }
        let Some(name) = self
            .directories
            .get(&wd)
            .zip(name)
            .map(|(directory, name)| directory.join(name))
        else {
            return Ok(());
        };
        if let Some((_, kind)) = KINDS.iter().find(|(flags, _)| mask.intersects(*flags)) {
            self.note(&name, kind);
        }
        match self.call.recursive && mask.contains(Flags::IN_ISDIR) && mask.intersects(KINDS[0].0) {
            true => self.add(name, true),
            false => Ok(()),
        }
    }

    /// Takes in all that has happened by now.
    fn catch_up(&mut self) -> Result<(), Problem> {
        while let Ok(events) = self.inotify.read_events() {
            events
                .into_iter()
                .try_for_each(|event| self.translate(event))?;
            if self.ready.len() > MAX_WAITING {
                return Err(too_many_events());
            }
        }
        Ok(())
    }

    async fn next(&mut self) -> Result<Value, Problem> {
        loop {
            if let Some(event) = self.ready.pop_front() {
                return Ok(event);
            }
            self.readable
                .readable()
                .await
                .map_err(cannot_watch)?
                .clear_ready();
            self.catch_up()?;
        }
    }

    pub fn into_messages(self) -> Messages {
        let events = stream::unfold(self, async |mut watch| {
            let event = watch
                .next()
                .await
                .map(|event| json!({ "filesystem": event }));
            Some((event, watch))
        });
        stream::iter([Ok(json!({ "start": {} }))])
            .chain(events)
            .boxed_local()
    }
}

/// The watches that clients poll, by their ids.
#[derive(Default)]
pub struct Watchers(RefCell<HashMap<String, Watcher>>);

struct Watcher {
    watch: Rc<RefCell<Watch>>,
    /// Between two polls, it has new directories watched. It ends if the watch fails.
    collecting: JoinHandle<Result<(), Problem>>,
}

fn no_watcher(call: &Call) -> Problem {
    Problem::new(
        404,
        format!("watcher with id {} not found", call.watcher_id),
    )
}

impl Watchers {
    pub fn create(&self, watch: Watch) -> Result<Value, Problem> {
        let (readable, watch) = (watch.readable.clone(), Rc::new(RefCell::new(watch)));
        let filled = watch.clone();
        let collecting = spawn_local(async move {
            loop {
                readable
                    .readable()
                    .await
                    .map_err(cannot_watch)?
                    .clear_ready();
                filled.borrow_mut().catch_up()?;
            }
        });
        let id = format!("{:016x}", crate::random());
        self.0
            .borrow_mut()
            .insert(id.clone(), Watcher { watch, collecting });
        Ok(json!({ "watcherId": id }))
    }

    pub fn take_events(&self, call: Call) -> Result<Value, Problem> {
        let mut all = self.0.borrow_mut();
        let watcher = all
            .get_mut(&call.watcher_id)
            .ok_or_else(|| no_watcher(&call))?;
        let earlier = (&mut watcher.collecting)
            .now_or_never()
            .and_then(Result::ok)
            .unwrap_or(Ok(()));
        let watch = watcher.watch.clone();
        if let Err(problem) = earlier.and_then(|()| watch.borrow_mut().catch_up()) {
            all.remove(&call.watcher_id)
                .inspect(|watcher| watcher.collecting.abort());
            return Err(problem);
        }
        Ok(json!({ "events": std::mem::take(&mut watch.borrow_mut().ready) }))
    }

    pub fn remove(&self, call: Call) -> Result<Value, Problem> {
        let watcher = self.0.borrow_mut().remove(&call.watcher_id);
        watcher.ok_or_else(|| no_watcher(&call))?.collecting.abort();
        Ok(json!({}))
    }
}
