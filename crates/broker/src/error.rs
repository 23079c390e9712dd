//! Why the broker could not do what it was asked.

use std::time::Duration;
use std::{fmt, io};

use cofferdam_policy::Limit;
use cofferdam_policy::units::show_duration;
use cofferdam_protocol::command::{Ending, Status};
use cofferdam_protocol::refusal::{Refusal, WorkerError};
use cofferdam_protocol::setup::{SetupError, describe};
use cofferdam_protocol::text::{one_line, shortened};

pub const SIGKILL: u8 = 9;

/// Why a worker will ask nothing more.
#[derive(Debug)]
pub enum Disconnect {
    Ended(Ending),
    Expelled(String),
    /// It is still running, until it is dropped.
    Overdue(Duration),
}

impl Disconnect {
    pub fn ending(&self) -> Ending {
        match *self {
            Self::Ended(ending) => ending,
            Self::Expelled(_) => Ending {
                status: Status::Signal(SIGKILL),
                limit: None,
            },
            Self::Overdue(time) => Ending {
                status: Status::Signal(SIGKILL),
                limit: Some(Limit::Time(time)),
            },
        }
    }
}

impl fmt::Display for Disconnect {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Expelled(offence) => write!(out, "was ended: {offence}"),
            other => other.ending().fmt(out),
        }
    }
}

/// A failure, as opposed to a denial. Its text goes to the worker that asked, and to the audit log.
#[derive(Debug, thiserror::Error)]
pub enum BrokerError {
    #[error("{}", describe(.0))]
    Io(#[from] io::Error),
    #[error(transparent)]
    Supervisor(#[from] SetupError),
    #[error(transparent)]
    Worker(#[from] WorkerError),
    #[error("the {kind} {how}")]
    Disconnect { kind: &'static str, how: Disconnect },
    #[error("the {kind} {ending} before it began")]
    EndedEarly { kind: String, ending: Ending },
    #[error("the {0} did not answer")]
    NoAnswer(&'static str),
    #[error("the gateway spoke before it was ready")]
    GatewayNotReady,
    #[error("the virtual machine failed: {}", one_line(&shortened(.0, 1000)))]
    VirtualMachine(String),
    #[error("its caller has gone")]
    CallerGone,
    #[error("the broker has reached its limit of {0} open sessions")]
    TooManySessions(usize),
    #[error("the policy names no model")]
    NoModel,

    #[error("this agent has no sealed value {0}")]
    NoSealedValue(u64),
    #[error("the sealed value is a failure: {0}")]
    SealedFailure(Refusal),
    #[error("the reader chose none of the answers")]
    NoChoice,
    #[error("the grants of a run may change at most {0} times")]
    TooManyChanges(usize),

    #[error("{0}")]
    NotDescribed(Refusal),
    #[error("its description is over {} KiB", .0 >> 10)]
    DescriptionTooLong(usize),
    #[error("its server has changed its description since that was approved")]
    DescriptionChanged,

    #[error("its body was cut")]
    BodyCut,
    #[error("its body is over the limit of {} MiB for a review", .0 >> 20)]
    BodyTooLong(usize),
    #[error("no reviewer could be asked")]
    NoReviewer,
    #[error("it was denied {by}")]
    NotApproved { by: String },
    #[error("nobody answered within {}", show_duration(*.0))]
    Unanswered(Duration),
}

impl BrokerError {
    /// For errors from a worker of this `kind`.
    pub fn gone(kind: &'static str) -> impl Fn(Disconnect) -> Self {
        move |how| Self::Disconnect { kind, how }
    }
}

impl From<BrokerError> for Refusal {
    fn from(error: BrokerError) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Any error from a channel or a descriptor.
pub fn cause(error: impl Into<io::Error>) -> BrokerError {
    BrokerError::Io(error.into())
}
