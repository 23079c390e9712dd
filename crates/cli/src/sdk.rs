//! `cofferdam sdk`. Only the first request is read here. A worker then has the standard streams.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use cofferdam::Launcher;
use cofferdam_protocol::broker::Outcome;
use cofferdam_protocol::event::Event;
use cofferdam_protocol::inside::OWN;
use cofferdam_protocol::notice::Warning;
use cofferdam_sdk::lines::connection_line;
use cofferdam_sdk::start::{Service, Start, WrittenPolicy};
use cofferdam_sdk::{Failure, as_toml};
use cofferdam_supervisor::console::{Console, Detail};
use cofferdam_supervisor::load::PolicyPart;
use cofferdam_supervisor::{Notice, Purpose, Task, supervise};
use nix::sys::signal::{SigSet, Signal};
use serde_json::Map;

use crate::{Exit, print};

/// What messages and the audit log call the roles that the program declares.
const DECLARED: &str = "the program's roles";

pub fn main(prints_schema: bool, launcher: &Launcher) -> Exit {
    if prints_schema {
        return print(format!("{:#}\n", cofferdam_sdk::schema()));
    }
    if io::stdin().is_terminal() {
        return Err("this is for the Python and TypeScript SDKs, which start it themselves".into());
    }
    // Ctrl-C is for the application to act on. This ends when that closes its input.
    SigSet::from(Signal::SIGINT).thread_block()?;
    let start = Start::read(&mut io::stdin().lock());
    let served = start.and_then(|start| match start.service {
        Service::Policy => write_policy(start),
        Service::Broker if Path::new(OWN).exists() => Err(Failure::failed(
            "a confined program cannot declare roles; its policy must name its functions",
        )),
        Service::Broker => serve(start, Purpose::Application, Task::Application, launcher),
        Service::Sandbox => serve(start, Purpose::Command, Task::Commands, launcher),
    });
    match served {
        Ok(()) => Ok(0),
        Err(failure) => print(connection_line(Err::<(), _>(failure))).map(|_| 1),
    }
}

fn write_policy(start: Start) -> Result<(), Failure> {
    let mut policy = Map::from_iter([("roles".into(), start.roles.into())]);
    if !start.policies.is_empty() {
        policy.insert("extends".into(), start.policies.into());
    }
    let text = as_toml(policy)?;
    let written = print(connection_line(Ok(WrittenPolicy { text })));
    written.map(drop).map_err(Failure::failed)
}

fn serve(start: Start, purpose: Purpose, task: Task, launcher: &Launcher) -> Result<(), Failure> {
    let review_timeout = start
        .review_timeout
        .map(Duration::try_from_secs_f64)
        .transpose();
    let review_timeout =
        review_timeout.map_err(|why| Failure::invalid(format!("review_timeout: {why}")))?;
    let declared = as_toml(Map::from_iter([("roles".into(), start.roles.into())]))?;
    let files = start
        .policies
        .iter()
        .map(|name| PolicyPart::File(name.as_str().into()));
    let launcher = launcher.clone().adjust(|request, options| {
        request.policy = files
            .chain([PolicyPart::Named(DECLARED.into(), declared)])
            .collect();
        (request.review_timeout, request.allow_degraded) = (review_timeout, start.allow_degraded);
        (request.state, options.audit) = (start.state.map(Into::into), start.audit.map(Into::into));
    });
    let run = launcher.to_run(task, launcher.resolve(purpose).map_err(Failure::failed)?);
    let (problems, all) = (
        Console::new(Detail::Problems),
        Console::new(Detail::Trouble),
    );
    let show = move |notice| match notice {
        // A sandbox often has no files of the user's at all.
        Notice::Warning(Warning::DirectoryNotGranted) => {}
        // A sealed value that is shown, and a denial that a model might otherwise keep to itself.
        Notice::Progress(_) | Notice::Event(Event::Denied(_))
            if purpose == Purpose::Application =>
        {
            all.show(notice)
        }
        _ => problems.show(notice),
    };
    match supervise(run, Rc::new(show)).map_err(Failure::failed)? {
        Outcome::Answer(_) => Ok(()),
        Outcome::Ended(ending) if ending.code() == 0 => Ok(()),
        other => Err(Failure::failed(format!("the sandbox {}", other.summary()))),
    }
}
