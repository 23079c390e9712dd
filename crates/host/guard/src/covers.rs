//! Which paths are covered in which views, and asking the zygote to cover them again.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use cofferdam_ipc::Channel;
use cofferdam_plan::Covers;
use cofferdam_policy::FileRules;
use cofferdam_protocol::guard::{Cover, CoverKind, CoverOrder, CoverReply};
use cofferdam_protocol::setup::Setup;

pub struct CoverTable {
    zygote: Channel<CoverOrder, CoverReply>,
    /// Each view's rules, by its number.
    pub views: BTreeMap<usize, FileRules>,
    by_path: BTreeMap<PathBuf, Vec<(usize, CoverKind)>>,
}

/// The covers that a plan calls for. A pin comes last, since a covered path needs none.
pub fn listed(covers: Covers) -> Vec<Cover> {
    let hidden = covers.shut.into_iter().map(|path| Cover { path: path.into(), kind: CoverKind::Hide });
    let read_only =
        covers.read_only.into_iter().map(|path| Cover { path: path.value, kind: CoverKind::ReadOnly });
    let pins = covers.pins.into_iter().map(|path| Cover { path: path.into(), kind: CoverKind::Pin });
    hidden.chain(read_only).chain(pins).collect()
}

impl CoverTable {
    pub fn new(zygote: Channel<CoverOrder, CoverReply>) -> Self {
        Self { zygote, views: BTreeMap::new(), by_path: BTreeMap::new() }
    }

    /// Notes a cover, and returns whether it is new.
    pub fn insert(&mut self, view: usize, Cover { path, kind }: &Cover) -> bool {
        let known = self.by_path.entry(path.to_path_buf()).or_default();
        let is_new = !known.contains(&(view, *kind));
        known.extend(is_new.then_some((view, *kind)));
        known.sort_by_key(|(_, kind)| *kind == CoverKind::Pin);
        is_new
    }

    pub fn has(&self, path: &Path) -> bool {
        self.by_path.contains_key(path)
    }

    /// The views in which `path` has a cover of this kind.
    pub fn views_with(&self, path: &Path, kind: CoverKind) -> Vec<usize> {
        let known = self.by_path.get(path).into_iter().flatten();
        known.filter(|(_, own)| *own == kind).map(|(view, _)| *view).collect()
    }

    /// Whether no role can see into `path`.
    pub fn is_hidden_from_all(&self, path: &Path) -> bool {
        let hiding = self.views_with(path, CoverKind::Hide);
        let sees =
            |(view, rules): (&usize, &FileRules)| rules.grant_over(path).is_some() && !hiding.contains(view);
        !hiding.is_empty() && !self.views.iter().any(sees)
    }

    /// The covered paths at or beneath `top`, parents first.
    pub fn beneath(&self, top: &Path) -> Vec<PathBuf> {
        let from_top = self.by_path.range::<Path, _>((Bound::Included(top), Bound::Unbounded));
        from_top.map(|(path, _)| path).take_while(|path| path.starts_with(top)).cloned().collect()
    }

    /// Puts back the covers of `paths`, where they have gone. Returns those that a view does not have.
    pub fn apply(&self, paths: &[PathBuf]) -> Setup<Vec<PathBuf>> {
        let mut by_view = HashMap::<usize, Vec<Cover>>::new();
        for path in paths {
            for (view, kind) in self.by_path.get(path).into_iter().flatten() {
                by_view.entry(*view).or_default().push(Cover { path: path.into(), kind: *kind });
            }
        }
        let mut missing = Vec::new();
        for (view, covers) in by_view {
            // If the zygote has ended, so has every worker.
            let Some(CoverReply::Covered(found)) =
                self.ask(&CoverOrder::Cover { view, covers: covers.clone() })
            else {
                break;
            };
            let absent = covers.iter().zip(found?).filter(|(_, is_there)| !is_there);
            missing.extend(absent.map(|(cover, _)| cover.path.to_path_buf()));
        }
        Ok(missing)
    }

    pub fn open_proc(&self) -> Option<OwnedFd> {
        match self.ask(&CoverOrder::OpenProc)? {
            CoverReply::Proc(proc) => Some(proc?.0),
            CoverReply::Covered(_) => None,
        }
    }

    fn ask(&self, order: &CoverOrder) -> Option<CoverReply> {
        self.zygote.send(order).and_then(|()| self.zygote.receive()).ok()
    }
}
