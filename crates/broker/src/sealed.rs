//! Results that the agent holds only a handle on, and what it may do with them. What a reader may ask.

use std::time::Duration;

use cofferdam_ipc::Blob;
use cofferdam_policy::{Denial, MAIN};
use cofferdam_protocol::broker::{BrokerRequest, Worker};
use cofferdam_protocol::inspector::InspectorCommand;
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::worker::{
    Extracted, Handle, ReaderCommand, ReaderRequest, Shape, ToolOutput, ToolReply,
};

use crate::Broker;
use crate::agent::Agent;
use crate::error::{BrokerError, cause};
use crate::sealed_store::Value;

const READER_TIME: Duration = Duration::from_secs(10 * 60);

impl Broker {
    /// The only way that a value reaches the agent. Its label rises first.
    pub(crate) fn hand_over(&self, agent: &Agent, Value { taint, result }: Value) -> ToolReply {
        let label = taint.label();
        self.absorb(agent.actor, taint);
        ToolReply::Opened(label, result)
    }

    pub(crate) fn open(
        &self,
        agent: &Agent,
        handle: Handle,
        if_trusted: bool,
    ) -> Result<ToolReply, Refusal> {
        let value = agent.sealed_store.get(handle)?;
        if if_trusted && value.taint.untrusted.is_some() {
            let denial = Denial::new(MAIN, format!("open sealed value {} as trusted", handle.0));
            return Err(Refusal::Denied(
                self.deny(denial.because("a stranger could have written it")),
            ));
        }
        Ok(self.hand_over(agent, value.try_clone().map_err(cause)?))
    }

    pub(crate) async fn show(&'static self, agent: &Agent, handle: Handle) -> Result<(), Refusal> {
        agent.sealed_store.get(handle)?;
        let text = match agent.sealed_store.json(handle) {
            Ok(json) => {
                self.inspect(|reply_to| InspectorCommand::Text { json, reply_to })
                    .await
            }
            Err(why) => Err(why),
        };
        self.tell(BrokerRequest::Say(format!(
            "{}\n",
            text.unwrap_or_else(|error| error.to_string()).trim_end()
        )));
        Ok(())
    }

    pub(crate) async fn extract(
        &'static self,
        agent: &Agent,
        handle: Handle,
        question: String,
        shape: Shape,
    ) -> Result<ToolReply, Refusal> {
        let mut taint = agent.sealed_store.get(handle)?.taint.clone();
        let most = self.policy().flow.max_choices();
        if let Shape::Choices(choices) = &shape
            && choices.len() > most
            && taint.untrusted.is_some()
        {
            let denial = Denial::new(
                MAIN,
                format!(
                    "learn one of {} answers from an untrusted value",
                    choices.len()
                ),
            );
            return Err(Refusal::Denied(
                self.deny(denial.because(format!("flow.choices allows {most}"))),
            ));
        }
        let extracted = self
            .run_reader(agent, handle, question, shape.clone())
            .await;
        let own = self.taint(agent.actor);
        let (result, is_opened) = match (extracted, &shape) {
            (Ok(Extracted::Choice(index)), Shape::Choices(choices)) if index < choices.len() => {
                (Blob::new(choices[index].as_bytes()).map_err(cause), true)
            }
            (failed, Shape::Choices(_)) => {
                self.warn(Warning::ReaderFailed {
                    why: failed.err().unwrap_or(BrokerError::NoChoice).to_string(),
                });
                (Err(BrokerError::NoChoice), true)
            }
            (Ok(Extracted::Json(json)), Shape::Schema(_)) => (Ok(json), false),
            (failed, Shape::Schema(_)) => {
                (Err(failed.err().unwrap_or(BrokerError::NoChoice)), false)
            }
        };
        // The text of a choice is the agent's own. Which one it is may still be private.
        taint.untrusted.take_if(|_| is_opened);
        taint.absorb(&own);
        let value = Value {
            taint,
            result: result.map(ToolOutput::new).map_err(Refusal::from),
        };
        self.record_return("a reader".into(), &value);
        if is_opened {
            Ok(self.hand_over(agent, value))
        } else {
            agent.sealed_store.seal(value).map(ToolReply::Sealed)
        }
    }

    async fn run_reader(
        &'static self,
        agent: &Agent,
        handle: Handle,
        question: String,
        shape: Shape,
    ) -> Result<Extracted, BrokerError> {
        let command = ReaderCommand {
            document: agent.sealed_store.json(handle)?,
            question,
            shape,
        };
        let (mut reader, _) = self.launch(Worker::Reader, MAIN).await?;
        reader.limit_time(Some(READER_TIME));
        let source_label = async {
            reader.send(command).await?;
            reader
                .serve(async |request| {
                    match request {
                        ReaderRequest::Converse { reply_to } => self.converse(reply_to).await,
                        ReaderRequest::Finish(extracted) => return Some(extracted),
                    }
                    None
                })
                .await
        };
        Ok(source_label.await.map_err(BrokerError::gone("reader"))??)
    }
}
