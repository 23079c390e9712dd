//! Requests and replies, one JSON object to a line. Requests overlap, and each gets one reply.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::rc::Rc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;

use crate::start::Started;
use crate::{Failure, FailureKind, VERSION};

/// Room for the largest file, in Base64.
pub const MAX_LINE_BYTES: usize = 192 << 20;

/// The id of `start`. An error with it ends the connection.
const CONNECTION: u64 = 0;

/// The parameters of `cancel`, which has no id and gets no reply of its own.
#[derive(Deserialize, JsonSchema)]
pub struct Cancel {
    pub request: u64,
}

/// As much of a request as says who waits for it.
#[derive(Deserialize)]
struct Envelope {
    id: Option<u64>,
}

#[derive(Deserialize)]
#[serde(tag = "method", content = "params", rename_all = "snake_case")]
enum Notification {
    Cancel(Cancel),
}

/// The way back to the client, for one request.
pub struct Replier {
    id: u64,
    lines: mpsc::Sender<String>,
}

impl Replier {
    /// Sends `value` as the field `key`.
    pub async fn send(&self, key: &str, value: impl Serialize) {
        // If the client has gone, its input has ended too.
        _ = self.lines.send(line(self.id, key, value)).await;
    }
}

fn line(id: u64, key: &str, value: impl Serialize) -> String {
    format!("{}\n", json!({ "id": id, key: value }))
}

/// The reply to `start`, or the connection's last line. A line that was cut short may come before it.
pub fn connection_line(reply: Result<impl Serialize, Failure>) -> String {
    match reply {
        Ok(result) => line(CONNECTION, "result", result),
        Err(failure) => format!("\n{}", line(CONNECTION, "error", failure)),
    }
}

/// A result, as JSON.
pub fn result(value: impl Serialize) -> Result<Value, Failure> {
    serde_json::to_value(value).map_err(Failure::failed)
}

/// Nothing at the end of the input.
pub fn read_line(input: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    let most = MAX_LINE_BYTES as u64;
    let length = input.take(most).read_until(b'\n', &mut line)?;
    if length == MAX_LINE_BYTES && !line.ends_with(b"\n") {
        let why = format!("a line is over the limit of {} MiB", MAX_LINE_BYTES >> 20);
        return Err(io::Error::other(why));
    }
    Ok((length > 0).then_some(line))
}

/// Replies to `start`, and then has `answer` serve each request until the input ends. Threads read
/// and write, since the streams need not be of a kind that can be polled.
pub async fn serve<Request: DeserializeOwned + 'static>(
    input: impl Read + Send + 'static,
    mut output: impl Write + Send + 'static,
    is_confined: bool,
    answer: impl AsyncFn(Request, &Replier) -> Result<Value, Failure> + 'static,
) -> io::Result<()> {
    let ((received, mut incoming), (lines, mut to_write)) =
        (mpsc::channel(1), mpsc::channel::<String>(1));
    let (is_writing, written) = oneshot::channel::<()>();
    std::thread::Builder::new().spawn(move || {
        while let Some(line) = to_write.blocking_recv()
            && output.write_all(line.as_bytes()).is_ok()
        {}
        drop(is_writing);
    })?;
    std::thread::Builder::new().spawn(move || {
        let mut input = BufReader::new(input);
        while let Some(line) = read_line(&mut input).transpose()
            && received.blocking_send(line).is_ok()
        {}
    })?;

    let started = Started {
        version: VERSION,
        confined: is_confined,
    };
    // Each send fails only if the client has gone.
    _ = lines.send(connection_line(Ok(started))).await;
    let (answer, in_progress) = (Rc::new(answer), InProgress::default());
    while let Some(read) = incoming.recv().await {
        let request = read.map_err(Failure::from).and_then(|line| parse(&line));
        match request {
            Ok(Line::Request(id, request)) => {
                let (answer, lines) = (answer.clone(), lines.clone());
                in_progress.begin(Replier { id, lines }, async move |replier| {
                    answer(request?, replier).await
                });
            }
            Ok(Line::Cancel(id)) => drop(in_progress.0.borrow_mut().remove(&id)),
            Ok(Line::Blank) => {}
            Err(failure) => {
                _ = lines.send(connection_line(Err::<(), _>(failure))).await;
                break;
            }
        }
    }
    drop((in_progress.0.take(), lines));
    // The writer only ever drops its end.
    _ = written.await;
    Ok(())
}

/// Dropping a request's sender cancels it.
#[derive(Default)]
struct InProgress(Rc<RefCell<HashMap<u64, oneshot::Sender<()>>>>);

impl InProgress {
    fn begin(
        &self,
        replier: Replier,
        work: impl AsyncFnOnce(&Replier) -> Result<Value, Failure> + 'static,
    ) {
        let ((cancel, mut cancelled), all) = (oneshot::channel(), self.0.clone());
        all.borrow_mut().insert(replier.id, cancel);
        spawn_local(async move {
            let reply = tokio::select! {
                biased;
                reply = work(&replier) => reply,
                _ = &mut cancelled => Err(Failure::new(FailureKind::Cancelled, "it was cancelled")),
            };
            all.borrow_mut().remove(&replier.id);
            match reply {
                Ok(result) => replier.send("result", result).await,
                Err(failure) => replier.send("error", failure).await,
            }
        });
    }
}

enum Line<Request> {
    Request(u64, Result<Request, Failure>),
    Cancel(u64),
    Blank,
}

/// An error is one that no request's id can be found for.
fn parse<Request: DeserializeOwned>(line: &[u8]) -> Result<Line<Request>, Failure> {
    let invalid = |error| Failure::invalid(format!("the request cannot be read: {error}"));
    if line.trim_ascii().is_empty() {
        return Ok(Line::Blank);
    }
    match serde_json::from_slice::<Envelope>(line)
        .map_err(invalid)?
        .id
    {
        Some(id) => Ok(Line::Request(
            id,
            serde_json::from_slice(line).map_err(invalid),
        )),
        None => {
            let Notification::Cancel(cancel) = serde_json::from_slice(line).map_err(invalid)?;
            Ok(Line::Cancel(cancel.request))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::session::Request;

    #[test]
    fn a_request_that_has_an_id_gets_its_own_reply_whatever_else_it_has() {
        let parts = [
            r#""call""#,
            r#""open""#,
            r#""\ud800""#,
            "null",
            "[1e999]",
            "{}",
            r#"{"session":1}"#,
            r#"{"session":-1,"tool":7}"#,
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for id in 1..500 {
            let [method, params] = [(); 2].map(|()| random.choice(parts).unwrap());
            let line = format!(r#"{{"method":{method},"params":{params},"id":{id}}}"#);
            let parsed = parse::<Request>(line.as_bytes());
            assert!(
                matches!(parsed, Ok(Line::Request(found, _)) if found == id),
                "{line}"
            );
        }
        assert!(parse::<Request>(b"{\"id\":").is_err());
    }
}
