//! Asking a confined helper to read one hostile input, so that the supervisor never has to.

use std::io;
use std::time::Duration;

use cofferdam_confine::process_kind::ProcessKind;
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::helper::{Finding, Input, Question};
use cofferdam_protocol::setup::{SetupError, Step, failure};
use nix::sys::socket::{setsockopt, sockopt};
use nix::sys::time::TimeVal;

const HELPER_TIMEOUT: Duration = Duration::from_secs(20);

/// Starts a helper, and waits for its answer.
pub fn ask(question: Question) -> Result<Finding, SetupError> {
    let (mut child, channel) = ProcessKind::Helper
        .start::<Question, Finding>()
        .step("start a helper")?;
    let timeout = TimeVal::new(HELPER_TIMEOUT.as_secs() as i64, 0);
    let asked = setsockopt(&channel, sockopt::ReceiveTimeout, &timeout).map_err(io::Error::from);
    let finding =
        asked.and_then(|()| Ok(channel.send(&question).and_then(|()| channel.receive())?));
    _ = child.kill();
    _ = child.wait();
    match finding.step("hear from a helper")? {
        Finding::NotConfined(error) => Err(error),
        finding => Ok(finding),
    }
}

/// The keys and values in a git config that a worker may have written.
pub fn read_git_config(
    bytes: Vec<u8>,
    layers: Layers,
) -> Result<Vec<(String, std::ffi::OsString)>, SetupError> {
    match ask(Question::Read {
        layers,
        input: Input::GitConfig(bytes.into()),
    })? {
        Finding::GitConfig(settings) => Ok(settings),
        _ => Err(wrong_answer()),
    }
}

/// The error for a finding that does not answer the question.
pub fn wrong_answer() -> cofferdam_protocol::setup::SetupError {
    failure("hear from a helper", "it answered another question")
}
