//! Process 1 of a worker that runs a program. It is to the program what a shell is to a job.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use cofferdam_confine::enter::WorkerHandles;
use cofferdam_ipc::{Channel, Fd, Never};
use cofferdam_protocol::command::{Control, NOT_EXECUTABLE, NOT_FOUND, Status};
use cofferdam_protocol::setup::describe;
use cofferdam_protocol::text::one_line;
use cofferdam_protocol::worker::{Connection, Inbound, ProgramCommand, ProgramRequest};
use cofferdam_sys::process;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

use crate::readers;

struct Init {
    broker: Channel<ProgramRequest, ProgramCommand>,
    job: Pid,
    terminal: Option<OwnedFd>,
    /// The group that had the terminal when it was last taken away.
    in_front: Pid,
    is_stopped: bool,
}

/// Runs `command`, and returns the exit code that a shell would report.
pub fn main(
    command: &[OsString],
    streams: [Option<Fd>; 3],
    pipes: Vec<(i32, Fd)>,
    is_traced: bool,
    handles: WorkerHandles,
) -> io::Result<u8> {
    let WorkerHandles {
        channel,
        terminal,
        mut resolver,
    } = handles;
    let broker = Channel::<ProgramRequest, ProgramCommand>::from(channel);
    SigSet::all().thread_block()?;
    let child_changed = SignalFd::with_flags(
        &SIGCHLD.into(),
        SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK,
    )?;
    // Without a pid namespace, orphans would otherwise pass to the zygote, which kills them.
    nix::sys::prctl::set_child_subreaper(true)?;
    let mut inbound = Vec::new();
    let foreground = loop {
        match broker.receive()? {
            ProgramCommand::Publish(gateway) => inbound.push(gateway),
            ProgramCommand::LeaveResolver => resolver = None,
            ProgramCommand::Control(Control::Go { foreground }) => break foreground,
            ProgramCommand::Control(Control::Signal(signal)) => {
                return Ok(exit_code(&broker, Status::Signal(signal as u8)));
            }
            ProgramCommand::Control(Control::OfferLine) => {
                broker.send(&ProgramRequest::WantsLine(false))?
            }
        }
    };
    if is_traced {
        crate::tracer::start(&broker)?;
    }
    let job = match spawn(command, streams, pipes, terminal.as_ref(), foreground)? {
        Ok(job) => job,
        Err(code) => return Ok(code),
    };

    let mut init = Init {
        broker,
        job,
        terminal,
        in_front: job,
        is_stopped: false,
    };
    loop {
        let sources = [
            Some(child_changed.as_fd()),
            Some(init.broker.as_fd()),
            resolver.as_ref().map(AsFd::as_fd),
        ];
        let all = sources
            .into_iter()
            .flatten()
            .chain(inbound.iter().map(AsFd::as_fd));
        let mut polled: Vec<PollFd> = all
            .map(|source| PollFd::new(source, PollFlags::POLLIN))
            .collect();
        _ = poll(&mut polled, PollTimeout::NONE);
        let mut ready =
            Vec::from_iter(polled.iter().map(|each| each.any() == Some(true))).into_iter();
        let [_, has_order, has_query] =
            sources.map(|source| source.and_then(|_| ready.next()) == Some(true));
        inbound.retain(|gateway| ready.next() != Some(true) || connect_inward(gateway).is_ok());
        match has_order.then(|| init.broker.receive()).transpose()? {
            Some(ProgramCommand::Control(control)) => init.obey(control),
            Some(ProgramCommand::LeaveResolver) => resolver = None,
            Some(ProgramCommand::Publish(gateway)) => inbound.push(gateway),
            None => {}
        }
        if let Some(resolver) = resolver.as_ref().filter(|_| has_query) {
            // A query that fails is asked again.
            _ = cofferdam_dns::answer_without_network(resolver, |host| {
                _ = init.broker.send(&ProgramRequest::Resolve(host))
            });
        }
        while let Ok(Some(_)) = child_changed.read_signal() {}
        if let Some(code) = init.reap() {
            return Ok(code);
        }
    }
}

fn exit_code(broker: &Channel<ProgramRequest, ProgramCommand>, status: Status) -> u8 {
    if status == Status::Signal(SIGINT as u8) {
        // If the broker has gone, nobody waits for the status.
        _ = broker.send(&ProgramRequest::Interrupted);
    }
    status.code()
}

