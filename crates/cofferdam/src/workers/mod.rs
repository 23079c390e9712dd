//! What each kind of worker runs.

mod init;
mod inspector;
mod log;
mod reader;
mod viewer;

use std::io;
use std::os::fd::OwnedFd;
use std::panic::AssertUnwindSafe;

use cofferdam_protocol::drill::Takeover;
use cofferdam_protocol::jail::Facilities;
use cofferdam_protocol::worker::{AgentRequest, ToolRequest};
use cofferdam_protocol::zygote::{Function, Job};
use cofferdam_supervisor::zygote::Work;
use cofferdam_wasm::compiler::Compiler;
use cofferdam_wasm::host::Host;
use futures_util::FutureExt;

use crate::{App, Error, Result, agent, mcp, model, tool};

pub(crate) fn prepare(
    app: App,
    job: Job,
    takeover: Option<Takeover>,
    facilities: &mut Facilities,
) -> Result<Work<'static>, String> {
    Ok(match job {
        Job::Monitor(machine) => {
            let monitor = cofferdam_vm::Monitor::start(*machine, facilities)?;
            Box::new(|fittings| monitor.serve(fittings.channel, fittings.terminal, takeover))
        }
        _ if let Some(takeover) = takeover => {
            let kind = job.kind();
            plain(move |channel| cofferdam_drill::take_over(kind, channel, takeover, &app.probes))
        }
        Job::Program { command, streams } => {
            Box::new(move |fittings| init::main(&command, streams, fittings))
        }
        Job::Function { function, log } => prepare_function(app, function, log)?,
        Job::Model => asynchronous(model::serve),
        Job::Reader => asynchronous(reader::serve),
        Job::Inspector => plain(inspector::serve),
        Job::Viewer => asynchronous(viewer::serve),
        Job::Parser { code } => {
            let host = Host::load(code.0)?;
            plain(|broker| host.serve(broker))
        }
        Job::Compiler { component, code } => {
            let compiler = Compiler::new()?;
            plain(move |supervisor| compiler.serve(&component, code.0, supervisor))
        }
        Job::Gateway => plain(cofferdam_net::gateway::main),
        Job::Courier => plain(cofferdam_net::courier::main),
        Job::Dialer(routes) => plain(|broker| cofferdam_net::dialer::main(routes, broker)),
    })
}

fn prepare_function(mut app: App, function: Function, log: String) -> Result<Work<'static>, String> {
    let as_tool = |log: String, service: tool::Service| {
        asynchronous(async move |broker| {
            log::install(&broker, &log, ToolRequest::Log)?;
            tool::serve(broker, service).await
        })
    };
    let handler = match function {
        Function::Tool(name) => {
            let tool =
                app.tools.remove(&name).ok_or(format!("{name} is a command, which only a shell can call"))?;
            return Ok(as_tool(log, tool::Service::Function(tool.handler)));
        }
        Function::Server(command) => {
            return Ok(as_tool(log, tool::Service::Server(mcp::client::Server::new(command))));
        }
        Function::Agent => app.agent.take().ok_or("this program has registered no agent")?,
        Function::SubAgent(name) => {
            app.sub_agents.remove(&name).ok_or(format!("this program has no sub-agent {name:?}"))?
        }
        Function::Mcp { input, output } => {
            crate::app::agent_handler(async |cx| mcp::server::serve(cx, input.0, output.0).await)
        }
    };
    Ok(asynchronous(async move |broker| {
        log::install(&broker, &log, AgentRequest::Log)?;
        agent::serve(broker, handler, app).await
    }))
}

fn plain(work: impl FnOnce(OwnedFd) -> io::Result<()> + 'static) -> Work<'static> {
    Box::new(|fittings| work(fittings.channel).map(|()| 0))
}

fn asynchronous<F: Future<Output = io::Result<()>>>(
    work: impl FnOnce(OwnedFd) -> F + 'static,
) -> Work<'static> {
    plain(|channel| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let result = tokio::task::LocalSet::new().block_on(&runtime, work(channel));
        runtime.shutdown_background();
        result
    })
}

/// A worker has no standard error, so a panic's message would otherwise be lost.
pub(crate) async fn catching_panics<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| {
        let message =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::new(format!("it panicked: {}", message.unwrap_or("no message"))))
    })
}
