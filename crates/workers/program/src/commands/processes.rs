//! A sandbox's commands. Output is read only as the application asks for it, so none piles up here.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind, Write as _};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use cofferdam_protocol::command::{Clue, Status, TIMED_OUT};
use cofferdam_protocol::worker::ProgramRequest;
use cofferdam_sdk::sandbox::{
    Data, Exit, InProcess, Kill, MAX_DATA_BYTES, Output, Ran, Run, Spawn, Spawned, Write,
};
use cofferdam_sdk::{Denial, Failure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Mutex, SetOnce};
use tokio::task::spawn_local;

use super::Sandbox;
use crate::init::not_started;

const USUAL_MAX_OUTPUT: u64 = 16 << 20;
const PIECE_BYTES: usize = 64 << 10;
const STDERR_TAIL_BYTES: usize = 8 << 10;
const MAX_DENIALS: usize = 100;

/// What a command has left in the background may write for ever. This is enough to empty the largest pipes.
const PIECES_AFTER_EXIT: u32 = 32;

/// A command counts until its exit has been read.
const MAX_PROCESSES: usize = 1000;

#[derive(Default)]
pub struct Processes {
    all: RefCell<HashMap<u64, Rc<Process>>>,
    started: Cell<u64>,
}

struct Process {
    /// Nothing if it could not be started.
    group: Option<Pid>,
    input: Mutex<Option<Sender>>,
    outputs: Mutex<Outputs>,
    code: SetOnce<u8>,
    has_timed_out: Cell<bool>,
    denials: RefCell<Vec<Denial>>,
}

struct Outputs {
    /// Standard output and standard error, until each has ended.
    pipes: [Option<Receiver>; 2],
    stderr_tail: VecDeque<u8>,
    pieces_after_exit: u32,
}

impl Processes {
    /// Collects every child, orphans too. Returns only if it cannot.
    pub async fn reap(&self) -> io::Error {
        let mut child_changed = match signal(SignalKind::child()) {
            Ok(signals) => signals,
            Err(error) => return error,
        };
        loop {
            while let Some((child, status)) = cofferdam_sys::process::reap() {
                let all = self.all.borrow();
                let ended = all.values().filter(|_| status.stopped_signal().is_none());
                for process in ended.filter(|process| process.group == Some(child)) {
                    // It is set already if the id has come round again.
                    _ = process.code.set(Status::from(status).code());
                }
            }
            child_changed.recv().await;
        }
    }

    fn get(&self, number: u64) -> Result<Rc<Process>, Failure> {
        let found = self.all.borrow().get(&number).cloned();
        found.ok_or_else(|| Failure::invalid("that command has ended"))
    }
}

impl Process {
    fn start(spawn: &Spawn) -> Result<Self, Failure> {
        let Some((name, arguments)) = spawn.command.split_first() else {
            return Err(Failure::invalid("the command is empty"));
        };
        let mut command = Command::new(name);
        if let Some(directory) = &spawn.cwd {
            // Or its failure would pass for the program's.
            Path::new(directory).join(".").metadata().map_err(|error| {
                let failure = Failure::from(error);
                let message = format!("cannot change to {directory:?}: {}", failure.message);
                Failure { message, ..failure }
            })?;
            command.current_dir(directory);
        }
        let ((its_input, input), (output, its_output), (errors, mut its_errors)) =
            (io::pipe()?, io::pipe()?, io::pipe()?);
        command
            .args(arguments)
            .envs(&spawn.env)
            .process_group(0)
            .stdin(its_input)
            .stdout(its_output)
            .stderr(its_errors.try_clone()?);
        let (group, code) = match command.spawn() {
            Ok(child) => (Some(Pid::from_raw(child.id() as i32)), None),
            Err(error) => {
                let (code, complaint) = not_started(name.as_ref(), &error);
                let complaint = cofferdam_protocol::text::shortened(&complaint, 4000);
                writeln!(its_errors, "{complaint}")?;
                (None, Some(code))
            }
        };
        let [output, errors] = [output, errors].map(|pipe| Receiver::from_owned_fd(pipe.into()));
        Ok(Self {
            group,
            input: Mutex::new(Some(Sender::from_owned_fd(input.into())?)),
            outputs: Mutex::new(Outputs {
                pipes: [Some(output?), Some(errors?)],
                stderr_tail: VecDeque::new(),
                pieces_after_exit: 0,
            }),
            code: SetOnce::new_with(code),
            has_timed_out: Cell::new(false),
            denials: RefCell::default(),
        })
    }

