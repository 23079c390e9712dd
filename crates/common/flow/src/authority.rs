//! What a conversation may still do without review.

use std::collections::BTreeSet;

use cofferdam_policy::intent::{Allowance, MAX_ALLOWANCES};
use serde::{Deserialize, Serialize};

use crate::trusted_values::{NamedBy, key_of};
use crate::{Call, Intent, TrustedValues};

/// An agent shares this with its sub-agents. Sessions store it, so its fields keep their names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Authority {
    /// While there is one, the request's words vouch for nothing.
    pub intent: Option<Intent>,
    /// The targets that the request names, and that have been destroyed or paid.
    pub spent: BTreeSet<String>,
}

impl Authority {
    /// Notes that `call` goes ahead, by the `allowance` at that place if by any.
    pub fn note_call(&mut self, call: &Call, allowance: Option<usize>, request: &TrustedValues) {
        if let Some((intent, index)) = self.intent.as_mut().zip(allowance) {
            intent.allowances[index].1 += 1;
        }
        let declared = &call.tool.declared;
        if let Some(found) = call.found.filter(|_| declared.effect().is_final()) {
            let named = found.targets(&declared.flow).filter(|(argument, value)| {
                request.of(&value.text, call.tool, Some(argument)) == NamedBy::User
            });
            self.spent
                .extend(named.map(|(_, value)| key_of(&value.text)));
        }
    }

    pub(crate) fn has_spent(&self, target: &str) -> bool {
        self.spent.contains(&key_of(target))
    }

    /// Makes the application's `given` allowances the intent. One that the conversation already has
    /// stays as used as it is. Without `may_widen` the others are left out, and are returned.
    pub fn give(&mut self, given: Vec<Allowance>, may_widen: bool) -> Vec<Allowance> {
        let earlier = self.intent.take().unwrap_or_default();
        let mut withdrawn = [earlier.allowances, earlier.withdrawn].concat();
        let (mut allowances, mut left_out) = (Vec::new(), Vec::new());
        for allowance in given {
            match withdrawn.iter().position(|(other, _)| *other == allowance) {
                Some(index) => allowances.push(withdrawn.remove(index)),
                None if may_widen => allowances.push((allowance, 0)),
                None => left_out.push(allowance),
            }
        }
        withdrawn.truncate(MAX_ALLOWANCES);
        self.intent = Some(Intent {
            allowances,
            withdrawn,
            is_given: true,
        });
        left_out
    }

    /// The same for allowances that a stranger could have chosen, which do not bring back a withdrawn one.
    pub fn narrow(&mut self, given: Vec<Allowance>) -> Vec<Allowance> {
        let present = self.intent.iter().flat_map(|intent| &intent.allowances);
        let (kept, mut left_out): (Vec<_>, Vec<_>) = given
            .into_iter()
            .partition(|allowance| present.clone().any(|(other, _)| other == allowance));
        left_out.extend(self.give(kept, false));
        left_out
    }
}
