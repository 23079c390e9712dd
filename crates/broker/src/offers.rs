//! A server's descriptions of its tools. A model takes them as instructions, so the agent gets only
//! those that were approved, and a tool whose description has changed waits for review.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use cofferdam_ipc::Blob;
use cofferdam_policy::{Denial, MAIN, Tool};
use cofferdam_protocol::broker::{BrokerRequest, Pin, Pinned};
use cofferdam_protocol::mcp::{Listing, Offer, PinnedText};
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::review::ReviewRequest;
use cofferdam_protocol::text::shortened;
use cofferdam_protocol::worker::Description;
use tokio::sync::SetOnce;
use tokio::task::spawn_local;

use crate::Broker;
use crate::agent::Agent;
use crate::error::{BrokerError, cause};
use crate::review::Hold;

const MAX_DESCRIPTION_BYTES: usize = 256 << 10;

type Fetched = Rc<SetOnce<Result<Listing, Refusal>>>;

#[derive(Default)]
pub struct Offers {
    /// Each role's list, which is fetched once for the run unless that fails.
    listings: RefCell<HashMap<&'static str, Fetched>>,
    /// Tools' names.
    approved: RefCell<HashSet<String>>,
    /// The same, or for instructions the words that name them.
    in_review: RefCell<HashSet<String>>,
    has_shown_new_text: Cell<bool>,
}

impl Offers {
    /// Whether the agent may have read a description that was seen for the first time in this run.
    pub fn has_shown_new_text(&self) -> bool {
        self.has_shown_new_text.get()
    }
}

impl Broker {
    /// The arguments of a tool that are judged, and its description if it is a script's or a server's.
    pub(crate) async fn describe_for(&'static self, agent: &Agent, name: &str) -> Description {
        let Ok((tool, _)) = self.find_tool(agent, name) else {
            return Description::default();
        };
        let mut description = Description::default();
        if tool.offer.is_some() {
            description = self.describe(&tool).await;
        } else if tool.declared.kind.script.is_some() {
            let described = self.describe_script(&tool).await;
            description.offer = described.inspect_err(|why| self.leave_out(name, why)).ok();
        }
        let (flow, authority) = (&tool.declared.flow, agent.conversation.authority.borrow());
        let intent = authority.intent.iter();
        let bounded = intent.flat_map(|intent| intent.bounded_arguments(name));
        let judged = flow.destinations.iter().chain(flow.at_most.keys());
        description.judged = judged.chain(bounded).cloned().collect();
        description
    }

    /// What is approved of `tool`. The user is told why not, since a server wrote that.
    async fn describe(&'static self, tool: &Tool<'static>) -> Description {
        let (name, fetched) = (tool.name(), self.fetch_listing(tool));
        let Ok(listing) = fetched.wait().await else {
            self.offers.approved.borrow_mut().remove(&name);
            return Description::default();
        };
        let offer = match self.check_offer(tool, listing).await {
            Ok(offer) => offer,
            Err(why) => {
                self.offers.approved.borrow_mut().remove(&name);
                self.leave_out(&name, why);
                return Description::default();
            }
        };
        self.offers.approved.borrow_mut().insert(name.clone());
        let what = format!("the advice of the server {}", tool.role);
        let texts = [(PinnedText::Instructions, &*listing.instructions)];
        let instructions = match self.check_pins(&name, &what, &texts).await {
            Ok(()) => listing.instructions.clone(),
            Err(why) => {
                self.leave_out(&what, why);
                String::new()
            }
        };
        Description {
            offer: Some(offer),
            instructions,
            judged: Vec::new(),
        }
    }

    fn leave_out(&self, what: &str, why: impl ToString) {
        let (tool, why) = (what.into(), shortened(&why.to_string(), 4096).into());
        self.warn(Warning::ToolLeftOut { tool, why })
    }

    /// A task of its own fetches it, since several may wait for it and any of them may give up.
    fn fetch_listing(&'static self, tool: &Tool<'static>) -> Fetched {
        let mut listings = self.offers.listings.borrow_mut();
        let fetch = || {
            let (fetched, tool) = (Fetched::default(), tool.clone());
            let result = fetched.clone();
            spawn_local(async move {
                let listing = self.list_offers(&tool).await;
                if let Err(why) = &listing {
                    self.leave_out(&format!("the server {}", tool.role), why);
                    self.offers.listings.borrow_mut().remove(tool.role);
                }
                // Nothing else sets it.
                _ = result.set(listing);
            });
            fetched
        };
        listings.entry(tool.role).or_insert_with(fetch).clone()
    }

