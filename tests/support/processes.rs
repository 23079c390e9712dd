//! Looking at a run from outside, through `/proc`.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

#[derive(Clone, Debug)]
pub struct Process {
    pub id: u32,
    /// Cofferdam's own start with `cd:`.
    pub name: String,
}

impl Process {
    pub fn of(id: u32) -> Self {
        Self {
            id,
            name: fs::read_to_string(format!("/proc/{id}/comm"))
                .unwrap_or_default()
                .trim()
                .into(),
        }
    }

    pub fn descendants(&self) -> Vec<Self> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.id))
            .into_iter()
            .flatten()
            .flatten();
        let lists: String = threads
            .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
            .collect();
        let children = lists
            .split_whitespace()
            .map(|id| Self::of(id.parse().unwrap()));
        children
            .flat_map(|child| [child.descendants(), vec![child]].concat())
            .collect()
    }

    /// Waits for a descendant of this name.
    #[track_caller]
    pub fn wait_for(&self, name: &str) -> Self {
        let mut found = None;
        super::eventually(name, || {
            found = self
                .descendants()
                .into_iter()
                .find(|process| process.name == name);
            found.is_some()
        });
        found.unwrap()
    }

    pub fn status(&self, key: &str) -> String {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id)).unwrap_or_default();
        status
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))
            .unwrap_or_default()
            .trim()
            .into()
    }

    pub fn is_alive(&self) -> bool {
        !matches!(self.status("State").chars().next(), None | Some('Z' | 'X'))
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id as i32), signal).unwrap();
    }

    pub fn link(&self, name: &str) -> io::Result<String> {
        Ok(fs::read_link(format!("/proc/{}/{name}", self.id))?
            .to_string_lossy()
            .into())
    }

    pub fn descriptors(&self) -> io::Result<Vec<String>> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.id))?
            .filter_map(|entry| {
                Some(
                    fs::read_link(entry.ok()?.path())
                        .ok()?
                        .to_string_lossy()
                        .into(),
                )
            })
            .collect())
    }

    /// Whether `text` is anywhere that the process could have written it, its environment included.
    pub fn remembers(&self, text: &str) -> io::Result<bool> {
        let memory = File::open(format!("/proc/{}/mem", self.id))?;
        let holds = |line: &str| {
            let (range, rights) = line.split_once(' ')?;
            let (start, end) = range.split_once('-')?;
            let (start, end) = (
                u64::from_str_radix(start, 16).ok()?,
                u64::from_str_radix(end, 16).ok()?,
            );
            let mut bytes = vec![0; rights.starts_with("rw").then_some(end - start)? as usize];
            memory.read_exact_at(&mut bytes, start).ok()?;
            Some(memchr::memmem::find(&bytes, text.as_bytes()).is_some())
        };
        Ok(fs::read_to_string(format!("/proc/{}/maps", self.id))?
            .lines()
            .filter_map(holds)
            .any(|found| found))
    }
}

/// The outermost process of the run that is called `name`. Those beneath it come and go.
pub fn outermost(run: &super::Paused, name: &str) -> Process {
    let mut processes = Process::of(run.0.id()).descendants().into_iter();
    processes.rfind(|process| process.name == name).unwrap()
}
