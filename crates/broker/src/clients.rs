//! The conversations that an SDK opens, for an application or for a confined program.

use std::cell::Cell;

use cofferdam_flow::{PreApproved, Taint, UnknownSourceRule};
use cofferdam_ipc::{Blob, Never};
use cofferdam_policy::{Denial, MAIN};
use cofferdam_protocol::broker::{BrokerRequest, Worker};
use cofferdam_protocol::conversation::{self, Attachment, ClientRequest};
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::worker::Done;
use tokio::task::spawn_local;

use crate::agent::{Agent, AgentTask};
use crate::conversation::{Client, LabelOwner};
use crate::error::{BrokerError, Disconnect, cause};
use crate::flow::{Actor, Entered};
use crate::{Broker, review};

/// How many conversations an application may have open. A confined program's count as its calls to command roles.
const MAX_OPEN: usize = 1000;

#[derive(Default)]
pub struct Clients {
    /// The run's command may open conversations.
    pub serves_program: Cell<bool>,
    /// One of that program's conversations has had an intent.
    has_seen_intent: Cell<bool>,
    opened: Cell<u64>,
}

impl Broker {
    /// Serves an application that is not confined, until it closes its end.
    pub(crate) async fn serve_application(&'static self) -> Result<Blob, BrokerError> {
        let (client, _) = self.launch::<Never, _>(Worker::Client, MAIN).await?;
        let served = client.serve(async |request| {
            match request {
                ClientRequest::Attach(attachment) => {
                    drop(spawn_local(self.attach(None, *attachment)))
                }
                ClientRequest::Log(text) => self.tell(BrokerRequest::Log {
                    role: MAIN.into(),
                    text,
                }),
            }
            None::<Never>
        });
        match served.await {
            Err(Disconnect::Ended(ending)) if ending.code() == 0 => Blob::new(b"").map_err(cause),
            Err(gone) => Err(BrokerError::gone("client")(gone)),
        }
    }

    /// The same for `caller`, which has asked on its socket for command roles.
    pub(crate) async fn attach_program(&'static self, caller: Actor, attachment: Attachment) {
        if caller.role == MAIN && self.clients.serves_program.get() {
            return self.attach(Some(caller), attachment).await;
        }
        let denial = Denial::new(caller.role, "open a session").because(
            "only the command after `cofferdam run` may, and only if its tools include a function",
        );
        let refusal = Refusal::Denied(self.deny(denial));
        _ = attachment.reply_to.offer(&Done(Err(refusal)));
    }

    async fn attach(&'static self, program: Option<Actor>, attachment: Attachment) {
        let Attachment {
            opening,
            agent: channel,
            events,
            reply_to,
        } = attachment;
        self.clients.opened.update(|count| count + 1);
        let anonymous = || format!("#{}", self.clients.opened.get());
        let client = Client {
            name: opening.session.clone().unwrap_or_else(anonymous),
            events,
            review_turns: program.is_none().then(review::new_turns),
        };
        let opened = async {
            let worker = self.adopt(channel, MAIN)?;
            Ok((
                worker,
                self.open_conversation(program, opening, client).await?,
            ))
        };
        // If it no longer waits, its other channel has closed too.
        let (worker, (agent, agent_task)) = match opened.await {
            Ok(opened) => opened,
            Err::<_, BrokerError>(error) => return drop(reply_to.offer(&Done(Err(error.into())))),
        };
        _ = reply_to.offer(&Done(Ok(())));
        // It has no answer, and a breach of the protocol has been audited.
        _ = agent
            .conversation
            .during(self.answer_requests(&worker, &agent, agent_task))
            .await;
    }

    async fn open_conversation(
        &'static self,
        program: Option<Actor>,
        opening: conversation::Opening,
        client: Client,
    ) -> Result<(Agent, AgentTask), BrokerError> {
        if self.conversations.all().len() >= MAX_OPEN {
            return Err(BrokerError::TooManySessions(MAX_OPEN));
        }
        // While a program is trusted, it could make unreviewed the calls that it now allows.
        let is_steered = program.is_some_and(|program| self.taint(program).untrusted.is_some());
        let opened = self.ask(|reply_to| BrokerRequest::Open {
            opening,
            is_steered,
            reply_to,
        });
        let mut opened = opened.await??;
        opened.is_untrusted |= is_steered;
        let authority = &mut opened.standing.authority;
        let has_seen_intent = &self.clients.has_seen_intent;
        // Or it could get out from under its intent by opening a conversation that has none.
        if is_steered && has_seen_intent.get() && authority.intent.is_none() {
            authority.give(Vec::new(), false);
        }
        has_seen_intent.set(has_seen_intent.get() || authority.intent.is_some());
        let owner =
            program.map_or_else(|| LabelOwner::Own(self.enter_agent()), LabelOwner::Program);
        let (agent, agent_task) = self.begin_agent(owner, opened, Some(client)).await;
        // A program has many sources, and one conversation may repeat what another has read.
        agent.note_source(None);
        Ok((agent, agent_task))
    }

    /// Labels the command after `run`. One that may open conversations is an agent.
    pub(crate) fn enter_command(&'static self, may_be_agent: bool) -> Entered {
        if !(may_be_agent && self.policy().has_script_tools()) {
            let unknown_sources = UnknownSourceRule::Lenient;
            return self.enter(MAIN, Taint::default(), unknown_sources, PreApproved::None);
        }
        self.clients.serves_program.set(true);
        let actor = self.enter_agent();
        if !self.policy().roles[MAIN].grants.publish.is_empty() {
            let untrusted = Some("what comes to its published port".into());
            self.absorb(
                *actor,
                Taint {
                    untrusted,
                    ..Taint::default()
                },
            );
        }
        actor
    }
}
