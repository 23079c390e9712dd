//! The process in which a function runs. It is sent a line of JSON for each call, and replies with one.

use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};

use cofferdam_policy::Language;
use cofferdam_protocol::confinement::Admission;
use cofferdam_protocol::job::{ForkServerEnds, ScriptTool};
use cofferdam_protocol::setup::describe;
use cofferdam_sys::descriptor::{self, Wait};
use cofferdam_sys::process;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::Deserialize;
use serde_json::{Value, json};

use super::output::Output;

/// Where each bootstrap expects its link.
const LINK: i32 = 3;

const MAX_RESULT_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub enum Trouble {
    /// The function has failed, and can be called again.
    Failed(String),
    Ended(String),
    Killed,
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        Self::Ended(format!("cannot run the function: {}", describe(&error)))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Reply {
    Result(Value),
    Error(String),
}

/// How to hear of its end.
enum Parent {
    This(Child),
    /// The fork server writes its status here.
    ForkServer(PipeReader),
}

pub struct Interpreter {
    link: BufReader<UnixStream>,
    /// Its own, and until it is ready, its fork server's.
    outputs: Vec<Output>,
    parent: Parent,
}

fn command(
    tool: &ScriptTool,
    is_fork_server: bool,
    link: OwnedFd,
    output: OwnedFd,
) -> io::Result<Command> {
    let script = &tool.script;
    let config = json!({
        "name": tool.name,
        "file": script.file.to_string_lossy(),
        "code": Vec::from_iter(script.paths().map(|path| path.to_string_lossy())),
        "module": script.module,
        "search_path": Vec::from_iter(script.search_path.iter().map(|path| path.to_string_lossy())),
        "is_fork_server": is_fork_server,
    });
    let mut command = Command::new(&script.interpreter);
    match script.language {
        // With `-I`, nothing is imported from the working directory, which a role may write.
        Language::Python => command.args(["-IBu", "-Xutf8", "-c", include_str!("bootstrap.py")]),
        Language::JavaScript => {
            command.args(["--input-type=module", "-e", include_str!("bootstrap.mjs")])
        }
    };
    command
        .arg(config.to_string())
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(output);
    process::pass_descriptors(&mut command, vec![(LINK, link)])?;
    Ok(command)
}

pub fn become_fork_server(tool: &ScriptTool, requests: OwnedFd, output: OwnedFd) -> io::Error {
    let attempt = || {
        let mut complaints = File::from(output.try_clone()?);
        let error = command(tool, true, requests, output)?.exec();
        writeln!(
            complaints,
            "cannot run {}: {}",
            tool.script.interpreter,
            describe(&error)
        )?;
        Ok(error)
    };
    attempt().unwrap_or_else(|error: io::Error| error)
}

impl Interpreter {
    /// Returns once it has loaded the tool.
    pub fn start(tool: &ScriptTool) -> Result<Self, Trouble> {
        let ((link, its_link), (output, its_output)) = (UnixStream::pair()?, io::pipe()?);
        let child = command(tool, false, its_link.into(), its_output.into())?.spawn()?;
        Self::ready(link, vec![Output::new(output.into())?], Parent::This(child))
    }

    /// The same, by the fork server. This worker keeps no way to that, since it is about to be given a call.
    pub fn fork(fork_server: ForkServerEnds, admission: Admission) -> Result<Self, Trouble> {
        let ((link, its_link), (output, its_output), (status, its_status)) =
            (UnixStream::pair()?, io::pipe()?, io::pipe()?);
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let environment = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
        let request = json!({
            "namespaces": admission.namespaces.len(),
            "directory": std::env::current_dir()?.to_string_lossy(),
            "environment": Vec::from_iter(environment),
        });
        let own = [
            its_link.into(),
            its_output.into(),
            its_status.into(),
            admission.landlock.0,
        ];
        let others = admission.namespaces.into_iter().chain(admission.cgroups);
        let descriptors: Vec<OwnedFd> = own.into_iter().chain(others.map(|each| each.0)).collect();
        let numbers = Vec::from_iter(descriptors.iter().map(AsRawFd::as_raw_fd));
        // If the fork server has ended, so does the link, and what it has printed says why.
        _ = descriptor::send(
            fork_server.requests.0.as_fd(),
            request.to_string().as_bytes(),
            &numbers,
            Wait::Yes,
        );
        drop((descriptors, fork_server.requests));
        let outputs = vec![
            Output::new(output.into())?,
            Output::new(fork_server.output.0)?,
        ];
        Self::ready(link, outputs, Parent::ForkServer(status))
    }

    fn ready(link: UnixStream, outputs: Vec<Output>, parent: Parent) -> Result<Self, Trouble> {
        let mut interpreter = Self {
            link: BufReader::with_capacity(64 << 10, link),
            outputs,
            parent,
        };
        interpreter.reply()?;
        interpreter.outputs.truncate(1);
        Ok(interpreter)
    }

    pub fn ask(&mut self, request: &Value) -> Result<Value, Trouble> {
        // If it has ended, reading says how.
        _ = self
            .link
            .get_mut()
            .write_all(format!("{request}\n").as_bytes());
        self.reply()
    }

    fn reply(&mut self) -> Result<Value, Trouble> {
        let line = self.read_line();
        self.outputs.iter_mut().for_each(Output::flush);
        let Some(line) = line? else {
            return Err(self.ending());
        };
        match serde_json::from_slice(&line) {
            Ok(Reply::Result(value)) => Ok(value),
            Ok(Reply::Error(why)) => Err(Trouble::Failed(why)),
            Err(error) => Err(Trouble::Failed(format!(
                "its result is not valid JSON: {error}"
            ))),
        }
    }

    /// Nothing if the link closes first.
    fn read_line(&mut self) -> Result<Option<Vec<u8>>, Trouble> {
        let mut line = Vec::new();
        while !line.ends_with(b"\n") {
            if line.len() > MAX_RESULT_BYTES {
                let why = format!(
                    "its result is over the limit of {} MiB",
                    MAX_RESULT_BYTES >> 20
                );
                return Err(Trouble::Ended(why));
            }
            while self.link.buffer().is_empty() && !self.wait()? {}
            let come = self.link.fill_buf().map_or(0, <[u8]>::len);
            if come == 0 {
                return Ok(None);
            }
            (&mut self.link)
                .take(come as u64)
                .read_until(b'\n', &mut line)?;
        }
        Ok(Some(line))
    }

    /// Passes on what it prints, and returns whether the link can be read.
    fn wait(&mut self) -> io::Result<bool> {
        let outputs = self.outputs.iter().filter_map(Output::descriptor);
        let sources = [self.link.get_ref().as_fd()].into_iter().chain(outputs);
        let mut sources =
            Vec::from_iter(sources.map(|source| PollFd::new(source, PollFlags::POLLIN)));
        poll(&mut sources, PollTimeout::NONE)?;
        let has_reply = sources[0].any() == Some(true);
        self.outputs.iter_mut().for_each(Output::pass_on);
        Ok(has_reply)
    }

    fn ending(&mut self) -> Trouble {
        let status = match &mut self.parent {
            Parent::This(child) => child.wait().ok(),
            Parent::ForkServer(pipe) => {
                let told = io::read_to_string(pipe.take(16)).unwrap_or_default();
                told.parse().ok().map(ExitStatus::from_raw)
            }
        };
        if status.and_then(|status| status.signal()) == Some(nix::libc::SIGKILL) {
            return Trouble::Killed;
        }
        self.outputs.iter_mut().for_each(Output::flush);
        let how = status
            .map(|status| format!(" ({status})"))
            .unwrap_or_default();
        let printed = self.outputs.iter().find(|output| !output.last.is_empty());
        let last = printed
            .map(|output| format!(": {}", output.last))
            .unwrap_or_default();
        Trouble::Ended(format!(
            "its interpreter has ended with no result{how}{last}"
        ))
    }
}
