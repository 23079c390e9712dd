//! Keeping untrusted content apart from authority: who has read what, and what they may then do.
//!
//! `docs/flow.md` explains the rules.

mod label;
mod ledger;
mod rule;
mod sources;
mod vouchers;

use std::time::Duration;

pub use label::{Declared, Label, Taint};
pub use ledger::{Caution, Ledger, Mark, Subject};
pub use rule::{Call, Clearance, Destination, Effect, Outbound, Recipient, Ruling};
use serde::{Deserialize, Serialize};
pub use sources::{Place, Reading};
pub use vouchers::Vouchers;

use crate::net::NetRule;
use crate::{OsPath, Policy, Sourced};

/// The keys of `[flow]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Flow {
    pub paths: Vec<Sourced<(OsPath, Declared)>>,
    pub origins: Vec<Sourced<(NetRule, Declared)>>,
    /// Where an unmodified agent's model is.
    pub model: Vec<Sourced<NetRule>>,
    pub private_to: Option<Vec<Sourced<Recipient>>>,
    pub choices: Option<Sourced<usize>>,
    pub approved: Vec<Sourced<String>>,
    pub review_timeout: Option<Duration>,
    /// For the drill. No policy file can say it.
    pub is_off: bool,
}

impl Flow {
    /// Adds `other`: lists grow, and its single values win.
    pub fn extend(&mut self, other: Self) {
        self.paths.extend(other.paths);
        self.origins.extend(other.origins);
        self.model.extend(other.model);
        self.approved.extend(other.approved);
        if let Some(more) = other.private_to {
            self.private_to.get_or_insert_default().extend(more);
        }
        self.choices = other.choices.or(self.choices.take());
        self.review_timeout = other.review_timeout.or(self.review_timeout);
    }

    /// How long a held action waits for an answer.
    pub fn patience(&self) -> Duration {
        self.review_timeout.unwrap_or(Duration::from_secs(120))
    }

    /// Among how many answers a reader may choose without tainting its asker.
    pub fn most_choices(&self) -> usize {
        self.choices.as_ref().map_or(2, |choices| choices.value)
    }
}

impl Policy {
    /// Whether anything is declared untrusted. Only then is an unmodified program's flow followed.
    pub fn distrusts_something(&self) -> bool {
        let paths = self.flow.paths.iter().map(|path| path.1);
        let origins = self.flow.origins.iter().map(|origin| origin.1);
        let results = self.roles.values().map(|role| role.returns);
        paths.chain(origins).chain(results).any(|declared| declared.untrusted == Some(true))
    }

    /// Whether some action is held even when nothing is untrusted.
    pub fn always_reviews_something(&self) -> bool {
        self.roles.values().any(|role| !role.ask.is_empty() || role.is_always_reviewed())
    }
}
