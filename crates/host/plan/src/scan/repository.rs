//! Finding a git repository, and what its config points at, without running git.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cofferdam_files::{
    MAX_POINTER_BYTES, follow_git_pointer, paths_in, read_regular, resolve_existing_part,
};
use cofferdam_git::git_config::is_include;
use cofferdam_policy::{Access, FileRules, FileVerdict, OsPath};
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::{SetupError, Step, failure};
use cofferdam_state::HostEnv;

use crate::helper;

const MAX_INCLUDES: usize = 256;
pub const MAX_CONFIG_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Repository {
    /// The top of the working tree.
    pub top: PathBuf,
    /// The directory with its index.
    pub git: PathBuf,
    /// The directory with its objects, which linked worktrees share.
    pub common: PathBuf,
}

impl Repository {
    /// The nearest repository at or above the working directory. One that holds the user's whole
    /// home is their dotfiles, not a project.
    pub fn around(host_env: &HostEnv, layers: Layers) -> Result<Option<Self>, SetupError> {
        let mut candidates = host_env
            .directory
            .ancestors()
            .take_while(|top| !host_env.home.starts_with(top));
        candidates
            .find(|top| top.join(".git").symlink_metadata().is_ok())
            .map_or(Ok(None), |top| Self::at(top, layers))
    }

    /// The repository whose working tree starts at `top`. A worker can write a `.git` file that
    /// names any repository, so that one counts only if it points back.
    pub fn at(top: &Path, layers: Layers) -> Result<Option<Self>, SetupError> {
        let dot_git = top.join(".git");
        let found = |git: &Path, common: &Path| Self {
            top: top.into(),
            git: git.into(),
            common: common.into(),
        };
        match dot_git.symlink_metadata() {
            Ok(status) if status.uid() != cofferdam_sys::privilege::identity().0 => {
                return Ok(None);
            }
            Ok(status) if status.is_dir() => return Ok(Some(found(&dot_git, &dot_git))),
            _ => {}
        }
        // What lies in the tree itself is as easy to forge as the `.git` file.
        let git = follow_git_pointer(&dot_git, b"gitdir: ").filter(|git| !git.starts_with(top));
        let Some(git) = git else { return Ok(None) };
        // The common directory is taken from the layout, since `commondir` could name any.
        if let Some(worktrees) = git.parent().filter(|parent| parent.ends_with("worktrees")) {
            let points_back =
                follow_git_pointer(&git.join("gitdir"), b"").is_some_and(|back| back == dot_git);
            let common = worktrees
                .parent()
                .filter(|common| points_back && is_whole_repository(common));
            return Ok(common.map(|common| found(&git, common)));
        }
        if !is_whole_repository(&git) {
            return Ok(None);
        }
        let is_back = |(key, value): &(String, OsString)| {
            key == "core.worktree" && git.join(value).canonicalize().is_ok_and(|back| back == top)
        };
        Ok(settings(&git.join("config"), &["worktree"], layers)?
            .iter()
            .any(is_back)
            .then(|| found(&git, &git)))
    }
}

/// Why the directory of a worktree is read-only.
pub const WORKTREE_NOT_SEEN: &str = "its worktree is not granted, so git would prune it";

/// The worktree that `directory` is git's record of, if that exists but cannot be read under `rules`.
pub fn unseen_worktree(directory: &Path, rules: &FileRules) -> Option<PathBuf> {
    directory
        .parent()
        .filter(|parent| parent.ends_with("worktrees"))?;
    let pointer = read_regular(&directory.join("gitdir"), MAX_POINTER_BYTES).ok()?;
    // Git writes the pointer before the file that it points at.
    let dot_git = directory.join(OsStr::from_bytes(pointer.trim_ascii_end()));
    let tree = dot_git
        .parent()
        .filter(|_| dot_git.ends_with(".git"))?
        .canonicalize()
        .ok()?;
    let is_seen = matches!(
        rules.decide(&tree, Access::Read, true),
        FileVerdict::Allowed(_)
    );
    (!is_seen).then_some(tree)
}

/// What must have no masks for the `.git` that a run made to be removed again: a repository's
/// directory, or a worktree and git's record of it. The one that the run starts in is the user's.
pub fn removable_with(dot_git: &Path, working_directory: &Path) -> Vec<PathBuf> {
    let Some(top) = dot_git
        .parent()
        .filter(|top| !working_directory.starts_with(top))
    else {
        return Vec::new();
    };
    if dot_git.is_dir() {
        return vec![top.into()];
    }
    let points_back = |git: &PathBuf| {
        git.parent()
            .is_some_and(|parent| parent.ends_with("worktrees"))
            && follow_git_pointer(&git.join("gitdir"), b"").is_some_and(|back| back == dot_git)
    };
    follow_git_pointer(dot_git, b"gitdir: ")
        .filter(points_back)
        .map_or(Vec::new(), |git| vec![top.into(), git])
}

