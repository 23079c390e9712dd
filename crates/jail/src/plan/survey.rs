//! One walk through a role's grants, to find what must be hidden and what must be protected.
//!
//! No directory is skipped for speed: a worker could move a secret's parent into it.

use std::fs::FileType;
use std::io::ErrorKind;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use cofferdam_policy::well_known::{self, GIT_CONTROLS};
use cofferdam_policy::{Concealment, FileRules};

use super::resolve::{is_within, outermost};
use crate::{Setup, Step, failure};

const MOST_ENTRIES: usize = 10_000_000;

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
}

/// Where a directory stands to git.
#[derive(Clone, Copy, PartialEq)]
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

struct Walker<'a> {
    rules: &'a FileRules,
    /// The paths that the role's own grants name.
    named: Vec<&'a Path>,
    pending: Vec<(PathBuf, Place)>,
    survey: Survey,
}

pub fn survey(rules: &FileRules) -> Setup<Survey> {
    let (base, own): (Vec<_>, Vec<_>) = rules.grants.iter().partition(|grant| grant.is_base());
    let named: Vec<&Path> = own.iter().map(|grant| &*grant.path).collect();
    let in_base = rules.hide.iter().flat_map(|glob| glob.bases());
    let in_base = in_base
        .filter(|path| is_within(path, base.iter().map(|grant| &grant.path)) && !is_within(path, &named));
    let in_base = outermost(in_base.map(PathBuf::from));
    let roots = outermost(named.iter().map(PathBuf::from));

    let survey = Survey { matched: vec![false; rules.hide.len()], ..Survey::default() };
    let mut walker = Walker { rules, named, pending: Vec::new(), survey };
    for root in roots.iter().filter(|root| root.is_dir()) {
        walker.pending.push((root.clone(), Place::Tree));
        walker.walk(root)?;
    }
    for root in in_base {
        if let Ok(status) = root.symlink_metadata() {
            walker.visit(root.clone(), status.file_type(), Place::Base, &root);
            walker.walk(&root)?;
        }
    }
    Ok(walker.survey)
}

impl Walker<'_> {
    fn walk(&mut self, root: &Path) -> Setup<()> {
        let mut seen = 0;
        while let Some((directory, place)) = self.pending.pop() {
            let entries = match list(&directory) {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                    continue;
                }
                Err(error) if error.kind() == ErrorKind::PermissionDenied && directory != root => {
                    self.survey.unlisted.push(directory);
                    continue;
                }
                listed => listed.step(format_args!("look for secrets in {}", directory.display()))?,
            };
            seen += entries.len();
            if seen > MOST_ENTRIES {
                let cause =
                    format!("it holds more than the limit of {MOST_ENTRIES} files; grant a part of it");
                return Err(failure(format_args!("grant {}", root.display()), cause));
            }
            let is_git = is_git_directory(&directory, place, &entries);
            for (path, kind) in entries {
                let is_named = |names: &[&str]| names.iter().any(|name| path.ends_with(name));
                if is_git && is_named(GIT_CONTROLS) {
                    self.survey.run_by_host.push(path.clone());
                }
                let place = match is_git {
                    true if is_named(&["modules", "worktrees"]) => Place::GitSlots,
                    true => Place::GitData,
                    false => place,
                };
                self.visit(path, kind, place, root);
            }
        }
        Ok(())
    }

    fn visit(&mut self, path: PathBuf, kind: FileType, place: Place, root: &Path) {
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
            self.pending.push((path, place));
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

fn list(directory: &Path) -> std::io::Result<Vec<(PathBuf, FileType)>> {
    directory
        .read_dir()?
        .map(|entry| entry.and_then(|entry| Ok((entry.path(), entry.file_type()?))))
        .collect()
}

/// Where git would look for one, any sign will do, or a worker could remove the others between runs.
fn is_git_directory(directory: &Path, place: Place, entries: &[(PathBuf, FileType)]) -> bool {
    let has = |name: &&str| {
        let is_it = |path: &[u8]| path.strip_suffix(name.as_bytes()).is_some_and(|rest| rest.ends_with(b"/"));
        entries.iter().any(|(path, _)| is_it(path.as_os_str().as_encoded_bytes()))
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
