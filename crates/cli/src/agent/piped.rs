//! Input that is piped to `cofferdam agent`.

use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, poll};

use crate::{Failure, cannot, say};

const MAX_BYTES: u64 = 16 << 20;

/// A program that starts this one may leave it a pipe that nobody writes to or closes.
const FIRST_BYTE_MILLISECONDS: u16 = 3000;

/// All of it, unless there is none. With `waits`, it may take any time to start.
pub fn read(waits: bool) -> Result<Option<String>, Failure> {
    let input = io::stdin();
    if input.is_terminal() && !waits {
        return Ok(None);
    }
    let mut ready = [PollFd::new(input.as_fd(), PollFlags::POLLIN)];
    if !waits && poll(&mut ready, FIRST_BYTE_MILLISECONDS) == Ok(0) {
        say(
            "warning: no input came within 3 s, so the agent has none\n  to wait for it: --stdin\n  to go on at once: < /dev/null",
        );
        return Ok(None);
    }
    let mut bytes = Vec::new();
    let read = input.lock().take(MAX_BYTES + 1).read_to_end(&mut bytes);
    if read.map_err(cannot("read the input"))? as u64 > MAX_BYTES {
        return Err(format!("the input is over the limit of {} MiB", MAX_BYTES >> 20).into());
    }
    if bytes.contains(&0) {
        let cure = "convert it with `cofferdam parse -`, or name its file in the task";
        return Err(format!("the input is not UTF-8 text; {cure}").into());
    }
    let text = String::from_utf8_lossy(&bytes);
    Ok((!text.trim().is_empty()).then(|| text.into()))
}
