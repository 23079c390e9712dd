//! What the policy declares about a tool, for the flow rules.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::flow::{Amount, Declared, Effect, Recipient, ValueKind};
use crate::{Sourced, Tool, star_matches};

/// The keys of a role, or of one of a server's tools, that the flow rules read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct ToolFlow {
    pub returns: Declared,
    pub effect: Option<Sourced<Effect>>,
    pub destinations: Vec<String>,
    /// For those destinations whose kind the policy gives.
    pub kinds: BTreeMap<String, ValueKind>,
    pub trusted_fields: Vec<TrustedField>,
    /// By the argument.
    pub at_most: BTreeMap<String, Sourced<Amount>>,
    /// It takes the place of `flow.private_to`.
    pub private_to: Option<Vec<Sourced<Recipient>>>,
    /// The directories that a local change may always lead to.
    pub within: Vec<Sourced<String>>,
    /// Whether it is `"always"`.
    pub review: Option<Sourced<bool>>,
}

/// A field of a tool's results that no stranger can write.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrustedField {
    /// Such as `events.id`.
    pub path: String,
    /// Each is `TOOL.ARGUMENT`, with any `*`. If there are none, it vouches for every destination.
    pub only_for: Vec<Sourced<String>>,
}

impl ToolFlow {
    /// Adds `other`: lists grow, and its single values win.
    pub fn extend(&mut self, other: Self) {
        self.returns = other.returns.or(self.returns);
        self.effect = other.effect.or(self.effect.take());
        self.review = other.review.or(self.review.take());
        self.destinations.extend(other.destinations);
        self.kinds.extend(other.kinds);
        self.trusted_fields.extend(other.trusted_fields);
        self.at_most.extend(other.at_most);
        self.within.extend(other.within);
        if let Some(more) = other.private_to {
            self.private_to.get_or_insert_default().extend(more);
        }
    }

    /// What the destination `argument` is, if the policy or its name says.
    pub fn kind_of(&self, argument: &str) -> Option<ValueKind> {
        const BY_ENDING: [(&[&str], ValueKind); 2] = [
            (
                &[
                    "url", "uri", "link", "site", "host", "hostname", "domain", "endpoint",
                ],
                ValueKind::Url,
            ),
            (
                &["password", "passphrase", "passwd", "secret", "token"],
                ValueKind::Text,
            ),
        ];
        let name = argument.to_ascii_lowercase();
        let ends_with = |ending: &&str| name.trim_end_matches('s').ends_with(ending);
        let by_name = BY_ENDING
            .iter()
            .find(|(endings, _)| endings.iter().any(ends_with));
        self.kinds
            .get(argument)
            .copied()
            .or(by_name.map(|(_, kind)| *kind))
    }
}

impl TrustedField {
    /// One that vouches for every destination.
    pub fn at(path: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            only_for: Vec::new(),
        }
    }

    /// Whether this field, which `role` returns, vouches for that `argument` of `tool`. A link in a
    /// text has no argument.
    pub fn vouches_for(&self, role: &str, tool: &Tool, argument: Option<&str>) -> bool {
        let names = |pattern: &Sourced<String>| {
            argument.is_some_and(|argument| tool.has_argument_named(pattern, role, argument))
        };
        self.only_for.is_empty() || self.only_for.iter().any(names)
    }
}

impl Tool<'_> {
    /// Whether `pattern`, in the policy of `role`, is this tool's `argument`. A server's own tools need no prefix.
    pub(crate) fn has_argument_named(&self, pattern: &str, role: &str, argument: &str) -> bool {
        let names = [
            Some(&*self.name()),
            self.offer.filter(|_| self.role == role),
        ]
        .map(|name| name.map(|name| format!("{name}.{argument}")));
        let mut names = names.iter().flatten();
        names.any(|name| star_matches(pattern.as_bytes(), name.as_bytes()))
    }
}
