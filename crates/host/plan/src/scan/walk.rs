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

use cofferdam_files::tree::{self, MAX_WALKED_PATH_BYTES};
use cofferdam_files::{is_within, outermost};
use cofferdam_policy::FileRules;
use cofferdam_policy::path_class::{Concealment, DirKind, Maker, PathClass};
use cofferdam_protocol::setup::{SetupError, Step, failure};

use cofferdam_state::provenance::{Owner, Provenance};

use super::exempt;
use super::masks::has_protected_name;

const MAX_ENTRIES: usize = 10_000_000;
const MAX_THREADS: usize = 8;
const DIRECTORIES_PER_THREAD: usize = 16;

/// A path, its kind and its inode.
type Entry = (PathBuf, FileType, u64);

#[derive(Debug, Default)]
pub struct Scan {
    pub hidden: Vec<(PathBuf, Concealment)>,
    /// Links with a hidden name. What they lead to is the secret.
    pub hidden_links: Vec<PathBuf>,
    /// Directories that cannot be listed, or lie too deep. A worker could make one so, and undo it in the next run.
    pub unlisted: Vec<PathBuf>,
    /// Secret directories with a granted file inside. All else in them is hidden.
    pub partly_granted: Vec<PathBuf>,
    /// What the host takes commands from.
    pub run_by_host: Vec<PathBuf>,
    /// What has a secret's name, but is not the user's.
    pub exempt: Vec<(PathBuf, Maker)>,
    /// What the host takes commands from, but is not the user's. It is only checked afterwards.
    pub unmasked: Vec<PathBuf>,
    /// Those of `hidden` and `run_by_host` that lie in a directory with a name such as `build`.
    pub in_doubt: Vec<PathBuf>,
    /// Each `.git` that a run made, if it is a worktree's or lies in such a directory.
    pub made_by_runs: Vec<PathBuf>,
    /// For each `hide` pattern, whether anything matched it.
    pub matched: Vec<bool>,
    pub directories: Vec<Directory>,
}

/// Which rules apply in a directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Scope {
    Granted,
    /// Inside a secret directory that is partly granted.
    Secret,
    /// In the system's directories, where only the role's own patterns apply.
    Base,
}

/// A directory that a scan has listed, or is about to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Directory {
    pub path: PathBuf,
    pub inode: u64,
    scope: Scope,
    /// The kind of the directory that holds it, unless it is the top of its grant.
    parent: Option<DirKind>,
    /// The grant that it is in.
    root: Arc<Path>,
}

struct TreeScanner<'a> {
    rules: &'a FileRules,
    provenance: &'a Provenance,
    /// The paths that the role's own grants name.
    named: Vec<&'a Path>,
    /// Directories that were found, and are still to be listed.
    pending: Vec<Directory>,
    entries: usize,
    scan: Scan,
}

pub fn scan(rules: &FileRules, provenance: &Provenance) -> Result<Scan, SetupError> {
    let mut scanner = TreeScanner::new(rules, provenance);
    let base = || {
        rules
            .grants
            .iter()
            .filter(|grant| grant.is_base())
            .map(|grant| &grant.path)
    };
    let in_base = rules.hide.iter().flat_map(|glob| glob.bases());
    let in_base =
        in_base.filter(|path| is_within(path, base()) && !is_within(path, &scanner.named));
    for root in outermost(in_base.map(PathBuf::from)) {
        if let Ok(status) = root.symlink_metadata() {
            scanner.visit(
                (root.clone(), status.file_type(), status.ino()),
                Scope::Base,
                DirKind::default(),
                &root.into(),
            );
        }
    }
    for path in outermost(scanner.named.iter().map(PathBuf::from)) {
        let inode = path
            .metadata()
            .ok()
            .filter(|status| status.is_dir())
            .map(|status| status.ino());
        scanner.pending.extend(inode.map(|inode| Directory {
            root: path.as_path().into(),
            path,
            inode,
            scope: Scope::Granted,
            parent: None,
        }));
    }
    let mut scan = scanner.walk(&HashSet::new())?;
    exempt::hide_copies(&mut scan);
    Ok(scan)
}

