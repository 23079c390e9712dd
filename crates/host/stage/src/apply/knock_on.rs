//! What else must wait when one change is refused, so that nothing is lost or left half done.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cofferdam_protocol::text::shown_path;

use super::step::Step;
use crate::change::Kind;
use crate::content::{fingerprint, open};

/// Files that begin alike for this long, or for all of the shorter one, are taken for one file.
const COMPARED_BYTES: [u64; 7] = [4, 8, 16, 64, 256, 1024, 4096];

const RENAMED: &str = "it may have been renamed to a file that was refused";

#[derive(Default)]
pub struct KnockOn {
    /// The steps whose refusals have been taken in.
    known: BTreeSet<usize>,
    /// Each repository with a refusal, and the path that was refused first.
    repositories: HashMap<Rc<Path>, PathBuf>,
    /// Directories that will not be made, and paths that will not be cleared for another kind of file.
    blocked: HashSet<PathBuf>,
    /// Of the content that stays only in the stage. `None` until there is any.
    stranded: Option<HashSet<u64>>,
    /// Of the host's files that are to be replaced, by step.
    replaced: HashMap<usize, Option<u64>>,
}

impl KnockOn {
    pub fn has_refused(&self, repository: &Path) -> bool {
        self.repositories.contains_key(repository)
    }

    /// Takes in a refusal that nothing else depends on.
    pub fn excuse(&mut self, index: usize) {
        self.known.insert(index);
    }

    /// Takes in the refusal of one step.
    pub fn add(&mut self, index: usize, step: &Step, repository: Option<&Rc<Path>>) {
        let change = step.change;
        if !self.known.insert(index) {
            return;
        }
        if let Some(repository) = repository {
            self.repositories
                .entry(repository.clone())
                .or_insert_with(|| change.relative.clone());
        }
        if change.changes_kind || (change.kind() == Kind::Directory && change.verb() == "added") {
            self.blocked.insert(change.path());
        }
        // No file is renamed into a repository that was there already.
        let is_content = change.kind() != Kind::Directory || change.verb() == "added";
        let is_bookkeeping = change
            .git_directory
            .as_ref()
            .is_some_and(|git| git.is_dir());
        if change.new.is_some() && is_content && !is_bookkeeping {
            let starts = COMPARED_BYTES
                .iter()
                .filter_map(|length| fingerprint(open(&change.staged().ok()?).ok()?, *length).ok());
            self.stranded.get_or_insert_default().extend(starts);
        }
    }

    /// Refuses every step that depends on a refused one.
    pub fn spread(&mut self, steps: &mut [Step], repositories: &[Option<Rc<Path>>]) {
        loop {
            let before = self.known.len();
            for (index, (step, repository)) in steps.iter_mut().zip(repositories).enumerate() {
                if step.refusal.is_none() && !self.known.is_empty() {
                    step.refusal = self.reason(index, step, repository.as_deref());
                }
                if step.refusal.is_some() {
                    self.add(index, step, repository.as_ref());
                }
            }
            if self.known.len() == before {
                return;
            }
        }
    }

    fn reason(&mut self, index: usize, step: &Step, repository: Option<&Path>) -> Option<String> {
        let change = step.change;
        if let Some(first) = repository.and_then(|repository| self.repositories.get(repository)) {
            return Some(format!(
                "{} was refused, and a repository is applied whole",
                shown_path(first)
            ));
        }
        if change.new.is_some()
            && change
                .path()
                .ancestors()
                .any(|path| self.blocked.contains(path))
        {
            return Some("its directory is gone, or something else is in its place".into());
        }
        let stranded = self.stranded.as_ref().filter(|_| step.expected.is_some())?;
        // It may have been renamed, and perhaps added to, before another file took its name.
        let old = self.replaced.entry(index).or_insert_with(|| {
            let file = open(&change.target().ok().filter(|_| !step.is_done())?).ok()?;
            let size = file
                .metadata()
                .ok()
                .filter(|old| old.is_file() && old.len() > 0)?
                .len();
            let length = COMPARED_BYTES
                .into_iter()
                .rfind(|length| *length <= size)
                .unwrap_or(size);
            let staged = change.staged().and_then(|path| open(&path));
            let was_only_edited = staged.and_then(|file| fingerprint(file, length)).ok();
            fingerprint(file, length)
                .ok()
                .filter(|old| Some(*old) != was_only_edited)
        });
        // A link that gives way to a directory takes no content with it.
        let is_removal = change.new.is_none() && !(change.makes_way && change.kind() == Kind::Link);
        (is_removal || old.is_some_and(|old| stranded.contains(&old))).then(|| RENAMED.into())
    }
}
