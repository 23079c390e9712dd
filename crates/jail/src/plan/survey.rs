//! One walk through a role's grants, to find what must be hidden and what must be protected.
//!
//! No directory is skipped for speed: a worker could move a secret's parent into it.

use std::collections::HashSet;
use std::fs::FileType;
use std::io::ErrorKind;
use std::os::unix::fs::{DirEntryExt, FileTypeExt, MetadataExt};
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use cofferdam_policy::well_known::{self, GIT_CONTROLS};
use cofferdam_policy::{Concealment, FileRules};

use super::resolve::{is_within, outermost};
use crate::{Setup, Step, failure};

const MOST_ENTRIES: usize = 10_000_000;
const MOST_THREADS: usize = 8;
const DIRECTORIES_PER_THREAD: usize = 16;

/// A path, its kind and its inode.
type Entry = (PathBuf, FileType, u64);

#[derive(Debug, Default)]
pub struct Survey {
    pub hidden: Vec<(PathBuf, Concealment)>,
    /// Links with a hidden name. What they lead to is the secret.
    pub hidden_links: Vec<PathBuf>,
    /// Directories that cannot be listed. A worker could make one so, and undo it in the next run.
    pub unlisted: Vec<PathBuf>,
    /// Secret directories with a granted file inside. All else in them is hidden.
    pub ajar: Vec<PathBuf>,
    /// What the host takes commands from.
    pub run_by_host: Vec<PathBuf>,
    /// For each `hide` pattern, whether anything matched it.
    pub matched: Vec<bool>,
    pub directories: Vec<Directory>,
}

/// Where a directory stands to git.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Place {
    Tree,
    /// `modules` or `worktrees` in a git directory, where more git directories are.
    GitSlots,
    /// The rest of a git directory.
    GitData,
    /// Inside a secret directory that is ajar.
    Secret,
    /// In the system's directories, where only the role's own patterns apply.
    Base,
}

/// A directory that a survey has listed, or is about to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Directory {
    pub path: PathBuf,
    pub inode: u64,
    place: Place,
    /// The grant that it is in.
    root: Arc<Path>,
}

struct Walker<'a> {
    rules: &'a FileRules,
    /// The paths that the role's own grants name.
    named: Vec<&'a Path>,
    /// Directories that were found, and are still to be listed.
    pending: Vec<Directory>,
    entries: usize,
    survey: Survey,
}

pub fn survey(rules: &FileRules) -> Setup<Survey> {
    let mut walker = Walker::new(rules);
    let base = || rules.grants.iter().filter(|grant| grant.is_base()).map(|grant| &grant.path);
    let in_base = rules.hide.iter().flat_map(|glob| glob.bases());
    let in_base = in_base.filter(|path| is_within(path, base()) && !is_within(path, &walker.named));
    for root in outermost(in_base.map(PathBuf::from)) {
        if let Ok(status) = root.symlink_metadata() {
            walker.visit((root.clone(), status.file_type(), status.ino()), Place::Base, &root.into());
        }
    }
    for path in outermost(walker.named.iter().map(PathBuf::from)) {
        let inode = path.metadata().ok().filter(|status| status.is_dir()).map(|status| status.ino());
        walker.pending.extend(inode.map(|inode| Directory {
            root: path.as_path().into(),
            path,
            inode,
            place: Place::Tree,
        }));
    }
    walker.walk(&HashSet::new())
}

/// Lists the `changed` directories again, and any beneath them that are not `known`.
pub fn survey_again(rules: &FileRules, changed: Vec<Directory>, known: &HashSet<Directory>) -> Setup<Survey> {
    Walker { pending: changed, ..Walker::new(rules) }.walk(known)
}

impl<'a> Walker<'a> {
    fn new(rules: &'a FileRules) -> Self {
        let named = rules.grants.iter().filter(|grant| !grant.is_base()).map(|grant| &*grant.path).collect();
        let survey = Survey { matched: vec![false; rules.hide.len()], ..Survey::default() };
        Self { rules, named, pending: Vec::new(), entries: 0, survey }
    }

