//! What the policy declares about a tool, for the flow rules.

use serde::{Deserialize, Serialize};

use crate::Sourced;
use crate::flow::{Declared, Effect};

/// The keys of a role, or of one of a server's tools, that the flow rules read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct ToolFlow {
    pub returns: Declared,
    pub effect: Option<Sourced<Effect>>,
    pub destinations: Vec<String>,
    pub trusted_fields: Vec<String>,
    /// Whether it is `"always"`.
    pub review: Option<Sourced<bool>>,
}

impl ToolFlow {
    /// Adds `other`: lists grow, and its single values win.
    pub fn extend(&mut self, other: Self) {
        self.returns = other.returns.or(self.returns);
        self.effect = other.effect.or(self.effect.take());
        self.review = other.review.or(self.review.take());
        self.destinations.extend(other.destinations);
        self.trusted_fields.extend(other.trusted_fields);
    }
}
