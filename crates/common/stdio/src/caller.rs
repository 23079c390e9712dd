//! Standing in for a program that runs elsewhere: its signals go there, and its stops show here.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use cofferdam_ipc::{AsyncChannel, Channel, Never};
use cofferdam_protocol::command::{CallerReply, CallerRequest, Control};
use cofferdam_sys::descriptor::watch;
use cofferdam_sys::process::is_ignored;
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::terminal::Terminal;
use crate::termination;

/// How often the terminal is looked at, while only lines are passed on, and while every key is.
const LOOK_INTERVAL: Duration = Duration::from_millis(25);
const RAW_LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// The pause between asking whether a line that was typed is wanted, which doubles each time.
const MIN_ASK_INTERVAL: Duration = Duration::from_millis(1);
const MAX_ASK_INTERVAL: Duration = Duration::from_millis(250);

const PASSED_ON: [Signal; 10] = [
    SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP, SIGCONT, SIGWINCH,
];

pub struct Caller {
    broker: AsyncChannel<CallerRequest, CallerReply>,
    signals: SignalFd,
    readiness: AsyncFd<OwnedFd>,
}

impl Caller {
    /// From here on, signals wait to be passed on. One that was being ignored stays ignored.
    pub fn new(broker: Channel<CallerRequest, CallerReply>) -> io::Result<Self> {
        let caught: SigSet = PASSED_ON
            .into_iter()
            .filter(|signal| !is_ignored(*signal))
            .collect();
        caught.thread_block()?;
        let signals =
            SignalFd::with_flags(&caught, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        Ok(Self {
            broker: broker.into_async()?,
            readiness: watch(
                signals.as_fd().try_clone_to_owned()?,
                tokio::io::Interest::READABLE,
            )?,
            signals,
        })
    }

    /// Lets the program start, and stays with it until the broker has the last word, or has gone.
    pub async fn attend(&self, terminal: Option<&Terminal>) -> Option<CallerReply> {
        let (answers, answered) = mpsc::channel(1);
        let Some(terminal) = terminal else {
            return self.follow(None, answers).await;
        };
        terminal.attached().await;
        tokio::select! {
            last = self.follow(Some(terminal), answers) => last,
            never = self.pass_lines(terminal, answered) => match never {},
        }
    }

    /// Hands over each line that is typed, once a program waits for it.
    async fn pass_lines(&self, terminal: &Terminal, mut answers: mpsc::Receiver<bool>) -> Never {
        let (mut pause, mut next_ask) = (MIN_ASK_INTERVAL, Instant::now());
        loop {
            while terminal.is_raw() {
                sleep(RAW_LOOK_INTERVAL).await;
                if let Some(mut input) = terminal.input() {
                    input.return_to_lines();
                }
            }
            let has_line = terminal.is_foreground()
                && terminal.input().is_some_and(|mut input| {
                    // It fails only if a terminal has gone.
                    _ = input.follow_mode();
                    input.pass_all_after_empty_line();
                    input.has_line()
                });
            if !has_line {
                pause = MIN_ASK_INTERVAL;
            } else if next_ask <= Instant::now() {
                self.control(Control::OfferLine).await;
                let is_taken = answers.recv().await == Some(true)
                    && terminal.input().is_some_and(|mut input| input.pass_line());
                pause = match is_taken {
                    true => MIN_ASK_INTERVAL,
                    false => MAX_ASK_INTERVAL.min(pause * 2),
                };
                next_ask = Instant::now() + pause;
            }
            sleep(if has_line {
                pause.min(LOOK_INTERVAL)
            } else {
                LOOK_INTERVAL
            })
            .await;
        }
    }

    /// Passes signals one way, and stops the other. `answers` gets the replies to an offered line.
    async fn follow(
        &self,
        terminal: Option<&Terminal>,
        answers: mpsc::Sender<bool>,
    ) -> Option<CallerReply> {
        let mut wants_terminal = terminal.is_some_and(Terminal::is_whole);
        let mut was_told_to_stop = false;
        self.go(terminal, wants_terminal).await;
        loop {
            tokio::select! {
                reply = self.broker.receive() => match reply.ok()? {
                    CallerReply::Stopped { wants_terminal: asks } => {
                        wants_terminal |= asks;
                        match (terminal, std::mem::take(&mut was_told_to_stop)) {
                            // No shell would wake this process, and a time limit could not end it.
                            (None, false) => continue,
                            (Some(terminal), _) if asks && terminal.is_foreground() => {}
                            _ => suspend(terminal, asks),
                        }
                        self.go(terminal, wants_terminal).await;
                    }
                    // One that was not asked for is dropped.
                    CallerReply::WantsLine(is_wanted) => _ = answers.try_send(is_wanted),
                    last => return Some(last),
                },
                Ok(signal) = self.signal() => match (signal, terminal) {
                    (SIGCONT, _) => self.go(terminal, wants_terminal).await,
                    (SIGWINCH, Some(terminal)) => terminal.resize(),
                    (signal, _) => {
                        termination::note_signal(signal);
                        was_told_to_stop |= signal == SIGTSTP;
                        self.control(Control::Signal(signal as i32)).await;
                    }
                },
            }
        }
    }

    async fn go(&self, terminal: Option<&Terminal>, wants_terminal: bool) {
        terminal.into_iter().for_each(Terminal::resize);
        let foreground = terminal.is_some_and(|terminal| {
            wants_terminal && terminal.is_foreground() && terminal.engage().is_ok()
        });
        self.control(Control::Go { foreground }).await;
    }

    async fn control(&self, control: Control) {
        _ = self.broker.send(CallerRequest::Control(control)).await;
    }

    async fn signal(&self) -> io::Result<Signal> {
        let read = |_: &OwnedFd| {
            self.signals
                .read_signal()?
                .ok_or(io::ErrorKind::WouldBlock.into())
        };
        Ok(Signal::try_from(
            self.readiness
                .async_io(Interest::READABLE, read)
                .await?
                .ssi_signo as i32,
        )?)
    }
}

/// Stops as the program did, so that the user's shell takes over. Returns after `fg` or `bg`.
fn suspend(terminal: Option<&Terminal>, for_terminal: bool) {
    let had_keys = terminal.is_some_and(Terminal::is_raw);
    terminal.into_iter().for_each(Terminal::release);
    let signal = if for_terminal { SIGTTIN } else { SIGTSTP };
    let only = SigSet::from(signal);
    let Ok(before) = only.thread_swap_mask(nix::sys::signal::SigmaskHow::SIG_UNBLOCK) else {
        return;
    };
    // A raw terminal sent Ctrl-Z to nobody here, and the shell waits for the whole job to stop.
    _ = if had_keys || for_terminal {
        nix::sys::signal::kill(Pid::from_raw(0), signal)
    } else {
        raise(signal)
    };
    _ = before.thread_set_mask();
}
