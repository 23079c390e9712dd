//! Under `--ask`, putting a host that no rule names to the user.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use cofferdam_policy::net::Host;
use cofferdam_policy::{Denial, FlagGrant, Source};
use cofferdam_protocol::review::ReviewRequest;
use tokio::time::Instant;

use crate::Broker;
use crate::flow::Actor;
use crate::review::{Hold, no_content};

/// A client that tries again within this time gets the same answer, and the user is not asked.
const REFUSAL_LASTS: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Refusals(RefCell<HashMap<Host, Instant>>);

impl Broker {
    /// The flag by which `actor` may go on to `host`, once the user has agreed. Nothing, if it is no such host.
    pub(crate) async fn ask_about(
        &'static self,
        actor: Actor,
        host: &Host,
        port: u16,
        action: String,
    ) -> Option<Result<&'static Source, Denial>> {
        let (policy, name) = (self.policy(), actor.role);
        let flag = policy
            .asks_about(&policy.roles[name], host)
            .filter(|_| [80, 443].contains(&port))?;
        self.refusals
            .0
            .borrow_mut()
            .retain(|_, refused| refused.elapsed() < REFUSAL_LASTS);
        if self.refusals.0.borrow().contains_key(host) {
            let denial = policy.roles[name]
                .deny(name, action)
                .because("it has just been refused");
            return Some(Err(self.deny(denial.unless("net", host))));
        }
        let review = ReviewRequest {
            role: name.into(),
            action: action.clone(),
            why: "no rule names this host".into(),
            taint: self.taint(actor),
            scope: Some(FlagGrant::Net(host.to_string()).to_string()),
            ..ReviewRequest::default()
        };
        let held = self.hold(Hold { action, review }, no_content).await;
        self.refusals
            .0
            .borrow_mut()
            .extend(held.is_err().then(|| (host.clone(), Instant::now())));
        Some(held.map(|()| flag))
    }
}
