//! A mask moves with its directory, and must be put back at its new path.

use std::path::{Path, PathBuf};

use cofferdam_files::tree;
use cofferdam_protocol::guard::{Mask, MaskKind};

use crate::Guard;
use crate::hide_new::mask_for;
use crate::masks::plan_masks;

/// A hidden path is followed even if nothing is at its new place, since the directory may have moved again.
/// Its old place stays hidden too, so without a limit each move could double their number.
const MAX_ABSENT_FOLLOWED: usize = 4096;

impl Guard {
    pub(super) fn follow_move(&mut self, from: &Path, to: &Path) {
        for old in self.masks.beneath(from) {
            if let Ok(rest) = old.strip_prefix(from) {
                let new: PathBuf = to.components().chain(rest.components()).collect();
                self.follow_hidden(&old, &new);
                self.follow_protected(&old, &new);
            }
        }
    }

    fn follow_hidden(&mut self, old: &Path, new: &Path) {
        let is_absent = tree::status(new).is_err();
        let mask = Mask {
            path: new.into(),
            kind: MaskKind::Hide,
        };
        for view in self.masks.views_with(old, MaskKind::Hide) {
            let is_new = self.register(view, &mask);
            self.absent_followed += usize::from(is_new && is_absent);
        }
        if is_absent && self.absent_followed > MAX_ABSENT_FOLLOWED {
            self.masks.forget_hidden(old);
        }
    }

    /// Only if the host would still take commands from it, which it would not from a `.vscode.old`.
    fn follow_protected(&mut self, old: &Path, new: &Path) {
        for view in self.masks.views_with(old, MaskKind::ReadOnly) {
            let rules = &self.masks.views[&view];
            if tree::status(new).is_ok() && mask_for(rules, new) == Some(MaskKind::ReadOnly) {
                self.add_masks(view, plan_masks(rules, new, MaskKind::ReadOnly));
            }
        }
    }
}
