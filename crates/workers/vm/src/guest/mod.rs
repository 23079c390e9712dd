//! Process 1 of the guest. It is to one worker what the supervisor is to a run: it has the same
//! zygote confine it, in the same way.

mod boot;
mod services;

use std::io::{self, Write};
use std::os::fd::OwnedFd;

use cofferdam_confine::limits::{Limited, Limiter};
use cofferdam_confine::process_kind;
use cofferdam_ipc::{Channel, Fd, Never, channel};
use cofferdam_protocol::command::{Ending, FAILED};
use cofferdam_protocol::confinement::{Confinement, Layers, WorkerEndpoints};
use cofferdam_protocol::job::{Guest, Job};
use cofferdam_protocol::setup::{SetupError, Step, failure};
use cofferdam_protocol::substitute::Substitute;
use cofferdam_protocol::vm::{GuestCommand, GuestReport, SHARE};
use cofferdam_protocol::zygote::{
    Built, ChildEvent, Readiness, WorkerCommand, WorkerSpec, ZygoteCommand,
};
use cofferdam_sys::process;
use nix::sched::{CloneFlags, setns, unshare};
use nix::time::ClockId;
use nix::unistd::{Gid, Uid};

use crate::link::{Link, Side};

type Monitor = Channel<GuestReport, GuestCommand>;
type Zygote = Channel<ZygoteCommand, Built>;

/// What the host's other users and groups look like from the monitor's user namespace.
const NO_GROUP: u32 = 65534;

const HEAR: &str = "hear from the monitor";

struct Worker {
    kind: &'static str,
    pidfd: Fd,
    control: Channel<WorkerCommand, Readiness>,
    child_events: Channel<Never, ChildEvent>,
    limited: Limited,
    endpoints: WorkerEndpoints,
}

/// The guest's whole life. `zygote` plays that part and never returns, and `run_substitute` is given any [`Substitute`].
pub fn main(
    zygote: impl FnOnce(),
    run_substitute: impl FnOnce(&str, OwnedFd, Substitute) -> io::Result<()>,
) -> u8 {
    let start = || {
        let mut port = boot::boot()?;
        let zygote = fork_zygote(zygote).step("start the zygote")?;
        // This waits until the monitor is there. A read would not.
        port.write_all(&[0]).step("reach the monitor")?;
        let refuse = |_| Err(io::ErrorKind::Unsupported.into());
        let (link, root) =
            Link::start(port.into(), Side::Guest, refuse).step("reach the monitor")?;
        let monitor = Monitor::from(root);
        _ = monitor.send(
            &serve(&link, &monitor, &zygote, run_substitute)
                .map_or_else(GuestReport::Failed, GuestReport::Ended),
        );
        // The monitor ends the machine.
        loop {
            std::thread::park();
        }
    };
    let Err(error): Result<Never, SetupError> = start();
    // To the console, where the monitor looks for the cause. Returning makes the kernel panic.
    eprintln!("cofferdam: {error}");
    _ = nix::sys::termios::tcdrain(io::stderr());
    FAILED
}

/// It runs as the host's user, whose ids follow the part's name on the kernel's command line.
fn fork_zygote(run_as: impl FnOnce()) -> io::Result<Zygote> {
    let id = |index| {
        std::env::args()
            .nth(index)
            .and_then(|id| id.parse().ok())
            .ok_or(io::ErrorKind::InvalidInput)
    };
    let (user, group, (near, far)) = (id(2)?, id(3)?, channel()?);
    process::ignore(nix::sys::signal::Signal::SIGPIPE);
    process::clear_environment()?;
    let most = 1 << 20;
    nix::sys::resource::setrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE, most, most)?;
    if process::fork()?.is_none() {
        // The user's other groups are unknown here. With this one, the host decides what they may open.
        nix::unistd::setgroups(&[Gid::from_raw(NO_GROUP)])?;
        nix::unistd::setgid(Gid::from_raw(group))?;
        nix::unistd::setuid(Uid::from_raw(user))?;
        nix::sys::prctl::set_dumpable(true)?;
        nix::unistd::dup2_stdin(&far)?;
        let nothing = std::fs::File::options().write(true).open("/dev/null")?;
        nix::unistd::dup2_stdout(&nothing).and(nix::unistd::dup2_stderr(&nothing))?;
        run_as();
    }
    process_kind::name_process("guest");
    Ok(near)
}

