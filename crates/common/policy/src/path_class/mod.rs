//! The one answer to "what is this path?": a secret, protected or ordinary, and who made it.
//!
//! The scan before a run, the guard during it, the check after it, a requested grant and a stage
//! all ask here. The answer depends on the directories above the path, up to the granted tree.

mod generated;
mod names;

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use self::generated::Generated;
pub use self::generated::Maker;
use self::names::{
    FIXTURE_DIRECTORIES, GIT_CONTROLS, HOST_RUN_NAMES, HOST_RUN_PLACES, KEY_ENDINGS, SECRET_NAMES,
    SECRET_PLACES, SECRETS_AT_HOME, TEMPLATE_ENDINGS,
};

/// What a path is, to a worker that is granted a tree above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathClass {
    /// It is as accessible as the tree.
    Ordinary,
    /// A shell, an editor, git or an agent on the host takes commands from it.
    Protected,
    /// It is hidden.
    Secret(Concealment),
}

/// What keeps a hidden file hidden from one run to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Concealment {
    /// Its name, wherever its directory moves.
    ByName,
    /// Its whole path, so the directories above it must stay where they are.
    ByPlace,
}

/// What is at a path, without following links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    /// A directory.
    Directory,
    /// Anything else.
    Other,
}

impl From<std::fs::FileType> for EntryKind {
    fn from(kind: std::fs::FileType) -> Self {
        if kind.is_dir() {
            Self::Directory
        } else {
            Self::Other
        }
    }
}

/// What a directory is, which decides what its entries are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct DirKind {
    git: GitPart,
    generated: Generated,
    is_fixture: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum GitPart {
    #[default]
    Outside,
    /// A git directory itself.
    Top,
    /// At or beneath its `modules` or `worktrees`, where more git directories are.
    Slots,
    /// At or beneath its `refs`, `logs` or `objects`, where branches give files their names.
    Refs,
    /// The rest of it.
    Data,
}

impl DirKind {
    /// The kind of `directory`. `parent` is `None` for the top of a granted tree, whose own name
    /// excuses nothing in it. `entry` says what the directory has under a name.
    pub fn of(
        parent: Option<Self>,
        directory: &Path,
        entry: impl Fn(&str) -> Option<EntryKind>,
    ) -> Self {
        let name = name_of(directory);
        let git = match parent.unwrap_or_default().git {
            GitPart::Top if is_one_of(name, &["modules", "worktrees"]) => GitPart::Slots,
            GitPart::Top if is_one_of(name, &["logs", "objects", "refs"]) => GitPart::Refs,
            GitPart::Top => GitPart::Data,
            inherited => inherited,
        };
        let is_git = match git {
            // Where git would look for one, any sign will do, or a worker could remove the others.
            GitPart::Slots => ["HEAD", "config", "commondir", "gitdir"]
                .iter()
                .any(|name| entry(name) == Some(EntryKind::Other)),
            _ => {
                name == b".git"
                    || ["HEAD", "objects", "refs"]
                        .iter()
                        .all(|name| entry(name).is_some())
            }
        };
        Self {
            git: if is_git { GitPart::Top } else { git },
            generated: parent.map_or_else(Generated::default, |parent| {
                parent.generated.enter(directory, &entry)
            }),
            is_fixture: parent
                .is_some_and(|parent| parent.is_fixture || is_one_of(name, FIXTURE_DIRECTORIES)),
        }
    }

    /// Whether it is a git directory.
    pub fn is_git(self) -> bool {
        self.git == GitPart::Top
    }

    /// Whether it is at or beneath a directory with a name such as `node_modules`.
    pub fn is_among_packages(self) -> bool {
        self.generated.is_among_packages()
    }

    /// Whether it is in a dependency tree, a Python environment or a build directory.
    pub fn is_generated(self) -> bool {
        self.git == GitPart::Outside && self.generated.is_recognised()
    }

    /// Who seems to have made its entries.
    pub fn maker(self) -> Maker {
        match self.git {
            GitPart::Refs | GitPart::Slots => Maker::Git,
            _ => self.generated.maker(),
        }
    }

    /// What `path` is, given that it is an entry of such a directory.
    pub fn classify(self, path: &Path, kind: EntryKind, home: &Path) -> PathClass {
        let name = name_of(path);
        let steers_git = (self.is_git() && is_one_of(name, GIT_CONTROLS))
            || (name == b".git" && kind == EntryKind::Other);
        if let Some(concealment) = self.concealment(path, kind, home) {
            PathClass::Secret(concealment)
        } else if steers_git {
            PathClass::Protected
        } else if matches!(self.maker(), Maker::PackageManager | Maker::Git) {
            // Nobody opens these directories in an editor or a shell.
            PathClass::Ordinary
        } else if is_one_of(name, HOST_RUN_NAMES) || is_at_one_of(path, HOST_RUN_PLACES) {
            PathClass::Protected
        } else {
            PathClass::Ordinary
        }
    }