/// Starts the job, or says why not where the program's own complaint would have gone.
fn spawn(
    command: &[OsString],
    streams: [Option<Fd>; 3],
    pipes: Vec<(i32, Fd)>,
    terminal: Option<&OwnedFd>,
    foreground: bool,
) -> io::Result<Result<Pid, u8>> {
    let (name, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let own = || terminal.ok_or(io::ErrorKind::NotFound)?.try_clone();
    let [input, output, errors] =
        streams.map(|stream| stream.map_or_else(own, |stream| Ok(stream.0)));
    let mut errors = File::from(errors?);
    let mut program = Command::new(name);
    program
        .args(arguments)
        .stdin(input?)
        .stdout(output?)
        .stderr(errors.try_clone()?);
    process::as_job(&mut program, foreground.then(own).and_then(Result::ok));
    let pipes = pipes.into_iter().map(|(number, pipe)| (number, pipe.0));
    process::pass_descriptors(&mut program, pipes.collect())?;
    let error = match program.spawn() {
        Ok(child) => return Ok(Ok(Pid::from_raw(child.id() as i32))),
        Err(error) => error,
    };
    let (code, complaint) = not_started(name, &error);
    _ = writeln!(errors, "{complaint}");
    Ok(Err(code))
}

/// The exit code and the message of a shell that could not run the program `name`.
pub(crate) fn not_started(name: &OsStr, error: &io::Error) -> (u8, String) {
    let is_path = name.as_encoded_bytes().contains(&b'/');
    let (code, why) = match error.kind() {
        io::ErrorKind::NotFound if !is_path => (NOT_FOUND, "command not found".into()),
        io::ErrorKind::NotFound if std::path::Path::new(name).exists() => {
            (NOT_FOUND, "its interpreter was not found".into())
        }
        io::ErrorKind::NotFound => (NOT_FOUND, describe(error)),
        _ => (NOT_EXECUTABLE, describe(error)),
    };
    let name = name.to_string_lossy();
    (code, format!("cofferdam: {}: {why}", one_line(&name)))
}

impl Init {
    fn obey(&mut self, control: Control) {
        match control {
            Control::Go { foreground } => {
                if let Some(terminal) = &self.terminal {
                    // While this process has the terminal, the job stops as soon as it wants it.
                    self.in_front = self.foreground_job().unwrap_or(self.in_front);
                    let next = if foreground { self.in_front } else { getpgrp() };
                    _ = tcsetpgrp(terminal, next).or_else(|_| tcsetpgrp(terminal, self.job));
                }
                if std::mem::take(&mut self.is_stopped) {
                    _ = killpg(self.job, SIGCONT);
                }
            }
            Control::OfferLine => {
                let is_wanted = self.terminal.as_ref().is_some_and(readers::wait_for_input);
                _ = self.broker.send(&ProgramRequest::WantsLine(is_wanted));
            }
            Control::Signal(number) => match Signal::try_from(number) {
                // A key sends these to the job in front, which a shell inside may have started.
                Ok(signal @ (SIGINT | SIGQUIT | SIGTSTP)) => {
                    let group = self.foreground_job().unwrap_or(self.job);
                    _ = killpg(group, signal).or_else(|_| kill(self.job, signal));
                }
                // A terminal sends these to the whole job.
                Ok(signal @ (SIGHUP | SIGCONT | SIGWINCH)) => {
                    // And SIGCONT after a hang-up, or a stopped process would never see it.
                    for signal in [signal]
                        .into_iter()
                        .chain((signal == SIGHUP).then_some(SIGCONT))
                    {
                        _ = killpg(self.job, signal).or_else(|_| kill(self.job, signal));
                    }
                }
                Ok(signal) => _ = kill(self.job, signal),
                Err(_) => {}
            },
        }
    }

    fn foreground_job(&self) -> Option<Pid> {
        let group = tcgetpgrp(self.terminal.as_ref()?).ok();
        group.filter(|group| *group != getpgrp() && group.as_raw() > 0)
    }

    /// Collects children, and returns the exit code once the job is among them.
    fn reap(&mut self) -> Option<u8> {
        while let Some((child, status)) = process::reap() {
            match status.stopped_signal().map(Signal::try_from) {
                _ if child != self.job => {}
                None => return Some(exit_code(&self.broker, status.into())),
                Some(signal) => {
                    self.is_stopped = true;
                    _ = self.broker.send(&ProgramRequest::Stopped {
                        wants_terminal: matches!(signal, Ok(SIGTTIN | SIGTTOU)),
                    });
                }
            }
        }
        None
    }
}

/// Connects to a published port for the gateway, which is outside this network namespace.
pub(crate) fn connect_inward(gateway: &Channel<Never, Inbound>) -> io::Result<()> {
    let Inbound { port, reply_to } = gateway.receive()?;
    let connect = |address: IpAddr| {
        TcpStream::connect_timeout(&(address, port).into(), std::time::Duration::from_secs(2))
    };
    let socket =
        connect(Ipv4Addr::LOCALHOST.into()).or_else(|_| connect(Ipv6Addr::LOCALHOST.into()));
    _ = reply_to.offer(&Connection(
        socket
            .map(|socket| Fd(socket.into()))
            .map_err(|error| describe(&error).into()),
    ));
    Ok(())
}
