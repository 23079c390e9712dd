//! What each kind of worker runs, once the zygote has forked and confined it.

use std::io;
use std::os::fd::OwnedFd;

use cofferdam_agent::Functions;
use cofferdam_protocol::confinement::WorkerEndpoints;
use cofferdam_protocol::job::Job;
use cofferdam_protocol::substitute::Substitute;
use cofferdam_zygote::{PrepareError, Work};

use crate::in_main;
use crate::substitutes::Substitutes;

pub fn prepare<'a>(
    job: Job,
    substitute: Option<Substitute>,
    endpoints: &mut WorkerEndpoints,
    functions: Functions,
    substitutes: &'a dyn Substitutes,
) -> Result<Work<'a>, PrepareError> {
    let kind = job.kind();
    Ok(match job {
        // A monitor passes the substitute on to its guest.
        #[cfg(feature = "vm")]
        Job::Monitor(machine) => {
            let monitor = cofferdam_vm::Monitor::start(*machine, endpoints)?;
            Box::new(|handles| monitor.serve(handles.channel, handles.terminal, substitute))
        }
        _ if let Some(substitute) = substitute => {
            blocking(move |broker| substitutes.worker(kind, broker, substitute))
        }
        Job::Program {
            command,
            streams,
            pipes,
            is_traced,
        } => Box::new(move |handles| {
            cofferdam_program::init::main(&command, streams, pipes, is_traced, handles)
        }),
        Job::Commands { input, output } => {
            Box::new(|handles| block_on(cofferdam_program::commands::main(input, output, handles)))
        }
        Job::Function {
            function,
            log,
            is_in_main: true,
        } => Box::new(|handles| {
            in_main::put_off(function, log, handles);
            Ok(0)
        }),
        Job::Function { function, log, .. } => {
            let serve = functions.prepare(function, log, endpoints.admission.take())?;
            Box::new(|handles| block_on(serve(handles.channel, handles.resolver)).map(|()| 0))
        }
        Job::ForkServer { tool, output } => blocking(move |requests| {
            Err(cofferdam_agent::script::become_fork_server(
                &tool, requests, output,
            ))
        }),
        Job::Inspector => blocking(cofferdam_inspect::inspector::serve),
        Job::Viewer => asynchronous(cofferdam_inspect::viewer::serve),
        #[cfg(feature = "models")]
        Job::Model => asynchronous(cofferdam_model::client::serve),
        #[cfg(feature = "models")]
        Job::Reader => asynchronous(cofferdam_model::reader::serve),
        #[cfg(feature = "wasm")]
        Job::Parser { code } => {
            let host = cofferdam_wasm::host::Host::load(code.0)?;
            blocking(|broker| host.serve(broker))
        }

        #[cfg(feature = "wasm")]
        Job::Compiler { component, code } => {
            let compiler = cofferdam_wasm::compiler::Compiler::new()?;
            blocking(move |supervisor| compiler.serve(&component, code.0, supervisor))
        }

        #[cfg(feature = "net")]
        Job::Gateway => blocking(cofferdam_gateway::main),
        #[cfg(feature = "net")]
        Job::Courier => blocking(cofferdam_courier::main),
        #[cfg(feature = "net")]
        Job::Dialer(routes) => blocking(|broker| cofferdam_dialer::main(routes, broker)),
        #[cfg(feature = "net")]
        Job::SshFilter => blocking(cofferdam_ssh::main),
        #[cfg(feature = "images")]
        Job::Puller(pull) => asynchronous(|broker| cofferdam_image::puller::main(pull, broker)),
        #[cfg(feature = "images")]
        Job::Unpacker(unpack) => blocking(|broker| cofferdam_image::unpacker::main(unpack, broker)),
        #[cfg(feature = "serve")]
        Job::Daemon(server) => {
            Box::new(|handles| block_on(cofferdam_daemon::main(server, handles)).map(|()| 0))
        }
        #[cfg(not(all(
            feature = "models",
            feature = "serve",
            feature = "vm",
            feature = "wasm"
        )))]
        _ => {
            return Err(format!(
                "this program was built without the feature of cofferdam's that a {kind} needs"
            )
            .into());
        }
    })
}

fn blocking<'a>(work: impl FnOnce(OwnedFd) -> io::Result<()> + 'a) -> Work<'a> {
    Box::new(|handles| work(handles.channel).map(|()| 0))
}

fn asynchronous<'a, F: Future<Output = io::Result<()>>>(
    work: impl FnOnce(OwnedFd) -> F + 'a,
) -> Work<'a> {
    blocking(|channel| block_on(work(channel)))
}

pub fn block_on<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = tokio::task::LocalSet::new().block_on(&runtime, work);
    runtime.shutdown_background();
    result
}
