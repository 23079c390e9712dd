//! What the built-in loop lets a model do with sealed values, and its way to ask for a grant.
//! These run in the agent itself: they are its requests to the broker, not tools with roles.

use std::cell::RefCell;

use cofferdam_ipc::Blob;
use cofferdam_protocol::model::ToolDescription;
use cofferdam_protocol::worker::{Shape, ToolOutput, ToolReply};
use cofferdam_worker::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::description::describe;
use super::sealed::{choices_in, opened};
use crate::handler::schema;
use crate::{AgentContext, Grant, Sealed};

/// The argument that any reading tool takes, to keep its result sealed.
pub const SEAL: &str = "sealed";

/// Read a sealed value. After this, calls that send something may have to wait for the user.
#[derive(Deserialize, JsonSchema)]
struct Open {
    /// Such as "sealed:1".
    handle: String,
}

/// Show a sealed value to the user, without reading it.
#[derive(Deserialize, JsonSchema)]
struct Show {
    /// Such as "sealed:1".
    handle: String,
}

/// Have another model answer a question about a sealed value. You are told a boolean or a small
/// enum; any other answer is sealed.
#[derive(Deserialize, JsonSchema)]
struct Extract {
    /// Such as "sealed:1".
    handle: String,
    question: String,
    /// The JSON Schema of the answer.
    schema: serde_json::Map<String, Value>,
}

/// Ask the user to let your tools use one more path or host.
#[derive(Deserialize, JsonSchema)]
struct Request {
    access: Access,
    /// A path, or for "net" a host.
    target: String,
    /// Why the task needs it.
    reason: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Access {
    Read,
    Write,
    Net,
}

/// The sealed values of one conversation.
#[derive(Default)]
pub struct Shelf(RefCell<Vec<Sealed<Value>>>);

pub fn seal_schema() -> Value {
    json!({ "type": "boolean", "description": "Get a handle in place of the content, if you only need to pass it on, show it or ask about it." })
}

fn name_of(value: &Sealed<Value>) -> String {
    format!("sealed:{}", value.number())
}

fn said(text: &str) -> Result<ToolOutput> {
    Ok(ToolOutput::new(Blob::new(
        json!(text).to_string().as_bytes(),
    )?))
}

impl Shelf {
    /// Those that can come to be of use in this conversation.
    pub fn tools(cx: &AgentContext, has_sealing: bool) -> Vec<ToolDescription> {
        let for_values = [
            ("open_sealed", schema::<Open>()),
            ("show_sealed", schema::<Show>()),
            ("extract", schema::<Extract>()),
        ];
        let for_values = for_values.into_iter().filter(|_| has_sealing);
        let all = for_values.chain(
            cx.0.may_ask
                .then(|| ("request_access", schema::<Request>())),
        );
        all.filter(|(name, _)| !cx.0.tools.iter().any(|(other, _)| other == name))
            .map(|(name, schema)| describe(name, schema))
            .collect()
    }

    /// What the model is told of `reply`.
    pub fn receive(&self, cx: &AgentContext, reply: ToolReply) -> Result<ToolOutput> {
        let ToolReply::Sealed(_) = reply else {
            return opened(reply);
        };
        let value = Sealed::from_reply(cx, reply)?;
        let name = name_of(&value);
        self.0.borrow_mut().push(value);
        said(&format!(
            "The result is \"{name}\". Give exactly that as an argument, and the tool gets the content."
        ))
    }

    /// Puts the sealed value in place of each string that is its name.
    pub fn fill_in(&self, arguments: &mut Value) {
        match arguments {
            Value::String(name) if let Ok(value) = self.find(name) => *arguments = json!(value),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.fill_in(field)),
            Value::Array(items) => items.iter_mut().for_each(|item| self.fill_in(item)),
            _ => {}
        }
    }

    fn find(&self, name: &str) -> Result<Sealed<Value>> {
        self.0
            .borrow()
            .iter()
            .find(|value| name_of(value) == name)
            .cloned()
            .ok_or_else(|| Error::new("there is no such sealed value"))
    }

    /// Carries out one of [`Self::tools`].
    pub async fn call(
        &self,
        cx: &AgentContext,
        name: &str,
        arguments: Value,
    ) -> Result<ToolOutput> {
        match name {
            "open_sealed" => {
                self.find(&Open::deserialize(arguments)?.handle)?
                    .open_raw(false)
                    .await
            }
            "show_sealed" => self
                .find(&Show::deserialize(arguments)?.handle)?
                .show()
                .await
                .and_then(|()| said("shown")),
            "extract" => {
                let Extract {
                    handle,
                    question,
                    schema,
                } = Extract::deserialize(arguments)?;
                let schema = Value::Object(schema);
                let shape =
                    choices_in(&schema).map_or(Shape::Schema(schema.to_string()), Shape::Choices);
                self.receive(cx, self.find(&handle)?.ask_reader(&question, shape).await?)
            }
            _ => {
                let Request {
                    access,
                    target,
                    reason,
                } = Request::deserialize(arguments)?;
                let grant = match access {
                    Access::Read => Grant::Read(target.into()),
                    Access::Write => Grant::Write(target.into()),
                    Access::Net => Grant::Net(target),
                };
                cx.request(grant, &reason)
                    .await
                    .and_then(|()| said("granted"))
            }
        }
    }
}
