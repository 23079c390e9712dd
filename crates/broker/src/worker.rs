//! The broker's hold on one worker. Dropping it ends the worker.

use std::cell::Cell;
use std::time::Duration;

use cofferdam_ipc::{AsyncChannel, Error, Fd, Message, Never, channel};
use cofferdam_policy::Limit;
use cofferdam_protocol::broker::{BrokerRequest, Fate, Worker};
use cofferdam_protocol::command::{Ending, Status};
use cofferdam_protocol::event::{Event, Identity};
use cofferdam_protocol::jail::Facilities;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until, timeout};

use crate::Broker;
use crate::error::{BrokerError, Gone, SIGKILL, cause};
use crate::pace::Pace;

/// How long a worker may leave its channel full.
const PATIENCE: Duration = Duration::from_secs(10);

/// Further requests wait in the channel until one of these is done.
const MOST_AT_ONCE: usize = 256;
const MOST_RELAYED_AT_ONCE: usize = 1024;

const PER_SECOND: u32 = 500;
/// Well above what an agent reaches by calling tools as fast as workers can be started.
const AGENTS_PER_SECOND: u32 = 10_000;
const RELAYED_PER_SECOND: u32 = 50_000;

/// A running worker, which is sent `Order` and may ask `Request`.
pub struct Held<Order, Request> {
    broker: &'static Broker,
    identity: Identity,
    channel: AsyncChannel<Order, Request>,
    fate: AsyncChannel<Never, Fate>,
    ending: Cell<Option<Ending>>,
    pace: Pace,
    /// It asks on others' behalf, so a flood is not its fault. It is slowed down instead of ended.
    is_relay: bool,
    deadline: Option<(Instant, Duration)>,
}

impl Broker {
    /// Has the supervisor start `worker`, which has the role `role` or works for it.
    pub(crate) async fn launch<Order: Message, Request: Message>(
        &'static self,
        worker: Worker,
        role: &str,
    ) -> Result<(Held<Order, Request>, Facilities), BrokerError> {
        let identity =
            Identity { number: self.launched.get() + 1, kind: worker.kind().into(), role: role.into() };
        self.launched.set(identity.number);
        let is_relay =
            matches!(worker, Worker::Main | Worker::Command(_) | Worker::Gateway | Worker::Courier);
        let rate = match worker {
            _ if is_relay => RELAYED_PER_SECOND,
            Worker::Agent | Worker::SubAgent(_) => AGENTS_PER_SECOND,
            _ => PER_SECOND,
        };
        let (near, far) = channel::<Order, Request>().map_err(cause)?;
        let (fate, line) = channel::<Never, Fate>().map_err(cause)?;
        self.record(Event::Launched(identity.clone()));
        self.supervisor
            .send(&BrokerRequest::Launch { worker, channel: Fd(far.into()), line })
            .map_err(cause)?;

        let (channel, fate) = (near.into_async().map_err(cause)?, fate.into_async().map_err(cause)?);
        match fate.receive().await.map_err(cause)? {
            Fate::Started(facilities) => {
                let held = Held {
                    broker: self,
                    identity,
                    channel,
                    fate,
                    ending: Cell::default(),
                    pace: Pace::per_second(rate),
                    is_relay,
                    deadline: None,
                };
                Ok((held, facilities))
            }
            Fate::NotStarted(why) => Err(why.into()),
            Fate::Ended(ending) => Err(BrokerError::EndedEarly { kind: identity.kind, ending }),
        }
    }
}

impl<Order: Message, Request: Message> Held<Order, Request> {
    /// Gives the worker `time` from now.
    pub fn limit_time(&mut self, time: Option<Duration>) {
        self.deadline = time.and_then(|time| Some((Instant::now().checked_add(time)?, time)));
    }

    /// Whether it is still running, between two calls.
    pub fn is_idle(&self) -> bool {
        self.ending.get().is_none() && self.fate.receive_now().is_none()
    }

    /// This is known before how it ended is.
    pub fn has_hung_up(&self) -> bool {
        self.channel.is_closed()
    }

    /// Waits, if need be, so that a worker which asks again at once is not taken for a flood.
    pub async fn keep_pace(&self) {
        self.pace.wait_with_room().await;
    }

    /// Sends `order`. If the worker has ended, [`Self::next`] says how.
    pub async fn order(&self, order: Order) -> Result<(), Gone> {
        let sent = timeout(PATIENCE, self.channel.send(order)).await;
        sent.map(drop).map_err(|_| self.expel("it stopped reading its channel"))
    }

    /// The worker's next request.
    pub async fn next(&self) -> Result<Request, Gone> {
        if self.is_relay {
            self.pace.wait().await;
            self.broker.after_denials(&self.identity.role).await;
        }
        let received = tokio::select! {
            biased;
            received = self.channel.receive() => received,
            gone = self.gone() => match (&gone, self.channel.receive_now()) {
                // A worker's last words may be noticed after its end.
                (Gone::Ended(_), Some(Ok(request))) => Ok(request),
                _ => return Err(gone),
            },
        };
        self.pace.count();
        match received {
            _ if self.pace.is_exceeded() && !self.is_relay => Err(self.expel("it flooded its channel")),
            Ok(request) => self.overdue().map_or(Ok(request), Err),
            Err(Error::Closed) => Err(self.gone().await),
            Err(error) => Err(self.expel(error)),
        }
    }

    /// Handles requests side by side, until one yields a value. Those in hand are then cancelled.
    pub async fn serve<T>(&self, handle: impl AsyncFn(Request) -> Option<T>) -> Result<T, Gone> {
        let most = if self.is_relay { MOST_RELAYED_AT_ONCE } else { MOST_AT_ONCE };
        let mut in_hand = FuturesUnordered::new();
        loop {
            let has_room = in_hand.len() < most;
            tokio::select! {
                biased;
                Some(handled) = in_hand.next() => if let Some(value) = handled {
                    return Ok(value);
                },
                request = self.next(), if has_room => in_hand.push(handle(request?)),
                gone = self.out_of_time(), if !has_room => return Err(gone),
            }
        }
    }

    async fn gone(&self) -> Gone {
        tokio::select! {
            biased;
            ending = self.ended() => Gone::Ended(ending),
            gone = self.out_of_time() => gone,
        }
    }

    /// Waits for the worker to end, however long that takes.
    pub async fn ended(&self) -> Ending {
        if let Some(ending) = self.ending.get() {
            return ending;
        }
        let Ok(Fate::Ended(ending)) = self.fate.receive().await else {
            return Ending { status: Status::Signal(SIGKILL), limit: None };
        };
        self.ending.set(Some(ending));
        if let Some(limit) = ending.limit {
            self.broker.record(Event::Reached { role: self.identity.role.clone(), limit });
        }
        ending
    }

    async fn out_of_time(&self) -> Gone {
        loop {
            match (self.overdue(), self.deadline) {
                (Some(gone), _) => return gone,
                (None, Some((deadline, _))) => sleep_until(deadline).await,
                (None, None) => std::future::pending().await,
            }
        }
    }

    fn overdue(&self) -> Option<Gone> {
        let (_, time) = self.deadline.filter(|(deadline, _)| *deadline <= Instant::now())?;
        self.broker.record(Event::Reached { role: self.identity.role.clone(), limit: Limit::Time(time) });
        Some(Gone::Overdue(time))
    }

    fn expel(&self, offence: impl ToString) -> Gone {
        self.broker.record(Event::Expelled { worker: self.identity.clone(), offence: offence.to_string() });
        Gone::Expelled(offence.to_string())
    }
}
