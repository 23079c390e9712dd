//! What the broker knows about a value without reading it.

use serde::{Deserialize, Serialize};

/// The label of a worker or a result. Labels only rise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    /// A stranger could have written it.
    pub untrusted: bool,
    /// It could hold the user's own data.
    pub private: bool,
}

impl Label {
    /// The label of something made from both.
    pub fn join(self, other: Self) -> Self {
        Self { untrusted: self.untrusted || other.untrusted, private: self.private || other.private }
    }
}