/// Lists the `changed` directories again, and any beneath them that are not `known`.
pub fn scan_again(
    rules: &FileRules,
    provenance: &Provenance,
    changed: Vec<Directory>,
    known: &HashSet<Directory>,
) -> Result<Scan, SetupError> {
    TreeScanner {
        pending: changed,
        ..TreeScanner::new(rules, provenance)
    }
    .walk(known)
}

impl<'a> TreeScanner<'a> {
    fn new(rules: &'a FileRules, provenance: &'a Provenance) -> Self {
        let named = rules
            .grants
            .iter()
            .filter(|grant| !grant.is_base())
            .map(|grant| &*grant.path)
            .collect();
        let scan = Scan {
            matched: vec![false; rules.hide.len()],
            ..Scan::default()
        };
        Self {
            rules,
            provenance,
            named,
            pending: Vec::new(),
            entries: 0,
            scan,
        }
    }

    /// A level of the tree at a time, so that a wide one can be shared between threads.
    fn walk(mut self, skipped: &HashSet<Directory>) -> Result<Scan, SetupError> {
        while !self.pending.is_empty() {
            let (level, next, rules) = (
                std::mem::take(&mut self.pending),
                AtomicUsize::new(0),
                self.rules,
            );
            let provenance = self.provenance;
            let work = || {
                let mut part = Self::new(rules, provenance);
                std::iter::from_fn(|| level.get(next.fetch_add(1, Ordering::Relaxed)))
                    .try_for_each(|directory| part.list(directory))?;
                Ok(part)
            };
            let parts: Result<Vec<Self>, SetupError> = thread::scope(|scope| {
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
            if self.entries > MAX_ENTRIES {
                let cause = format!(
                    "it holds more than the limit of {MAX_ENTRIES} files; grant a part of it"
                );
                return Err(failure(
                    format_args!("grant {}", level[0].root.display()),
                    cause,
                ));
            }
            self.pending
                .retain(|directory| !skipped.contains(directory));
            self.scan.directories.extend(level);
        }
        Ok(self.scan)
    }

    fn absorb(&mut self, part: Self) {
        let Scan {
            hidden,
            hidden_links,
            unlisted,
            partly_granted,
            run_by_host,
            exempt,
            unmasked,
            in_doubt,
            made_by_runs,
            matched,
            directories: _,
        } = part.scan;
        self.scan.hidden.extend(hidden);
        self.scan.hidden_links.extend(hidden_links);
        self.scan.unlisted.extend(unlisted);
        self.scan.partly_granted.extend(partly_granted);
        self.scan.run_by_host.extend(run_by_host);
        self.scan.exempt.extend(exempt);
        self.scan.unmasked.extend(unmasked);
        self.scan.in_doubt.extend(in_doubt);
        self.scan.made_by_runs.extend(made_by_runs);
        self.scan
            .matched
            .iter_mut()
            .zip(matched)
            .for_each(|(any, here)| *any |= here);
        self.pending.extend(part.pending);
        self.entries += part.entries;
    }

    fn list(
        &mut self,
        Directory {
            path: directory,
            scope,
            parent,
            root,
            ..
        }: &Directory,
    ) -> Result<(), SetupError> {
        if directory.as_os_str().len() > MAX_WALKED_PATH_BYTES {
            self.scan.unlisted.push(directory.clone());
            return Ok(());
        }
        let entries = match entries_of(directory) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(());
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied && **directory != **root => {
                self.scan.unlisted.push(directory.clone());
                return Ok(());
            }
            listed => listed.step(format_args!("look for secrets in {}", directory.display()))?,
        };
        self.entries += entries.len();
        let start = directory.join("").as_os_str().len();
        let kind = DirKind::of(*parent, directory, |name| {
            let found = entries.iter().find(|(path, ..)| {
                path.as_os_str().as_encoded_bytes()[start..] == *name.as_bytes()
            });
            found.map(|(_, kind, _)| (*kind).into())
        });
        for entry in entries {
            self.visit(entry, *scope, kind, root);
        }
        Ok(())
    }

    fn visit(
        &mut self,
        (path, kind, inode): Entry,
        mut scope: Scope,
        parent: DirKind,
        root: &Arc<Path>,
    ) {
        if self
            .rules
            .sealed
            .iter()
            .any(|sealed| sealed.as_os_str() == path.as_os_str())
        {
            return;
        }
        // A mount does not stop a connection to a socket, nor a write to a pipe.
        let is_endpoint = kind.is_socket() || kind.is_fifo();
        let mut class = match scope {
            Scope::Base => PathClass::Ordinary,
            Scope::Secret => PathClass::Secret(Concealment::ByPlace),
            Scope::Granted if is_endpoint => PathClass::Secret(Concealment::ByName),
            Scope::Granted => parent.classify(&path, kind.into(), &self.rules.home),
        };
        let mut concealment = self.hidden_by_pattern(&path);
        if concealment.is_none() && scope == Scope::Granted && !is_endpoint {
            class = self.unless_exempt(&path, class, parent.maker());
        }
        if let (None, PathClass::Secret(secret)) = (concealment, class) {
            // A grant that names a well-known secret means it.
            if self.named.contains(&&*path) {
                scope = Scope::Granted;
            } else if self.named.iter().any(|named| named.starts_with(&path)) {
                self.scan.partly_granted.push(path.clone());
                scope = Scope::Secret;
            } else {
                concealment = Some(secret);
            }
        }
        match concealment {
            Some(_) if kind.is_symlink() => return self.scan.hidden_links.push(path),
            Some(concealment) => return self.scan.hidden.push((path, concealment)),
            None => {}
        }
        if class == PathClass::Protected {
            self.scan.run_by_host.push(path.clone());
        }
        if kind.is_dir() {
            self.pending.push(Directory {
                path,
                inode,
                scope,
                parent: Some(parent),
                root: root.clone(),
            });
        }
    }

    /// `class`, if `path` is the user's.
    fn unless_exempt(&mut self, path: &Path, class: PathClass, maker: Maker) -> PathClass {
        let may_be_removable = class == PathClass::Protected || maker != Maker::User;
        if may_be_removable && path.ends_with(".git") && self.provenance.is(Owner::Run, path) {
            self.scan.made_by_runs.push(path.into());
            return class;
        }
        match class {
            // It was protected before a worker made its directory look like a package's.
            PathClass::Ordinary
                if maker != Maker::User
                    && has_protected_name(path)
                    && self.provenance.is(Owner::User, path) =>
            {
                return PathClass::Protected;
            }
            PathClass::Ordinary => {}
            _ if !exempt::is_exempt(path, maker, self.provenance) => {
                self.scan
                    .in_doubt
                    .extend((maker != Maker::User).then(|| path.into()));
                return class;
            }
            PathClass::Protected => self.scan.unmasked.push(path.into()),
            PathClass::Secret(_) => self.scan.exempt.push((path.into(), maker)),
        }
        PathClass::Ordinary
    }

    /// Also notes which of the role's `hide` patterns match.
    fn hidden_by_pattern(&mut self, path: &Path) -> Option<Concealment> {
        let mut concealment = None;
        for (glob, matched) in self.rules.hide.iter().zip(&mut self.scan.matched) {
            if glob.matches(path) {
                *matched = true;
                let own = if glob.is_by_name_alone() {
                    Concealment::ByName
                } else {
                    Concealment::ByPlace
                };
                concealment = concealment.max(Some(own));
            }
        }
        concealment
    }
}

fn threads_for(directories: usize) -> usize {
    match directories / DIRECTORIES_PER_THREAD {
        0 | 1 => 1,
        wanted => wanted
            .min(MAX_THREADS)
            .min(thread::available_parallelism().map_or(1, usize::from)),
    }
}

fn entries_of(directory: &Path) -> std::io::Result<Vec<Entry>> {
    let describe = |entry: std::fs::DirEntry| {
        Ok((
            directory.join(entry.file_name()),
            entry.file_type()?,
            entry.ino(),
        ))
    };
    tree::entries(directory)?
        .into_iter()
        .map(describe)
        .collect()
}
