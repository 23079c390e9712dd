//! The user's terminal, which no worker ever holds. Keys are copied to the worker's own.

use std::cell::{Cell, OnceCell, RefCell};
use std::fs::File;
use std::io::{self, IsTerminal, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use cofferdam_sys::terminal::copy_size;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{
    LocalFlags, OutputFlags, SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr,
};
use nix::unistd::{Pid, getpgid, getpgrp, read, tcgetpgrp, write};
use tokio::sync::Notify;

use crate::escapes::EscapeFilter;
use crate::streams::Relay;

pub struct Terminal {
    keyboard: OwnedFd,
    screen: OwnedFd,
    /// The command both reads and writes it. In a pipeline, the keys may be meant for a pager.
    is_whole: bool,
    master: OnceCell<OwnedFd>,
    attached: Notify,
    typing: RefCell<Option<Typing>>,
    /// A prompt has it, and this is whether the worker is to get the keys afterwards.
    lent: Cell<Option<bool>>,
    filter: Arc<Mutex<EscapeFilter>>,
}

/// The terminal is raw, and a thread is copying keys until `stop` is closed.
struct Typing {
    usual: Termios,
    stop: PipeWriter,
    thread: JoinHandle<()>,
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
        let (master, attached, typing, lent) = Default::default();
        Some(Self {
            keyboard: keyboard.ok()?,
            screen,
            is_whole,
            master,
            attached,
            typing,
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
        self.filter
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .has_dropped_clipboard_write
    }

    /// Makes the worker's terminal like the user's, and returns the relay for its output.
    pub fn attach(&self, master: OwnedFd) -> io::Result<Relay> {
        fcntl(&master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        // From the background, the settings would be those of the shell's line editor.
        if self.is_foreground() {
            tcsetattr(&master, SetArg::TCSANOW, &tcgetattr(&self.keyboard)?)?;
        }
        let filter = self.filter.clone();
        let edit = move |screen: BorrowedFd, piece: &mut Vec<u8>| {
            *piece = filter
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .filter(piece);
            end_lines_once(screen, piece);
        };
        let relay = Relay {
            from: master.try_clone()?,
            to: self.screen.try_clone()?,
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

    pub fn is_engaged(&self) -> bool {
        self.typing.borrow().is_some()
    }

    /// Whether the worker reads single keys, as a program that draws the whole screen does.
    pub fn is_drawn_on(&self) -> bool {
        let Some(master) = self.master.get().filter(|_| self.is_engaged()) else {
            return false;
        };
        tcgetattr(master).is_ok_and(|mode| !mode.local_flags.contains(LocalFlags::ICANON))
            && !tcgetpgrp(master).is_ok_and(is_shell_at_its_prompt)
    }

    /// Undoes what a full-screen program would have, had it been able to finish.
    pub fn reset_modes(&self) {
        let reset = self
            .filter
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take_reset();
        // If the terminal has gone, so have its modes.
        _ = write(&self.screen, reset.as_bytes());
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

    /// Starts sending every key to the worker.
    pub fn engage(&self) -> io::Result<()> {
        if self.lent.get().is_some() {
            self.lent.set(Some(true));
            return Ok(());
        }
        let Some(master) = self.master.get().filter(|_| self.typing.borrow().is_none()) else {
            return Ok(());
        };
        let (keyboard, master, (stopped, stop)) =
            (self.keyboard.try_clone()?, master.try_clone()?, io::pipe()?);
        let usual = tcgetattr(&keyboard)?;
        let mut raw = usual.clone();
        cfmakeraw(&mut raw);
        tcsetattr(&keyboard, SetArg::TCSADRAIN, &raw)?;
        let thread = std::thread::spawn(move || {
            _ = copy_keys(keyboard.as_fd(), master.as_fd(), stopped.as_fd())
        });
        self.typing.replace(Some(Typing {
            usual,
            stop,
            thread,
        }));
        Ok(())
    }

    /// Takes the keys from the worker, and returns the keyboard and the screen for a prompt.
    pub fn lend(&self) -> io::Result<(File, File)> {
        let both = (
            self.keyboard.try_clone()?.into(),
            self.screen.try_clone()?.into(),
        );
        self.lent.set(Some(self.is_engaged()));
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
        if let Some(Typing {
            usual,
            stop,
            thread,
        }) = self.typing.take()
        {
            drop(stop);
            _ = thread.join();
            _ = tcsetattr(&self.keyboard, SetArg::TCSADRAIN, &usual);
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

fn copy_keys(keyboard: BorrowedFd, master: BorrowedFd, stop: BorrowedFd) -> nix::Result<()> {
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
    let mut buffer = [0; 4096];
    loop {
        wait(keyboard, PollFlags::POLLIN)?;
        let mut keys = match read(keyboard, &mut buffer) {
            Ok(0) => return Ok(()),
            Err(Errno::EAGAIN) => continue,
            length => &buffer[..length?],
        };
        while !keys.is_empty() {
            wait(master, PollFlags::POLLOUT)?;
            keys = &keys[write(master, keys).or_else(|error| {
                if error == Errno::EAGAIN {
                    Ok(0)
                } else {
                    Err(error)
                }
            })?..];
        }
    }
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
