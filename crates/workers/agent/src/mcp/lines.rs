//! MCP's transport over standard streams: one message to a line. rmcp has one too, but drops a line
//! that it cannot parse, and whoever waits for the reply then waits for ever.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::time::Duration;

use rmcp::ErrorData;
use rmcp::model::{JsonRpcMessage, RequestId};
use rmcp::service::{RxJsonRpcMessage, ServiceRole, TxJsonRpcMessage};
use rmcp::transport::Transport;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// How long the peer has to take the last messages.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Threads read and write, since the streams need not be of a kind that can be polled.
pub struct Lines<Role: ServiceRole> {
    incoming: mpsc::Receiver<RxJsonRpcMessage<Role>>,
    outgoing: Option<(mpsc::Sender<Vec<u8>>, oneshot::Receiver<()>)>,
}

/// As much of a message as says who waits for what. The rest is skipped, and may be of any size or encoding.
#[derive(Deserialize)]
struct Envelope {
    id: Option<Value>,
    method: Option<IgnoredAny>,
}

impl<Role: ServiceRole> Lines<Role> {
    pub fn new(
        input: impl Read + Send + 'static,
        mut output: impl Write + Send + 'static,
    ) -> io::Result<Self> {
        let ((received, incoming), (outgoing, mut to_write)) =
            (mpsc::channel(1), mpsc::channel::<Vec<u8>>(1));
        let ((is_writing, written), replies) = (oneshot::channel(), outgoing.downgrade());
        std::thread::Builder::new().spawn(move || {
            while to_write
                .blocking_recv()
                .is_some_and(|line| output.write_all(&line).is_ok())
            {}
            drop((output, is_writing));
        })?;
        std::thread::Builder::new().spawn(move || {
            let mut input = BufReader::new(input);
            while let Ok(Some(read)) = read_message::<Role>(&mut input) {
                let is_open = match read {
                    Line::Message(message) => received.blocking_send(*message).is_ok(),
                    Line::Reply(reply) => replies.upgrade().is_some_and(|replies| {
                        replies.blocking_send(format!("{reply}\n").into()).is_ok()
                    }),
                    Line::Nothing => true,
                };
                if !is_open {
                    return;
                }
            }
        })?;
        Ok(Self {
            incoming,
            outgoing: Some((outgoing, written)),
        })
    }
}

/// What a line comes to.
enum Line<Role: ServiceRole> {
    Message(Box<RxJsonRpcMessage<Role>>),
    /// It cannot be read, and this says so to its sender.
    Reply(Value),
    Nothing,
}

/// Nothing at the end of the input.
fn read_message<Role: ServiceRole>(input: &mut impl BufRead) -> io::Result<Option<Line<Role>>> {
    let mut line = Vec::new();
    let length = input
        .take(MAX_MESSAGE_BYTES as u64)
        .read_until(b'\n', &mut line)?;
    if length == MAX_MESSAGE_BYTES && !line.ends_with(b"\n") {
        let mut whole = serde_json::Deserializer::from_reader(line.chain(&mut *input));
        let envelope = Envelope::deserialize(&mut whole).ok();
        input.skip_until(b'\n')?;
        let why = format!("it is over the limit of {} MiB", MAX_MESSAGE_BYTES >> 20);
        return Ok(Some(unreadable(envelope, &why)));
    }
    let line = line
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(&line)
        .trim_ascii();
    let envelope = serde_json::from_slice::<Envelope>(line).ok();
    let has_id = envelope
        .as_ref()
        .is_some_and(|envelope| envelope.id.is_some());
    Ok((length > 0).then(|| match serde_json::from_slice(line) {
        _ if line.is_empty() => Line::Nothing,
        _ if line.starts_with(b"[") && !Role::IS_CLIENT => reply(
            None,
            ErrorData::invalid_request("batches are not supported", None),
        ),
        Ok(JsonRpcMessage::Notification(_)) if has_id => {
            unreadable(envelope, "its id is neither a string nor an integer")
        }
        Ok(message) => Line::Message(Box::new(message)),
        Err(error) => unreadable(envelope, &error.to_string()),
    }))
}

