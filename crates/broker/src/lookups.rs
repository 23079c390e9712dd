//! Deciding a worker's DNS queries.

use cofferdam_flow::Outbound;
use cofferdam_policy::Denial;
use cofferdam_policy::net::{Host, fetched_type};
use cofferdam_protocol::worker::Records;

use crate::Broker;
use crate::dialer::Lookup;
use crate::flow::Actor;
use crate::review::no_content;

impl Broker {
    /// Whether `role` gets an address for `host`. No name server is asked.
    pub(crate) fn decide_name(&self, role: &str, host: &Host) -> Result<(), Denial> {
        match self.policy().decide_name(role, host) {
            Ok(_) => Ok(()),
            // It then leads to the worker's own loopback, so nothing is withheld.
            Err(denial) if host.is_beneath_localhost() => Err(denial),
            Err(denial) => Err(self.deny(denial)),
        }
    }

    /// Answers a query for anything but an IPv4 address.
    pub(crate) async fn records(
        &'static self,
        actor: Actor,
        host: Host,
        record_type: u16,
    ) -> Records {
        let (policy, owner) = (self.policy(), host.without_service());
        let exists = owner.is_beneath_localhost() || policy.decide_name(actor.role, &owner).is_ok();
        let nothing = if exists {
            Records::None
        } else {
            Records::NoSuchName
        };
        // A query for an IPv6 address comes with one for IPv4, whose denial is the one to record.
        let Some(kind) = fetched_type(record_type) else {
            return nothing;
        };
        let rule = match policy.decide_records(actor.role, &host, kind) {
            Ok(_) if policy.network.pinned(&owner).is_some() => return nothing,
            Ok(rule) => rule,
            Err(denial) => {
                self.deny(denial);
                return nothing;
            }
        };

        // The name goes to a stranger, who writes the answer, so it counts as a connection would.
        let port = rule.ports().first().copied().unwrap_or_default();
        let outbound = Outbound::Tunnel { host: &owner, port };
        let action = format!("look up the {kind} records of {host}");
        if let Some(mut hold) = self.judge(actor, outbound, None) {
            hold.review.scope = Some(format!("{}: {action}", actor.role));
            (hold.action, hold.review.action) = (action.clone(), action.clone());
            if self.hold(hold, no_content).await.is_err() {
                return Records::Failed;
            }
        }
        let (_, source_label) = self.describe_outbound(actor, outbound);
        let lookup = Lookup {
            role: actor.role,
            host,
            record_type,
        };
        let allowed = self.allow(actor.role, action, &rule.source, lookup);
        self.read(actor, &source_label);
        self.look_up(allowed).await
    }
}
