//! Which paths are masked in which views, and asking the zygote to mask them again.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use cofferdam_ipc::Channel;
use cofferdam_plan::Masks;
use cofferdam_policy::{Access, FileRules};
use cofferdam_protocol::guard::{Mask, MaskCommand, MaskKind, MaskReply};
use cofferdam_protocol::setup::SetupError;

pub struct MaskTable {
    zygote: Channel<MaskCommand, MaskReply>,
    /// Each view's rules, by its number.
    pub views: BTreeMap<usize, FileRules>,
    by_path: BTreeMap<PathBuf, Vec<(usize, MaskKind)>>,
}

/// The masks that a plan calls for. A pin comes last, since a masked path needs none.
pub fn listed(masks: Masks) -> Vec<Mask> {
    let hidden = masks.hidden.into_iter().map(|path| Mask {
        path: path.into(),
        kind: MaskKind::Hide,
    });
    let read_only = masks.read_only.into_iter().map(|path| Mask {
        path: path.value,
        kind: MaskKind::ReadOnly,
    });
    let pins = masks.pins.into_iter().map(|path| Mask {
        path: path.into(),
        kind: MaskKind::Pin,
    });
    hidden.chain(read_only).chain(pins).collect()
}

impl MaskTable {
    pub fn new(zygote: Channel<MaskCommand, MaskReply>) -> Self {
        Self {
            zygote,
            views: BTreeMap::new(),
            by_path: BTreeMap::new(),
        }
    }

    /// Notes a mask, and returns whether it is new.
    pub fn insert(&mut self, view: usize, Mask { path, kind }: &Mask) -> bool {
        let known = self.by_path.entry(path.to_path_buf()).or_default();
        let is_new = !known.contains(&(view, *kind));
        known.extend(is_new.then_some((view, *kind)));
        known.sort_by_key(|(_, kind)| *kind == MaskKind::Pin);
        is_new
    }

    pub fn forget_hidden(&mut self, path: &Path) {
        if let Some(known) = self.by_path.get_mut(path) {
            known.retain(|(_, kind)| *kind != MaskKind::Hide);
            if known.is_empty() {
                self.by_path.remove(path);
            }
        }
    }

    pub fn has(&self, path: &Path) -> bool {
        self.by_path.contains_key(path)
    }

    /// The views in which `path` has a mask of this kind.
    pub fn views_with(&self, path: &Path, kind: MaskKind) -> Vec<usize> {
        let known = self.by_path.get(path).into_iter().flatten();
        known
            .filter(|(_, own)| *own == kind)
            .map(|(view, _)| *view)
            .collect()
    }

    /// Whether no role can see into `path`.
    pub fn is_hidden_from_all(&self, path: &Path) -> bool {
        let hiding = self.views_with(path, MaskKind::Hide);
        let sees = |(view, rules): (&usize, &FileRules)| {
            rules.grant_over(path).is_some() && !hiding.contains(view)
        };
        !hiding.is_empty() && !self.views.iter().any(sees)
    }

    /// The masked paths at or beneath `top`, parents first.
    pub fn beneath(&self, top: &Path) -> Vec<PathBuf> {
        let from_top = self
            .by_path
            .range::<Path, _>((Bound::Included(top), Bound::Unbounded));
        from_top
            .map(|(path, _)| path)
            .take_while(|path| path.starts_with(top))
            .cloned()
            .collect()
    }

    /// Puts back the masks of `paths`, where they have gone. Returns those that a view does not have.
    pub fn apply(&self, paths: &[PathBuf]) -> Result<Vec<PathBuf>, SetupError> {
        let mut by_view = HashMap::<usize, Vec<Mask>>::new();
        for path in paths {
            for (view, kind) in self.by_path.get(path).into_iter().flatten() {
                by_view.entry(*view).or_default().push(Mask {
                    path: path.into(),
                    kind: *kind,
                });
            }
        }
        let mut missing = Vec::new();
        for (view, masks) in by_view {
            // If the zygote has ended, so has every worker.
            let Some(MaskReply::Masked(found)) = self.ask(&MaskCommand::Mask {
                view,
                masks: masks.clone(),
            }) else {
                break;
            };
            let absent = masks.iter().zip(found?).filter(|(_, is_there)| !is_there);
            missing.extend(absent.map(|(mask, _)| mask.path.to_path_buf()));
        }
        Ok(missing)
    }

    pub fn open_proc(&self) -> Option<OwnedFd> {
        match self.ask(&MaskCommand::OpenProc)? {
            MaskReply::Proc(proc) => Some(proc?.0),
            MaskReply::Masked(_) => None,
        }
    }

    pub fn has_zygote(&self) -> bool {
        self.ask(&MaskCommand::OpenProc).is_some()
    }

    fn ask(&self, command: &MaskCommand) -> Option<MaskReply> {
        self.zygote
            .send(command)
            .and_then(|()| self.zygote.receive())
            .ok()
    }
}

pub fn is_writable(rules: &FileRules, path: &Path) -> bool {
    rules
        .grant_over(path)
        .is_some_and(|grant| grant.access == Access::Write)
}

pub fn plan_masks(rules: &FileRules, path: &Path, kind: MaskKind) -> Masks {
    if kind == MaskKind::Hide {
        Masks::for_secret(rules, path)
    } else {
        Masks::for_protected(rules, path)
    }
}