    fn signal(&self, signal: Signal) {
        // It fails only if the whole group has ended.
        _ = self.group.map(|group| killpg(group, signal));
    }

    async fn limit_time(self: Rc<Self>, time: Duration) {
        if tokio::time::timeout(time, self.code.wait()).await.is_err() {
            self.has_timed_out.set(true);
            self.signal(Signal::SIGKILL);
            // It may have left its group.
            _ = self
                .group
                .map(|own| nix::sys::signal::kill(own, Signal::SIGKILL));
        }
    }

    /// Without `data`, closes its input.
    async fn write(&self, data: Option<Data>) -> io::Result<()> {
        let mut input = self.input.lock().await;
        match (data, input.as_mut()) {
            (Some(data), Some(pipe)) => pipe.write_all(&data.0).await,
            (Some(_), None) => Err(nix::errno::Errno::EPIPE.into()),
            (None, _) => {
                *input = None;
                Ok(())
            }
        }
    }

    /// The next piece of its output, or nothing once it has ended and all is read.
    async fn next_piece(&self, outputs: &mut Outputs) -> Option<Output> {
        loop {
            let has_ended = self.code.initialized();
            outputs.pieces_after_exit += u32::from(has_ended);
            if outputs.pieces_after_exit > PIECES_AFTER_EXIT {
                return None;
            }
            let [stdout, stderr] = outputs.pipes.each_mut().map(take_piece);
            if !(stdout.is_empty() && stderr.is_empty()) {
                keep_end(&mut outputs.stderr_tail, &stderr, STDERR_TAIL_BYTES);
                return Some(Output {
                    stdout: Data(stdout),
                    stderr: Data(stderr),
                    exit: None,
                });
            } else if has_ended {
                return None;
            }
            let [stdout, stderr] = outputs.pipes.each_ref().map(readable);
            tokio::select! { () = stdout => {}, () = stderr => {}, _ = self.code.wait() => {} }
        }
    }

    fn add_denials(&self, more: impl IntoIterator<Item = cofferdam_policy::Denial>) {
        let mut denials = self.denials.borrow_mut();
        for denial in more.into_iter().map(Denial::from) {
            if denials.len() < MAX_DENIALS && !denials.contains(&denial) {
                denials.push(denial);
            }
        }
    }
}

/// What is in `pipe` now, even if the event loop has yet to notice it.
fn take_piece(pipe: &mut Option<Receiver>) -> Vec<u8> {
    let Some(open) = pipe else {
        return Vec::new();
    };
    let mut piece = vec![0; PIECE_BYTES];
    // This clears the loop's readiness if there is nothing.
    let read = open
        .try_read(&mut piece)
        .or_else(|_| Ok(nix::unistd::read(&*open, &mut piece)?));
    match read {
        Ok(length @ 1..) => piece.truncate(length),
        Err::<_, io::Error>(error) if error.kind() == ErrorKind::WouldBlock => piece.clear(),
        _ => (*pipe, piece) = (None, Vec::new()),
    }
    piece
}

async fn readable(pipe: &Option<Receiver>) {
    match pipe {
        // The next read meets any error.
        Some(pipe) => _ = pipe.readable().await,
        None => std::future::pending().await,
    }
}

/// Returns whether any was dropped.
fn keep_end(kept: &mut VecDeque<u8>, more: &[u8], most: usize) -> bool {
    kept.extend(more);
    kept.drain(..kept.len().saturating_sub(most)).len() > 0
}

/// Ends a command whose `run` is cancelled.
struct Running<'a>(&'a Sandbox, u64);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if let Some(process) = self.0.processes.all.borrow_mut().remove(&self.1) {
            process.signal(Signal::SIGKILL);
        }
    }
}

