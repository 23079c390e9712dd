//! The host's side. It is an ordinary worker of the role, so a guest that takes it over has only
//! what the role had.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpStream, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cofferdam_confine::process_kind;
use cofferdam_ipc::{Blob, Channel, Fd, Never};
use cofferdam_protocol::command::{Ending, FAILED};
use cofferdam_protocol::confinement::WorkerEndpoints;
use cofferdam_protocol::inside::{CALL_SOCKET, TRUST_JAVA, TRUST_PEM};
use cofferdam_protocol::job::{Job, Machine};
use cofferdam_protocol::refusal::WorkerError;
use cofferdam_protocol::setup::describe;
use cofferdam_protocol::substitute::Substitute;
use cofferdam_protocol::text::shortened;
use cofferdam_protocol::vm::{GuestCommand, GuestReport};
use cofferdam_protocol::worker::{AgentRequest, ProgramRequest, ToolRequest};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::link::{Link, Purpose, Side};
use crate::qemu::{self, Vm};
use crate::terminal;

/// The gateway answers from memory, or asks the broker.
const DNS_TIMEOUT: Duration = Duration::from_secs(2);

/// A guest whose worker is confined, and waits for its channel.
pub struct Monitor {
    vm: Vm,
    link: Link,
    guest: Channel<GuestCommand, GuestReport>,
    signals: SignalFd,
    terminal: Arc<OnceLock<OwnedFd>>,
    kind: &'static str,
}

fn cause(error: impl Into<io::Error>) -> String {
    describe(&error.into())
}

