//! What a role's worker runs, and how that is hosted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::flow::ToolFlow;
use crate::{ArgumentPattern, Sourced};

/// The keys that say what kind of worker a role has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Kind {
    pub command: Option<Sourced<Vec<String>>>,
    pub args: Option<Vec<Sourced<ArgumentPattern>>>,
    pub fallback: Option<Sourced<bool>>,
    pub server: Option<Sourced<Vec<String>>>,
    /// The server's tools that may be called, each with the keys that are about flow.
    pub offers: BTreeMap<String, ToolFlow>,
    /// Whether `lifetime` is `"run"`.
    pub lasts: Option<Sourced<bool>>,
    pub nested: Option<Sourced<bool>>,
    /// Whether `wall` is `"vm"`.
    pub vm: Option<Sourced<bool>>,
    /// It belongs to one of Cofferdam's own tools.
    pub is_built_in: bool,
}

impl Kind {
    /// Adds `other`: lists grow, and its single values win.
    pub fn extend(&mut self, other: Self) {
        if let Some(more) = other.args {
            self.args.get_or_insert_default().extend(more);
        }
        self.command = other.command.or(self.command.take());
        self.server = other.server.or(self.server.take());
        self.offers.extend(other.offers);
        self.lasts = other.lasts.or(self.lasts.take());
        self.fallback = other.fallback.or(self.fallback.take());
        self.nested = other.nested.or(self.nested.take());
        self.vm = other.vm.or(self.vm.take());
    }
}