    fn concealment(self, path: &Path, kind: EntryKind, home: &Path) -> Option<Concealment> {
        let (name, is_file) = (name_of(path), kind == EntryKind::Other);
        // A directory called `.env` is a Python environment.
        if name == b".env" || name.starts_with(b".env.") {
            return (is_file && !ends_with_one_of(name, TEMPLATE_ENDINGS))
                .then_some(Concealment::ByName);
        }
        if is_one_of(name, SECRET_NAMES) {
            return Some(Concealment::ByName);
        }
        let is_real_key = is_file && ends_with_one_of(name, KEY_ENDINGS) && !self.is_fixture;
        let is_at_home = is_one_of(name, SECRETS_AT_HOME) && path.parent() == Some(home);
        // A directory called `credentials` is source code.
        let is_at_secret_place =
            is_at_one_of(path, SECRET_PLACES) && (is_file || name != b"credentials");
        (is_real_key || is_at_home || is_at_secret_place).then_some(Concealment::ByPlace)
    }
}

/// Whether a git directory's changes may be summed up in a line. Three empty files make any directory
/// a git directory, so its name must say so too.
pub fn is_named_as_git(directory: &Path) -> bool {
    name_of(directory).ends_with(b".git")
}

/// A granted tree, for asking about one path in it.
pub struct Tree<'a> {
    /// Its top.
    pub root: &'a Path,
    /// The user's real home.
    pub home: &'a Path,
    /// What is at a path. One that knows nothing still recognises a directory called `.git`.
    pub entry: &'a dyn Fn(&Path) -> Option<EntryKind>,
}

impl Tree<'_> {
    /// What `path` is, and the path at or above it that makes it so. A secret in a protected
    /// directory is a secret.
    pub fn classify<'p>(&self, path: &'p Path, kind: EntryKind) -> (PathClass, &'p Path) {
        let mut steps: Vec<&Path> = path
            .ancestors()
            .take_while(|each| *each != self.root)
            .collect();
        let kind_of = |parent, directory: &Path| {
            DirKind::of(parent, directory, |name| {
                (self.entry)(&directory.join(name))
            })
        };
        let (mut parent, mut answer) = (kind_of(None, self.root), (PathClass::Ordinary, path));
        while let Some(step) = steps.pop() {
            let is_last = steps.is_empty();
            match parent.classify(
                step,
                if is_last { kind } else { EntryKind::Directory },
                self.home,
            ) {
                secret @ PathClass::Secret(_) => return (secret, step),
                _ if holds_worktrees(step) => answer = (PathClass::Ordinary, step),
                class if answer.0 != PathClass::Protected => answer = (class, step),
                _ => {}
            }
            if !is_last {
                parent = kind_of(Some(parent), step);
            }
        }
        answer
    }
}

/// Whether `path` is named like `.config`, some of whose entries are protected.
pub fn holds_host_run_places(path: &Path) -> bool {
    HOST_RUN_PLACES
        .iter()
        .any(|(parent, _)| path.ends_with(parent))
}

/// Whether `directory` is where Claude Code keeps its worktrees. They lie in a protected directory,
/// but each is a project like any other.
pub fn holds_worktrees(directory: &Path) -> bool {
    directory.ends_with(".claude/worktrees")
}

/// Whether `directory` holds the settings of an editor, an agent or a hook manager, which a repository may track.
pub fn holds_project_settings(directory: &Path) -> bool {
    is_one_of(name_of(directory), HOST_RUN_NAMES)
}

fn name_of(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_bytes()
}

fn is_one_of(name: &[u8], names: &[&str]) -> bool {
    names.iter().any(|known| known.as_bytes() == name)
}

fn ends_with_one_of(name: &[u8], endings: &[&str]) -> bool {
    endings
        .iter()
        .any(|ending| name.ends_with(ending.as_bytes()))
}

fn is_at_one_of(path: &Path, places: &[(&str, &str)]) -> bool {
    let name = name_of(path);
    let is_in = |directory: &str| {
        path.parent()
            .is_some_and(|parent| name_of(parent) == directory.as_bytes())
    };
    places
        .iter()
        .any(|(directory, known)| known.as_bytes() == name && is_in(directory))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_path_has_its_class() {
        use Concealment::{ByName, ByPlace};
        use PathClass::{Ordinary, Protected, Secret};
        let tree = Tree {
            root: Path::new("/tests/p"),
            home: Path::new("/home"),
            entry: &|_| None,
        };
        for (path, class) in [
            ("src/main.rs", Ordinary),
            (".env.example", Ordinary),
            ("tests/a.key", Ordinary),
            ("a.key", Secret(ByPlace)),
            ("registry/a.key", Secret(ByPlace)),
            ("site-packages/a.key", Secret(ByPlace)),
            (".vscode/.env", Secret(ByName)),
            ("registry/.envrc", Protected),
            (".git/hooks/pre-commit", Protected),
            (".agents/skills/a/SKILL.md", Protected),
            ("node_modules/a/.git/config", Protected),
            ("node_modules/a/.vscode/tasks.json", Protected),
            (".claude/worktrees/a/src/main.rs", Ordinary),
            (".claude/worktrees/a/.claude/settings.json", Protected),
            (".git/refs/heads/cofferdam.toml", Ordinary),
        ] {
            assert_eq!(
                tree.classify(&tree.root.join(path), EntryKind::Other).0,
                class,
                "{path}"
            );
        }
    }
}
