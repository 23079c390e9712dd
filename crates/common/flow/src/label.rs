//! What the broker knows about a value without reading it.

use cofferdam_policy::flow::Declared;
use serde::{Deserialize, Serialize};

/// The label of a worker or a result. Labels only rise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    /// A stranger could have written it.
    pub untrusted: bool,
    /// It could hold the user's own data.
    pub private: bool,
    /// It could hold data that may go to nobody without review.
    pub confidential: bool,
}

impl Label {
    /// What `declared` says, and this label wherever that is silent.
    pub fn unless(self, declared: Declared) -> Self {
        Self {
            untrusted: declared.untrusted.unwrap_or(self.untrusted),
            private: declared.private.unwrap_or(self.private),
            confidential: declared.confidential.unwrap_or(self.confidential),
        }
    }

    /// The label of something made from both.
    pub fn join(self, other: Self) -> Self {
        Self {
            untrusted: self.untrusted || other.untrusted,
            private: self.private || other.private,
            confidential: self.confidential || other.confidential,
        }
    }
}

/// A label that remembers the first source of each part, to tell a reviewer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Taint {
    pub untrusted: Option<String>,
    pub private: Option<String>,
    pub confidential: Option<String>,
}

impl Taint {
    /// `label`, with all of it coming from `source`.
    pub fn new(label: Label, source: impl Fn() -> String) -> Self {
        Self {
            untrusted: label.untrusted.then(&source),
            private: label.private.then(&source),
            confidential: label.confidential.then(&source),
        }
    }

    /// Without its sources.
    pub fn label(&self) -> Label {
        Label {
            untrusted: self.untrusted.is_some(),
            private: self.private.is_some(),
            confidential: self.confidential.is_some(),
        }
    }

    /// Adds `other`, and says whether the label rose.
    pub fn absorb(&mut self, other: &Self) -> bool {
        let before = self.label();
        self.untrusted = self.untrusted.take().or_else(|| other.untrusted.clone());
        self.private = self.private.take().or_else(|| other.private.clone());
        self.confidential = self
            .confidential
            .take()
            .or_else(|| other.confidential.clone());
        self.label() != before
    }
}
