//! Writing decisions down. The code that sends a request, opens a tunnel, calls a tool or starts a
//! command role takes an [`Allowed`]. Only this file can make one, so each is in the audit log.

use cofferdam_policy::Source;
use cofferdam_protocol::event::Event;

use crate::Broker;

/// An action that a rule allows, and that the audit log records.
#[must_use]
pub struct Allowed<T>(T);

impl<T> Allowed<T> {
    /// For the function that carries it out.
    pub fn into_action(self) -> T {
        self.0
    }
}

impl Broker {
    /// Records that `rule` lets `role` do `action`, which the log calls `description`.
    pub(crate) fn allow<T>(
        &self,
        role: &str,
        description: String,
        rule: &Source,
        action: T,
    ) -> Allowed<T> {
        self.allow_by_intent(role, description, rule, None, action)
    }

    /// The same, for an action that uses the intent's `allowance` at that place, if any.
    pub(crate) fn allow_by_intent<T>(
        &self,
        role: &str,
        description: String,
        rule: &Source,
        allowance: Option<usize>,
        action: T,
    ) -> Allowed<T> {
        self.record(Event::Allowed {
            role: role.into(),
            action: description,
            rule: rule.to_string(),
            allowance: allowance.map(|index| index + 1),
        });
        Allowed(action)
    }
}