fn unreadable<Role: ServiceRole>(envelope: Option<Envelope>, why: &str) -> Line<Role> {
    let text = |what| format!("the {what} cannot be read: {why}");
    match envelope.map(|envelope| (envelope.id, envelope.method.is_some())) {
        Some((Some(id), true)) => {
            reply(Some(id), ErrorData::invalid_request(text("request"), None))
        }
        Some((Some(id), false))
            if Role::IS_CLIENT
                && let Ok(id) = RequestId::deserialize(&id) =>
        {
            let error = ErrorData::parse_error(text("server's answer"), None);
            Line::Message(Box::new(JsonRpcMessage::error(error, Some(id))))
        }
        // Nobody waits for a reply to a notification, and many servers print their log here.
        Some((None, true)) => Line::Nothing,
        _ if Role::IS_CLIENT => Line::Nothing,
        Some((id, _)) => reply(id, ErrorData::invalid_request(text("message"), None)),
        None => reply(None, ErrorData::parse_error(text("message"), None)),
    }
}

fn reply<Role: ServiceRole>(id: Option<Value>, error: ErrorData) -> Line<Role> {
    Line::Reply(json!({ "jsonrpc": "2.0", "id": id, "error": error }))
}

impl<Role: ServiceRole> Transport<Role> for Lines<Role> {
    type Error = io::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<Role>,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let outgoing = self.outgoing.as_ref().map(|(outgoing, _)| outgoing.clone());
        async move {
            let mut line = serde_json::to_vec(&message)?;
            line.push(b'\n');
            let sent = outgoing.ok_or(io::ErrorKind::BrokenPipe)?.send(line).await;
            sent.map_err(|_| io::ErrorKind::BrokenPipe.into())
        }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<Role>> {
        self.incoming.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        if let Some((outgoing, written)) = self.outgoing.take() {
            drop(outgoing);
            // The writer only ever drops its end.
            _ = tokio::time::timeout(CLOSE_TIMEOUT, written).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rmcp::{RoleClient, RoleServer};

    use super::*;

    const PING: &str = r#"{"jsonrpc":"2.0","id":7,"method":"ping"}"#;
    const MESSAGES: [&str; 4] = [
        PING,
        r#"{"jsonrpc":"2.0","id":"a","method":"tools/call","params":{"name":"b","arguments":{"c":[1.5]}}}"#,
        r#"{"jsonrpc":"2.0","id":8,"result":{"content":[{"type":"text","text":"\u00e9"}]}}"#,
        r#"{"jsonrpc":"2.0","id":9,"error":{"code":-32601,"message":"no"}}"#,
    ];

    /// Lines with a few bytes changed, each with what it holds if it is still JSON.
    fn damaged() -> impl Iterator<Item = (Vec<u8>, Value)> {
        const BYTES: &[u8] = b"{}[]\":,\\-.0e \r\0\xff";
        let mut random = fastrand::Rng::with_seed(1);
        MESSAGES.iter().cycle().take(8000).map(move |message| {
            let mut line = message.as_bytes().to_vec();
            for _ in 0..random.u8(1..3) {
                let at = random.usize(..line.len());
                let byte = random.choice(BYTES).copied().filter(|_| random.bool());
                line.splice(at..at + random.usize(..2), byte);
            }
            let json = serde_json::from_slice(&line).unwrap_or_default();
            (line, json)
        })
    }

    /// Also checks that the line after it is read as if it had come first.
    fn read<Role: ServiceRole>(line: &[u8]) -> Line<Role> {
        let input = &mut &[line, b"\n", PING.as_bytes()].concat()[..];
        let [first, second] = [(); 2].map(|()| read_message::<Role>(input).unwrap().unwrap());
        assert!(matches!(second, Line::Message(_)) && input.is_empty());
        first
    }

    #[test]
    fn a_damaged_request_is_served_or_refused_but_never_dropped() {
        let is_request = |json: &Value| !json["id"].is_null() && json["method"].is_string();
        for (line, json) in damaged() {
            let is_answered = match read::<RoleServer>(&line) {
                Line::Message(message) => matches!(*message, JsonRpcMessage::Request(_)),
                Line::Reply(reply) => reply["id"] == json["id"],
                Line::Nothing => false,
            };
            assert!(is_answered || !is_request(&json), "{}", line.escape_ascii());
        }
    }

    #[test]
    fn a_damaged_answer_still_ends_the_wait_for_it() {
        let is_answer = |json: &Value| json["id"].is_i64() && json["method"].is_null();
        for (line, json) in damaged() {
            let id = match read::<RoleClient>(&line) {
                Line::Message(message) => json!(message)["id"].take(),
                _ => Value::Null,
            };
            assert!(
                id == json["id"] || !is_answer(&json),
                "{}",
                line.escape_ascii()
            );
        }
    }
}
