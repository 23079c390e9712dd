//! The code that a process runs when its supervisor asks for a [`Substitute`].

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;

use cofferdam_ipc::Channel;
use cofferdam_protocol::broker::{BrokerCommand, BrokerConfig, BrokerRequest};
use cofferdam_protocol::substitute::Substitute;

/// Each method is the rest of one process's life. By default that process fails.
pub trait Substitutes {
    /// For a confined worker of some kind, with its channel to the broker.
    fn worker(&self, _kind: &str, _broker: OwnedFd, _: Substitute) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    /// For the confined broker, with its channel to the supervisor.
    fn broker(&self, _: Channel<BrokerRequest, BrokerCommand>, _: BrokerConfig) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    /// For a confined helper.
    fn helper(&self, _: Substitute) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    /// For an unconfined process that the program has started itself.
    fn extension(&self) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
}

/// For a program that has none.
#[derive(Clone, Default)]
pub struct NoSubstitutes;

impl Substitutes for NoSubstitutes {}
