//! Passing what the user types to the worker's terminal.
//!
//! What is taken from a terminal cannot be put back. So while the worker's terminal is in the mode
//! that it started in, the user's stays as it is, and a line is taken only when a program waits for
//! one. The rest is left for the user's shell. While the worker has another mode, it gets every key.

use std::collections::VecDeque;
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread::JoinHandle;

use cofferdam_sys::terminal::{INPUT_FLUSHED, report_flushes, unread_bytes};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::SpecialCharacterIndices::{VEOF, VINTR, VLNEXT};
use nix::sys::termios::{
    FlushArg, LocalFlags, SetArg, Termios, cfmakeraw, tcflush, tcgetattr, tcsetattr,
};
use nix::unistd::{Pid, read, tcgetpgrp, write};

use crate::termination;

/// The most that a terminal holds of one line.
const LINE_BYTES: usize = 4096;

/// A line editor leaves its mode for a moment after each line, so one look is not enough.
const LOOKS_BEFORE_LINES: u8 = 4;

pub struct Keyboard {
    users: OwnedFd,
    master: OwnedFd,
    first_mode: Termios,
    state: State,
    /// Other programs of a pipeline write to the user's terminal too.
    is_shared: bool,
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
        /// The job that changed the mode.
        job: Option<Pid>,
        /// How many looks in a row have found that job in front, in the first mode.
        calm_looks: u8,
    },
}

impl Keyboard {
    pub fn new(users: OwnedFd, master: OwnedFd, is_shared: bool) -> io::Result<Self> {
        report_flushes(&master)?;
        Ok(Self {
            first_mode: tcgetattr(&master)?,
            users,
            master,
            state: State::Released,
            is_shared,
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

    /// Starts passing input on.
    pub fn engage(&mut self) -> io::Result<()> {
        if !self.is_engaged() {
            self.state = State::Lines;
            if !is_canonical(&tcgetattr(&self.users)?) {
                return self.pass_keys();
            }
        }
        self.follow_mode()
    }

    /// Goes over from lines to keys if the worker has changed its terminal's mode.
    pub fn follow_mode(&mut self) -> io::Result<()> {
        if !self.passes_lines() {
            return Ok(());
        }
        let is_changed = tcgetattr(&self.master)? != self.first_mode;
        // A password's prompt discards what was typed too early, just before it changes the mode.
        self.follow_flush();
        if is_changed { self.pass_keys() } else { Ok(()) }
    }

    /// Goes back from keys to lines once the first mode has lasted. Call this at intervals.
    pub fn return_to_lines(&mut self) {
        let State::Keys {
            usual,
            job,
            calm_looks,
            ..
        } = &mut self.state
        else {
            return;
        };
        // The jobs of a shell inside get their signals from the worker's terminal, so keys go there.
        let is_calm = is_canonical(usual)
            && tcgetattr(&self.master).is_ok_and(|mode| mode == self.first_mode)
            && tcgetpgrp(&self.master).ok() == *job;
        *calm_looks = if is_calm { *calm_looks + 1 } else { 0 };
        if *calm_looks == LOOKS_BEFORE_LINES {
            self.release();
            self.state = State::Lines;
        }
    }

    /// Reads what the worker has written. A report from its terminal counts as nothing yet.
    pub fn read_output(&mut self, buffer: &mut [u8]) -> nix::Result<usize> {
        match read(&self.master, buffer)? {
            0 => Ok(0),
            length @ 2.. if buffer[0] == 0 => {
                buffer.copy_within(1..length, 0);
                Ok(length - 1)
            }
            _ => {
                if buffer[0] & INPUT_FLUSHED != 0 && self.passes_lines() {
                    // The input that the worker meant to discard has been held back here.
                    tcflush(&self.users, FlushArg::TCIFLUSH)?;
                    self.waiting = 0;
                }
                Err(Errno::EAGAIN)
            }
        }
    }

    fn follow_flush(&mut self) {
        let mut master = [PollFd::new(self.master.as_fd(), PollFlags::POLLPRI)];
        let has_report = poll(&mut master, PollTimeout::ZERO) == Ok(1)
            && master[0].revents() == Some(PollFlags::POLLPRI);
        if has_report {
            // One byte is only ever a report.
            _ = self.read_output(&mut [0]);
        }
    }

    fn pass_keys(&mut self) -> io::Result<()> {
        let (users, master) = (self.users.try_clone()?, self.master.try_clone()?);
        let ((stopped, stop), usual) = (io::pipe()?, tcgetattr(&users)?);
        let (mut raw, interrupt) = (usual.clone(), usual.control_chars[VINTR as usize]);
        cfmakeraw(&mut raw);
        if self.is_shared {
            raw.output_flags = usual.output_flags;
        }
        tcsetattr(&users, SetArg::TCSANOW, &raw)?;
        let thread = std::thread::spawn(move || {
            // It ends with an error when it is told to stop, or when either terminal has gone.
            _ = copy_keys(users.as_fd(), master.as_fd(), stopped.as_fd(), interrupt)
        });
        self.state = State::Keys {
            usual,
            stop,
            thread,
            job: tcgetpgrp(&self.master).ok(),
            calm_looks: 0,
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
        self.follow_flush();
        let mut line = vec![0; LINE_BYTES];
        let Some(Ok(length)) = self.has_line().then(|| read(&self.users, &mut line)) else {
            return false;
        };
        line.truncate(length);
        self.waiting = self.waiting.saturating_sub(length);
        if self.first_mode.local_flags.contains(LocalFlags::ECHO) {
            self.echo.extend(&line);
        }
        let (special, mut keys) = (&self.first_mode.control_chars, Vec::new());
        for byte in &line {
            // The user's terminal let it through, so it was quoted there.
            if *byte != 0 && special.contains(byte) {
                keys.push(special[VLNEXT as usize]);
            }
            keys.push(*byte);
        }
        if !matches!(line.last(), Some(b'\n' | b'\r')) {
            keys.push(special[VEOF as usize]);
        }
        write(&self.master, &keys).is_ok()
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
            ..
        } = std::mem::replace(&mut self.state, State::Released)
        {
            drop(stop);
            // Neither matters if the terminal has gone.
            _ = thread.join();
            _ = tcsetattr(&self.users, SetArg::TCSANOW, &usual);
        }
    }
}

fn is_canonical(mode: &Termios) -> bool {
    mode.local_flags.contains(LocalFlags::ICANON)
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
