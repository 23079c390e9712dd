//! One session: each of its client's requests, as an agent's request to the broker.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use cofferdam_flow::Taint;
use cofferdam_ipc::{AsyncChannel, Blob, Never, channel};
use cofferdam_protocol::review::Offered;
use cofferdam_protocol::text::shortened;
use cofferdam_protocol::worker::{
    self, AgentRequest, Done, Handle, Labelled, Shape, ToolCall, ToolReply,
};
use cofferdam_sdk::Failure;
use cofferdam_sdk::lines::Replier;
use cofferdam_sdk::session::{
    Call, Check, Checked, Extract, Label, NoteRead, Returned, Review, ToolInfo, Tools,
};
use cofferdam_worker::json;
use serde_json::{Value, json};

use super::events::EventQueue;
use super::{Reviews, failure};
use crate::AgentContext;
use crate::agent::sealed::{choices_in, opened};
use crate::agent::tool_call;
use crate::agent::toolbox::Toolbox;

/// Of the file in which a session keeps an SDK's history. The built-in loop's has `messages` instead.
const HISTORY_VERSION: u32 = 1;

const MAX_QUESTION_BYTES: usize = 32 << 10;

pub struct Session {
    cx: AgentContext,
    toolbox: Toolbox,
    pub events: Rc<EventQueue>,
    expected_tools: Vec<String>,
}

/// What the client stored, out of what the session has.
pub fn own_history(stored: Option<Value>) -> Result<Value, Failure> {
    let Some(mut stored) = stored else {
        return Ok(Value::Null);
    };
    match (
        stored["version"] == HISTORY_VERSION,
        stored.get_mut("value"),
    ) {
        (true, Some(value)) => Ok(value.take()),
        (true, None) => Err(Failure::failed(
            "that session belongs to an agent that uses no SDK",
        )),
        (false, _) => Err(Failure::failed(
            "the session's history is from a later Cofferdam",
        )),
    }
}

impl Session {
    pub fn new(cx: AgentContext, events: Rc<EventQueue>, expected_tools: Vec<String>) -> Self {
        Self {
            toolbox: Toolbox::without_model(cx.clone()),
            cx,
            events,
            expected_tools,
        }
    }

    /// Cancels its calls.
    pub fn close(&self) {
        self.cx.hang_up();
    }

    pub async fn tools(&self) -> Result<Tools, Failure> {
        let catalog = self.toolbox.describe(Duration::MAX).await;
        let mut tools = Vec::new();
        for tool in catalog.tools.into_iter().map(|described| described.tool) {
            if self.cx.tool_names().any(|name| name == tool.name) {
                tools.push(ToolInfo {
                    parameters: serde_json::from_str(&tool.schema).unwrap_or_default(),
                    name: tool.name,
                    description: tool.description,
                });
            }
        }
        let is_missing = |name: &&String| !tools.iter().any(|tool| tool.name == **name);
        if let Some(missing) = self.expected_tools.iter().find(is_missing) {
            let why = format!(
                "the tool {missing:?} could not be loaded; Cofferdam's standard error says why"
            );
            return Err(Failure::failed(why));
        }
        Ok(Tools {
            tools,
            instructions: catalog.instructions,
        })
    }

    pub async fn check(&self, check: Check) -> Result<Checked, Failure> {
        let ToolCall {
            tool,
            arguments,
            inputs,
            ..
        } = tool_call(&check.tool, &check.arguments.into())?;
        if !inputs.is_empty() {
            return Err(Failure::invalid(
                "a call with a sealed value cannot be checked",
            ));
        }
        let request = |reply_to| AgentRequest::Check {
            tool,
            arguments,
            reply_to,
        };
        let worker::Checked(reason) = self.cx.ask(request).await.map_err(failure)?;
        Ok(Checked { reason: reason? })
    }

    pub async fn call(
        &self,
        call: Call,
        reviews: &Reviews,
        replier: &Replier,
    ) -> Result<Returned, Failure> {
        let (offers, for_offers) = call.reviews.then(channel).transpose()?.unzip();
        let request = ToolCall {
            open: !call.sealed,
            reviews: for_offers,
            ..tool_call(&call.tool, &call.arguments.into())?
        };
        if !request
            .inputs
            .iter()
            .all(|Handle(each)| call.handles.contains(each))
        {
            return Err(Failure::failed(
                "the arguments are not valid: the key `$sealed` is reserved",
            ));
        }
        let sent = SentReviews(reviews, RefCell::default());
        let reviewing = async {
            if let Some(offers) = offers {
                sent.pass_on(offers.into_async()?, replier).await?;
            }
            std::future::pending().await
        };
        tokio::select! {
            reply = self.cx.ask(|reply_to| AgentRequest::Call(request, reply_to)) => returned(reply.map_err(failure)?),
            failed = reviewing => failed,
        }
    }

