//! A confined process that reads one hostile input, so that the supervisor never has to.

mod credentials;
pub mod git_config;
pub mod git_index;
mod settings;
mod symptoms;

use std::io;
use std::time::Duration;

use cofferdam_ipc::Channel;
use cofferdam_policy::UntrustedPolicy;
use cofferdam_protocol::drill::Takeover;
use cofferdam_protocol::helper::{Finding, Input, Question};
use cofferdam_protocol::jail::{Layers, Profile};
use cofferdam_sys::mount::{self, Forbid};
use nix::sys::signal::Signal;
use nix::sys::socket::{setsockopt, sockopt};
use nix::sys::time::TimeVal;

use crate::namespaces::{self, Proc};
use crate::part::{self, Part};
use crate::{Setup, Step, enter, failure, seccomp};

const PATIENCE: Duration = Duration::from_secs(20);

/// Starts a helper, and waits for its answer.
pub fn ask(question: Question) -> Setup<Finding> {
    let (mut child, channel) = Part::Helper.start::<Question, Finding>().step("start a helper")?;
    let timeout = TimeVal::new(PATIENCE.as_secs() as i64, 0);
    let asked = setsockopt(&channel, sockopt::ReceiveTimeout, &timeout).map_err(io::Error::from);
    let finding = asked.and_then(|()| Ok(channel.send(&question).and_then(|()| channel.receive())?));
    _ = child.kill();
    _ = child.wait();
    match finding.step("hear from a helper")? {
        Finding::NotConfined(error) => Err(error),
        finding => Ok(finding),
    }
}

/// The keys and values in a git config that a worker may have written.
pub fn read_git_config(bytes: Vec<u8>, layers: Layers) -> Setup<Vec<(String, std::ffi::OsString)>> {
    match ask(Question::Read { layers, input: Input::GitConfig(bytes.into()) })? {
        Finding::GitConfig(settings) => Ok(settings),
        _ => Err(wrong_answer()),
    }
}

/// The error for a finding that does not answer the question.
pub fn wrong_answer() -> cofferdam_protocol::jail::SetupError {
    failure("hear from a helper", "it answered another question")
}

/// The helper's whole life. `intrude` is for the drill.
pub fn main(intrude: impl FnOnce(Takeover)) -> io::Result<()> {
    let supervisor: Channel<Finding, Question> = part::begin("helper")?;
    let finding = match supervisor.receive()? {
        Question::Probe => return probe(&supervisor),
        Question::Read { layers, input } => {
            // The thread that started it waits for it, so this comes only if the supervisor is killed.
            let confined = enter::alone(layers, Some(Signal::SIGKILL));
            confined.map_or_else(Finding::NotConfined, |()| read(input, intrude))
        }
    };
    Ok(supervisor.send(&finding)?)
}

fn read(input: Input, intrude: impl FnOnce(Takeover)) -> Finding {
    match input {
        Input::Drill(takeover) => {
            intrude(takeover);
            Finding::Symptoms(Vec::new())
        }
        Input::Policy { name, bytes } => Finding::Policy(Box::new(UntrustedPolicy::parse(&name, &bytes))),
        Input::GitConfig(bytes) => Finding::GitConfig(git_config::parse(&bytes)),
        Input::GitIndex { index, paths } => Finding::GitIndex(git_index::look_up(&index, &paths)),
        Input::UserSettings { file, bytes, directory } => {
            Finding::Settings(settings::filter(&file, &bytes, &directory))
        }
        Input::OwnSettings { file, own, wanted } => Finding::Settings(settings::merge(&file, &own, &wanted)),
        Input::Revision { old, new } => {
            let (old, new) = (String::from_utf8_lossy(&old), String::from_utf8_lossy(&new));
            let diff = similar::TextDiff::configure().timeout(PATIENCE / 4).diff_lines(&*old, &*new);
            Finding::Hunks(diff.unified_diff().to_string())
        }
        Input::Complaints(bytes) => Finding::Symptoms(symptoms::find(&String::from_utf8_lossy(&bytes))),
    }
}

/// Takes the same steps as a run, since only trying shows what a security module allows.
fn probe(supervisor: &Channel<Finding, Question>) -> io::Result<()> {
    let namespaces = Proc::open().and_then(|proc| namespaces::open_run(&proc));
    if let Some(child) = cofferdam_sys::process::fork()? {
        return Ok(nix::sys::wait::waitpid(child, None).map(drop)?);
    }
    let fresh_proc = || mount::create(c"proc", &[], Forbid::PROGRAMS).map(drop).step("mount a fresh /proc");
    let own_proc = namespaces.clone().and_then(|()| fresh_proc());
    let namespaces = namespaces.and_then(|()| namespaces::isolate());
    let seccomp = seccomp::restrict(Layers::ALL, Profile::Messages);
    Ok(supervisor.send(&Finding::Probed { namespaces, own_proc, seccomp })?)
}
