//! Starting the processes of images and of the server, as the store and the server do.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;

use cofferdam_confine::process_kind::ProcessKind;
use cofferdam_files::private_directory;
use cofferdam_ipc::{Channel, Fd, Message, channel};
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::copier::{CopierCommand, CopierTask, Merge};
use cofferdam_protocol::image::{Login, Pull, Root, Source, Unpack};
use cofferdam_protocol::sandbox::{SandboxCommand, SandboxReport};
use cofferdam_protocol::service::{FrontCommand, FrontConfig};
use cofferdam_protocol::setup::{SetupError, Step, failure};
use cofferdam_protocol::substitute::Substitute;
use cofferdam_supervisor::Task;
use cofferdam_supervisor::images::{ImageTask, prepare_own_directory};
use cofferdam_supervisor::served::Served;

const STEP: &str = "start the process";

/// Returns once it has ended.
fn start_and_wait<Command: Message>(
    kind: ProcessKind,
    command: &Command,
) -> Result<String, SetupError> {
    let (mut child, channel) = kind.start::<Command, ()>().step(STEP)?;
    channel.send(command).step(STEP)?;
    Ok(format!("it has ended: {}", child.wait().step(STEP)?))
}

pub fn front(substitute: Substitute) -> Result<String, SetupError> {
    let config = FrontConfig {
        layers: Layers::ALL,
        listener: Fd(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .step(STEP)?
            .into()),
        domain: String::new(),
        tls: None,
        node: None,
        substitute: Some(substitute),
    };
    start_and_wait(ProcessKind::Api, &FrontCommand::Start(Box::new(config)))
}

/// One that is to make a snapshot, and so may write.
pub fn copier(state: &Path, substitute: Substitute) -> Result<String, SetupError> {
    let directory = |name| private_directory(&state.join(name)).step(STEP);
    let command = CopierCommand {
        tree: directory("upper")?.into(),
        task: CopierTask::Merge(Merge {
            bases: directory("layers")?.into(),
            base: None,
            into: "new".into(),
        }),
        most: 0,
        substitute: Some(substitute),
    };
    start_and_wait(ProcessKind::Copier, &command)
}

/// With `pulls`, a puller starts first.
pub fn image_task(state: &Path, pulls: bool) -> Result<Task, SetupError> {
    let work = state.join("work");
    private_directory(&work.join("layout")).step(STEP)?;
    let name = "made-up".parse().map_err(|why| failure(STEP, why))?;
    Ok(Task::Image(Box::new(ImageTask {
        description: "probe".into(),
        work,
        source: None,
        pull: pulls.then_some(Pull {
            name,
            stored: None,
            login: Login::Anonymous,
        }),
        unpack: Unpack {
            source: Source::Pulled,
            wanted: None,
        },
    })))
}

/// A sandbox made of the host's system. It lasts for as long as the channel is kept.
pub fn sandbox_task(
    state: &Path,
    audit: &Path,
) -> Result<(Task, Root, Channel<SandboxCommand, SandboxReport>), SetupError> {
    let own = state.join("sandbox");
    prepare_own_directory(&own).step(STEP)?;
    let ((near, server), (_, daemon)) = (channel().step(STEP)?, channel().step(STEP)?);
    let served = Served {
        id: "probe".into(),
        audit: audit.into(),
        server,
        daemon,
        is_assigned: Default::default(),
    };
    let root = Root {
        image: None,
        changes: None,
        own: own.into(),
        environment: Vec::new(),
    };
    Ok((Task::Sandbox(Box::new(served)), root, near))
}
