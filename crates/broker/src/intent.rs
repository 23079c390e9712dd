//! An intent that the agent declares, while it has heard only from the user.

use cofferdam_ipc::Blob;
use cofferdam_policy::intent::{Allowance, MAX_ALLOWANCES};
use cofferdam_policy::{Denial, MAIN};
use cofferdam_protocol::event::Event;
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::review::ReviewRequest;
use cofferdam_protocol::text::one_line;
use cofferdam_protocol::worker::{AllTerms, Terms};

use crate::Broker;
use crate::agent::Agent;
use crate::conversation::Conversation;
use crate::error::cause;
use crate::review::Hold;

const ACTION: &str = "declare an intent";

impl Broker {
    /// Why `agent` may not declare one, if it may not.
    fn bar_to_declaring(&self, agent: &Agent) -> Option<&'static str> {
        let authority = agent.conversation.authority.borrow();
        if agent.is_sub_agent() {
            Some("a sub-agent has its parent's")
        } else if authority
            .intent
            .as_ref()
            .is_some_and(|intent| intent.is_given)
        {
            Some("the application has given one")
        } else if self.taint(agent.actor).untrusted.is_some() {
            Some("the agent has read untrusted content")
        } else if self.offers.has_shown_new_text() {
            Some("the agent has read a server's descriptions that were not pinned before this run")
        } else {
            None
        }
    }

    pub(crate) fn terms(&self, agent: &Agent) -> AllTerms {
        let names = agent
            .tools
            .iter()
            .filter(|_| self.bar_to_declaring(agent).is_none());
        let terms = names.filter_map(|name| {
            let role = self.policy().tool(name)?.declared;
            Some(Terms {
                tool: name.clone(),
                effect: role.effect(),
                destinations: role.flow.destinations.clone(),
                amounts: role.flow.at_most.keys().cloned().collect(),
                trusted_fields: role
                    .flow
                    .trusted_fields
                    .iter()
                    .map(|field| field.path.clone())
                    .collect(),
                within: role
                    .flow
                    .within
                    .iter()
                    .map(|path| path.value.clone())
                    .collect(),
            })
        });
        AllTerms(terms.collect())
    }

    /// Those of `allowances` that need no confirming hold at once, whatever becomes of the others.
    pub(crate) async fn declare(
        &'static self,
        agent: &Agent,
        allowances: Vec<Allowance>,
    ) -> Result<(), Refusal> {
        let refuse = |why: &str| Refusal::Denied(self.deny(Denial::new(MAIN, ACTION).because(why)));
        if let Some(why) = self.bar_to_declaring(agent) {
            return Err(refuse(why));
        }
        let checked = self.policy().check_intent(&allowances);
        checked.map_err(|why| refuse(&why.to_string()))?;
        let (mut plain, mut doubtful, mut why) = (Vec::new(), Vec::new(), None);
        for allowance in allowances {
            let (tool, _) = self.find_tool(agent, &allowance.tool)?;
            match cofferdam_flow::needs_confirming(
                &allowance,
                &tool,
                &agent.trusted_values.borrow(),
            ) {
                Some(reason) => {
                    why.get_or_insert(reason);
                    doubtful.push(allowance);
                }
                None => plain.push(allowance),
            }
        }
        self.add_to_intent(&agent.conversation, plain)?;
        let Some(why) = why else {
            return Ok(());
        };
        let lines = doubtful
            .iter()
            .map(|allowance| format!("{}\n", one_line(&allowance.to_string())));
        let words = Blob::new(String::from_iter(lines).as_bytes()).map_err(cause)?;
        let review = ReviewRequest {
            role: MAIN.into(),
            action: "let the agent make these calls without asking again".into(),
            why: why.into(),
            ..ReviewRequest::default()
        };
        let hold = Hold {
            action: ACTION.into(),
            review,
        };
        self.hold(hold, async || Ok(words))
            .await
            .map_err(Refusal::Denied)?;
        self.add_to_intent(&agent.conversation, doubtful)
    }

    fn add_to_intent(
        &self,
        conversation: &Conversation,
        more: Vec<Allowance>,
    ) -> Result<(), Refusal> {
        let first = {
            let mut authority = conversation.authority.borrow_mut();
            let allowances = &mut authority.intent.get_or_insert_default().allowances;
            let first = allowances.len();
            if first + more.len() > MAX_ALLOWANCES {
                return Err(format!("an intent has a limit of {MAX_ALLOWANCES} allowances").into());
            }
            allowances.extend(more.into_iter().map(|allowance| (allowance, 0)));
            first
        };
        self.update_sessions();
        self.record_intent(conversation, first);
        Ok(())
    }

    /// Audits and shows the allowances from the place `first` on.
    pub(crate) fn record_intent(&self, conversation: &Conversation, first: usize) {
        let authority = conversation.authority.borrow();
        let allowances = authority
            .intent
            .iter()
            .flat_map(|intent| &intent.allowances);
        for (index, (allowance, used)) in allowances.enumerate().skip(first) {
            self.record(Event::Intended {
                number: index + 1,
                allowance: allowance.to_string(),
                left: allowance.count.saturating_sub(*used),
            });
        }
    }
}