impl Sandbox {
    pub async fn spawn(&self, spawn: Spawn) -> Result<Spawned, Failure> {
        let time = spawn.timeout.map(Duration::try_from_secs_f64).transpose();
        let time = time.map_err(|error| Failure::invalid(format!("the time-out: {error}")))?;
        // What was denied until now is none of this command's.
        self.share_denials().await;
        let Processes { all, started } = &self.processes;
        if all.borrow().len() >= MAX_PROCESSES {
            let why =
                format!("the sandbox has {MAX_PROCESSES} commands that have not been waited for");
            return Err(Failure::failed(why));
        }
        let process = Rc::new(Process::start(&spawn)?);
        time.map(|time| spawn_local(process.clone().limit_time(time)));
        started.update(|count| count + 1);
        all.borrow_mut().insert(started.get(), process);
        Ok(Spawned {
            process: started.get(),
        })
    }

    pub async fn run(&self, run: Run) -> Result<Ran, Failure> {
        let most = run
            .max_output
            .unwrap_or(USUAL_MAX_OUTPUT)
            .min(MAX_DATA_BYTES / 2) as usize;
        let Spawned { process: number } = self.spawn(run.spawn).await?;
        let (_running, process) = (Running(self, number), self.processes.get(number)?);
        let feeding = async {
            // A program need not read its input.
            _ = process.write(run.input).await;
            _ = process.write(None).await;
            std::future::pending().await
        };
        let collecting = async {
            let (mut stdout, mut stderr, mut truncated) = (VecDeque::new(), VecDeque::new(), false);
            loop {
                let output = self.read(InProcess { process: number }).await?;
                truncated |= keep_end(&mut stdout, &output.stdout.0, most);
                truncated |= keep_end(&mut stderr, &output.stderr.0, most);
                if let Some(exit) = output.exit {
                    return Ok(Ran {
                        exit,
                        stdout: Data(stdout.into()),
                        stderr: Data(stderr.into()),
                        truncated,
                    });
                }
                // Or a command that writes without pause would keep its own time-out from coming.
                tokio::task::yield_now().await;
            }
        };
        tokio::select! { ran = collecting => ran, never = feeding => never }
    }

    pub async fn read(&self, InProcess { process: number }: InProcess) -> Result<Output, Failure> {
        let process = self.processes.get(number)?;
        let mut outputs = process.outputs.lock().await;
        if let Some(output) = process.next_piece(&mut outputs).await {
            return Ok(output);
        }
        let (code, timed_out) = (*process.code.wait().await, process.has_timed_out.get());
        self.share_denials().await;
        if code != 0 && !outputs.stderr_tail.is_empty() {
            let clue = Clue::Stderr(outputs.stderr_tail.clone().into());
            process.add_denials(
                self.ask(|reply_to| ProgramRequest::Withheld(clue, reply_to))
                    .await,
            );
        }
        self.processes.all.borrow_mut().remove(&number);
        // So that a server which it has left in the background does not die of writing its log.
        for mut pipe in outputs.pipes.iter_mut().filter_map(Option::take) {
            spawn_local(async move { tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await });
        }
        let exit = Exit {
            code: if timed_out { TIMED_OUT } else { code },
            timed_out,
            denials: process.denials.take(),
        };
        Ok(Output {
            exit: Some(exit),
            ..Output::default()
        })
    }

    pub async fn write(&self, Write { process, data }: Write) -> Result<(), Failure> {
        Ok(self.processes.get(process)?.write(data).await?)
    }

    pub fn kill(&self, Kill { process, signal }: Kill) -> Result<(), Failure> {
        let signal =
            Signal::try_from(signal).map_err(|_| Failure::invalid("there is no such signal"))?;
        // One that has ended needs none.
        self.processes
            .get(process)
            .iter()
            .for_each(|process| process.signal(signal));
        Ok(())
    }

    /// The broker cannot tell commands apart, so each denial goes to all that are running.
    async fn share_denials(&self) {
        let denials = self.ask(ProgramRequest::Denials).await;
        for process in self.processes.all.borrow().values() {
            process.add_denials(denials.iter().cloned());
        }
    }
}
