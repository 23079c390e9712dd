//! Why a run did not start, or did not finish.

use cofferdam_plan::layers::MissingLayer;
use cofferdam_policy::{PolicyError, ValueError};
use cofferdam_protocol::setup::SetupError;

/// Each one's text is written for the user.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// The policy has a mistake.
    #[error(transparent)]
    Policy(#[from] PolicyError),
    /// A flag, a variable or a role in code has one.
    #[error(transparent)]
    Value(#[from] ValueError),
    /// A step in starting the run failed.
    #[error(transparent)]
    Setup(#[from] SetupError),
    /// The machine lacks a layer of confinement.
    #[error(transparent)]
    MissingLayer(#[from] MissingLayer),
    /// The policy needs something that the program was built without.
    #[error(
        "{needed_by} needs cofferdam's feature {feature:?}, which this program was built without"
    )]
    #[expect(missing_docs)]
    MissingFeature {
        feature: &'static str,
        needed_by: String,
    },
    /// A role's function would have to be found in `main`, inside a virtual machine.
    #[error(
        "role {0:?} has a virtual machine, so call App::enter in a plain fn main, before the async runtime starts"
    )]
    VirtualMachineInRuntime(String),
    /// The program's tools and the policy's roles do not pair up.
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
    Unpaired(Vec<Unpaired>),
    /// The run started, and then failed for this reason, which may quote a worker.
    #[error("{0}")]
    Failed(String),
}

/// Nearly always a misspelt name.
#[derive(Debug, thiserror::Error)]
pub enum Unpaired {
    /// A tool with no role.
    #[error("the tool {0:?} has no role; add [roles.{0}] to the policy")]
    Tool(String),
    /// A role with no tool.
    #[error("the role {0:?} has no tool; register one, or give it a command or a server")]
    Role(String),
}