impl Monitor {
    /// Boots the guest. Nothing untrusted has run in it when this returns.
    pub fn start(
        Machine {
            hardware,
            mut guest,
        }: Machine,
        endpoints: &mut WorkerEndpoints,
    ) -> Result<Self, WorkerError> {
        let open_files = process_kind::raise_open_files().map_err(cause)?;
        let caught = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGWINCH]);
        let signals = caught.thread_block().and_then(|()| {
            SignalFd::with_flags(&caught, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
        });
        let (vm, stream, emulation) = qemu::boot(&hardware)?;
        endpoints.emulation = emulation;
        let terminal = Arc::<OnceLock<OwnedFd>>::default();
        let lent = terminal.clone();
        let (link, root) = Link::start(stream.into(), Side::Host, move |purpose| {
            open(purpose, lent.get())
        })
        .map_err(cause)?;
        let mut monitor = Self {
            vm,
            link,
            guest: root.into(),
            signals: signals.map_err(cause)?,
            terminal,
            kind: guest.job.kind(),
        };

        // The link tells a program's streams apart by their places, so all three must be there.
        let mut on_terminal = [false; 3];
        if let Job::Program { streams, .. } = &mut guest.job {
            for (stream, is_terminal) in streams
                .iter_mut()
                .zip(&mut on_terminal)
                .filter(|(stream, _)| stream.is_none())
            {
                let nothing = File::options()
                    .read(true)
                    .write(true)
                    .open("/dev/null")
                    .map_err(cause)?;
                (*stream, *is_terminal) = (Some(Fd(nothing.into())), true);
            }
        }
        let host_name = nix::unistd::gethostname()
            .unwrap_or_default()
            .to_string_lossy()
            .into();
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        _ = monitor.guest.send(&GuestCommand::Confine {
            guest: Box::new(guest),
            on_terminal,
            host_name,
            now,
            open_files,
        });
        match monitor
            .hear(PollTimeout::try_from(hardware.boot_timeout).unwrap_or(PollTimeout::MAX))?
        {
            GuestReport::Confined => Ok(monitor),
            _ => Err("the guest spoke out of turn".into()),
        }
    }

    /// Stands in for the worker until that ends, and returns its exit code.
    pub fn serve(
        mut self,
        broker: OwnedFd,
        terminal: Option<OwnedFd>,
        substitute: Option<Substitute>,
    ) -> io::Result<u8> {
        let (code, trouble) = match self.attend(broker.try_clone()?, terminal, substitute) {
            Ok(ending) => (ending.status.code(), ending.limit.map(Ok)),
            Err(why) => (
                FAILED,
                Some(Err(shortened(&why.to_string(), 1000).into_owned())),
            ),
        };
        let Some(trouble) = trouble else {
            return Ok(code);
        };
        let text = trouble.as_ref().map_or_else(
            |why| format!("its virtual machine failed: {why}"),
            |limit| format!("it reached {limit}"),
        );
        _ = match self.kind {
            "init" | "daemon" => Channel::<_, Never>::from(broker)
                .offer(&trouble.map_or_else(ProgramRequest::Failed, ProgramRequest::Reached)),
            "tool" => {
                Channel::<_, Never>::from(broker).offer(&ToolRequest::Finish(Err(text.into())))
            }
            _ => Channel::<_, Never>::from(broker).offer(&AgentRequest::Finish(Err(text.into()))),
        };
        Ok(code)
    }

    fn attend(
        &mut self,
        broker: OwnedFd,
        terminal: Option<OwnedFd>,
        substitute: Option<Substitute>,
    ) -> Result<Ending, WorkerError> {
        // By its first command, the gateway has written the trust files and the terminal has its settings.
        _ = poll(
            &mut [PollFd::new(broker.as_fd(), PollFlags::POLLIN)],
            PollTimeout::NONE,
        );
        let modes = terminal
            .as_ref()
            .map(terminal::hand_over)
            .transpose()
            .map_err(cause)?;
        terminal.map(|terminal| self.terminal.set(terminal));
        let trust = [TRUST_PEM, TRUST_JAVA]
            .map(|path| fs::read(path).and_then(|bytes| Blob::new(&bytes)).ok());
        _ = self.guest.send(&GuestCommand::Begin {
            channel: Fd(broker),
            trust,
            modes,
            substitute,
        });
        loop {
            match self.hear(PollTimeout::NONE)? {
                GuestReport::Query { asker, packet } => {
                    _ = resolve(&packet).map(|packet| {
                        self.guest.offer(&GuestCommand::Answer {
                            asker,
                            packet: packet.into(),
                        })
                    })
                }
                GuestReport::Ended(ending) => {
                    self.link.finish_writing();
                    return Ok(ending);
                }
                _ => return Err("the guest spoke out of turn".into()),
            }
        }
    }

    fn hear(&mut self, time_limit: PollTimeout) -> Result<GuestReport, WorkerError> {
        loop {
            let mut both = [self.guest.as_fd(), self.signals.as_fd()]
                .map(|source| PollFd::new(source, PollFlags::POLLIN));
            if poll(&mut both, time_limit) == Ok(0) {
                return Err("the guest has stopped answering".into());
            }
            if both[0].any() == Some(true) {
                return match self.guest.receive() {
                    Ok(GuestReport::Failed(error)) => Err(format!("in the guest, {error}").into()),
                    Ok(report) => Ok(report),
                    Err(cofferdam_ipc::Error::Closed) => Err(self
                        .link
                        .offence()
                        .unwrap_or_else(|| self.vm.autopsy())
                        .into()),
                    Err(error) => Err(format!("the guest sent {error}").into()),
                };
            }
            while let Ok(Some(_)) = self.signals.read_signal() {}
            if self.vm.has_ended() {
                return Err(self.vm.autopsy().into());
            }
            if let Some(Ok(size)) = self.terminal.get().map(cofferdam_sys::terminal::size) {
                _ = self.guest.offer(&GuestCommand::Resize(size));
            }
        }
    }
}

/// The guest chooses the address, but this network namespace holds nothing but the role's gateway.
fn open(purpose: Purpose, terminal: Option<&OwnedFd>) -> io::Result<OwnedFd> {
    match purpose {
        Purpose::Terminal => terminal.ok_or(io::ErrorKind::NotFound)?.try_clone(),
        Purpose::Connection(address) => {
            let connection = TcpStream::connect(address)?;
            connection.set_nodelay(true).map(|()| connection.into())
        }
        Purpose::Call => Ok(cofferdam_ipc::connect::<(), ()>(CALL_SOCKET)?.into()),
    }
}

fn resolve(query: &[u8]) -> io::Result<Vec<u8>> {
    let (gateway, mut answer) = (UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?, [0; 1500]);
    gateway.set_read_timeout(Some(DNS_TIMEOUT))?;
    gateway.send_to(query, (Ipv4Addr::LOCALHOST, 53))?;
    gateway
        .recv(&mut answer)
        .map(|length| answer[..length].into())
}
