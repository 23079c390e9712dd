//! Asking for the user's next request at their terminal.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};

use cofferdam_protocol::text::printable;
use nix::poll::{PollFd, PollFlags, poll};
use std::os::fd::AsFd;

use crate::{Failure, say};

/// The lines of a paste come closer together than this, and are one request.
const PASTE_MILLISECONDS: u8 = 20;

pub struct Prompt(File);

impl Prompt {
    pub fn open() -> Result<Self, Failure> {
        let terminal = File::options().read(true).write(true).open("/dev/tty");
        let terminal =
            terminal.map_err(|_| "there is no terminal to ask at; give the task as an argument")?;
        say("type a request at each prompt, and Ctrl-D to finish");
        Ok(Self(terminal))
    }

    /// An answer has been on the screen as it came, if standard error is that.
    pub fn show_and_ask(&self, answer: Result<String, String>) -> Option<String> {
        match answer {
            Ok(_) if io::stdout().is_terminal() && io::stderr().is_terminal() => {}
            Ok(text) => _ = crate::print(format!("{}\n", printable(text.trim_end()))).ok()?,
            Err(why) => say(&why),
        }
        self.ask()
    }

    /// Nothing once the user has finished.
    pub fn ask(&self) -> Option<String> {
        let (mut screen, mut keyboard) = (&self.0, BufReader::new(&self.0));
        let mut typed = Vec::new();
        while typed.trim_ascii().is_empty() {
            screen.write_all(b"> ").ok()?;
            if keyboard.read_until(b'\n', &mut typed).ok()? == 0 {
                screen.write_all(b"\n").ok()?;
                return None;
            }
        }
        let mut more = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
        while poll(&mut more, PASTE_MILLISECONDS) == Ok(1) {
            if keyboard.read_until(b'\n', &mut typed).ok()? == 0 {
                break;
            }
        }
        Some(String::from_utf8_lossy(typed.trim_ascii()).into())
    }
}
