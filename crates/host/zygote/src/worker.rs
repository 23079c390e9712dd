//! A worker's first moments: it is briefed, confines itself, says so, and only then begins.

use std::io;
use std::os::fd::AsFd;

use cofferdam_confine::enter::{self, Entered, WorkerHandles};
use cofferdam_confine::process_kind;
use cofferdam_protocol::command::FAILED;
use cofferdam_protocol::confinement::WorkerEndpoints;
use cofferdam_protocol::job::Job;
use cofferdam_protocol::setup::{SetupError, Step, failure};
use cofferdam_protocol::substitute::Substitute;
use cofferdam_protocol::zygote::{WorkerCommand, WorkerSpec};
use nix::sys::signal::SigSet;

use crate::{Inheritance, nested};

/// What a worker does once it is confined, up to its exit code.
pub type Work<'a> = Box<dyn FnOnce(WorkerHandles) -> io::Result<u8> + 'a>;

/// Finds the work for a job, in the worker. Seccomp comes after this, except for a monitor, which
/// boots its guest here.
pub type Prepare<'a> = Box<
    dyn FnOnce(Job, Option<Substitute>, &mut WorkerEndpoints) -> Result<Work<'a>, PrepareError>
        + 'a,
>;

/// Why a job's work cannot start. Each kind of worker has errors of its own.
pub type PrepareError = Box<dyn std::error::Error>;

pub(super) fn main(inheritance: Inheritance, prepare: Prepare) -> u8 {
    let Inheritance {
        layers,
        proc,
        view,
        control,
    } = inheritance;
    let spec = match control.receive() {
        Ok(WorkerCommand::Confine(spec)) => spec,
        Ok(WorkerCommand::Nest(supervisor)) => {
            drop(control);
            let forked = nested::serve(layers, proc, view, supervisor);
            return forked.map_or(0, |inheritance| main(inheritance, prepare));
        }
        _ => return FAILED,
    };
    let confine = |spec| -> Result<(Entered, Work), SetupError> {
        let WorkerSpec {
            job,
            confinement,
            substitute,
        } = spec;
        let kind = job.kind();
        process_kind::name_process(kind);
        let streams = match &job {
            Job::Program { streams, .. } => streams.iter().flatten().map(AsFd::as_fd).collect(),
            _ => Vec::new(),
        };
        let mut entered = enter::worker(layers, view, proc, confinement, &streams)?;
        if matches!(job, Job::Courier) {
            enter::keep_memory_private()?;
        }
        SigSet::empty().thread_set_mask().step("unblock signals")?;
        let is_monitor = matches!(job, Job::Monitor(_));
        let step = if is_monitor {
            entered
                .lock()
                .map(|()| "start the virtual machine".into())?
        } else {
            format!("load the {kind}")
        };
        let work =
            prepare(job, substitute, &mut entered.endpoints).map_err(|why| failure(step, why))?;
        if !is_monitor {
            entered.lock()?;
        }
        Ok((entered, work))
    };
    let (
        Entered {
            endpoints,
            terminal,
            resolver,
            ..
        },
        work,
    ) = match confine(*spec) {
        Ok(confined) => confined,
        Err(error) => {
            _ = control.send(&Err(error));
            return FAILED;
        }
    };
    _ = control.send(&Ok(endpoints));
    let Ok(WorkerCommand::Begin(channel)) = control.receive() else {
        return FAILED;
    };
    drop(control);
    work(WorkerHandles {
        channel: channel.0,
        terminal,
        resolver,
    })
    .unwrap_or(FAILED)
}
