//! Calls by the Connect protocol, in JSON.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use cofferdam_web::envelope::{self, END, MAX_BYTES, Unwrapper};
use cofferdam_web::{Problem, Request, RequestBody, Response, header, parse_json, read_whole};
use futures_util::stream::{self, LocalBoxStream, StreamExt};
use http_body_util::BodyExt;
use hyper::HeaderMap;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use crate::Daemon;

const USUAL_KEEPALIVE: Duration = Duration::from_secs(50);

/// What a call answers with, one message after another.
pub type Messages = LocalBoxStream<'static, Result<Value, Problem>>;

/// The messages of a call that comes as a stream.
pub struct Inbox {
    body: RequestBody,
    unwrapper: Unwrapper,
}

impl Inbox {
    pub async fn next(&mut self) -> Result<Option<Bytes>, Problem> {
        loop {
            if let Some(message) = self.unwrapper.take()? {
                return Ok(Some(message));
            }
            match self.body.frame().await {
                Some(Ok(frame)) => self
                    .unwrapper
                    .add(frame.data_ref().map_or(&[], |data| data)),
                None if !self.unwrapper.is_cut() => return Ok(None),
                _ => return Err(Problem::invalid("the request was cut short")),
            }
        }
    }

    async fn only<T: serde::de::DeserializeOwned>(mut self) -> Result<T, Problem> {
        let message = self.next().await?;
        let more = self.next().await?;
        let message = message.filter(|_| more.is_none());
        parse_json(&message.ok_or(Problem::invalid("the call takes exactly one message"))?)
    }
}

/// Waits for `deadline`, or for ever.
pub async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

pub fn out_of_time() -> Problem {
    Problem::new(504, "context deadline exceeded")
}

impl Daemon {
    pub async fn call(self: &Rc<Self>, path: &str, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let media_type = header(&head.headers, "content-type").unwrap_or_default();
        if media_type.starts_with(envelope::MEDIA_TYPE) {
            return self.call_for_stream(path, &head.headers, body).await;
        }
        let answered = match media_type.starts_with("application/json") {
            true => self.call_once(path, &head.headers, body).await,
            false => Err(Problem::unsupported("calls that are not in JSON")),
        };
        match answered {
            Ok(answer) => cofferdam_web::json(200, &answer),
            Err(problem) => cofferdam_web::json(problem.status, &problem.for_rpc()),
        }
    }

    async fn call_once(
        self: &Rc<Self>,
        path: &str,
        headers: &HeaderMap,
        body: RequestBody,
    ) -> Result<Value, Problem> {
        let body = read_whole(body, MAX_BYTES).await?;
        let account = self.account_of_call(headers)?;
        match path {
            "/process.Process/List" => Ok(self.processes.list()),
            "/process.Process/SendInput" => self.processes.send_input(parse_json(&body)?).await,
            "/process.Process/CloseStdin" => self.processes.close_input(parse_json(&body)?).await,
            "/process.Process/SendSignal" => self.processes.signal(parse_json(&body)?),
            "/process.Process/Update" => self.processes.resize(parse_json(&body)?),
            "/filesystem.Filesystem/Stat" => self.describe(account, parse_json(&body)?),
            "/filesystem.Filesystem/MakeDir" => self.make_directory(account, parse_json(&body)?),
            "/filesystem.Filesystem/Move" => self.rename(account, parse_json(&body)?),
            "/filesystem.Filesystem/ListDir" => self.list(account, parse_json(&body)?),
            "/filesystem.Filesystem/Remove" => self.remove(account, parse_json(&body)?),
            "/filesystem.Filesystem/CreateWatcher" => self
                .watchers
                .create(self.watch(account, parse_json(&body)?)?),
            "/filesystem.Filesystem/GetWatcherEvents" => {
                self.watchers.take_events(parse_json(&body)?)
            }
            "/filesystem.Filesystem/RemoveWatcher" => self.watchers.remove(parse_json(&body)?),
            _ => Err(Problem::unsupported(path)),
        }
    }

    async fn call_for_stream(
        self: &Rc<Self>,
        path: &str,
        headers: &HeaderMap,
        body: RequestBody,
    ) -> Response {
        let number = |name| {
            header(headers, name)?
                .parse::<u32>()
                .ok()
                .filter(|number| *number > 0)
        };
        let timeout = number("connect-timeout-ms").map(|time| Duration::from_millis(time.into()));
        let deadline = timeout.map(|time| Instant::now() + time);
        let pause = number("keepalive-ping-interval").map(|time| Duration::from_secs(time.into()));
        let inbox = Inbox {
            body,
            unwrapper: Unwrapper::default(),
        };
        let begun = async {
            let account = self.account_of_call(headers)?;
            match path {
                "/process.Process/Start" => {
                    self.start_process(account, inbox.only().await?, deadline)
                }
                "/process.Process/Connect" => self.processes.connect(inbox.only().await?),
                "/process.Process/StreamInput" => self.processes.stream_input(inbox).await,
                "/filesystem.Filesystem/WatchDir" => {
                    Ok(self.watch(account, inbox.only().await?)?.into_messages())
                }
                _ => Err(Problem::unsupported(path)),
            }
        };
        let messages = begun
            .await
            .unwrap_or_else(|problem| stream::iter([Err(problem)]).boxed_local());
        let keepalive = match path.starts_with("/process") {
            true => json!({ "event": { "keepalive": {} } }),
            false => json!({ "keepalive": {} }),
        };
        let body = framed(
            messages,
            keepalive,
            pause.unwrap_or(USUAL_KEEPALIVE),
            deadline,
        );
        cofferdam_web::typed(200, envelope::MEDIA_TYPE, body)
    }
}

/// `messages`, with `keepalive` in each `pause` between them, and then how the stream has ended.
fn framed(
    messages: Messages,
    keepalive: Value,
    pause: Duration,
    deadline: Option<Instant>,
) -> cofferdam_web::Body {
    let frames = stream::unfold(Some((messages, keepalive)), move |state| async move {
        let (mut messages, keepalive) = state?;
        let next = tokio::select! {
            biased;
            () = until(deadline) => Some(Err(out_of_time())),
            next = messages.next() => next,
            () = sleep(pause) => Some(Ok(keepalive.clone())),
        };
        let (flags, message, state) = match next {
            Some(Ok(message)) => (0, message, Some((messages, keepalive))),
            Some(Err(problem)) => (END, json!({ "error": problem.for_rpc() }), None),
            None => (END, json!({}), None),
        };
        Some((
            Ok(envelope::wrap(flags, message.to_string().as_bytes())),
            state,
        ))
    });
    cofferdam_web::streamed(frames)
}
