//! A confined process that reads one hostile input, so that the supervisor never has to.

#[doc(hidden)]
pub mod failure_hints;
pub mod git_index;
#[doc(hidden)]
pub mod settings;
#[doc(hidden)]
pub mod tool_settings;
mod tree;

use std::io;
use std::time::{Duration, Instant};

use cofferdam_confine::namespaces::{self, Proc};
use cofferdam_confine::{enter, process_kind, seccomp};
use cofferdam_git::git_config;
use cofferdam_ipc::Channel;
use cofferdam_policy::UntrustedPolicy;
use cofferdam_protocol::confinement::{Layers, Profile};
use cofferdam_protocol::helper::{Finding, Input, Question};
use cofferdam_protocol::setup::Step;
use cofferdam_protocol::substitute::Substitute;
use cofferdam_sys::mount::{self, Forbid};
use nix::sys::signal::Signal;

/// After this long a diff becomes coarser, well before the supervisor gives up.
const DIFF_TIMEOUT: Duration = Duration::from_secs(5);

/// The helper's whole life. `run_substitute` is given any [`Substitute`].
pub fn main(run_substitute: impl FnOnce(Substitute) -> io::Result<()>) -> io::Result<()> {
    let supervisor: Channel<Finding, Question> = process_kind::begin("helper")?;
    let finding = match supervisor.receive()? {
        Question::Probe => return probe(&supervisor),
        Question::Read { layers, input } => {
            // The thread that started it waits for it, so this comes only if the supervisor is killed.
            let confined = enter::alone(layers, Some(Signal::SIGKILL));
            confined.map_or_else(Finding::NotConfined, |()| read(input, run_substitute))
        }
    };
    Ok(supervisor.send(&finding)?)
}

fn read(input: Input, run_substitute: impl FnOnce(Substitute) -> io::Result<()>) -> Finding {
    match input {
        Input::Substitute(substitute) => {
            // It reports on a channel of its own.
            _ = run_substitute(substitute);
            Finding::FailureHints(Vec::new())
        }
        Input::Policy {
            name,
            bytes,
            context,
        } => Finding::Policy(Box::new(UntrustedPolicy::parse(&name, &bytes, context))),
        Input::GitConfig(bytes) => Finding::GitConfig(git_config::parse(&bytes)),
        Input::GitIndex { index, paths } => Finding::GitIndex(git_index::look_up(&index, &paths)),
        Input::GitIndexes { before, after } => {
            Finding::SameIndex(git_index::has_same_entries(&before, &after))
        }
        Input::GitIndexChanges { before, after } => {
            Finding::GitIndexChanges(git_index::changes(&before, &after))
        }
        Input::UserSettings {
            file,
            bytes,
            directory,
        } => Finding::Settings(settings::filter(&file, &bytes, &directory)),
        Input::OwnSettings { file, own, wanted } => {
            Finding::Settings(settings::merge(&file, &own, &wanted))
        }
        Input::ToolSettings {
            tool,
            format,
            bytes,
        } => Finding::ToolSettings(tool_settings::filter(&tool, format, &bytes)),
        Input::ToolToken { format, bytes, key } => {
            Finding::ToolToken(tool_settings::token(format, &bytes, &key))
        }
        Input::Revisions(files) => {
            let deadline = Instant::now() + DIFF_TIMEOUT;
            Finding::Hunks(
                files
                    .iter()
                    .map(|(old, new, is_whole)| hunks(old, new, *is_whole, deadline))
                    .collect(),
            )
        }
        Input::StderrTail(bytes) => {
            Finding::FailureHints(failure_hints::find(&String::from_utf8_lossy(&bytes)))
        }
    }
}

fn hunks(old: &[u8], new: &[u8], is_whole: bool, deadline: Instant) -> String {
    let (old, new) = (String::from_utf8_lossy(old), String::from_utf8_lossy(new));
    let diff = similar::TextDiff::configure()
        .deadline(deadline)
        .diff_lines(&*old, &*new);
    diff.unified_diff()
        .context_radius(if is_whole { old.len() + 3 } else { 3 })
        .to_string()
}

/// Takes the same steps as a run, since only trying shows what a security module allows.
fn probe(supervisor: &Channel<Finding, Question>) -> io::Result<()> {
    let namespaces = Proc::open().and_then(|proc| namespaces::open_run(&proc));
    if let Some(child) = cofferdam_sys::process::fork()? {
        return Ok(nix::sys::wait::waitpid(child, None).map(drop)?);
    }
    let fresh_proc = || {
        mount::create(c"proc", &[], Forbid::PROGRAMS)
            .map(drop)
            .step("mount a fresh /proc")
    };
    let own_proc = namespaces.clone().and_then(|()| fresh_proc());
    let namespaces = namespaces.and_then(|()| namespaces::isolate());
    let seccomp = seccomp::restrict(Layers::ALL, Profile::Messages);
    Ok(supervisor.send(&Finding::Probed {
        namespaces,
        own_proc,
        seccomp,
    })?)
}
