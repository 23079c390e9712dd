//! Putting a role's mounts in order, and working out which of them each worker must move.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cofferdam_policy::path_class::holds_worktrees;
use cofferdam_policy::{Access, OsPath};
use cofferdam_protocol::confinement::{Content, Entry, View, WorkerEnv};

use crate::entry;
use crate::scan::GrantKind;
use crate::scan::grants::Granted;

/// A role's tree while it is being planned. A later entry for a path replaces an earlier one.
#[derive(Default)]
pub struct Layout {
    entries: BTreeMap<PathBuf, Content>,
    /// The grants that are directories.
    directories: Vec<OsPath>,
    pub scratch: Vec<PathBuf>,
    pub rights: Vec<(OsPath, Access)>,
}

impl Layout {
    pub fn extend(&mut self, entries: impl IntoIterator<Item = Entry>) {
        self.entries.extend(
            entries
                .into_iter()
                .map(|entry| (entry.path.to_path_buf(), entry.content)),
        );
    }

    /// Adds something that is only needed if nothing else is there.
    pub fn fill(&mut self, path: &Path, content: Content) {
        self.entries.entry(path.into()).or_insert(content);
    }

    pub fn grant(&mut self, Granted { grant, links, .. }: &Granted, kind: GrantKind) {
        let content = match kind {
            GrantKind::Device => Content::Device,
            _ => Content::Host {
                source: grant.path.clone(),
                access: grant.access,
            },
        };
        if kind == GrantKind::Directory {
            self.directories.push(grant.path.clone());
        }
        self.extend([entry(&*grant.path, content)]);
        self.rights.push((grant.path.clone(), grant.access));
        links
            .iter()
            .for_each(|(link, target)| self.fill(link, Content::Link(target.into())));
    }

    pub fn add_scratch(&mut self, path: impl Into<PathBuf>) {
        let path = path.into();
        self.rights.push((path.clone().into(), Access::Write));
        self.scratch.push(path);
    }

    pub fn finish(mut self, pins: impl IntoIterator<Item = PathBuf>) -> (View, WorkerEnv) {
        let (mut view, mut worker_env) = (View::default(), WorkerEnv::default());
        self.scratch.sort();
        // The mounts that hold the entry at hand, outermost first.
        let mut above: Vec<(&Path, &Content)> = Vec::new();
        for (path, content) in &self.entries {
            above.retain(|(parent, _)| path.starts_with(parent));
            if !is_needed(path, content, above.last().copied()) {
                continue;
            }
            if above.is_empty() && self.scratch.iter().any(|scratch| path.starts_with(scratch)) {
                worker_env.carried.push(entry(path, content.clone()));
            }
            if !matches!(
                content,
                Content::Directory | Content::Link(_) | Content::File { .. }
            ) {
                above.push((path, content));
            }
            view.entries.push(entry(path, content.clone()));
        }
        view.entries.extend(
            self.scratch
                .iter()
                .map(|path| entry(path, Content::Directory)),
        );
        view.is_guarded = true;
        view.pins = pins.into_iter().map(OsPath::from).collect();
        worker_env.scratch = self.scratch.into_iter().map(OsPath::from).collect();
        // A rule holds for all beneath it, and each costs a worker four system calls.
        self.rights.sort_by(|(one, _), (other, _)| one.cmp(other));
        self.rights.dedup_by(|(inner, wanted), (outer, had)| {
            *wanted == Access::Read
                && *had == Access::Read
                && inner.starts_with(&**outer)
                && self.directories.contains(inner)
        });
        worker_env.rights = self.rights;
        (view, worker_env)
    }
}

/// Every needless mount would be a boundary that files cannot be renamed across.
fn is_needed(path: &Path, content: &Content, parent: Option<(&Path, &Content)>) -> bool {
    let shows_host = |path: &Path, content: &Content| match content {
        Content::Host { source, access } if **source == *path => Some(*access),
        Content::Layered(_) => Some(Access::Read),
        _ => None,
    };
    let inherited = parent.and_then(|(path, content)| shows_host(path, content));
    match (content, parent) {
        (_, Some((_, Content::Masked))) => false,
        (Content::Masked | Content::StandIn { .. } | Content::Redirect(_), _) => {
            inherited.is_some()
        }
        (Content::Layered(_) | Content::LinkToCopy(_), _) => inherited == Some(Access::Write),
        (Content::Host { .. }, Some((_, Content::Layered(_)))) if holds_worktrees(path) => true,
        (Content::Directory | Content::Link(_), _) => inherited.is_none(),
        _ => inherited.is_none() || inherited != shows_host(path, content),
    }
}
