//! A zygote for one role, beneath the run's.
//!
//! A Python tool's *fork server* has done its imports, and forks a child into each fresh worker. Joining
//! a worker takes a capability in the user namespace that owns the worker's others. So the fork server
//! and those workers are forked here, in a user namespace that owns nothing but what is the role's.

use std::os::fd::OwnedFd;

use cofferdam_confine::namespaces::{self, Proc};
use cofferdam_confine::view::LiveView;
use cofferdam_ipc::Channel;
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::setup::{SetupError, Step, failure};
use cofferdam_protocol::zygote::{Built, ZygoteCommand};
use cofferdam_sys::process;

use crate::{Inheritance, Zygote};

/// Returns in each new worker, and with nothing in the others once the supervisor has let go.
pub(crate) fn serve(
    layers: Layers,
    proc: Proc,
    view: Option<OwnedFd>,
    supervisor: Channel<Built, ZygoteCommand>,
) -> Option<Inheritance> {
    let forked = view
        .ok_or_else(|| failure("nest a zygote", "there are no namespaces"))
        .and_then(|view| namespaces::open_nested(&proc, view))
        .and_then(|()| process::fork().step("fork a nested zygote"));
    // A fork server has capabilities over its workers, so none of those may inherit the host's /proc.
    drop(proc);
    let zygote = match forked {
        Ok(Some(zygote)) => {
            drop(supervisor);
            // This is process 1 of a namespace, so the zygote lives only while it waits.
            _ = nix::sys::wait::waitpid(zygote, None);
            return None;
        }
        Ok(None) => open(layers, &supervisor),
        Err(error) => Err(error),
    };
    let built = zygote.as_ref().map(drop).map_err(Clone::clone);
    supervisor.send(&built).ok()?;
    drop(supervisor);
    zygote.ok()?.serve()
}

fn open(layers: Layers, supervisor: &Channel<Built, ZygoteCommand>) -> Result<Zygote, SetupError> {
    let supervisor = supervisor.try_clone().step("reach the supervisor")?;
    let mut zygote = Zygote::new(supervisor, layers, Proc::create()?)?;
    zygote.views.push(LiveView::current(&zygote.proc)?);
    Ok(zygote)
}