fn serve(
    link: &Link,
    monitor: &Monitor,
    zygote: &Zygote,
    run_substitute: impl FnOnce(&str, OwnedFd, Substitute) -> io::Result<()>,
) -> Result<Ending, SetupError> {
    let GuestCommand::Confine {
        mut guest,
        on_terminal,
        host_name,
        now,
        open_files,
    } = monitor.receive().step(HEAR)?
    else {
        return Err(failure(HEAR, "it spoke out of turn"));
    };
    ClockId::CLOCK_REALTIME
        .set_time(now.into())
        .and(nix::unistd::sethostname(host_name))
        .step("take the host's time and name")?;
    if let Job::Program { streams, .. } = &mut guest.job {
        streams
            .iter_mut()
            .zip(on_terminal)
            .for_each(|(stream, is_terminal)| _ = stream.take_if(|_| is_terminal));
    }
    let Worker {
        kind,
        pidfd,
        control,
        child_events,
        mut limited,
        mut endpoints,
    } = confine(zygote, *guest, on_terminal.contains(&true), open_files)?;
    monitor
        .send(&GuestReport::Confined)
        .step("reach the monitor")?;

    let GuestCommand::Begin {
        channel,
        trust,
        modes,
        substitute,
    } = monitor.receive().step(HEAR)?
    else {
        return Err(failure(HEAR, "it spoke out of turn"));
    };
    limited.watch(&pidfd.0, endpoints.scratch.take())?;
    services::start(link, monitor, endpoints, trust, modes).step("connect the worker")?;
    match substitute {
        // A substitute runs as root: no sandbox, the worker's network, and every file that the monitor shares.
        Some(substitute) => {
            let entered = setns(&pidfd, CloneFlags::CLONE_NEWNET)
                .and(unshare(CloneFlags::CLONE_FS))
                .and(nix::unistd::chroot(SHARE));
            entered
                .map_err(io::Error::from)
                .and_then(|()| run_substitute(kind, channel.0, substitute))
                .step("run the substitute")?
        }
        None => control
            .send(&WorkerCommand::Begin(channel))
            .step("begin the worker")?,
    }
    drop(control);
    let ChildEvent::Ended(status) = child_events.receive().step("hear from the zygote")? else {
        return Err(failure("hear from the zygote", "it spoke out of turn"));
    };
    link.finish_reading();
    Ok(Ending {
        status,
        limit: limited.reached(),
    })
}

fn confine(
    zygote: &Zygote,
    Guest {
        job,
        view,
        worker_env,
        profile,
        limits,
    }: Guest,
    has_terminal: bool,
    open_files: u64,
) -> Result<Worker, SetupError> {
    const STEP: &str = "start the worker";
    let ((control, spec), (child_events, reports)) = (channel().step(STEP)?, channel().step(STEP)?);
    zygote
        .send(&ZygoteCommand::Open {
            layers: Layers::ALL,
            cleanup_prefixes: Vec::new(),
            broker: None,
            guard: None,
        })
        .step(STEP)?;
    zygote
        .send(&ZygoteCommand::Build {
            staged: Vec::new(),
            views: vec![view],
        })
        .step(STEP)?;
    zygote.receive().step(STEP)??;
    zygote
        .send(&ZygoteCommand::Fork {
            view: 0,
            control: spec,
            child_events: reports,
        })
        .step(STEP)?;
    let (mut limited, ceilings, cgroups) =
        Limiter::new([limits].into_iter(), open_files).limit(limits, profile)?;
    if worker_env.is_tenant {
        limited.spare_first_process();
    }
    let (kind, confinement) = (
        job.kind(),
        Confinement {
            profile,
            worker_env,
            ceilings,
            cgroups,
            has_terminal,
            is_nested: false,
        },
    );
    control
        .send(&WorkerCommand::Confine(Box::new(WorkerSpec {
            job,
            confinement,
            substitute: None,
        })))
        .step(STEP)?;
    match child_events.receive().step(STEP)? {
        ChildEvent::Forked { pidfd } => Ok(Worker {
            endpoints: control.receive().step(STEP)??,
            kind,
            pidfd,
            control,
            child_events,
            limited,
        }),
        ChildEvent::Failed(error) => Err(error),
        ChildEvent::Ended(_) => Err(failure(STEP, "it ended before it was forked")),
    }
}