    pub async fn open_sealed(&self, handle: u64, if_trusted: bool) -> Result<Returned, Failure> {
        returned(
            self.cx
                .open(Handle(handle), if_trusted)
                .await
                .map_err(failure)?,
        )
    }

    pub async fn show(&self, handle: u64) -> Result<(), Failure> {
        let handle = Handle(handle);
        let shown = self
            .cx
            .ask(|reply_to| AgentRequest::Show { handle, reply_to });
        let Done(done) = shown.await.map_err(failure)?;
        Ok(done?)
    }

    pub async fn release(&self, handle: u64) {
        self.cx
            .tell(AgentRequest::Release(vec![Handle(handle)]))
            .await;
    }

    pub async fn extract(&self, extract: Extract) -> Result<Returned, Failure> {
        let schema = Value::Object(extract.answer);
        let shape = match extract.choose {
            true => Shape::Choices(
                choices_in(&schema)
                    .ok_or_else(|| Failure::invalid("a choice must be a boolean or an enum"))?,
            ),
            false => Shape::Schema(schema.to_string()),
        };
        let request = |reply_to| AgentRequest::Extract {
            handle: Handle(extract.handle),
            question: shortened(&extract.question, MAX_QUESTION_BYTES).into(),
            shape,
            reply_to,
        };
        returned(self.cx.ask(request).await.map_err(failure)?)
    }

    /// Adds what the client has `read`, if anything, to its label.
    pub async fn raise(&self, read: Option<NoteRead>) -> Result<Label, Failure> {
        let taint = read.map_or(Taint::default(), |NoteRead { source, label, .. }| {
            let label = cofferdam_flow::Label {
                untrusted: label.untrusted,
                private: label.private || label.confidential,
                confidential: label.confidential,
            };
            Taint::new(label, || shortened(&source, 200).into())
        });
        let raised = self.cx.ask(|reply_to| AgentRequest::Raise(taint, reply_to));
        let Labelled(label) = raised.await.map_err(failure)?;
        Ok(Label {
            untrusted: label.untrusted,
            private: label.private,
            confidential: label.confidential,
        })
    }

    pub async fn store_history(&self, history: &Value) -> Result<(), Failure> {
        let stored = json!({ "version": HISTORY_VERSION, "value": history });
        let stored = Blob::new(stored.to_string().as_bytes())?;
        let request = |reply_to| AgentRequest::StoreHistory(stored, reply_to);
        let Done(done) = self.cx.ask(request).await.map_err(failure)?;
        Ok(done?)
    }
}

fn returned(reply: ToolReply) -> Result<Returned, Failure> {
    if let ToolReply::Sealed(Handle(handle)) = reply {
        return Ok(Returned {
            handle: Some(handle),
            ..Returned::default()
        });
    }
    let output = opened(reply).map_err(failure)?;
    Ok(Returned {
        value: json::parse(&output.json).map_err(Failure::failed)?,
        handle: None,
        notes: output.notes,
    })
}

/// The ids of one call's reviews, which are forgotten when it is over.
struct SentReviews<'a>(&'a Reviews, RefCell<Vec<String>>);

impl SentReviews<'_> {
    async fn pass_on(
        &self,
        offers: AsyncChannel<Never, Offered>,
        replier: &Replier,
    ) -> Result<(), Failure> {
        while let Ok(offered) = offers.receive().await {
            let Offered {
                id,
                review,
                content,
                is_call,
                reply_to,
            } = offered;
            let content = content.to_vec()?;
            self.0.borrow_mut().insert(id.clone(), reply_to);
            self.1.borrow_mut().push(id.clone());
            let review = Review {
                id,
                role: review.role,
                action: review.action,
                reason: review.why,
                destinations: review.destinations,
                arguments: serde_json::from_slice(&content).ok().filter(|_| is_call),
                content: BASE64_STANDARD.encode(content),
                notes: review.notes,
                untrusted_source: review.taint.untrusted,
                private_source: review.taint.private,
            };
            replier.send("review", review).await;
        }
        Ok(())
    }
}

impl Drop for SentReviews<'_> {
    fn drop(&mut self) {
        let own = self.1.take();
        self.0.borrow_mut().retain(|id, _| !own.contains(id));
    }
}
