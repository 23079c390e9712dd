//! A secret's value, on its way from the supervisor to a courier.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A secret itself. It has no `Display`, and its `Debug` shows nothing.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretValue(pub String);

impl fmt::Debug for SecretValue {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("SecretValue(..)")
    }
}
