//! Further grants, which the agent asks for and the user gives, within the policy's ceilings.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use cofferdam_policy::{Denial, GrantRequest, MAIN};
use cofferdam_protocol::broker::{BrokerRequest, CheckedGrant, ResolvedPolicy};
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::review::{ApprovalDuration, ReviewRequest};
use cofferdam_protocol::text::shortened;
use tokio::sync::Mutex;
use tokio::task::spawn_local;

use crate::Broker;
use crate::agent::Agent;
use crate::error::BrokerError;
use crate::review::{Hold, no_content};

/// Each set of grants costs the zygote a mount namespace for each role, until the run ends.
const MAX_REPLANS: usize = 256;

#[derive(Default)]
pub struct ExtraGrants {
    /// An extra grant is in force for as long as something holds it.
    granted: RefCell<Vec<Weak<GrantRequest>>>,
    /// Holds those that are for the next call only.
    for_next_call: RefCell<Vec<Rc<GrantRequest>>>,
    /// Holds those that the policy approves.
    for_run: RefCell<Vec<Rc<GrantRequest>>>,
    applied: Mutex<Applied>,
}

#[derive(Default)]
struct Applied {
    extra_grants: Vec<GrantRequest>,
    /// A call was cancelled while it changed the resolved policy, so the supervisor's may differ.
    is_in_doubt: bool,
    changes: usize,
}

impl ExtraGrants {
    pub fn are_granted(&self) -> bool {
        self.granted
            .borrow()
            .iter()
            .any(|grant_request| grant_request.strong_count() > 0)
    }
}

impl Broker {
    pub(crate) async fn ask_for(
        &'static self,
        agent: &Agent,
        grant_request: GrantRequest,
        reason: String,
    ) -> Result<(), Refusal> {
        let action = format!(
            "let its tools {}",
            shortened(&grant_request.to_string(), 4096)
        );
        let CheckedGrant(checked) = self
            .ask(|reply_to| BrokerRequest::CheckGrant {
                grant_request,
                reply_to,
            })
            .await?;
        let grant_request = checked.map_err(|why| {
            Refusal::Denied(self.deny(Denial::new(MAIN, action).because(why.to_string())))
        })?;
        let action = format!("let its tools {grant_request}");
        let review = ReviewRequest {
            role: MAIN.into(),
            action: action.clone(),
            why: "the agent asks for more than it was granted".into(),
            taint: self.taint(agent.actor),
            notes: vec![format!("the agent says: {reason}")],
            scope: Some(format!("{MAIN}: {action}")),
            ..ReviewRequest::default()
        };
        let approval = self
            .review(false, Hold { action, review }, no_content)
            .await;
        let (approval, grant_request) =
            (approval.map_err(Refusal::Denied)?, Rc::new(grant_request));
        self.extra_grants
            .granted
            .borrow_mut()
            .push(Rc::downgrade(&grant_request));
        match approval {
            None if self.extra_grants.for_run.borrow().contains(&grant_request) => {}
            None => self.extra_grants.for_run.borrow_mut().push(grant_request),
            Some(approval) if approval.duration == ApprovalDuration::Once => self
                .extra_grants
                .for_next_call
                .borrow_mut()
                .push(grant_request),
            Some(approval) => drop(spawn_local(async move {
                self.outlast(&approval).await;
                drop(grant_request);
            })),
        }
        Ok(())
    }

    /// For one that the user has widened. It may have crossed a replan, so the next call makes sure.
    pub(crate) async fn replace_policy(&self, resolved_policy: ResolvedPolicy) {
        let mut applied = self.extra_grants.applied.lock().await;
        applied.is_in_doubt = applied.changes > 0;
        self.resolved_policy
            .set(Box::leak(Box::new(resolved_policy)));
    }

    /// Brings the resolved policy up to date for a call that is about to start, which uses up any grant for one call.
    pub(crate) async fn use_extra_grants(&self) -> Result<(), BrokerError> {
        let (mut applied, _for_this_call) = (
            self.extra_grants.applied.lock().await,
            self.extra_grants.for_next_call.take(),
        );
        self.extra_grants
            .granted
            .borrow_mut()
            .retain(|grant_request| grant_request.strong_count() > 0);
        let extra_grants: Vec<GrantRequest> = self
            .extra_grants
            .granted
            .borrow()
            .iter()
            .filter_map(|grant_request| Some((*grant_request.upgrade()?).clone()))
            .collect();
        if extra_grants != applied.extra_grants || applied.is_in_doubt {
            applied.changes += 1;
            if applied.changes > MAX_REPLANS {
                return Err(BrokerError::TooManyChanges(MAX_REPLANS));
            }
            applied.is_in_doubt = true;
            let resolved_policy = self
                .ask(|reply_to| BrokerRequest::Replan {
                    extra_grants: extra_grants.clone(),
                    reply_to,
                })
                .await??;
            self.resolved_policy
                .set(Box::leak(Box::new(resolved_policy)));
            (applied.extra_grants, applied.is_in_doubt) = (extra_grants, false);
        }
        Ok(())
    }
}
