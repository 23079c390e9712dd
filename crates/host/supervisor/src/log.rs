//! The supervisor's part of the audit log: its warnings, and the run's last record.

use std::cell::RefCell;
use std::fs::File;
use std::io;

use cofferdam_audit::Audit;
use cofferdam_ipc::Channel;
use cofferdam_protocol::broker::{BrokerCommand, BrokerRequest, ChainEnd, Outcome};
use cofferdam_protocol::event::Event;
use cofferdam_protocol::notice::Warning;

/// Only one process can extend the chain at a time. While that is the broker, warnings go to it.
#[derive(Default)]
pub struct Log(RefCell<State>);

#[derive(Default)]
struct State {
    warnings: Vec<Warning>,
    /// How many of them the broker has been sent.
    sent: usize,
    broker: Option<Channel<BrokerCommand, BrokerRequest>>,
    file: Option<File>,
    end: Option<ChainEnd>,
    last: Vec<Event>,
}

impl Log {
    pub fn warn(&self, warning: Warning) {
        let mut state = self.0.borrow_mut();
        state.warnings.push(warning);
        state.send_warnings();
    }

    /// Has `event` written when the broker is done.
    pub fn add_at_end(&self, event: Event) {
        self.0.borrow_mut().last.push(event);
    }

    /// The broker has begun the chain in `file`.
    pub fn begin(&self, file: File, broker: Channel<BrokerCommand, BrokerRequest>) {
        let mut state = self.0.borrow_mut();
        (state.file, state.broker) = (Some(file), Some(broker));
        state.send_warnings();
    }

    /// The broker has stopped at `end`, having written the first `warnings`.
    pub fn take_over(&self, end: ChainEnd, warnings: usize) {
        let mut state = self.0.borrow_mut();
        (state.broker, state.end, state.sent) = (None, Some(end), warnings);
    }

    /// Lets the broker's channel close.
    pub fn leave_broker(&self) {
        self.0.borrow_mut().broker = None;
    }

    /// Writes the remaining warnings and the last record. A broker that died leaves the chain unfinished.
    pub fn finish(&self, outcome: &Outcome) -> io::Result<()> {
        let State {
            warnings,
            sent,
            file,
            end,
            last,
            ..
        } = self.0.take();
        let Some((file, end)) = file.zip(end) else {
            return Ok(());
        };
        let mut audit = Audit::resume(file, end);
        warnings
            .into_iter()
            .skip(sent)
            .try_for_each(|warning| audit.append(&Event::Warned(warning)))?;
        last.iter().try_for_each(|event| audit.append(event))?;
        audit.append(&Event::Finished {
            outcome: outcome.summary(),
        })
    }
}

impl State {
    /// Without waiting, since the broker may be waiting for the supervisor.
    fn send_warnings(&mut self) {
        let Some(broker) = &self.broker else { return };
        let unsent = self.warnings.iter().skip(self.sent);
        self.sent += unsent
            .take_while(|warning| {
                broker
                    .offer(&BrokerCommand::Warn((*warning).clone()))
                    .is_ok()
            })
            .count();
    }
}
