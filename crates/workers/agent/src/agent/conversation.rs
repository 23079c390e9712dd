//! The tool-calling loop.

use cofferdam_ipc::{AsyncChannel, channel};
use cofferdam_protocol::activity::{Streamed, Usage};
use cofferdam_protocol::model::{Completion, Message, ModelReply, ToolCall, ToolResult, Turn};
use cofferdam_protocol::text::{one_line, pieces, shortened};
use cofferdam_protocol::worker::AgentRequest;
use cofferdam_worker::json::readings;
use cofferdam_worker::{Error, Result};
use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::declaring::{self, DECLARE};
use super::toolbox::{Catalog, Shown, Toolbox};
use super::trimming::Budget;
use super::{MAX_PIECE_BYTES, history};
use crate::AgentContext;
use crate::handler::schema;
use crate::tools::{READING_TOOLS, cut};

/// How often the model is asked for a typed answer.
const ATTEMPTS: usize = 3;

type ModelChannel = AsyncChannel<Turn, ModelReply>;

/// A conversation with the policy's model, which may call the agent's tools.
///
/// In a [session](cofferdam::Launcher::session), it starts from the stored history and stores each step, so
/// have only one there. Its oldest parts are left out before it outgrows the model's context.
///
/// ```ignore
/// async fn desk(cx: AgentContext) -> Result<Resolution> {
///     let mut chat = Conversation::new(&cx, "You answer Acme's support tickets.").await?;
///     chat.send(cx.task()).await?;
///     chat.ask("How was the ticket resolved?").await
/// }
/// ```
pub struct Conversation {
    cx: AgentContext,
    toolbox: Toolbox,
    turn: Turn,
    /// The place among the messages of the request that is being answered.
    request: usize,
    /// It is taken out for each turn, so that one which was cancelled leaves no late reply behind.
    model: Option<ModelChannel>,
    budget: Budget,
    usage: Usage,
}

impl Conversation {
    /// A conversation with this system prompt.
    pub async fn new(cx: &AgentContext, system: &str) -> Result<Self> {
        // The model client starts while the tools are described.
        let model = start_model(cx).await?;
        let toolbox = Toolbox::new(cx.clone());
        // The list never changes, since a provider binds its cache, and perhaps its thinking, to it.
        let Catalog {
            tools,
            instructions,
            ..
        } = toolbox.describe(std::time::Duration::MAX).await;
        let declaring = declaring::offer(cx).await?;
        let first_step = declaring.as_ref().map_or("", |_| declaring::INSTRUCTION);
        let system = [system, first_step, &instructions]
            .into_iter()
            .filter(|part| !part.is_empty());
        let tools = tools.into_iter().map(|described| described.tool);
        Ok(Self {
            cx: cx.clone(),
            toolbox,
            turn: Turn {
                system: Vec::from_iter(system).join("\n\n"),
                tools: tools.chain(declaring).collect(),
                messages: history::load(cx)?,
            },
            request: 0,
            model: Some(model),
            budget: Budget::new(cx.0.context_tokens.unwrap_or(u32::MAX)),
            usage: Usage::default(),
        })
    }

    /// Gives the model `message`, runs the tools that it calls, and returns its last words.
    pub async fn send(&mut self, message: &str) -> Result<String> {
        self.request = self.turn.messages.len();
        self.go_on(message.into()).await
    }

    /// The same, for an answer of this type. If one does not fit, the model is told why, and has two more tries.
    pub async fn ask<Answer: DeserializeOwned + JsonSchema>(
        &mut self,
        message: &str,
    ) -> Result<Answer> {
        let form = "Your final answer must be a single JSON value, and nothing else, that fits this schema:";
        let mut reply = self
            .send(&format!("{message}\n\n{form} {}", schema::<Answer>()))
            .await?;
        let mut attempts = 1;
        loop {
            let why = match parse_answer(&reply) {
                Ok(answer) => return Ok(answer),
                Err(why) => why,
            };
            if attempts == ATTEMPTS {
                return Err(Error::new(format!(
                    "in {ATTEMPTS} attempts, the model gave no answer that fits the schema: {why}"
                )));
            }
            attempts += 1;
            self.cx
                .tell(AgentRequest::Stream(Streamed::Discarded))
                .await;
            let again =
                format!("That does not fit the schema: {why}. Reply with only the JSON value.");
            reply = self.go_on(again).await?;
        }
    }

    /// The tokens of this conversation in this run, as far as the provider has counted them.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    async fn go_on(&mut self, message: String) -> Result<String> {
        self.turn.messages.push(Message::User(message));
        loop {
            let completion = self.complete().await?;
            if completion.calls.is_empty() {
                let text = answer(&completion)?;
                self.turn.messages.push(Message::Assistant(completion));
                history::store(&self.cx, &self.turn.messages).await?;
                return Ok(text);
            }
            // Or a model whose run is cut short here would repeat a call that has been made.
            let calls = completion.calls.clone();
            let unknown = Message::Results(calls.iter().map(interrupted).collect());
            self.turn
                .messages
                .extend([Message::Assistant(completion), unknown]);
            history::store(&self.cx, &self.turn.messages).await?;
            let results = call_tools(&self.cx, &self.toolbox, &calls).await;
            self.turn.messages.pop();
            self.turn.messages.push(Message::Results(results));
            history::store(&self.cx, &self.turn.messages).await?;
        }
    }

    async fn complete(&mut self) -> Result<Completion> {
        let mut too_long = None;
        loop {
            if self.budget.trim(&mut self.turn, &mut self.request) {
                self.cx.say("[the oldest parts of the conversation are left out, to fit the model's context]").await;
            } else if let Some(why) = too_long {
                return Err(Error::new(why));
            }
            let model = match self.model.take() {
                Some(model) => model,
                None => start_model(&self.cx).await?,
            };
            let reply = take_turn(&self.cx, &model, &self.turn).await?;
            self.model = Some(model);
            match reply {
                Ok(completion) => {
                    self.usage += completion.usage;
                    self.budget
                        .note_count(&self.turn, completion.usage.input_tokens);
                    return Ok(completion);
                }
                Err(why) => {
                    self.budget.note_overflow(&self.turn);
                    too_long = Some(why);
                }
            }
        }
    }
}

