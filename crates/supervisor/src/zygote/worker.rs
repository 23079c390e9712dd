//! A worker's first moments: it is briefed, confines itself, says so, and only then begins.

use std::io;
use std::net::UdpSocket;
use std::os::fd::{AsFd, OwnedFd};

use cofferdam_jail::enter::{self, Entered};
use cofferdam_jail::{Setup, Step, failure, part};
use cofferdam_protocol::command::FAILED;
use cofferdam_protocol::drill::Takeover;
use cofferdam_protocol::jail::Facilities;
use cofferdam_protocol::zygote::{Briefing, Job, WorkerOrder};
use nix::sys::signal::SigSet;

use super::Inheritance;

/// What a worker does once it is confined, up to its exit code.
pub type Work<'a> = Box<dyn FnOnce(Fittings) -> io::Result<u8> + 'a>;

/// Finds the work for a job, in the worker. Seccomp comes after this, except for a monitor, which
/// boots its guest here.
pub type Prepare<'a> =
    Box<dyn FnOnce(Job, Option<Takeover>, &mut Facilities) -> Result<Work<'a>, String> + 'a>;

/// All that a confined worker holds.
pub struct Fittings {
    /// Its channel to the broker.
    pub channel: OwnedFd,
    /// Its own terminal, if it runs a program on one.
    pub terminal: Option<OwnedFd>,
    /// Where its programs' DNS queries arrive, if it has no gateway.
    pub resolver: Option<UdpSocket>,
}

pub(super) fn main(inheritance: Inheritance, prepare: Prepare) -> u8 {
    let Inheritance { layers, proc, view, control } = inheritance;
    let Ok(WorkerOrder::Confine(briefing)) = control.receive() else { return FAILED };
    let confine = |Briefing { job, confinement, takeover }| -> Setup<(Entered, Work)> {
        let kind = job.kind();
        part::name_process(kind);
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
            entered.lock().map(|()| "start the virtual machine".into())?
        } else {
            format!("load the {kind}")
        };
        let work = prepare(job, takeover, &mut entered.facilities).map_err(|why| failure(step, why))?;
        if !is_monitor {
            entered.lock()?;
        }
        Ok((entered, work))
    };
    let (Entered { facilities, terminal, resolver, .. }, work) = match confine(*briefing) {
        Ok(confined) => confined,
        Err(error) => {
            _ = control.send(&Err(error));
            return FAILED;
        }
    };
    _ = control.send(&Ok(facilities));
    let Ok(WorkerOrder::Begin(channel)) = control.receive() else { return FAILED };
    drop(control);
    work(Fittings { channel: channel.0, terminal, resolver }).unwrap_or(FAILED)
}
