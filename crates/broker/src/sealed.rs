//! Results that the agent holds only a handle on, and what it may do with them. What a reader may ask.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use cofferdam_ipc::Blob;
use cofferdam_policy::flow::Taint;
use cofferdam_policy::{Denial, MAIN};
use cofferdam_protocol::broker::{BrokerRequest, Worker};
use cofferdam_protocol::inspector::InspectorOrder;
use cofferdam_protocol::worker::{
    Extracted, Handle, ReaderOrder, ReaderRequest, Refusal, Shape, ToolOutput, ToolReply,
};

use crate::agent::Agent;
use crate::{Broker, cause};

const MOST_VALUES: usize = 1024;
const MOST_BYTES: usize = 1 << 30;

const READER_TIME: Duration = Duration::from_secs(10 * 60);

/// A result or a failure, with its label.
pub struct Value {
    pub taint: Taint,
    pub result: Result<ToolOutput, Refusal>,
}

impl Value {
    fn size(&self) -> usize {
        self.result.as_ref().map_or(0, |output| {
            output.json.size() + output.image.as_ref().map_or(0, |(_, bytes)| bytes.size())
        })
    }

    fn try_clone(&self) -> std::io::Result<Self> {
        let result = match &self.result {
            Ok(ToolOutput { json, image }) => {
                let image =
                    image.as_ref().map(|(kind, bytes)| bytes.try_clone().map(|bytes| (kind.clone(), bytes)));
                Ok(ToolOutput { json: json.try_clone()?, image: image.transpose()? })
            }
            Err(refusal) => Err(refusal.clone()),
        };
        Ok(Self { taint: self.taint.clone(), result })
    }
}

/// One agent's sealed values. A handle is a key of this table, so it is bound to that agent.
#[derive(Default)]
pub struct Vault {
    values: RefCell<HashMap<Handle, Rc<Value>>>,
    sealed: Cell<u64>,
}

impl Vault {
    pub fn seal(&self, value: Value) -> Result<Handle, Refusal> {
        let mut values = self.values.borrow_mut();
        // The new value's own size does not count, or a refusal would tell something of it.
        if values.len() >= MOST_VALUES
            || values.values().map(|value| value.size()).sum::<usize>() > MOST_BYTES
        {
            return Err(format!(
                "the agent holds {MOST_VALUES} sealed values, or 1 GiB of them, so this one was dropped"
            )
            .into());
        }
        self.sealed.set(self.sealed.get() + 1);
        values.insert(Handle(self.sealed.get()), Rc::new(value));
        Ok(Handle(self.sealed.get()))
    }

    pub fn get(&self, handle: Handle) -> Result<Rc<Value>, String> {
        self.values
            .borrow()
            .get(&handle)
            .cloned()
            .ok_or_else(|| format!("this agent has no sealed value {}", handle.0))
    }

    /// The error holds the tool's own words, so it has the value's label.
    pub fn json(&self, handle: Handle) -> Result<Blob, String> {
        match &self.get(handle)?.result {
            Ok(output) => output.json.try_clone().map_err(cause),
            Err(refusal) => Err(format!("the sealed value is a failure: {refusal}")),
        }
    }

    pub fn release(&self, handle: Handle) {
        self.values.borrow_mut().remove(&handle);
    }
}

impl Broker {
    /// The only way that a value reaches the agent. Its label rises first.
    pub(crate) fn hand_over(&self, agent: &Agent, Value { taint, result }: Value) -> ToolReply {
        let label = taint.label();
        self.absorb(agent.actor, taint);
        ToolReply::Opened(label, result)
    }

    pub(crate) fn open(&self, agent: &Agent, handle: Handle, if_trusted: bool) -> Result<ToolReply, Refusal> {
        let value = agent.vault.get(handle)?;
        if if_trusted && value.taint.untrusted.is_some() {
            let denial = Denial::new(MAIN, format!("open sealed value {} as trusted", handle.0));
            return Err(Refusal::Denied(self.deny(denial.because("a stranger could have written it"))));
        }
        Ok(self.hand_over(agent, value.try_clone().map_err(cause)?))
    }

    pub(crate) async fn show(&'static self, agent: &Agent, handle: Handle) -> Result<(), Refusal> {
        agent.vault.get(handle)?;
        let text = match agent.vault.json(handle) {
            Ok(json) => self.inspect(|line| InspectorOrder::Text { json, line }).await,
            Err(why) => Err(why),
        };
        self.tell(BrokerRequest::Say(format!("{}\n", text.unwrap_or_else(|why| why).trim_end())));
        Ok(())
    }

    pub(crate) async fn extract(
        &'static self,
        agent: &Agent,
        handle: Handle,
        question: String,
        shape: Shape,
    ) -> Result<ToolReply, Refusal> {
        let mut taint = agent.vault.get(handle)?.taint.clone();
        let most = self.policy().flow.most_choices();
        if let Shape::Choices(choices) = &shape
            && choices.len() > most
            && taint.untrusted.is_some()
        {
            let denial =
                Denial::new(MAIN, format!("learn one of {} answers from an untrusted value", choices.len()));
            return Err(Refusal::Denied(self.deny(denial.because(format!("flow.choices allows {most}")))));
        }
        let extracted = self.run_reader(agent, handle, question, shape.clone()).await;
        let own = self.taint(agent.actor);
        let (result, is_opened) = match (extracted, &shape) {
            (Ok(Extracted::Choice(index)), Shape::Choices(choices)) if index < choices.len() => {
                (Blob::new(choices[index].as_bytes()).map_err(cause), true)
            }
            (failed, Shape::Choices(_)) => {
                self.warn(format!("the reader failed: {}", failed.err().unwrap_or_default()));
                (Err("the reader chose none of the answers".into()), true)
            }
            (Ok(Extracted::Json(json)), Shape::Schema(_)) => (Ok(json), false),
            (failed, Shape::Schema(_)) => (Err(failed.err().unwrap_or_default()), false),
        };
        // The text of a choice is the agent's own. Which one it is may still be private.
        taint.untrusted.take_if(|_| is_opened);
        taint.absorb(&own);
        let value = Value {
            taint,
            result: result.map(|json| ToolOutput { json, image: None }).map_err(Refusal::Failed),
        };
        self.record_return("a reader".into(), &value);
        if is_opened {
            Ok(self.hand_over(agent, value))
        } else {
            agent.vault.seal(value).map(ToolReply::Sealed)
        }
    }

    async fn run_reader(
        &'static self,
        agent: &Agent,
        handle: Handle,
        question: String,
        shape: Shape,
    ) -> Result<Extracted, String> {
        let order = ReaderOrder { document: agent.vault.json(handle)?, question, shape };
        let (mut reader, _) = self.launch(Worker::Reader, MAIN).await?;
        reader.limit_time(Some(READER_TIME));
        let reading = async {
            reader.order(order).await?;
            reader
                .serve(async |request| {
                    match request {
                        ReaderRequest::Converse { line } => self.converse(line).await,
                        ReaderRequest::Finish(extracted) => return Some(extracted),
                    }
                    None
                })
                .await
        };
        reading.await.map_err(|gone| format!("the reader {gone}"))?
    }
}