async fn start_model(cx: &AgentContext) -> Result<ModelChannel> {
    let (model, reply_to) = channel()?;
    cx.0.broker
        .send(AgentRequest::Converse { reply_to })
        .await?;
    Ok(model.into_async()?)
}

/// The results are in the order of `calls`.
async fn call_tools(cx: &AgentContext, toolbox: &Toolbox, calls: &[ToolCall]) -> Vec<ToolResult> {
    let mut calls = Vec::from_iter(calls.iter().enumerate());
    // All were written before any result was read, so an intent is in time wherever it stands.
    calls.sort_by_key(|(_, call)| call.name != DECLARE);
    // A model expects a change to be made before the calls that it wrote after it.
    let only_reads = |(_, call): &(usize, &ToolCall)| READING_TOOLS.contains(&call.name.as_str());
    let mut results = Vec::new();
    for together in calls.chunk_by(|one, next| only_reads(one) && only_reads(next)) {
        let each = together
            .iter()
            .map(async |(place, call)| (*place, call_tool(cx, toolbox, call).await));
        results.extend(join_all(each).await);
    }
    results.sort_by_key(|(place, _)| *place);
    results.into_iter().map(|(_, result)| result).collect()
}

fn interrupted(call: &ToolCall) -> ToolResult {
    ToolResult {
        call_id: call.id.clone(),
        text: "error: the run was interrupted, so this call may or may not have been made".into(),
        is_error: true,
        image: None,
    }
}

fn answer(last: &Completion) -> Result<String> {
    if last.is_cut_short {
        Err(Error::new(
            "the model reached its limit on tokens before it finished its answer; --max-tokens raises it",
        ))
    } else if last.text.trim().is_empty() {
        Err(Error::new("the model ended without an answer"))
    } else {
        Ok(last.text.clone())
    }
}

/// If no reading of `reply` fits, says why the likeliest does not.
fn parse_answer<Answer: DeserializeOwned>(reply: &str) -> Result<Answer, String> {
    let mut first_error = None;
    for reading in readings(reply) {
        match Answer::deserialize(reading) {
            Ok(answer) => return Ok(answer),
            Err(error) => _ = first_error.get_or_insert(error.to_string()),
        }
    }
    Err(shortened(&first_error.unwrap_or_default(), 1000).into())
}

/// The inner error says that `turn` is too long for the model.
async fn take_turn(
    cx: &AgentContext,
    model: &ModelChannel,
    turn: &Turn,
) -> Result<Result<Completion, String>> {
    // If the client is gone, the broker has left the reason on the reply channel.
    if let Err(error @ cofferdam_ipc::Error::Oversized { .. }) = model.send(turn.clone()).await {
        return Ok(Err(format!("the conversation has grown too long: {error}")));
    }
    let mut is_mid_line = false;
    loop {
        let reply = model
            .receive()
            .await
            .map_err(|_| Error::new("the model client has gone"))?;
        if !matches!(reply, ModelReply::Text(_)) && std::mem::take(&mut is_mid_line) {
            cx.say("").await;
        }
        match reply {
            ModelReply::Text(text) => {
                is_mid_line = !text.ends_with('\n');
                for piece in pieces(&text, MAX_PIECE_BYTES) {
                    cx.tell(AgentRequest::Stream(Streamed::Text(piece.into())))
                        .await;
                }
            }
            ModelReply::Retrying(why) => {
                cx.tell(AgentRequest::Stream(Streamed::Discarded)).await;
                cx.say(&format!("[{why}]")).await
            }
            ModelReply::Complete(completion) => return Ok(Ok(completion)),
            ModelReply::TooLong(why) => return Ok(Err(why)),
            ModelReply::Failed(why) => return Err(Error::new(why)),
        }
    }
}

async fn call_tool(cx: &AgentContext, toolbox: &Toolbox, call: &ToolCall) -> ToolResult {
    cx.say(&one_line(&shortened(
        &format!("{} {}", call.name, call.arguments),
        200,
    )))
    .await;
    let attempt = async {
        let arguments = if call.arguments.trim().is_empty() {
            "{}"
        } else {
            &call.arguments
        };
        let invalid = |error| {
            Error::new(format!(
                "the arguments are not valid JSON ({error}); call the tool again"
            ))
        };
        let arguments = serde_json::from_str(arguments).map_err(invalid)?;
        if call.name == DECLARE && !cx.0.powers.contains_key(DECLARE) {
            declaring::declare(cx, arguments).await?;
            return Ok(Shown {
                text: "declared".into(),
                image: None,
                structured: None,
            });
        }
        toolbox.call(&call.name, arguments, None).await
    };
    let call_id = call.id.clone();
    match attempt.await {
        Ok(Shown { text, image, .. }) => ToolResult {
            call_id,
            text,
            is_error: false,
            image: image.map(|(kind, bytes)| (kind, bytes.into())),
        },
        Err(error) => ToolResult {
            call_id,
            text: cut(format!("error: {error}")),
            is_error: true,
            image: None,
        },
    }
}
