//! Telling the application which calls and turns are in progress.

use std::cell::Cell;

use cofferdam_ipc::Blob;
use cofferdam_protocol::activity::{Activity, Usage};
use cofferdam_protocol::broker::BrokerRequest;
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::text::shortened;

use crate::Broker;

#[derive(Default)]
pub struct Activities {
    /// Only a Rust application listens.
    pub are_wanted: Cell<bool>,
    begun: Cell<u64>,
}

/// A call, which is over when this is dropped.
pub struct CallInProgress {
    broker: &'static Broker,
    number: u64,
    pub failure: Option<Refusal>,
}

impl Drop for CallInProgress {
    fn drop(&mut self) {
        let (number, failure) = (self.number, self.failure.take());
        self.broker.report(Activity::CallEnded { number, failure });
    }
}

/// The turns of one model client, which has one at a time.
pub struct Turns {
    broker: &'static Broker,
    current: Cell<Option<u64>>,
}

impl Turns {
    pub fn new(broker: &'static Broker) -> Self {
        Self {
            broker,
            current: Cell::default(),
        }
    }

    pub fn begin(&self) {
        self.end(Usage::default(), true);
        let number = self.broker.next_activity();
        self.current.set(Some(number));
        self.broker.report(Activity::TurnBegan { number });
    }

    pub fn end(&self, usage: Usage, has_failed: bool) {
        if let Some(number) = self.current.take() {
            self.broker.report(Activity::TurnEnded {
                number,
                usage,
                has_failed,
            });
        }
    }
}

impl Drop for Turns {
    fn drop(&mut self) {
        self.end(Usage::default(), true);
    }
}

impl Broker {
    pub(crate) fn report(&self, activity: Activity) {
        if self.activities.are_wanted.get() {
            self.tell(BrokerRequest::Report(activity));
        }
    }

    pub(crate) fn begin_call(&'static self, tool: &str, arguments: &Blob) -> CallInProgress {
        let number = self.next_activity();
        if let Ok(arguments) = arguments.try_clone() {
            self.report(Activity::CallBegan {
                number,
                tool: shortened(tool, 200).into(),
                arguments,
            });
        }
        CallInProgress {
            broker: self,
            number,
            failure: Some("it was cancelled".to_owned().into()),
        }
    }

    fn next_activity(&self) -> u64 {
        self.activities.begun.update(|count| count + 1);
        self.activities.begun.get()
    }
}
