//! One running interpreter, which takes one request at a time.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use cofferdam_policy::units::show_size;
use cofferdam_web::Problem;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::Instant;

use super::language::{Language, REPLIES, REQUESTS};
use crate::children::{Child, StartOptions, signal_group};
use crate::pipe::{Pipe, read_any};
use crate::processes::with_pipes;
use crate::rpc::until;
use crate::{Daemon, about};

const MAX_QUEUED: usize = 64;
/// The longest result, such as a picture.
const MAX_REPLY_BYTES: usize = 64 << 20;
/// Code whose client has gone is interrupted, and if it goes on for this long, its interpreter is killed.
const INTERRUPT_TIMEOUT: Duration = Duration::from_secs(2);
const LOST_STATE: &str =
    "cofferdam: this context's interpreter had ended, so its variables are gone\n";

pub struct Execution {
    pub request: Vec<u8>,
    /// Takes the lines of the response.
    pub client: mpsc::Sender<Bytes>,
    pub has_lost_state: bool,
}

/// Dropping it kills it.
pub struct Kernel {
    queue: mpsc::Sender<Execution>,
    task: JoinHandle<()>,
    /// A client was told that it has ended.
    is_end_known: Rc<Cell<bool>>,
}

struct Driver {
    child: Child,
    requests: Pipe,
    replies: Pipe,
    outputs: Vec<(&'static str, Pipe)>,
    max_output: u64,
}

impl Drop for Driver {
    fn drop(&mut self) {
        signal_group(self.child.id, Signal::SIGKILL);
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Daemon {
    pub(super) fn start_kernel(
        &self,
        language: Language,
        directory: &str,
    ) -> Result<Kernel, Problem> {
        let (program, arguments) = language.command();
        let options = StartOptions {
            account: self.account(None)?,
            environment: &Default::default(),
            directory,
        };
        let mut command = self.command(program, options)?;
        let mut connect = || {
            let (_, outputs) = with_pipes(command.args(arguments), false)?;
            let (requests, replies) = (Pipe::to_program()?, Pipe::from_program()?);
            cofferdam_sys::process::pass_descriptors(
                &mut command,
                vec![(REQUESTS, requests.1), (REPLIES, replies.1)],
            )?;
            Ok((requests.0, replies.0, outputs))
        };
        let (requests, replies, outputs) = connect().map_err(about("cannot open a pipe"))?;
        let child = self.children.spawn(command)?;
        let driver = Driver {
            child,
            requests,
            replies,
            outputs,
            max_output: self.limits.get().output,
        };
        let ((queue, queued), is_end_known) =
            (mpsc::channel(MAX_QUEUED), Rc::<Cell<bool>>::default());
        let task = spawn_local(driver.serve(queued, is_end_known.clone()));
        Ok(Kernel {
            queue,
            task,
            is_end_known,
        })
    }
}

impl Kernel {
    pub fn is_running(&self) -> bool {
        !self.queue.is_closed()
    }

    pub fn has_ended_unseen(&self) -> bool {
        !self.is_running() && !self.is_end_known.get()
    }

    pub fn submit(&self, execution: Execution) -> Result<(), Problem> {
        let full = |_| {
            Problem::invalid(format!(
                "the context has reached its limit of {MAX_QUEUED} waiting requests"
            ))
        };
        self.queue.try_send(execution).map_err(full)
    }
}

/// The response to one request.
struct Client {
    lines: mpsc::Sender<Bytes>,
    /// For each stream, the start of a character that is still to be completed.
    partial: [Vec<u8>; 2],
    length: u64,
}

fn error_line(name: &str, why: &str) -> Value {
    json!({ "type": "error", "name": name, "value": why, "traceback": "" })
}

impl Drop for Execution {
    fn drop(&mut self) {
        // It is emptied once it has been answered. A client that is this far behind sees a short response.
        if !self.request.is_empty() {
            let line = error_line("ContextRestarting", "the context's interpreter has ended");
            _ = self.client.try_send(format!("{line}\n").into());
        }
    }
}

impl Client {
    async fn send(&self, line: Value) {
        // A client may go at any time.
        _ = self.lines.send(format!("{line}\n").into()).await;
    }

    async fn output(&mut self, stream: &str, bytes: Vec<u8>) {
        self.length += bytes.len() as u64;
        let partial = &mut self.partial[usize::from(stream == "stderr")];
        let mut bytes = [std::mem::take(partial), bytes].concat();
        let last = bytes
            .utf8_chunks()
            .last()
            .map_or(0, |chunk| chunk.invalid().len());
        *partial = bytes.split_off(bytes.len() - last);
        if !bytes.is_empty() {
            let now = SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default()
                .as_nanos() as u64;
            self.send(json!({ "type": stream, "text": String::from_utf8_lossy(&bytes), "timestamp": now })).await;
        }
    }
}

impl Driver {
    async fn serve(mut self, mut queued: mpsc::Receiver<Execution>, is_end_known: Rc<Cell<bool>>) {
        for count in 1_u64.. {
            let mut execution = loop {
                tokio::select! {
                    // What comes between two requests has no client, and must not hold up its writer.
                    _ = read_any(&mut self.outputs) => {}
                    _ = &mut self.child.ended => return,
                    Some(execution) = queued.recv() => if !execution.client.is_closed() { break execution },
                }
            };
            let mut client = Client {
                lines: execution.client.clone(),
                partial: Default::default(),
                length: 0,
            };
            client
                .send(json!({ "type": "number_of_executions", "execution_count": count }))
                .await;
            if execution.has_lost_state {
                client.output("stderr", LOST_STATE.into()).await;
            }
            let done = self.execute(&execution.request, &mut client).await;
            execution.request.clear();
            if let Err(why) = done {
                queued.close();
                is_end_known.set(!client.lines.is_closed());
                self.pass_on_output(&mut client).await;
                return client
                    .send(error_line(
                        "ContextEnded",
                        &format!("{why}, so its variables are gone"),
                    ))
                    .await;
            }
        }
    }

    async fn pass_on_output(&self, client: &mut Client) {
        for (stream, pipe) in &self.outputs {
            client.output(stream, pipe.read_waiting()).await;
        }
    }

    /// After an error, the interpreter is of no more use.
    async fn execute(&mut self, request: &[u8], client: &mut Client) -> Result<(), String> {
        // If that fails it has ended, which shows next.
        _ = self.requests.write_all(request).await;
        let (mut reply, mut has_replies) = (Vec::new(), true);
        let (mut repeat, mut deadline) = (None, None);
        loop {
            tokio::select! {
                bytes = self.replies.read(), if has_replies => {
                    has_replies = !bytes.is_empty();
                    client.length += bytes.len() as u64;
                    for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
                        reply.extend(piece);
                        if piece.ends_with(b"\n") {
                            // What it had printed by then comes first.
                            self.pass_on_output(client).await;
                            if reply == b"\n" {
                                return Ok(());
                            }
                            _ = client.lines.send(std::mem::take(&mut reply).into()).await;
                        }
                    }
                }
                (stream, bytes) = read_any(&mut self.outputs) => client.output(stream, bytes).await,
                ended = &mut self.child.ended => {
                    return Err(format!("the interpreter has ended ({})", ended.unwrap_or_default()));
                }
                () = client.lines.closed(), if deadline.is_none() => {
                    signal_group(self.child.id, Signal::SIGINT);
                    repeat = Some(Instant::now() + INTERRUPT_TIMEOUT / 2);
                    deadline = Some(Instant::now() + INTERRUPT_TIMEOUT);
                }
                // A driver ignores an interrupt that comes before it has begun the code.
                () = until(repeat) => {
                    signal_group(self.child.id, Signal::SIGINT);
                    repeat = None;
                }
                () = until(deadline) => return Err("the code could not be interrupted".into()),
            }
            if client.length > self.max_output {
                return Err(format!(
                    "the code has reached the output limit of {}",
                    show_size(self.max_output)
                ));
            } else if reply.len() > MAX_REPLY_BYTES {
                return Err(format!(
                    "a result is longer than the limit of {} MiB",
                    MAX_REPLY_BYTES >> 20
                ));
            }
        }
    }
}
