//! What each staged path is: part of a repository, or something that the host takes commands from.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cofferdam_files::tree;
use cofferdam_policy::path_class::{
    DirKind, EntryKind, PathClass, holds_host_run_places, holds_worktrees,
};

use crate::change::{Change, Kind};
use crate::staged_tree::StagedTree;

#[derive(Clone)]
struct Directory {
    kind: DirKind,
    /// The outermost git directory at or above it.
    git: Option<Rc<Path>>,
    /// The same for a generated tree.
    generated: Option<Rc<Path>>,
    is_protected: bool,
}

struct Classifier<'a> {
    staged_tree: &'a StagedTree,
    /// What the run's plan protected, or would have if it had existed.
    protected: &'a HashSet<PathBuf>,
    /// By relative path.
    directories: HashMap<PathBuf, Directory>,
}

pub fn classify(staged_tree: &StagedTree, protected: &HashSet<PathBuf>, changes: &mut [Change]) {
    let mut classifier = Classifier {
        staged_tree,
        protected,
        directories: HashMap::new(),
    };
    for change in changes {
        let is_directory = change.kind() == Kind::Directory;
        let parent = classifier.directory(change.relative.parent().unwrap_or(Path::new("")));
        let kind = if is_directory {
            EntryKind::Directory
        } else {
            EntryKind::Other
        };
        change.is_protected = classifier.is_protected(&parent, &change.path(), kind)
            || (change.kind() == Kind::Link && classifier.leads_to_protected(&change.path()));
        let nearest = if is_directory {
            classifier.directory(&change.relative)
        } else {
            parent
        };
        (change.git_directory, change.generated_tree) = (nearest.git, nearest.generated);
    }
}

impl Classifier<'_> {
    fn is_protected(&self, parent: &Directory, path: &Path, kind: EntryKind) -> bool {
        // The home matters only to which paths are secrets.
        (parent.is_protected && !holds_worktrees(path))
            || self.protected.contains(path)
            || parent.kind.classify(path, kind, Path::new("")) == PathClass::Protected
    }

    /// A link there would put files with ordinary names at protected paths.
    fn leads_to_protected(&self, path: &Path) -> bool {
        holds_host_run_places(path) || self.protected.iter().any(|each| each.starts_with(path))
    }

    fn directory(&mut self, relative: &Path) -> Directory {
        let unknown: Vec<&Path> = relative
            .ancestors()
            .take_while(|each| !self.directories.contains_key(*each))
            .collect();
        for each in unknown.into_iter().rev() {
            let parent = each.parent().map(|parent| &self.directories[parent]);
            let path: PathBuf = self.staged_tree.lower.join(each).components().collect();
            let entry = |name: &str| {
                let mut layers = [&self.staged_tree.upper, &self.staged_tree.lower].into_iter();
                layers.find_map(|layer| {
                    Some(
                        tree::status(&layer.join(each).join(name))
                            .ok()?
                            .file_type()
                            .into(),
                    )
                })
            };
            let kind = DirKind::of(parent.map(|parent| parent.kind), &path, entry);
            // A worker's own mark does not make a directory of the user's a generated one.
            let on_host =
                |name: &str| Some(tree::status(&path.join(name)).ok()?.file_type().into());
            let is_generated = || {
                kind.is_generated()
                    && (tree::status(&path).is_err()
                        || DirKind::of(parent.map(|_| DirKind::default()), &path, on_host)
                            .is_generated())
            };
            let directory = Directory {
                generated: parent
                    .and_then(|parent| parent.generated.clone())
                    .or_else(|| is_generated().then(|| path.as_path().into())),
                kind,
                git: parent
                    .and_then(|parent| parent.git.clone())
                    .or_else(|| kind.is_git().then(|| path.as_path().into())),
                is_protected: parent
                    .is_some_and(|parent| self.is_protected(parent, &path, EntryKind::Directory)),
            };
            self.directories.insert(each.into(), directory);
        }
        self.directories[relative].clone()
    }
}
