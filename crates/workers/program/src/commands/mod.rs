//! Process 1 of an SDK's sandbox. It runs commands and opens files with the same rights as the
//! programs inside, so no trusted process opens a path that the application names.

mod files;
mod processes;

use std::fs::File;
use std::io;
use std::net::UdpSocket;
use std::os::fd::AsFd;
use std::rc::Rc;

use cofferdam_confine::enter::WorkerHandles;
use cofferdam_ipc::{AsyncChannel, Channel, Fd};
use cofferdam_policy::Denial;
use cofferdam_protocol::command::{Control, Denials, Status};
use cofferdam_protocol::worker::{Answer, ProgramCommand, ProgramRequest};
use cofferdam_sdk::Failure;
use cofferdam_sdk::lines::{self, result};
use cofferdam_sdk::sandbox::Request;
use cofferdam_sys::descriptor::watch;
use nix::sys::signal::Signal;
use serde_json::Value;
use tokio::io::Interest;
use tokio::task::spawn_local;

use self::processes::Processes;
use crate::init::connect_inward;

struct Sandbox {
    broker: AsyncChannel<ProgramRequest, ProgramCommand>,
    processes: Processes,
}

/// Returns when the application closes its end.
pub async fn main(input: Fd, output: Fd, handles: WorkerHandles) -> io::Result<u8> {
    // Or a program inside could open the application's streams through /proc.
    nix::sys::prctl::set_dumpable(false)?;
    // Without a pid namespace, orphans would otherwise pass to the zygote, which kills them.
    nix::sys::prctl::set_child_subreaper(true)?;
    let sandbox = Rc::new(Sandbox {
        broker: Channel::from(handles.channel).into_async()?,
        processes: Processes::default(),
    });
    let (mut streams, mut resolver) = (Some((input, output)), None);
    if let Some(socket) = handles.resolver {
        resolver = Some(spawn_local(sandbox.clone().refuse_names(socket)));
    }
    let mut serving = spawn_local(std::future::pending::<io::Result<()>>());
    let mut reaping = std::pin::pin!(sandbox.processes.reap());
    loop {
        let command = tokio::select! {
            command = sandbox.broker.receive() => command?,
            served = &mut serving => return served?.map(|()| 0),
            error = &mut reaping => return Err(error),
        };
        match command {
            ProgramCommand::Publish(gateway) => {
                std::thread::Builder::new()
                    .spawn(move || while connect_inward(&gateway).is_ok() {})?;
            }
            ProgramCommand::LeaveResolver => resolver.iter().for_each(|task| task.abort()),
            ProgramCommand::Control(Control::Go { .. }) => {
                let Some((input, output)) = streams.take() else {
                    continue;
                };
                let sandbox = sandbox.clone();
                serving = spawn_local(lines::serve(
                    File::from(input.0),
                    File::from(output.0),
                    false,
                    async move |request, _: &_| sandbox.answer(request).await,
                ));
            }
            ProgramCommand::Control(Control::Signal(_) | Control::OfferLine) => {
                return Ok(Status::Signal(Signal::SIGTERM as u8).code());
            }
        }
    }
}

impl Sandbox {
    /// All that the application may ask.
    async fn answer(self: &Rc<Self>, request: Request) -> Result<Value, Failure> {
        match request {
            Request::Run(run) => result(self.run(run).await?),
            Request::Spawn(spawn) => result(self.spawn(spawn).await?),
            Request::Read(process) => result(self.read(process).await?),
            Request::Write(write) => result(self.write(write).await?),
            Request::Kill(kill) => result(self.kill(kill)?),
            Request::ReadFile(file) => result(self.read_file(file).await?),
            Request::WriteFile(file) => result(self.write_file(file).await?),
            Request::Stat(at) => result(self.stat(at).await?),
            Request::List(at) => result(self.list(at).await?),
            Request::MakeDirectory(at) => result(self.make_directory(at).await?),
            Request::Remove(at) => result(self.remove(at).await?),
        }
    }

    /// If the broker does not answer, the sandbox is about to end.
    async fn ask(&self, request: impl FnOnce(Answer<Denials>) -> ProgramRequest) -> Vec<Denial> {
        let answer = cofferdam_ipc::ask(&self.broker, request).await;
        answer.map(|denials| denials.0).unwrap_or_default()
    }

    async fn refuse_names(self: Rc<Self>, socket: UdpSocket) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        let ready = watch(socket.as_fd().try_clone_to_owned()?, Interest::READABLE)?;
        let answer = |_: &_| {
            cofferdam_dns::answer_without_network(&socket, |host| {
                // A broker that is behind misses some.
                _ = self.broker.offer(&ProgramRequest::Resolve(host))
            })
        };
        loop {
            // A query that fails is asked again.
            _ = ready.async_io(Interest::READABLE, answer).await;
        }
    }
}
