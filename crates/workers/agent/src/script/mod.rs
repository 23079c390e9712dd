//! The worker of a tool that is a function in Python or JavaScript.
//!
//! This is its process 1, and speaks to the broker. The function runs beside it, in an interpreter
//! that it starts or in a child of the role's fork server, with the same rights.

mod interpreter;
mod output;

use std::io;
use std::os::fd::OwnedFd;

use cofferdam_ipc::{Blob, Channel, Fd};
use cofferdam_protocol::command::Status;
use cofferdam_protocol::confinement::Admission;
use cofferdam_protocol::job::{ForkServerEnds, ScriptTool};
use cofferdam_protocol::worker::{ToolCommand, ToolOutput, ToolRequest};
use cofferdam_worker::{Error, Result};
use nix::libc::SIGKILL;
use serde_json::json;

use self::interpreter::{Interpreter, Trouble};
use crate::service::brief_refusal;

/// Becomes the fork server of `tool`, which takes its workers' `requests`. Returns only if it cannot.
pub fn become_fork_server(tool: &ScriptTool, requests: OwnedFd, output: Fd) -> io::Error {
    interpreter::become_fork_server(tool, requests, output.0)
}

/// The worker's whole life. The broker ends it, after one call or after many.
pub(crate) fn serve(
    broker: OwnedFd,
    tool: &ScriptTool,
    fork_server: Option<(ForkServerEnds, Admission)>,
) -> io::Result<()> {
    let broker = Channel::<ToolRequest, ToolCommand>::from(broker);
    let ToolCommand::Load = broker.receive()? else {
        return Ok(());
    };
    let mut loaded = match fork_server {
        Some((ends, admission)) => Interpreter::fork(ends, admission),
        None => Interpreter::start(tool),
    };
    loop {
        let request = match broker.receive()? {
            ToolCommand::Describe => Ok(json!({})),
            ToolCommand::Call(arguments) => cofferdam_worker::json::parse(&arguments)
                .map(|arguments| json!({ "arguments": arguments })),
            _ => return Ok(()),
        };
        let result = match (&mut loaded, request) {
            (Ok(interpreter), Ok(request)) => interpreter.ask(&request),
            (Err(trouble), _) => Err(trouble.clone()),
            (_, Err(why)) => Err(Trouble::Failed(why.to_string())),
        };
        let is_over = loaded.is_err() || matches!(result, Err(Trouble::Ended(_)));
        let output: Result<ToolOutput> = match result {
            Ok(value) => Blob::new(value.to_string().as_bytes())
                .map(ToolOutput::new)
                .map_err(Error::from),
            // Most likely for its memory, and then the broker says so once this has ended too.
            Err(Trouble::Killed) => {
                cofferdam_sys::process::exit(Status::Signal(SIGKILL as u8).code())
            }
            Err(Trouble::Failed(why) | Trouble::Ended(why)) => Err(Error::new(why)),
        };
        broker.send(&ToolRequest::Finish(output.map_err(brief_refusal)))?;
        if is_over {
            return Ok(());
        }
    }
}
