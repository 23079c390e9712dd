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
        self.record(Event::Allowed {
            role: role.into(),
            action: description,
            rule: rule.to_string(),
        });
        Allowed(action)
    }
}
