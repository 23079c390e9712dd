//! How the drill's code comes to run in each kind of process.

use std::io;
use std::os::fd::OwnedFd;

use cofferdam_entry::Substitutes;
use cofferdam_ipc::Channel;
use cofferdam_protocol::broker::{BrokerCommand, BrokerConfig, BrokerRequest};
use cofferdam_protocol::substitute::Substitute;

use crate::probe::{self, Probe};
use crate::trial_run;

/// The probes that a program has registered, beside the drill's own.
#[derive(Clone, Default)]
pub struct Probes(pub Vec<Probe>);

impl Substitutes for Probes {
    fn worker(&self, kind: &str, channel: OwnedFd, substitute: Substitute) -> io::Result<()> {
        probe::take_over(kind, channel, substitute.try_into()?, &self.0)
    }

    fn broker(
        &self,
        supervisor: Channel<BrokerRequest, BrokerCommand>,
        config: BrokerConfig,
    ) -> io::Result<()> {
        probe::take_over_broker(supervisor, config, &self.0)
    }

    fn helper(&self, substitute: Substitute) -> io::Result<()> {
        probe::take_over_helper(substitute.try_into()?, &self.0)
    }

    fn extension(&self) -> io::Result<()> {
        match std::env::args_os().nth(2) {
            Some(word) if word == probe::wrapped::ARGUMENT => probe::wrapped::main(&self.0),
            _ => trial_run::supervise_trial(&self.0),
        }
    }
}