    /// A level of the tree at a time, so that a wide one can be shared between threads.
    fn walk(mut self, skipped: &HashSet<Directory>) -> Setup<Survey> {
        while !self.pending.is_empty() {
            let (level, next, rules) = (std::mem::take(&mut self.pending), AtomicUsize::new(0), self.rules);
            let work = || {
                let mut part = Self::new(rules);
                std::iter::from_fn(|| level.get(next.fetch_add(1, Ordering::Relaxed)))
                    .try_for_each(|directory| part.list(directory))?;
                Ok(part)
            };
            let parts: Setup<Vec<Self>> = thread::scope(|scope| {
                let others = (1..threads_for(level.len()))
                    .map_while(|_| thread::Builder::new().spawn_scoped(scope, work).ok());
                let others: Vec<_> = others.collect();
                [work()]
                    .into_iter()
                    .chain(
                        others
                            .into_iter()
                            .map(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic))),
                    )
                    .collect()
            });
            parts?.into_iter().for_each(|part| self.absorb(part));
            if self.entries > MOST_ENTRIES {
                let cause =
                    format!("it holds more than the limit of {MOST_ENTRIES} files; grant a part of it");
                return Err(failure(format_args!("grant {}", level[0].root.display()), cause));
            }
            self.pending.retain(|directory| !skipped.contains(directory));
            self.survey.directories.extend(level);
        }
        Ok(self.survey)
    }

    fn absorb(&mut self, part: Self) {
        let Survey { hidden, hidden_links, unlisted, ajar, run_by_host, matched, directories: _ } =
            part.survey;
        self.survey.hidden.extend(hidden);
        self.survey.hidden_links.extend(hidden_links);
        self.survey.unlisted.extend(unlisted);
        self.survey.ajar.extend(ajar);
        self.survey.run_by_host.extend(run_by_host);
        self.survey.matched.iter_mut().zip(matched).for_each(|(any, here)| *any |= here);
        self.pending.extend(part.pending);
        self.entries += part.entries;
    }

    fn list(&mut self, Directory { path: directory, place, root, .. }: &Directory) -> Setup<()> {
        let entries = match entries_of(directory) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Ok(());
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied && **directory != **root => {
                self.survey.unlisted.push(directory.clone());
                return Ok(());
            }
            listed => listed.step(format_args!("look for secrets in {}", directory.display()))?,
        };
        self.entries += entries.len();
        let is_git = is_git_directory(directory, *place, &entries);
        for entry in entries {
            let is_named = |names: &[&str]| names.iter().any(|name| entry.0.ends_with(name));
            if is_git && is_named(GIT_CONTROLS) {
                self.survey.run_by_host.push(entry.0.clone());
            }
            let place = match is_git {
                true if is_named(&["modules", "worktrees"]) => Place::GitSlots,
                true => Place::GitData,
                false => *place,
            };
            self.visit(entry, place, root);
        }
        Ok(())
    }

    fn visit(&mut self, (path, kind, inode): Entry, place: Place, root: &Arc<Path>) {
        if self.rules.sealed.iter().any(|sealed| sealed.as_os_str() == path.as_os_str()) {
            return;
        }
        let mut concealment = None;
        for (glob, matched) in
            self.rules.hide.iter().zip(&mut self.survey.matched).filter(|(glob, _)| glob.matches(&path))
        {
            *matched = true;
            concealment = concealment.max(Some(if glob.is_by_name_alone() {
                Concealment::ByName
            } else {
                Concealment::ByPlace
            }));
        }
        let mut place = place;
        if concealment.is_none()
            && let Some(secret) = self.secret(&path, kind, place, root)
        {
            // A grant that names a well-known secret means it.
            if self.named.contains(&&*path) {
                place = Place::Tree;
            } else if self.named.iter().any(|named| named.starts_with(&path)) {
                self.survey.ajar.push(path.clone());
                place = Place::Secret;
            } else {
                concealment = Some(secret);
            }
        }
        match concealment {
            Some(_) if kind.is_symlink() => return self.survey.hidden_links.push(path),
            Some(concealment) => return self.survey.hidden.push((path, concealment)),
            None => {}
        }
        let is_git_pointer = !kind.is_dir() && path.as_os_str().as_encoded_bytes().ends_with(b"/.git");
        if place != Place::Base && (is_git_pointer || well_known::is_run_by_host(&path, root)) {
            self.survey.run_by_host.push(path.clone());
        }
        if kind.is_dir() {
            self.pending.push(Directory { path, inode, place, root: root.clone() });
        }
    }

    fn secret(&self, path: &Path, kind: FileType, place: Place, root: &Path) -> Option<Concealment> {
        match place {
            Place::Base => None,
            Place::Secret => Some(Concealment::ByPlace),
            // A mount does not stop a connection to a socket, nor a write to a pipe.
            _ if kind.is_socket() || kind.is_fifo() => Some(Concealment::ByName),
            _ => well_known::secret(path, kind.is_dir(), root, &self.rules.home),
        }
    }
}

fn threads_for(directories: usize) -> usize {
    match directories / DIRECTORIES_PER_THREAD {
        0 | 1 => 1,
        wanted => wanted.min(MOST_THREADS).min(thread::available_parallelism().map_or(1, usize::from)),
    }
}

fn entries_of(directory: &Path) -> std::io::Result<Vec<Entry>> {
    directory
        .read_dir()?
        .map(|entry| entry.and_then(|entry| Ok((entry.path(), entry.file_type()?, entry.ino()))))
        .collect()
}

/// Where git would look for one, any sign will do, or a worker could remove the others between runs.
fn is_git_directory(directory: &Path, place: Place, entries: &[Entry]) -> bool {
    let has = |name: &&str| {
        let is_it = |path: &[u8]| path.strip_suffix(name.as_bytes()).is_some_and(|rest| rest.ends_with(b"/"));
        entries.iter().any(|(path, ..)| is_it(path.as_os_str().as_encoded_bytes()))
    };
    match place {
        Place::Base | Place::Secret => false,
        Place::GitSlots => ["HEAD", "config", "commondir", "gitdir"]
            .iter()
            .any(|name| has(name) && directory.join(name).is_file()),
        Place::Tree | Place::GitData => {
            directory.ends_with(".git") || ["HEAD", "objects", "refs"].iter().all(has)
        }
    }
}
