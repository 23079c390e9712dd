//! Values that the agent holds without having read them, and values that it has read.

use std::fmt;
use std::marker::PhantomData;
use std::rc::Rc;

use cofferdam_protocol::inspector::SEALED_KEY;
use cofferdam_protocol::worker::{AgentRequest, Done, Handle, Shape, ToolOutput, ToolReply};
use cofferdam_worker::{Error, Result};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::AgentContext;

/// A tool's result, which the broker keeps. The agent has not read it, nor even learnt whether the
/// tool succeeded, and so is as trusted as it was.
///
/// Put it anywhere in another call's arguments, and that tool gets the `T`. It cannot be printed,
/// compared or used as a `T`:
///
/// ```compile_fail
/// fn title(page: cofferdam::Sealed<String>) -> String {
///     format!("{page}")
/// }
/// ```
pub struct Sealed<T>(Rc<Held>, PhantomData<fn() -> T>);

struct Held {
    cx: AgentContext,
    handle: Handle,
}

/// A value that a stranger could have written. The agent that opened it is untrusted from then on.
///
/// It can be passed to a tool or returned, but using it takes a call that a reviewer can search for:
///
/// ```compile_fail
/// fn is_yes(reply: cofferdam::Untrusted<String>) -> bool {
///     reply.starts_with("yes")
/// }
/// ```
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Untrusted<T>(T);

impl<T> Untrusted<T> {
    pub(super) fn new(value: T) -> Self {
        Self(value)
    }

    /// The value, as it is.
    pub fn unchecked(self) -> T {
        self.0
    }

    /// The value, if it passes `test`.
    pub fn check(self, test: impl FnOnce(&T) -> bool) -> Result<T> {
        if test(&self.0) {
            Ok(self.0)
        } else {
            Err(Error::new("an untrusted value did not pass its check"))
        }
    }

    /// Something made from the value, which is no more trusted than it.
    pub fn map<U>(self, make: impl FnOnce(T) -> U) -> Untrusted<U> {
        Untrusted(make(self.0))
    }
}

impl<T> Sealed<T> {
    pub(super) fn from_reply(cx: &AgentContext, reply: ToolReply) -> Result<Self> {
        match reply {
            ToolReply::Sealed(handle) => Ok(Self(
                Rc::new(Held {
                    cx: cx.clone(),
                    handle,
                }),
                PhantomData,
            )),
            other => Err(opened(other)
                .err()
                .unwrap_or_else(|| Error::new("the broker opened a value unasked"))),
        }
    }

    pub(super) fn number(&self) -> u64 {
        self.0.handle.0
    }

    pub(super) async fn open_raw(&self, if_trusted: bool) -> Result<ToolOutput> {
        opened(self.0.cx.open(self.0.handle, if_trusted).await?)
    }

    /// Reads it, or the tool's error. The agent takes on its label.
    pub async fn open(&self) -> Result<Untrusted<T>>
    where
        T: DeserializeOwned,
    {
        typed(self.open_raw(false).await?).map(Untrusted)
    }

    /// Reads it only if no stranger could have written it. Otherwise this is a denial, and the
    /// agent stays as it was.
    pub async fn open_trusted(&self) -> Result<T>
    where
        T: DeserializeOwned,
    {
        typed(self.open_raw(true).await?)
    }

    /// Shows it to the user.
    pub async fn show(&self) -> Result<()> {
        let Done(done) = self
            .0
            .cx
            .ask(|reply_to| AgentRequest::Show {
                handle: self.0.handle,
                reply_to,
            })
            .await?;
        done.map_err(Error::refused)
    }

    /// Has a reader, a worker with the model and no tools, answer `question` about it. The answer
    /// fits the schema of `Answer`, and is sealed in its turn.
    pub async fn extract<Answer: JsonSchema>(&self, question: &str) -> Result<Sealed<Answer>> {
        Sealed::from_reply(
            &self.0.cx,
            self.ask_reader(
                question,
                Shape::Schema(crate::handler::schema::<Answer>().to_string()),
            )
            .await?,
        )
    }

    /// Has a reader choose a `bool`, or a variant of a plain enum, and leaves the agent trusted.
    /// Whoever wrote the value can decide the choice. `flow.choices` limits the number of variants.
    pub async fn choose<Answer: JsonSchema + DeserializeOwned>(
        &self,
        question: &str,
    ) -> Result<Answer> {
        let choices = choices_in(&crate::handler::schema::<Answer>());
        let choices = choices.ok_or_else(|| {
            Error::new("a choice must be a bool, or an enum whose variants have no fields")
        })?;
        typed(opened(
            self.ask_reader(question, Shape::Choices(choices)).await?,
        )?)
    }

    pub(super) async fn ask_reader(&self, question: &str, shape: Shape) -> Result<ToolReply> {
        self.0
            .cx
            .ask(|reply_to| AgentRequest::Extract {
                handle: self.0.handle,
                question: question.into(),
                shape,
                reply_to,
            })
            .await
    }
}

/// Every value that fits `schema`, as JSON, if there are only so many.
pub(crate) fn choices_in(schema: &Value) -> Option<Vec<String>> {
    match (
        schema["enum"].as_array(),
        schema.get("const"),
        schema["oneOf"].as_array(),
    ) {
        (Some(values), ..) => Some(values.iter().map(Value::to_string).collect()),
        (_, Some(value), _) => Some(vec![value.to_string()]),
        (.., Some(variants)) => Some(
            variants
                .iter()
                .map(choices_in)
                .collect::<Option<Vec<_>>>()?
                .concat(),
        ),
        _ => (schema["type"] == "boolean").then(|| vec!["true".into(), "false".into()]),
    }
}

pub(crate) fn opened(reply: ToolReply) -> Result<ToolOutput> {
    match reply {
        ToolReply::Opened(_, result) => result.map_err(Error::refused),
        ToolReply::Refused(refusal) => Err(Error::refused(refusal)),
        ToolReply::Sealed(_) => Err(Error::new("the broker sealed a value unasked")),
    }
}

fn typed<T: DeserializeOwned>(output: ToolOutput) -> Result<T> {
    serde_json::from_slice(&output.json.to_vec()?)
        .map_err(|error| Error::new(format!("the tool returned something else: {error}")))
}

/// The sealed values that `arguments` name.
pub(super) fn handles_in(arguments: &Value) -> Vec<Handle> {
    match arguments {
        Value::Object(fields)
            if let Some(number) = fields.get(SEALED_KEY).and_then(Value::as_u64) =>
        {
            vec![Handle(number)]
        }
        Value::Object(fields) => fields.values().flat_map(handles_in).collect(),
        Value::Array(items) => items.iter().flat_map(handles_in).collect(),
        _ => Vec::new(),
    }
}

impl<T> Serialize for Sealed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(1))?;
        map.serialize_entry(SEALED_KEY, &self.number())?;
        map.end()
    }
}

impl<T> Clone for Sealed<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T> fmt::Debug for Sealed<T> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "Sealed({})", self.number())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.cx.0.released.borrow_mut().push(self.handle);
    }
}
