//! The methods of the service `broker`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Denial;

#[derive(Debug, Deserialize)]
#[serde(tag = "method", content = "params", rename_all = "snake_case")]
pub enum Request {
    Open(Open),
    Close(InSession),
    Tools(InSession),
    Check(Check),
    Call(Call),
    Answer(Answer),
    OpenSealed(UseSealed),
    OpenTrusted(UseSealed),
    ShowSealed(UseSealed),
    ReleaseSealed(UseSealed),
    Extract(Extract),
    Label(InSession),
    NoteRead(NoteRead),
    Events(GetEvents),
    StoreHistory(StoreHistory),
}

/// The parameters of `open`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Open {
    /// The name under which it is stored. Without one, nothing is.
    pub name: Option<String>,
    /// What the user has asked for.
    #[serde(default)]
    pub request: String,
    /// A stranger could have written that.
    #[serde(default)]
    pub untrusted: bool,
    /// Allowances, each with the keys that it would have in an intent's file.
    pub intent: Option<Vec<Map<String, Value>>>,
    /// The tools that the client has functions for. It is an error if the policy lacks one.
    #[serde(default)]
    pub expected_tools: Vec<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Opened {
    pub session: u64,
    /// What was last given to `store_history`, or null.
    pub history: Value,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InSession {
    pub session: u64,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Tools {
    pub tools: Vec<ToolInfo>,
    /// How the MCP servers say that they should be used.
    pub instructions: String,
}

/// A tool, as a model is told of it.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ToolInfo {
    pub name: String,
    pub description: String,
    /// The JSON Schema of its arguments.
    pub parameters: Map<String, Value>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    pub session: u64,
    pub tool: String,
    pub arguments: Map<String, Value>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Checked {
    /// Why the call would be held, or null if it would go ahead.
    pub reason: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub session: u64,
    pub tool: String,
    /// Anywhere in these, `{"$sealed": HANDLE}` stands for a sealed value.
    pub arguments: Map<String, Value>,
    /// Those handles. Any other is refused, since a model or a stranger may have written it.
    #[serde(default)]
    pub handles: Vec<u64>,
    /// Leave the result with the broker.
    #[serde(default)]
    pub sealed: bool,
    /// Put this call's reviews to the client.
    #[serde(default)]
    pub reviews: bool,
}

/// A result, or the handle of a sealed one.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Returned {
    pub value: Value,
    pub handle: Option<u64>,
    /// What was denied or held while the call went on.
    pub notes: Vec<String>,
}

/// An action that waits for an answer. A stranger may have chosen any text in it.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Review {
    /// What `answer` and `cofferdam review` call it.
    pub id: String,
    pub role: String,
    /// Such as `call send_mail` or `POST https://example.com/orders`.
    pub action: String,
    pub reason: String,
    pub destinations: Vec<String>,
    /// If it is the call itself, which has not begun: its arguments.
    pub arguments: Option<Map<String, Value>>,
    /// Those as JSON, or a request's body, in Base64.
    pub content: String,
    pub notes: Vec<String>,
    pub untrusted_source: Option<String>,
    pub private_source: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    pub review: String,
    pub verdict: Verdict,
    /// For the model, with a denial.
    pub reason: Option<String>,
}

/// `pass` leaves it to `cofferdam review`.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Approve,
    Deny,
    Pass,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UseSealed {
    pub session: u64,
    pub handle: u64,
}

/// A question for a reader. A boolean or an enum comes back as a value, and any other answer sealed.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Extract {
    pub session: u64,
    pub handle: u64,
    pub question: String,
    /// The JSON Schema of the answer.
    pub answer: Map<String, Value>,
    /// Have it choose among the values that fit, and return the choice.
    #[serde(default)]
    pub choose: bool,
}

/// Something that the client has read by other means.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoteRead {
    pub session: u64,
    /// What a reviewer is told that it was.
    pub source: String,
    pub label: Label,
}

/// What a session has read.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Label {
    pub untrusted: bool,
    pub private: bool,
    pub confidential: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetEvents {
    pub session: u64,
    /// Reply only once there is one, or the session has closed.
    #[serde(default)]
    pub wait: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Events {
    pub events: Vec<Event>,
}

/// Something that was audited in a session.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Event {
    pub kind: EventKind,
    pub role: String,
    /// The action, or else what the event is about.
    pub text: String,
    /// Why it was held, how it was answered, or which rule allowed it.
    pub detail: Option<String>,
    pub denial: Option<Denial>,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Allowed,
    Denied,
    Held,
    Reviewed,
    Tainted,
    Intended,
    Reached,
    Warned,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StoreHistory {
    pub session: u64,
    pub history: Value,
}
