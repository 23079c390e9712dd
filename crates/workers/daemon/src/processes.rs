//! The commands and terminals that clients have started.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::rc::Rc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use cofferdam_policy::units::show_size;
use cofferdam_sys::terminal;
use cofferdam_web::{Problem, parse_json};
use futures_util::stream::{self, StreamExt};
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc};
use tokio::task::spawn_local;
use tokio::time::Instant;

use crate::account::Account;
use crate::children::{Child, StartOptions, signal_group};
use crate::pipe::{Pipe, read_any};
use crate::rpc::{Inbox, Messages, until};
use crate::{Daemon, about};

/// For this long, a client that connects again still hears how a process has ended.
const KEPT_AFTER_END: Duration = Duration::from_secs(30);
/// A program waits while a client has this many pieces of its output still to read.
const MAX_UNREAD: usize = 4;

#[derive(Default)]
pub struct Processes(RefCell<BTreeMap<i32, Rc<Process>>>);

struct Process {
    id: Pid,
    config: Config,
    tag: Option<String>,
    has_terminal: bool,
    /// Its standard input, or its terminal, while that is open.
    input: RefCell<Option<Rc<Pipe>>>,
    /// Keeps two clients' input from mingling.
    turn: Mutex<()>,
    clients: RefCell<Vec<mpsc::Sender<Value>>>,
    end: OnceCell<Value>,
}