/// What git needs in the working directory but `rules` do not grant. Only the user may grant it,
/// since the repository's own files name it.
pub fn ungranted_parts(host_env: &HostEnv, rules: &FileRules) -> Vec<Warning> {
    let mut tops = host_env
        .directory
        .ancestors()
        .take_while(|top| !host_env.home.starts_with(top));
    let dot_git =
        tops.find_map(|top| Some(top.join(".git")).filter(|path| path.symlink_metadata().is_ok()));
    let Some((dot_git, grant)) =
        dot_git.and_then(|path| Some((path.clone(), rules.grant_over(&path)?)))
    else {
        return Vec::new();
    };
    let Some(git) =
        follow_git_pointer(&dot_git, b"gitdir: ").or_else(|| dot_git.canonicalize().ok())
    else {
        return Vec::new();
    };
    let common = follow_git_pointer(&git.join("commondir"), b"").unwrap_or(git);
    let objects = common.join("objects");
    let alternates =
        read_regular(&objects.join("info/alternates"), MAX_POINTER_BYTES).unwrap_or_default();
    let alternates = alternates
        .split(|byte| *byte == b'\n')
        .map(|line| objects.join(OsStr::from_bytes(line)));
    let stores = alternates
        .filter_map(|path| path.canonicalize().ok())
        .filter(|path| !path.starts_with(&common) && path.join("pack").is_dir());
    let stores: Vec<_> = stores.map(|path| (path, Access::Read)).collect();
    let needed = is_whole_repository(&common)
        .then_some((common, grant.access))
        .into_iter()
        .chain(stores);
    let missing = needed.filter(|(path, _)| rules.grant_over(path).is_none());
    missing
        .map(|(path, access)| Warning::GitDirectoryNotGranted {
            path: path.into(),
            access,
        })
        .collect()
}

/// Whether git itself would take `directory` for a repository's.
pub fn is_whole_repository(directory: &Path) -> bool {
    directory.join("HEAD").is_file()
        && ["objects", "refs"]
            .iter()
            .all(|name| directory.join(name).is_dir())
}

/// The hooks and further settings that `config` points at, if it is a repository's. Links are kept.
/// `user_hooks` are the user's own values of `core.hooksPath`, which apply to every repository.
pub fn named_by_config(
    config: &Path,
    user_hooks: &[OsPath],
    home: &Path,
    layers: Layers,
) -> Result<Vec<PathBuf>, SetupError> {
    let is_config = config.ends_with("config") || config.ends_with("config.worktree");
    let Some(git) = config.parent().filter(|_| is_config) else {
        return Ok(Vec::new());
    };
    let (mut hooks, mut trees, mut named) = (user_hooks.to_vec(), Vec::new(), Vec::new());
    let (mut unread, mut seen) = (vec![config.to_owned()], BTreeSet::new());
    while let Some(file) = unread.pop() {
        for (key, value) in settings(&file, &["hookspath", "include"], layers)? {
            let value = OsPath::from(value);
            if key == "core.hookspath" {
                hooks.push(value);
            } else if key == "core.worktree" {
                trees.push(git.join(value));
            } else if is_include(&key) {
                let included = value.anchored(file.parent().unwrap_or(git), home);
                // What a linked file includes is found beside the link.
                let place = included.parent().map(resolve_existing_part);
                if seen.insert((place, included.file_name().map(OsString::from))) {
                    unread.push(included.clone());
                }
                named.push(included);
            }
        }
        if seen.len() > MAX_INCLUDES {
            let step = format!("read {}", config.display());
            return Err(failure(
                step,
                format!("it includes more than the limit of {MAX_INCLUDES} files"),
            ));
        }
    }
    if !hooks.is_empty() {
        trees.extend(working_trees(git));
    }
    for tree in trees.iter().map(|tree| resolve_existing_part(tree)) {
        let hooks = hooks.iter().map(|hooks| hooks.anchored(&tree, home));
        named.extend(hooks.filter(|hooks| resolve_existing_part(hooks) != tree));
    }
    named.sort();
    named.dedup();
    Ok(named)
}

/// Where git runs the hooks of the directory `git`: in its own tree, or itself if it is bare, and in
/// each linked tree.
fn working_trees(git: &Path) -> impl Iterator<Item = PathBuf> {
    let own = git
        .parent()
        .filter(|_| git.ends_with(".git"))
        .unwrap_or(git);
    let linked = paths_in(git.join("worktrees"));
    let tree_of = |git: PathBuf| {
        Some(
            follow_git_pointer(&git.join("gitdir"), b"")?
                .parent()?
                .to_owned(),
        )
    };
    linked
        .chain([git.into()])
        .filter_map(tree_of)
        .chain([own.into()])
}

/// The settings in a repository's `config`, if it has any of these words. Most have none, and
/// then no helper needs to start.
fn settings(
    config: &Path,
    words: &[&str],
    layers: Layers,
) -> Result<Vec<(String, OsString)>, SetupError> {
    let bytes = match read_regular(config, MAX_CONFIG_BYTES) {
        // Git would read it, and the hooks that it names would go unprotected.
        Err(error)
            if config
                .metadata()
                .is_ok_and(|file| file.is_file() && file.len() > MAX_CONFIG_BYTES) =>
        {
            return Err(error).step(format_args!("read {}", config.display()));
        }
        read => read.unwrap_or_default(),
    };
    if !words.iter().any(|word| mentions(&bytes, word)) {
        return Ok(Vec::new());
    }
    helper::read_git_config(bytes, layers)
}

pub fn mentions(bytes: &[u8], word: &str) -> bool {
    bytes
        .windows(word.len())
        .any(|window| window.eq_ignore_ascii_case(word.as_bytes()))
}
