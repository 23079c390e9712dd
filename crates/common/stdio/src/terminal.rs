//! The user's terminal, which no worker ever holds. Keys are copied to the worker's own.

use std::cell::{Cell, OnceCell};
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cofferdam_sys::terminal::copy_size;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{LocalFlags, OutputFlags, SetArg, tcgetattr, tcsetattr};
use nix::unistd::{Pid, getpgid, getpgrp, tcgetpgrp, write};
use tokio::sync::Notify;

use crate::escapes::EscapeFilter;
use crate::keyboard::Keyboard;
use crate::streams::{Relay, STALL_TIMEOUT};

pub struct Terminal {
    keyboard: OwnedFd,
    screen: OwnedFd,
    /// The command both reads and writes it. In a pipeline, the keys may be meant for a pager.
    is_whole: bool,
    master: OnceCell<OwnedFd>,
    attached: Notify,
    /// Shared with the relay of the worker's output.
    input: OnceCell<Arc<Mutex<Keyboard>>>,
    /// A prompt has it, and this is whether the worker is to get the keys afterwards.
    lent: Cell<Option<bool>>,
    filter: Arc<Mutex<EscapeFilter>>,
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Terminal {
    /// The terminal that a standard stream leads to, if any does.
    pub fn find() -> Option<Self> {
        let (input, output, errors) = (io::stdin(), io::stdout(), io::stderr());
        let screen = [output.as_fd(), errors.as_fd(), input.as_fd()]
            .into_iter()
            .find(IsTerminal::is_terminal)?;
        let screen = screen.try_clone_to_owned().ok()?;
        let keyboard = match input.is_terminal() {
            true => input.as_fd().try_clone_to_owned(),
            false => File::open("/dev/tty")
                .map(OwnedFd::from)
                .or_else(|_| screen.try_clone()),
        };
        let is_whole = input.is_terminal() && output.is_terminal();
        let (master, attached, input, lent) = Default::default();
        Some(Self {
            keyboard: keyboard.ok()?,
            screen,
            is_whole,
            master,
            attached,
            input,
            lent,
            filter: Arc::default(),
        })
    }

    /// Says whether the worker may set the user's clipboard.
    pub fn with_clipboard(mut self, is_allowed: bool) -> Self {
        self.filter = Arc::new(Mutex::new(EscapeFilter::new(is_allowed)));
        self
    }

    pub fn has_dropped_clipboard_write(&self) -> bool {
        lock(&self.filter).has_dropped_clipboard_write
    }

    /// Makes the worker's terminal like the user's, and returns the relay for its output.
    pub fn attach(&self, master: OwnedFd) -> io::Result<Relay> {
        fcntl(&master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        // From the background, the settings would be those of the shell's line editor.
        if self.is_foreground() {
            tcsetattr(&master, SetArg::TCSANOW, &tcgetattr(&self.keyboard)?)?;
        }
        let input = Keyboard::new(
            self.keyboard.try_clone()?,
            master.try_clone()?,
            !self.is_whole,
        )?;
        let input = self.input.get_or_init(|| Mutex::new(input).into()).clone();
        let (filter, reader) = (self.filter.clone(), input.clone());
        let edit = move |screen: BorrowedFd, piece: &mut Vec<u8>| {
            let mut input = lock(&input);
            // This may be a query or a password's prompt, whose answer must not be echoed.
            _ = input.follow_mode();
            input.drop_echo(piece);
            *piece = lock(&filter).filter(piece);
            end_lines_once(screen, piece);
        };
        let relay = Relay {
            from: master.try_clone()?,
            to: self.screen.try_clone()?,
            read: Box::new(move |_, buffer| lock(&reader).read_output(buffer)),
            edit: Box::new(edit),
        };
        self.master.get_or_init(|| master);
        self.resize();
        self.attached.notify_one();
        Ok(relay)
    }

    pub async fn attached(&self) {
        self.attached.notified().await;
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// Nothing until the worker's terminal is attached.
    pub(crate) fn input(&self) -> Option<MutexGuard<'_, Keyboard>> {
        self.input.get().map(|input| lock(input))
    }

    pub(crate) fn is_raw(&self) -> bool {
        self.input().is_some_and(|input| input.is_raw())
    }

    /// Whether the worker reads single keys, as a program that draws the whole screen does.
    pub fn is_drawn_on(&self) -> bool {
        // It may have begun to since the last look. An error leaves it as it was.
        _ = self.input().map(|mut input| input.follow_mode());
        let Some(master) = self.master.get().filter(|_| self.is_raw()) else {
            return false;
        };
        tcgetattr(master).is_ok_and(|mode| !mode.local_flags.contains(LocalFlags::ICANON))
            && !tcgetpgrp(master).is_ok_and(is_shell_at_its_prompt)
    }

    /// Undoes what a full-screen program would have, had it been able to finish.
    pub fn reset_modes(&self) {
        let reset = lock(&self.filter).take_reset();
        let mut screen = [PollFd::new(self.screen.as_fd(), PollFlags::POLLOUT)];
        let time_limit = PollTimeout::try_from(STALL_TIMEOUT).unwrap_or(PollTimeout::ZERO);
        if !reset.is_empty() && poll(&mut screen, time_limit) == Ok(1) {
            // If the terminal has gone, so have its modes.
            _ = write(&self.screen, reset.as_bytes());
        }
    }

    /// A terminal that does not control this process has no background.
    pub fn is_foreground(&self) -> bool {
        tcgetpgrp(&self.keyboard).map_or(true, |group| group == getpgrp())
    }

    pub fn resize(&self) {
        if let Some(master) = self.master.get() {
            _ = copy_size(self.screen.as_fd(), master.as_fd(), 0);
        }
    }

    /// Starts sending what is typed to the worker.
    pub fn engage(&self) -> io::Result<()> {
        if self.lent.get().is_some() {
            self.lent.set(Some(true));
            return Ok(());
        }
        self.input().map_or(Ok(()), |mut input| input.engage())
    }

    /// Takes the keys from the worker, and returns the keyboard and the screen for a prompt.
    pub fn lend(&self) -> io::Result<(File, File)> {
        let both = (
            self.keyboard.try_clone()?.into(),
            self.screen.try_clone()?.into(),
        );
        let is_engaged = self.input().is_some_and(|input| input.is_engaged());
        self.lent.set(Some(is_engaged));
        self.release();
        Ok(both)
    }

    /// Gives the worker its keys again. A full-screen program redraws only when its size changes.
    pub async fn take_back(&self) {
        if self.lent.take() == Some(true) && self.is_foreground() {
            _ = self.engage();
        }
        if let Some(master) = self.master.get() {
            _ = copy_size(self.screen.as_fd(), master.as_fd(), 1);
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            self.resize();
        }
    }

    /// Leaves the terminal as it was found.
    pub fn release(&self) {
        if let Some(mut input) = self.input() {
            input.release();
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.release();
    }
}

/// A shell's line editor reads single keys too, but is used to messages from the background.
fn is_shell_at_its_prompt(group: Pid) -> bool {
    let read =
        |file: &str| std::fs::read_to_string(format!("/proc/{group}/{file}")).unwrap_or_default();
    let is_in_group = |child: &str| {
        child
            .parse()
            .is_ok_and(|child| getpgid(Some(Pid::from_raw(child))) == Ok(group))
    };
    ["bash", "zsh", "fish"].contains(&read("comm").trim())
        && !read(&format!("task/{group}/children"))
            .split_whitespace()
            .any(is_in_group)
}

/// The worker's terminal has put a CR before each LF, and unless it is raw the user's will too.
fn end_lines_once(screen: BorrowedFd, piece: &mut Vec<u8>) {
    if tcgetattr(screen).is_ok_and(|mode| {
        mode.output_flags
            .contains(OutputFlags::OPOST | OutputFlags::ONLCR)
    }) {
        let is_doubled = |index: usize| piece[index..].starts_with(b"\r\n");
        *piece = (0..piece.len())
            .filter(|index| !is_doubled(*index))
            .map(|index| piece[index])
            .collect();
    }
}
