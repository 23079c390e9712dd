//! Passing what the user types to the worker's terminal.
//!
//! What is taken from a terminal cannot be put back. So while the worker's terminal is in the mode
//! that it started in, the user's stays as it is, and a line is taken only when a program waits for
//! one. The rest is left for the user's shell. Once the worker changes the mode, it gets every key.

use std::collections::VecDeque;
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread::JoinHandle;

use cofferdam_sys::terminal::unread_bytes;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::SpecialCharacterIndices::{VEOF, VINTR};
use nix::sys::termios::{LocalFlags, SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use nix::unistd::{read, write};

use crate::termination;

/// The most that a terminal holds of one line.
const LINE_BYTES: usize = 4096;

pub struct Keyboard {
    users: OwnedFd,
    master: OwnedFd,
    first_mode: Termios,
    state: State,
    /// The worker has wanted single keys, and is from then on taken to want them.
    wants_keys: bool,
    /// What the worker's terminal is about to echo, though the user's has shown it already.
    echo: VecDeque<u8>,
    /// How much was waiting at the last look.
    waiting: usize,
}

enum State {
    Released,
    Lines,
    /// The user's terminal is raw, and a thread copies keys until `stop` is closed.
    Keys {
        usual: Termios,
        stop: PipeWriter,
        thread: JoinHandle<()>,
    },
}

impl Keyboard {
    pub fn new(users: OwnedFd, master: OwnedFd) -> io::Result<Self> {
        Ok(Self {
            first_mode: tcgetattr(&master)?,
            users,
            master,
            state: State::Released,
            wants_keys: false,
            echo: VecDeque::new(),
            waiting: 0,
        })
    }

    pub fn is_engaged(&self) -> bool {
        !matches!(self.state, State::Released)
    }

    pub fn is_raw(&self) -> bool {
        matches!(self.state, State::Keys { .. })
    }

    fn passes_lines(&self) -> bool {
        matches!(self.state, State::Lines)
    }

    /// Starts passing input on. With `wants_keys`, it is not held back line by line.
    pub fn engage(&mut self, wants_keys: bool) -> io::Result<()> {
        if !self.is_engaged() {
            let mode = tcgetattr(&self.users)?;
            self.wants_keys |= wants_keys || !mode.local_flags.contains(LocalFlags::ICANON);
            self.state = State::Lines;
        }
        self.follow_mode()
    }

    /// Goes over from lines to keys if the worker has changed its terminal's mode.
    pub fn follow_mode(&mut self) -> io::Result<()> {
        if !self.passes_lines() {
            return Ok(());
        }
        self.wants_keys |= tcgetattr(&self.master)? != self.first_mode;
        if !self.wants_keys {
            return Ok(());
        }
        let (users, master) = (self.users.try_clone()?, self.master.try_clone()?);
        let ((stopped, stop), usual) = (io::pipe()?, tcgetattr(&users)?);
        let (mut raw, interrupt) = (usual.clone(), usual.control_chars[VINTR as usize]);
        cfmakeraw(&mut raw);
        tcsetattr(&users, SetArg::TCSANOW, &raw)?;
        let thread = std::thread::spawn(move || {
            // It ends with an error when it is told to stop, or when either terminal has gone.
            _ = copy_keys(users.as_fd(), master.as_fd(), stopped.as_fd(), interrupt)
        });
        self.state = State::Keys {
            usual,
            stop,
            thread,
        };
        Ok(())
    }

    /// Whether a line, or the end of input, is there to be passed on.
    pub fn has_line(&self) -> bool {
        let mut users = [PollFd::new(self.users.as_fd(), PollFlags::POLLIN)];
        self.passes_lines() && poll(&mut users, PollTimeout::ZERO) == Ok(1)
    }

    /// An empty line hands over all that was typed. A program that only glances at its input now
    /// and then is never seen to wait, and could otherwise not be reached.
    pub fn pass_all_after_empty_line(&mut self) {
        let now = unread_bytes(&self.users).unwrap_or_default();
        if now == std::mem::replace(&mut self.waiting, now) + 1 {
            while unread_bytes(&self.users).is_ok_and(|bytes| bytes > 0) && self.pass_line() {}
        }
    }

    /// Returns whether there was one.
    pub fn pass_line(&mut self) -> bool {
        let mut line = vec![0; LINE_BYTES];
        let Some(Ok(length)) = self.has_line().then(|| read(&self.users, &mut line)) else {
            return false;
        };
        line.truncate(length);
        self.waiting = self.waiting.saturating_sub(length);
        if self.first_mode.local_flags.contains(LocalFlags::ECHO) {
            self.echo.extend(&line);
        }
        if !matches!(line.last(), Some(b'\n' | b'\r')) {
            line.push(self.first_mode.control_chars[VEOF as usize]);
        }
        write(&self.master, &line).is_ok()
    }

    /// Removes the second echo of a line from the start of the worker's `output`.
    pub fn drop_echo(&mut self, output: &mut Vec<u8>) {
        let mut dropped = 0;
        while let Some((typed, shown)) = self.echo.front().zip(output.get(dropped)) {
            match (typed, shown) {
                (b'\n' | b'\r', b'\r') => {}
                (b'\r', b'\n') => _ = self.echo.pop_front(),
                _ if typed == shown => _ = self.echo.pop_front(),
                _ => {
                    self.echo.clear();
                    break;
                }
            }
            dropped += 1;
        }
        output.drain(..dropped);
    }

    /// Leaves the user's terminal as it was found.
    pub fn release(&mut self) {
        if let State::Keys {
            usual,
            stop,
            thread,
        } = std::mem::replace(&mut self.state, State::Released)
        {
            drop(stop);
            // Neither matters if the terminal has gone.
            _ = thread.join();
            _ = tcsetattr(&self.users, SetArg::TCSANOW, &usual);
        }
    }
}

fn copy_keys(
    users: BorrowedFd,
    master: BorrowedFd,
    stop: BorrowedFd,
    interrupt: u8,
) -> nix::Result<()> {
    let wait = |descriptor, ready| {
        let mut both = [
            PollFd::new(descriptor, ready),
            PollFd::new(stop, PollFlags::POLLIN),
        ];
        poll(&mut both, PollTimeout::NONE)?;
        if both[1].any() == Some(false) {
            Ok(())
        } else {
            Err(Errno::ECANCELED)
        }
    };
    let mut buffer = [0; LINE_BYTES];
    loop {
        wait(users, PollFlags::POLLIN)?;
        let mut keys = match read(users, &mut buffer) {
            Ok(0) => return Ok(()),
            Err(Errno::EAGAIN) => continue,
            length => &buffer[..length?],
        };
        termination::note_last_key(keys.last() == Some(&interrupt));
        while !keys.is_empty() {
            wait(master, PollFlags::POLLOUT)?;
            match write(master, keys) {
                Err(Errno::EAGAIN) => {}
                written => keys = &keys[written?..],
            }
        }
    }
}