/// Each with the name of its field in an event.
type Outputs = Vec<(&'static str, Pipe)>;

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Config {
    cmd: String,
    args: Vec<String>,
    envs: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cwd: Option<String>,
}

#[derive(Deserialize)]
pub struct Start {
    process: Config,
    pty: Option<Terminal>,
    tag: Option<String>,
    stdin: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Terminal {
    size: Size,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Size {
    cols: u16,
    rows: u16,
}

/// Any other call about a process.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Call {
    process: Selector,
    input: BTreeMap<String, String>,
    signal: Value,
    pty: Option<Terminal>,
}

#[derive(Default, Deserialize)]
struct Selector {
    pid: Option<i64>,
    tag: Option<String>,
}

impl Daemon {
    /// At `deadline` it is killed, whether or not its client has stayed.
    pub fn start_process(
        self: &Rc<Self>,
        account: Account,
        start: Start,
        deadline: Option<Instant>,
    ) -> Result<Messages, Problem> {
        let Start {
            process: config,
            pty,
            tag,
            stdin,
        } = start;
        let directory = config.cwd.as_deref().unwrap_or_default();
        let mut command = self.command(
            &config.cmd,
            StartOptions {
                account,
                environment: &config.envs,
                directory,
            },
        )?;
        command.args(&config.args);
        let streams = match &pty {
            Some(pty) => with_terminal(&mut command, &pty.size),
            None => with_pipes(&mut command, stdin.unwrap_or(true)),
        };
        let (input, outputs) = streams.map_err(about("cannot open the command's streams"))?;
        let child = self.children.spawn(command)?;
        let process = Rc::new(Process {
            id: child.id,
            config,
            tag,
            has_terminal: pty.is_some(),
            input: RefCell::new(input.map(Rc::new)),
            turn: Mutex::default(),
            clients: RefCell::default(),
            end: OnceCell::new(),
        });
        let (daemon, messages, id) = (self.clone(), process.follow(), child.id.as_raw());
        self.processes.0.borrow_mut().insert(id, process.clone());
        spawn_local(async move {
            let end = daemon.relay(&process, child, outputs, deadline).await;
            process.input.take();
            let end = process.end.get_or_init(|| json!({ "end": end }));
            process.tell(end.clone()).await;
            process.clients.take();
            tokio::time::sleep(KEPT_AFTER_END).await;
            let mut all = daemon.processes.0.borrow_mut();
            all.extract_if(id..=id, |_, other| Rc::ptr_eq(other, &process))
                .for_each(drop);
        });
        Ok(messages)
    }

    /// Passes on the output, and returns how the process has ended.
    async fn relay(
        &self,
        process: &Process,
        mut child: Child,
        mut outputs: Outputs,
        deadline: Option<Instant>,
    ) -> Value {
        let (most, mut length, mut status) = (self.limits.get().output, 0, None::<ExitStatus>);
        let data =
            |name: &str, bytes: Vec<u8>| json!({ "data": { name: BASE64_STANDARD.encode(bytes) } });
        // As in E2B, a command is over once all that it has started have closed its output too.
        let is_cut_off = |status: ExitStatus| process.has_terminal || status.signal().is_some();
        let relaying = async {
            while !status.is_some_and(|status| outputs.is_empty() || is_cut_off(status)) {
                tokio::select! {
                    (name, bytes) = read_any(&mut outputs) => {
                        length += bytes.len() as u64;
                        if length > most {
                            return Err(format!("the command has reached the output limit of {}", show_size(most)));
                        } else if !bytes.is_empty() {
                            process.tell(data(name, bytes)).await;
                        }
                    }
                    ended = &mut child.ended, if status.is_none() => status = Some(ended.unwrap_or_default()),
                }
            }
            for (name, bytes) in Vec::from_iter(
                outputs
                    .iter()
                    .map(|(name, pipe)| (*name, pipe.read_waiting())),
            ) {
                if !bytes.is_empty() {
                    process.tell(data(name, bytes)).await;
                }
            }
            Ok(status.unwrap_or_default())
        };
        let relayed = tokio::select! {
            relayed = relaying => relayed,
            () = until(deadline) => Err("the command has run out of time".into()),
        };
        let (code, why) = match relayed {
            Ok(status) if status.signal().is_some() && self.is_disk_full.get() => (
                None,
                "the sandbox has reached its limit on disk space".into(),
            ),
            Ok(status) => (status.code(), status.to_string()),
            Err(why) => {
                signal_group(process.id, Signal::SIGKILL);
                (None, why)
            }
        };
        let mut end =
            json!({ "exitCode": code.unwrap_or(-1), "exited": code.is_some(), "status": why });
        if code != Some(0) {
            end["error"] = why.into();
        }
        end
    }
}

fn with_terminal(command: &mut Command, size: &Size) -> io::Result<(Option<Pipe>, Outputs)> {
    let (master, inner) = terminal::open()?;
    terminal::resize(&master, [size.rows, size.cols, 0, 0])?;
    command
        .stdin(inner.try_clone()?)
        .stdout(inner.try_clone()?)
        .stderr(inner);
    Ok((
        Some(Pipe::new(master.try_clone()?)?),
        vec![("pty", Pipe::new(master)?)],
    ))
}

pub fn with_pipes(command: &mut Command, has_input: bool) -> io::Result<(Option<Pipe>, Outputs)> {
    let (input, programs) = has_input.then(Pipe::to_program).transpose()?.unzip();
    let (output, errors) = (Pipe::from_program()?, Pipe::from_program()?);
    command
        .stdin(programs.map_or(Stdio::null(), Stdio::from))
        .stdout(output.1)
        .stderr(errors.1);
    Ok((input, vec![("stdout", output.0), ("stderr", errors.0)]))
}

impl Process {
    /// Its events from now on.
    fn follow(&self) -> Messages {
        let (client, mut events) = mpsc::channel(MAX_UNREAD);
        let mut first = vec![json!({ "start": { "pid": self.id.as_raw() } })];
        match self.end.get() {
            Some(end) => first.push(end.clone()),
            None => {
                let mut clients = self.clients.borrow_mut();
                clients.retain(|client| !client.is_closed());
                clients.push(client);
            }
        }
        let events =
            stream::iter(first).chain(stream::poll_fn(move |context| events.poll_recv(context)));
        events
            .map(|event| Ok(json!({ "event": event })))
            .boxed_local()
    }

    async fn tell(&self, event: Value) {
        let clients = self.clients.borrow().clone();
        for client in clients {
            // A client may go at any time.
            _ = client.send(event.clone()).await;
        }
    }

    async fn write(&self, input: &BTreeMap<String, String>) -> Result<(), Problem> {
        let field = if self.has_terminal { "pty" } else { "stdin" };
        let wrong = || {
            Problem::invalid(format!(
                "this process takes its input as `{field}`, in Base64"
            ))
        };
        let bytes = input
            .get(field)
            .and_then(|text| BASE64_STANDARD.decode(text).ok())
            .ok_or_else(wrong)?;
        let _turn = self.turn.lock().await;
        let closed = || {
            Problem::new(
                412,
                "stdin is not enabled or is closed; start the command with stdin=True",
            )
        };
        let pipe = self.input.borrow().clone().ok_or_else(closed)?;
        pipe.write_all(&bytes)
            .await
            .map_err(about("cannot write to the process"))
    }
}

impl Processes {
    /// The newest that `selector` names, which may have ended.
    fn find(&self, selector: &Selector) -> Result<Rc<Process>, Problem> {
        let is_named = |process: &&Rc<Process>| match selector.pid {
            Some(id) => id == i64::from(process.id.as_raw()),
            None => selector.tag.is_some() && process.tag == selector.tag,
        };
        let found = self.0.borrow().values().rfind(is_named).cloned();
        found.ok_or_else(|| selector.not_found())
    }

    fn running(&self, selector: &Selector) -> Result<Rc<Process>, Problem> {
        let process = self.find(selector)?;
        process
            .end
            .get()
            .is_none()
            .then_some(process)
            .ok_or_else(|| selector.not_found())
    }

    pub fn list(&self) -> Value {
        let describe = |process: &Rc<Process>| {
            let mut described = json!({ "config": process.config, "pid": process.id.as_raw() });
            if let Some(tag) = &process.tag {
                described["tag"] = tag.as_str().into();
            }
            described
        };
        let all = self.0.borrow();
        let running = all.values().filter(|process| process.end.get().is_none());
        json!({ "processes": Vec::from_iter(running.map(describe)) })
    }

    pub fn connect(&self, call: Call) -> Result<Messages, Problem> {
        Ok(self.find(&call.process)?.follow())
    }

    pub async fn send_input(&self, call: Call) -> Result<Value, Problem> {
        self.running(&call.process)?
            .write(&call.input)
            .await
            .map(|()| json!({}))
    }

    pub async fn stream_input(&self, mut inbox: Inbox) -> Result<Messages, Problem> {
        let mut process = None;
        while let Some(message) = inbox.next().await? {
            let message: BTreeMap<String, Call> = parse_json(&message)?;
            if let Some(start) = message.get("start") {
                process = Some(self.running(&start.process)?);
            } else if let Some(data) = message.get("data") {
                let process = process
                    .as_ref()
                    .ok_or(Problem::invalid("the stream names no process"))?;
                process.write(&data.input).await?;
            }
        }
        Ok(stream::iter([Ok(json!({}))]).boxed_local())
    }

    pub async fn close_input(&self, call: Call) -> Result<Value, Problem> {
        let process = self.running(&call.process)?;
        if process.has_terminal {
            return Err(Problem::invalid(
                "a terminal's input cannot be closed; send Ctrl-D",
            ));
        }
        let _turn = process.turn.lock().await;
        process.input.take();
        Ok(json!({}))
    }

    pub fn signal(&self, call: Call) -> Result<Value, Problem> {
        let by_name = call
            .signal
            .as_str()
            .and_then(|name| name.strip_prefix("SIGNAL_")?.parse().ok());
        let by_number = call
            .signal
            .as_i64()
            .and_then(|number| Signal::try_from(i32::try_from(number).ok()?).ok());
        let signal = by_name
            .or(by_number)
            .ok_or_else(|| Problem::invalid(format!("{} is not a signal", call.signal)))?;
        signal_group(self.running(&call.process)?.id, signal);
        Ok(json!({}))
    }

    pub fn resize(&self, call: Call) -> Result<Value, Problem> {
        let process = self.running(&call.process)?;
        let master = process
            .input
            .borrow()
            .clone()
            .filter(|_| process.has_terminal);
        if let Some(Terminal { size }) = call.pty {
            let master = master.ok_or(Problem::invalid("the process has no terminal"))?;
            terminal::resize(&*master, [size.rows, size.cols, 0, 0])
                .map_err(about("cannot resize the terminal"))?;
        }
        Ok(json!({}))
    }
}

impl Selector {
    fn not_found(&self) -> Problem {
        let name = self.pid.map_or(
            format!("tag {}", self.tag.as_deref().unwrap_or_default()),
            |id| format!("pid {id}"),
        );
        Problem::new(404, format!("process with {name} not found"))
    }
}
