//! The tool `shell`.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::process::{Command, Stdio};

use cofferdam_protocol::command::Status;
use cofferdam_worker::Result;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;
use schemars::JsonSchema;
use serde::Deserialize;

use super::MAX_RESULT_BYTES;
use crate::ToolContext;

/// How much is kept of each end of the output.
const END_BYTES: usize = MAX_RESULT_BYTES / 2 - 200;

/// Run a shell command in the working directory, and get its output. Nothing but files in the
/// working directory lasts from one call to the next.
#[derive(Deserialize, JsonSchema)]
pub struct Shell {
    /// The command line.
    command: String,
}

pub async fn shell(_: ToolContext, Shell { command }: Shell) -> Result<String> {
    let (mut output, writer) = io::pipe()?;
    let program = if std::path::Path::new("/bin/bash").exists() {
        "/bin/bash"
    } else {
        "/bin/sh"
    };
    let mut child = Command::new(program)
        .args(["-c", &command])
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()?;
    let ended = cofferdam_sys::process::pidfd(Pid::from_raw(child.id() as i32))?;

    let (mut kept, mut piece, mut last_reads) = (Ends::default(), vec![0; 64 << 10], 32);
    // Something left in the background may hold the pipe open, and write to it for ever.
    while last_reads > 0 {
        let mut both =
            [output.as_fd(), ended.as_fd()].map(|source| PollFd::new(source, PollFlags::POLLIN));
        poll(&mut both, PollTimeout::NONE)?;
        let [has_output, has_ended] = both.map(|source| source.any() == Some(true));
        last_reads -= i32::from(has_ended);
        match if has_output {
            output.read(&mut piece)?
        } else {
            0
        } {
            0 => break,
            length => kept.add(&piece[..length]),
        }
    }
    let text = kept.into_text();
    Ok(match Status::from(child.wait()?).code() {
        0 if text.is_empty() => "[no output]".into(),
        0 => text,
        code => format!("{text}\n[exit code {code}]").trim_start().into(),
    })
}

#[derive(Default)]
struct Ends {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: usize,
}

impl Ends {
    fn add(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(END_BYTES - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        self.dropped += self
            .tail
            .drain(..self.tail.len().saturating_sub(END_BYTES))
            .len();
    }

    fn into_text(mut self) -> String {
        if self.dropped > 0 {
            self.head.extend(
                format!(
                    "\n[the output was truncated: {} bytes are cut here]\n",
                    self.dropped
                )
                .bytes(),
            );
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).into()
    }
}
