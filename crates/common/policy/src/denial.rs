//! A refusal that says what to do about it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::MAIN;

/// Something that a role asked for and may not have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denial {
    /// Who asked.
    pub role: String,
    /// What for, such as `connect to example.com:443`.
    pub action: String,
    /// Why not, where that is more than "nothing grants it".
    pub reason: Option<String>,
    /// The key of the role, and the value, that would allow it.
    pub grant: Option<(String, String)>,
    /// The flag of that name reaches this role.
    pub by_flag: bool,
    /// The role has no table of its own, and takes its grants from `main`'s.
    pub by_main: bool,
    /// A `quiet` rule names it, so it is audited but not shown.
    pub is_expected: bool,
}

impl Denial {
    /// A denial with no reason and no remedy yet.
    pub fn new(role: &str, action: impl Into<String>) -> Self {
        Self {
            role: role.into(),
            action: action.into(),
            reason: None,
            grant: None,
            by_flag: role == MAIN,
            by_main: false,
            is_expected: false,
        }
    }

    /// Adds the reason.
    pub fn because(self, reason: impl Into<String>) -> Self {
        Self {
            reason: Some(reason.into()),
            ..self
        }
    }

    /// Adds the remedy: `value` in the role's list `key`.
    pub fn unless(self, key: &str, value: impl ToString) -> Self {
        Self {
            grant: Some((key.into(), value.to_string())),
            ..self
        }
    }

    /// Says whether it is expected.
    pub fn expected(self, is_expected: bool) -> Self {
        Self {
            is_expected,
            ..self
        }
    }

    /// The command that would allow it while `run` is going on.
    pub fn live_remedy(&self, run: &str) -> Option<String> {
        let (key, value) = self
            .grant
            .as_ref()
            .filter(|(key, _)| self.by_flag && ["read", "write", "net"].contains(&key.as_str()))?;
        Some(format!(
            "cofferdam allow {run} --{key} {}",
            shell_word(value)
        ))
    }

    /// The role in whose table the remedy belongs.
    pub fn table(&self) -> &str {
        if self.by_main { MAIN } else { &self.role }
    }

    /// The flag or line of policy that would allow it.
    pub fn remedy(&self) -> Option<String> {
        let (key, value) = self.grant.as_ref()?;
        let line = format!("add {value:?} to roles.{}.{key}", self.table());
        let has_flag = self.by_flag && ["read", "write", "net", "env"].contains(&key.as_str());
        Some(if has_flag {
            format!("--{key} {}, or {line}", shell_word(value))
        } else {
            line
        })
    }
}

/// `text` as one word of a shell command. Users paste remedies, and a worker chose their text.
pub fn shell_word(text: &str) -> String {
    let plain =
        |character: char| character.is_ascii_alphanumeric() || "/._-:@+,=%".contains(character);
    if !text.is_empty() && text.chars().all(plain) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "denied: {} (role {:?})", self.action, self.role)?;
        self.reason
            .iter()
            .try_for_each(|reason| write!(out, ": {reason}"))
    }
}
