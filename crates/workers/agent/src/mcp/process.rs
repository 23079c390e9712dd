//! A server's process, which runs in this worker with only its role's grants.

use std::cell::RefCell;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use cofferdam_worker::{Error, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rmcp::RoleClient;
use tokio::time::{Instant, sleep};

use super::lines::Lines;

const MAX_LOG_LINE_BYTES: u64 = 4096;

/// How long a server has to exit after its input has closed, and then after SIGTERM.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
const SIGTERM_TIMEOUT: Duration = Duration::from_millis(500);

/// A process closes its streams a moment before its exit can be seen.
const EXIT_DELAY: Duration = Duration::from_secs(1);

/// Dropping it kills it.
pub struct Process(RefCell<Child>);

impl Drop for Process {
    fn drop(&mut self) {
        // Either fails only if it has been collected.
        _ = self.0.get_mut().kill();
        _ = self.0.get_mut().wait();
    }
}

impl Process {
    pub fn start(command: &[OsString]) -> Result<(Self, Lines<RoleClient>)> {
        let ((its_input, input), (output, its_output), (errors, its_errors)) =
            (io::pipe()?, io::pipe()?, io::pipe()?);
        let child = Command::new(&command[0])
            .args(&command[1..])
            .stdin(its_input)
            .stdout(its_output)
            .stderr(its_errors)
            .spawn()
            .map_err(|error| Error::new(format!("cannot start the server: {error}")))?;
        let process = Self(child.into());
        std::thread::Builder::new().spawn(move || log_lines(errors))?;
        Ok((process, Lines::new(output, input)?))
    }

    /// How it ended, if that is why its streams have closed.
    pub async fn ending(&self) -> Option<String> {
        let status = self.exit_within(EXIT_DELAY).await?;
        Some(format!("the server has ended ({status})"))
    }

    /// Call this once its input has closed.
    pub async fn stop(self) {
        if self.exit_within(EXIT_TIMEOUT).await.is_none() {
            let id = Pid::from_raw(self.0.borrow().id() as i32);
            if kill(id, Signal::SIGTERM).is_ok() {
                self.exit_within(SIGTERM_TIMEOUT).await;
            }
        }
    }

    async fn exit_within(&self, time: Duration) -> Option<ExitStatus> {
        let deadline = Instant::now() + time;
        loop {
            let status = self.0.borrow_mut().try_wait().ok()?;
            if status.is_some() || Instant::now() >= deadline {
                return status;
            }
            sleep(Duration::from_millis(5)).await;
        }
    }
}

fn log_lines(errors: impl Read) {
    let (mut errors, mut line) = (BufReader::new(errors), Vec::new());
    while errors
        .by_ref()
        .take(MAX_LOG_LINE_BYTES)
        .read_until(b'\n', &mut line)
        .is_ok_and(|length| length > 0)
    {
        tracing::info!(
            "{}",
            String::from_utf8_lossy(&std::mem::take(&mut line)).trim_end()
        );
    }
}