    async fn check_offer(
        &'static self,
        tool: &Tool<'static>,
        listing: &Listing,
    ) -> Result<Offer, BrokerError> {
        let listed = tool.offer.and_then(|name| listing.offers.get(name));
        let offer = listed.ok_or(BrokerError::NoAnswer("server"))?.as_ref();
        let offer = offer.map_err(|why| BrokerError::NotDescribed(why.clone().into()))?;
        let texts = [
            (PinnedText::Description, &*offer.description),
            (PinnedText::Details, &*offer.details),
        ];
        self.check_pins(&tool.name(), &tool.name(), &texts).await?;
        Ok(offer.clone())
    }

    /// Fails, and has them reviewed as `what`, unless all of `texts` are the approved ones for `tool`.
    async fn check_pins(
        &'static self,
        tool: &str,
        what: &str,
        texts: &[(PinnedText, &str)],
    ) -> Result<(), BrokerError> {
        if texts
            .iter()
            .any(|(_, text)| text.len() > MAX_DESCRIPTION_BYTES)
        {
            return Err(BrokerError::DescriptionTooLong(MAX_DESCRIPTION_BYTES));
        }
        let digest =
            |(kind, text): &(PinnedText, &str)| (*kind, cofferdam_audit::hash(text.as_bytes()));
        let digests: Vec<_> = texts.iter().map(digest).collect();
        if self.pin(tool, &digests, false).await? {
            return Ok(());
        }
        let whole: Vec<&str> = texts.iter().map(|(_, text)| *text).collect();
        let content = Blob::new(whole.join("\n").as_bytes()).map_err(cause)?;
        if self.offers.in_review.borrow_mut().insert(what.into()) {
            // Not waited for, since a client gives up on a list that is slow to come.
            spawn_local(self.review_texts(tool.into(), what.into(), content, digests));
        }
        Err(BrokerError::DescriptionChanged)
    }

    /// Refuses a server's tool that has no approved description.
    pub(crate) async fn require_description(
        &'static self,
        tool: &Tool<'static>,
    ) -> Result<(), Refusal> {
        let name = tool.name();
        let is_approved = tool.offer.is_none() || self.offers.approved.borrow().contains(&name);
        if is_approved || self.describe(tool).await.offer.is_some() {
            Ok(())
        } else if self.offers.in_review.borrow().contains(&name) {
            let denial = Denial::new(MAIN, format!("call {name}")).because(format!(
                "{}; see `cofferdam review`",
                BrokerError::DescriptionChanged
            ));
            Err(Refusal::Denied(self.deny(denial)))
        } else {
            Err(format!(
                "the server of {name} did not describe it; Cofferdam's standard error says why"
            )
            .into())
        }
    }

    async fn pin(
        &self,
        tool: &str,
        digests: &[(PinnedText, String)],
        replace: bool,
    ) -> Result<bool, BrokerError> {
        for (text, digest) in digests {
            let Pinned(pin) = self
                .ask(|reply_to| BrokerRequest::Pin {
                    tool: tool.into(),
                    text: *text,
                    digest: digest.clone(),
                    replace,
                    reply_to,
                })
                .await?;
            match pin? {
                Pin::Changed => return Ok(false),
                Pin::First if !replace => self.offers.has_shown_new_text.set(true),
                Pin::First | Pin::Same => {}
            }
        }
        Ok(true)
    }

    async fn review_texts(
        &'static self,
        tool: String,
        what: String,
        content: Blob,
        digests: Vec<(PinnedText, String)>,
    ) {
        let action = format!("offer {what} with a new description");
        let review = ReviewRequest {
            role: MAIN.into(),
            action: action.clone(),
            why: BrokerError::DescriptionChanged.to_string(),
            ..ReviewRequest::default()
        };
        if self
            .hold(Hold { action, review }, async || Ok(content))
            .await
            .is_ok()
        {
            // If that fails, the next use says why.
            _ = self.pin(&tool, &digests, true).await;
        }
        self.offers.in_review.borrow_mut().remove(&what);
    }
}
