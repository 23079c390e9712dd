//! The model client: a worker that turns the agent's typed turns into requests.
//!
//! A provider will fetch URLs and call remote tools if a request asks it to. The agent never writes
//! a request, so it cannot ask. The key is added later still, by a courier.

mod anthropic;
#[doc(hidden)]
pub mod events;
mod openai;
mod responses;
mod retry;
mod tools;
mod usage;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use cofferdam_ipc::{AsyncChannel, Channel};
use cofferdam_policy::{Api, Model};
use cofferdam_protocol::activity::Usage;
use cofferdam_protocol::model::{Completion, Message, ModelReply, Thought, Turn};
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::text::{one_line, shortened};
use cofferdam_protocol::worker::{ModelCommand, ModelRequest};
use cofferdam_worker::http::{self, Reply, Trouble};
use serde_json::Value;

use self::events::Events;
use self::retry::{Objection, Setback};

/// The most that one reply may take on the wire.
const MAX_REPLY_BYTES: usize = 64 << 20;

/// A fast model's words are passed on in batches, which the broker will not take for a flood.
const SHOWING_INTERVAL: Duration = Duration::from_millis(10);

/// Why a reply ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stop<'a> {
    Finished,
    OutOfTokens,
    /// The provider stopped it for what it said, and gave this reason.
    Refused(&'a str),
    /// Any reason that is not known to mean a whole reply.
    Other(&'a str),
}

/// Puts one reply together from its events.
trait Assembly {
    /// Takes in an event, and returns any new text.
    fn add(&mut self, event: &Value) -> String;
    /// Takes in a reply that was not streamed, and returns its text.
    fn add_whole(&mut self, reply: &Value) -> String;
    fn stop(&self) -> Stop<'_>;
    /// The reply as it came, if a [`Completion`] would lose an order that matters.
    fn original(&self) -> Option<Original> {
        None
    }

    /// The reply, if the event that ends it has come.
    fn finish(self: Box<Self>, saw_done: bool) -> Option<Completion>;
}

/// A reply with thoughts between its calls, which must go back in the same places. It stays in this
/// worker, since the agent may not write a request's blocks, and is found again by its thoughts.
#[derive(Default)]
struct Original {
    thoughts: Vec<Thought>,
    content: Vec<Value>,
}

impl Original {
    fn of(completion: &Completion, originals: &[Self]) -> Option<Vec<Value>> {
        let is_it = |original: &&Self| {
            !completion.thoughts.is_empty() && original.thoughts == completion.thoughts
        };
        originals
            .iter()
            .rfind(is_it)
            .map(|original| original.content.clone())
    }
}

struct Client {
    broker: AsyncChannel<ModelRequest, ModelCommand>,
    agent: AsyncChannel<ModelReply, Turn>,
    model: Model,
    /// Until then, a failure to connect more likely means a wrong address than a passing fault.
    has_answered: bool,
    /// The calls whose pictures were refused. Earlier ones keep theirs, since a provider may bind
    /// its thinking to the history.
    without_images: BTreeSet<String>,
    /// What the endpoint has turned out not to take.
    anthropic: anthropic::Options,
    asks_for_usage: bool,
    originals: Vec<Original>,
    /// Of the latest attempt.
    usage: Usage,
}

/// The model client's whole life.
pub async fn serve(broker: OwnedFd) -> io::Result<()> {
    let broker = Channel::<ModelRequest, ModelCommand>::from(broker).into_async()?;
    let ModelCommand { model, reply_to } = broker.receive().await?;
    let needs_responses = openai::is_at_openai(&model) && !responses::is_older(&model);
    let model = model
        .by_responses()
        .filter(|_| needs_responses)
        .unwrap_or(model);
    let mut client = Client {
        broker,
        agent: reply_to.into_async()?,
        model,
        has_answered: false,
        without_images: BTreeSet::new(),
        anthropic: anthropic::Options::default(),
        asks_for_usage: true,
        originals: Vec::new(),
        usage: Usage::default(),
    };
    let mut turns = 0;
    while let Ok(turn) = client.agent.receive().await {
        let is_new_request = matches!(turn.messages.last(), Some(Message::User(_)));
        turns = if is_new_request { 1 } else { turns + 1 };
        let reply = match client.model.max_turns {
            most if turns > most => ModelReply::Failed(format!(
                "the model has not finished within the turn limit of {most}; --max-turns raises it"
            )),
            _ => client.take_turn(turn).await?,
        };
        client.agent.send(reply).await?;
    }
    Ok(())
}

impl Client {
    async fn take_turn(&mut self, turn: Turn) -> io::Result<ModelReply> {
        self.broker.send(ModelRequest::Began).await?;
        let reply = self.complete(turn).await;
        let ended = |reply_to| ModelRequest::Ended {
            usage: self.usage,
            has_failed: !matches!(reply, ModelReply::Complete(_)),
            reply_to,
        };
        cofferdam_ipc::ask(&self.broker, ended).await?;
        Ok(reply)
    }

    async fn complete(&mut self, mut turn: Turn) -> ModelReply {
        let (own_names, mut failures) = (tools::rename(&mut turn), 0);
        loop {
            drop_images(&mut turn, &self.without_images);
            self.usage = Usage::default();
            let setback = match self.attempt(&turn).await {
                Ok(mut completion) => {
                    mend_calls(&mut completion, &own_names);
                    completion.usage = self.usage;
                    return ModelReply::Complete(completion);
                }
                Err(setback) if setback.is_too_long => return ModelReply::TooLong(setback.why),
                Err(setback) => setback,
            };
            if setback
                .objection
                .is_some_and(|objection| self.give_way(objection, &turn))
            {
                continue;
            }
            failures += 1;
            let wait = match setback.wait(failures) {
                Ok(wait) => wait,
                Err(why) => return ModelReply::Failed(why.to_string()),
            };
            _ = self
                .agent
                .send(ModelReply::Retrying(format!(
                    "{}; trying again in {:.1} s",
                    setback.why,
                    wait.as_secs_f32()
                )))
                .await;
            tokio::time::sleep(wait).await;
        }
    }

    /// Changes what the endpoint objects to, and returns whether there was anything to change.
    fn give_way(&mut self, objection: Objection, turn: &Turn) -> bool {
        let is_anthropic = self.model.api == Api::Anthropic;
        match objection {
            Objection::Images => {
                let Some(Message::Results(results)) = turn.messages.last() else {
                    return false;
                };
                let shown = results.iter().filter(|result| result.image.is_some());
                let calls = Vec::from_iter(shown.map(|result| result.call_id.clone()));
                self.without_images.extend(calls.iter().cloned());
                !calls.is_empty()
            }
            Objection::Usage => std::mem::take(&mut self.asks_for_usage),
            Objection::ChatCompletions => self
                .model
                .by_responses()
                .map(|model| self.model = model)
                .is_some(),
            Objection::Caching => is_anthropic && std::mem::take(&mut self.anthropic.is_cached),
            Objection::MaxTokens => {
                is_anthropic && self.model.max_tokens.is_none() && self.anthropic.lower_max_tokens()
            }
        }
    }

    async fn attempt(&mut self, turn: &Turn) -> Result<Completion, Setback> {
        let mut headers = vec![
            ("content-type", "application/json"),
            ("accept", "text/event-stream, application/json"),
        ];
        let (mut body, assembly): (_, Box<dyn Assembly>) = match self.model.api {
            Api::OpenAi => (
                openai::request(&self.model, turn, &self.originals),
                Box::<openai::Reply>::default(),
            ),
            Api::Responses => (
                responses::request(&self.model, turn, &self.originals),
                Box::<responses::Reply>::default(),
            ),
            Api::Anthropic => {
                headers.push(("anthropic-version", anthropic::VERSION));
                (
                    anthropic::request(&self.model, turn, &self.originals, self.anthropic),
                    Box::<anthropic::Reply>::default(),
                )
            }
        };
        // The other APIs always say.
        if self.model.api == Api::OpenAi && self.asks_for_usage {
            body["stream_options"]["include_usage"] = true.into();
        }
        let ask = async |exchange| self.broker.send(ModelRequest::Http(exchange)).await;
        let sent = http::send(
            ask,
            "POST",
            &self.model.origin,
            &self.model.path,
            &headers,
            Some(body.to_string().as_bytes()),
        )
        .await;
        let reply = sent.map_err(|trouble| self.setback(trouble))?;
        self.has_answered = true;
        if !(200..300).contains(&reply.status) {
            let body = reply.body(1 << 20).await.unwrap_or_default();
            return Err(Setback::of_status(&reply, &body, &self.model));
        }
        self.read(&reply, assembly).await
    }

    async fn read(
        &mut self,
        reply: &Reply,
        mut assembly: Box<dyn Assembly>,
    ) -> Result<Completion, Setback> {
        let (mut events, mut whole, mut size, mut saw_done) =
            (Events::default(), Some(Vec::new()), 0, false);
        let (mut ending, mut text, mut next_showing) = (Ok(()), String::new(), Instant::now());
        while !saw_done {
            let piece = reply.piece().await.unwrap_or_else(|trouble| {
                ending = Err(trouble);
                None
            });
            size += piece.as_ref().map_or(0, Vec::len);
            if size > MAX_REPLY_BYTES {
                return Err(Setback::fatal(
                    "the model's reply is longer than the limit of 64 MiB".into(),
                ));
            }
            whole
                .iter_mut()
                .for_each(|whole| whole.extend(piece.iter().flatten()));
            for data in events.feed(piece.as_deref()) {
                whole = None;
                saw_done |= data == "[DONE]";
                let Ok(event) = serde_json::from_str::<Value>(&data) else {
                    continue;
                };
                let own_error = (event["type"] == "error").then_some(&event);
                let error = [&event["error"], &event["response"]["error"]]
                    .into_iter()
                    .chain(own_error)
                    .find(|error| !error.is_null());
                if let Some(error) = error {
                    return Err(Setback::in_stream(error));
                }
                saw_done |= ["message_stop", "response.completed", "response.incomplete"]
                    .contains(&event["type"].as_str().unwrap_or_default());
                usage::note(&mut self.usage, &event);
                text += &assembly.add(&event);
            }
            if saw_done || piece.is_none() || Instant::now() >= next_showing {
                self.show(std::mem::take(&mut text)).await;
                next_showing = Instant::now() + SHOWING_INTERVAL;
            }
            if piece.is_none() {
                break;
            }
        }
        // A server may ignore the request for a stream.
        if let Some(whole) = whole.filter(|whole| ending.is_ok() && !whole.is_empty()) {
            let reply = serde_json::from_slice(&whole).unwrap_or_default();
            usage::note(&mut self.usage, &reply);
            self.show(assembly.add_whole(&reply)).await;
            let completion = self.finish(assembly, false)?;
            let not_a_reply = || {
                format!(
                    "{}{} did not answer as a model does: {}",
                    self.model.origin,
                    self.model.path,
                    complaint(&whole)
                )
            };
            return completion.ok_or_else(|| Setback::fatal(not_a_reply()));
        }
        self.finish(assembly, saw_done)?
            .ok_or_else(|| Setback::passing("the model's reply was cut short".into()))
    }

    /// A reply that the provider stopped is no answer, and its calls are not to be made.
    fn finish(
        &mut self,
        assembly: Box<dyn Assembly>,
        saw_done: bool,
    ) -> Result<Option<Completion>, Setback> {
        let shown = |why| one_line(&shortened(why, 500)).into_owned();
        let is_cut_short = match assembly.stop() {
            Stop::Refused(why) => {
                return Err(Setback::fatal(format!(
                    "the model's provider refused to go on: {}",
                    shown(why)
                )));
            }
            Stop::Other(reason) => return Err(Setback::of_stop_reason(&shown(reason))),
            stop => stop == Stop::OutOfTokens,
        };
        let original = assembly.original();
        let completion = assembly
            .finish(saw_done)
            .inspect(|_| self.originals.extend(original));
        Ok(completion.map(|completion| Completion {
            is_cut_short,
            ..completion
        }))
    }

    async fn show(&self, text: String) {
        if !text.is_empty() {
            _ = self.agent.send(ModelReply::Text(text)).await;
        }
    }

    fn setback(&self, trouble: Trouble) -> Setback {
        match trouble {
            Trouble::NotSent(Refusal::Failed(why)) if self.has_answered => Setback::passing(why),
            Trouble::NotSent(refusal) => Setback::fatal(format!(
                "cannot reach the model at {}: {refusal}",
                self.model.origin
            )),
            Trouble::Broken(why) => Setback::passing(why),
        }
    }
}

fn mend_calls(completion: &mut Completion, own_names: &HashMap<String, String>) {
    for call in &mut completion.calls {
        // Some servers give calls no id, and a result has to name its call, even among those of earlier runs.
        if call.id.is_empty() {
            call.id = format!("call_{:016x}", fastrand::u64(..));
        }
        if let Some(own) = own_names.get(&call.name) {
            call.name.clone_from(own);
        }
    }
    // A call that was cut before its first argument would pass for one that has none.
    if completion.is_cut_short
        && let Some(last) = completion.calls.last_mut()
        && ["", "{}"].contains(&last.arguments.trim())
    {
        last.arguments = "(cut off at the limit on tokens)".into();
    }
}

/// Leaves out the pictures in the results of these `calls`.
fn drop_images(turn: &mut Turn, calls: &BTreeSet<String>) {
    for message in &mut turn.messages {
        let Message::Results(results) = message else {
            continue;
        };
        for result in results {
            if calls.contains(&result.call_id) && result.image.take().is_some() {
                result.text += "\n[the picture is left out, since this model does not take it]";
            }
        }
    }
}

/// The message in an error's body, wherever this server puts it.
fn complaint(body: &[u8]) -> String {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let error = if json["error"].is_null() {
        &json
    } else {
        &json["error"]
    };
    let message = [&error["message"], error, &error["detail"]]
        .into_iter()
        .find_map(Value::as_str);
    let mut whole =
        message.map_or_else(|| String::from_utf8_lossy(body).trim().into(), String::from);
    // A router's own message says only that the provider behind it failed.
    if let Some(cause) = error["metadata"]["raw"].as_str() {
        whole += &format!(": {cause}");
    }
    one_line(&shortened(&whole, 500)).into()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The arguments of a past call, as an object. Both APIs refuse a history that has anything else.
fn past_arguments(arguments: &str) -> Value {
    serde_json::from_str(arguments)
        .ok()
        .filter(Value::is_object)
        .unwrap_or(Value::Object(Default::default()))
}
