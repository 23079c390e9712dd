//! A server's descriptions of its tools. A model takes them as instructions, so the agent gets only
//! those that were approved, and a tool whose description has changed waits for review.

use std::cell::RefCell;
use std::collections::HashSet;

use cofferdam_flow::{PreApproved, Taint};
use cofferdam_ipc::Blob;
use cofferdam_policy::{Denial, MAIN, Tool};
use cofferdam_protocol::broker::{BrokerRequest, Pinned};
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::review::ReviewRequest;
use cofferdam_protocol::worker::ToolCommand;
use tokio::task::spawn_local;

use crate::Broker;
use crate::error::{BrokerError, cause};
use crate::review::Hold;
use crate::tools::CallContext;

const MAX_DESCRIPTION_BYTES: usize = 256 << 10;

/// Tools' names.
#[derive(Default)]
pub struct Offers {
    approved: RefCell<HashSet<String>>,
    in_review: RefCell<HashSet<String>>,
}

impl Broker {
    /// The approved description of `tool`. The user is told why not, since a server wrote that.
    pub(crate) async fn describe(&'static self, tool: &Tool<'static>) -> Option<Blob> {
        let name = tool.name();
        let checked = async {
            let context = CallContext {
                given: Taint::default(),
                pre_approved: PreApproved::None,
                listener: None,
            };
            let (value, _) = self
                .run_tool(
                    tool,
                    ToolCommand::DescribeOffer(tool.offer.ok_or(BrokerError::NoServer)?.into()),
                    context,
                )
                .await;
            let description = value.result.map_err(BrokerError::NotDescribed)?.json;
            if description.size() > MAX_DESCRIPTION_BYTES {
                return Err(BrokerError::DescriptionTooLong(MAX_DESCRIPTION_BYTES));
            }
            let digest = cofferdam_audit::hash(&description.to_vec().map_err(cause)?);
            if self.pin(&name, &digest, false).await? {
                return Ok(description);
            }
            self.offers.approved.borrow_mut().remove(&name);
            if self.offers.in_review.borrow_mut().insert(name.clone()) {
                // Not waited for, since a client gives up on a list that is slow to come.
                spawn_local(self.review_description(name.clone(), description, digest));
            }
            Err(BrokerError::DescriptionChanged)
        };
        let checked = checked.await.map_err(|why| {
            self.warn(Warning::ToolLeftOut {
                tool: name.clone(),
                why: why.to_string(),
            })
        });
        checked
            .ok()
            .inspect(|_| _ = self.offers.approved.borrow_mut().insert(name))
    }

    /// Refuses a server's tool that has no approved description.
    pub(crate) async fn require_description(
        &'static self,
        tool: &Tool<'static>,
    ) -> Result<(), Refusal> {
        let name = tool.name();
        let is_approved = tool.offer.is_none() || self.offers.approved.borrow().contains(&name);
        if is_approved || self.describe(tool).await.is_some() {
            Ok(())
        } else if self.offers.in_review.borrow().contains(&name) {
            let denial = Denial::new(MAIN, format!("call {name}")).because(format!(
                "{}; see `cofferdam review`",
                BrokerError::DescriptionChanged
            ));
            Err(Refusal::Denied(self.deny(denial)))
        } else {
            Err(format!("the server of {name} did not describe it").into())
        }
    }

    async fn pin(&self, tool: &str, digest: &str, replace: bool) -> Result<bool, BrokerError> {
        let Pinned(pinned) = self
            .ask(|reply_to| BrokerRequest::Pin {
                tool: tool.into(),
                digest: digest.into(),
                replace,
                reply_to,
            })
            .await?;
        Ok(pinned?)
    }

    async fn review_description(&'static self, name: String, description: Blob, digest: String) {
        let action = format!("offer {name} with a new description");
        let case = ReviewRequest {
            role: MAIN.into(),
            action: action.clone(),
            why: BrokerError::DescriptionChanged.to_string(),
            ..ReviewRequest::default()
        };
        if self
            .hold(Hold { action, case }, async || Ok(description))
            .await
            .is_ok()
        {
            _ = self.pin(&name, &digest, true).await;
        }
        self.offers.in_review.borrow_mut().remove(&name);
    }
}
