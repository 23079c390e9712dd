//! Writing denials down, at a cost that a worker cannot raise. A flood is counted instead of being
//! slowed down, since that would slow the role's allowed requests too.

use std::cell::Cell;
use std::collections::BTreeMap;

use cofferdam_policy::{Denial, Policy};
use cofferdam_protocol::event::Event;
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::text::shortened;

use crate::rate_limiter::RateLimiter;
use crate::{Broker, call_report};

const RECORDS_PER_SECOND: u32 = 100;

/// A longer action is cut in the log, and a longer remedy is left out.
const MAX_TEXT_BYTES: usize = 512;

/// For each role.
pub struct Denials(BTreeMap<String, Tally>);

struct Tally {
    rate_limiter: RateLimiter,
    /// How many have had no record since the last that had one.
    unrecorded: Cell<u64>,
    has_flooded: Cell<bool>,
}

impl Denials {
    pub fn new(policy: &Policy) -> Self {
        let tally = || Tally {
            rate_limiter: RateLimiter::per_second(RECORDS_PER_SECOND),
            unrecorded: Cell::new(0),
            has_flooded: Cell::new(false),
        };
        Self(
            policy
                .roles
                .keys()
                .map(|role| (role.clone(), tally()))
                .collect(),
        )
    }
}

impl Broker {
    pub(crate) fn deny(&self, denial: Denial) -> Denial {
        let brief = Denial {
            action: shortened(&denial.action, MAX_TEXT_BYTES).into(),
            grant: denial
                .grant
                .clone()
                .filter(|(_, value)| value.len() <= MAX_TEXT_BYTES),
            ..denial.clone()
        };
        call_report::note_denial(&brief);
        self.untold.add(&brief);
        if let Some((role, tally)) = self.denials.0.get_key_value(&denial.role) {
            if tally.rate_limiter.is_exceeded() {
                tally.unrecorded.update(|count| count + 1);
                if !tally.has_flooded.replace(true) {
                    self.warn(Warning::DenialsFlood { role: role.clone() });
                }
                return denial;
            }
            tally.rate_limiter.count();
            self.write_count(role, tally);
        }
        self.record(Event::Denied(brief));
        denial
    }

    /// For the end of the log.
    pub(crate) fn write_denial_counts(&self) {
        for (role, tally) in &self.denials.0 {
            self.write_count(role, tally);
        }
    }

    fn write_count(&self, role: &str, tally: &Tally) {
        if let count @ 1.. = tally.unrecorded.take() {
            let role = role.into();
            self.append(&Event::Warned(Warning::DenialsCounted { role, count }));
        }
    }
}
