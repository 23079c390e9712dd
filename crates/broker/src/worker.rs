//! The broker's hold on one worker. Dropping it ends the worker.

use std::cell::Cell;
use std::time::Duration;

use cofferdam_ipc::{AsyncChannel, Channel, Error, Fd, Message, Never, channel};
use cofferdam_policy::Limit;
use cofferdam_protocol::broker::{BrokerRequest, Worker, WorkerStatus};
use cofferdam_protocol::capacity::Capacity;
use cofferdam_protocol::command::{Ending, Status};
use cofferdam_protocol::confinement::WorkerEndpoints;
use cofferdam_protocol::event::{Event, Identity};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until, timeout};

use crate::Broker;
use crate::error::{BrokerError, Disconnect, SIGKILL, cause};
use crate::rate_limiter::RateLimiter;

/// How long a worker may leave its channel full.
const SEND_TIMEOUT: Duration = Duration::from_secs(10);

/// Further requests wait in the channel until one of these is done.
const MAX_AT_ONCE: usize = 256;
const MAX_RELAYED_AT_ONCE: usize = 1024;

const PER_SECOND: u32 = 500;
/// Well above what an agent reaches by calling tools as fast as workers can be started.
const AGENTS_PER_SECOND: u32 = 10_000;
const RELAYED_PER_SECOND: u32 = 50_000;

/// A running worker, which is sent `Command` and may ask `Request`.
pub struct WorkerHandle<Command, Request> {
    broker: &'static Broker,
    identity: Identity,
    channel: AsyncChannel<Command, Request>,
    /// Without one, it is no process of its own, and ends when its channel closes.
    worker_status: Option<AsyncChannel<Never, WorkerStatus>>,
    ending: Cell<Option<Ending>>,
    rate_limiter: RateLimiter,
    /// It asks on others' behalf, so a flood is not its fault. It is slowed down instead of ended.
    is_relay: bool,
    deadline: Option<(Instant, Duration)>,
}

impl Broker {
    /// Has the supervisor start `worker`, which has the role `role` or works for it.
    pub(crate) async fn launch<Command: Message, Request: Message>(
        &'static self,
        worker: Worker,
        role: &str,
    ) -> Result<(WorkerHandle<Command, Request>, WorkerEndpoints), BrokerError> {
        let identity = self.identify(worker.kind(), role);
        let is_relay = matches!(
            worker,
            Worker::Main
                | Worker::Command(_)
                | Worker::Gateway
                | Worker::Courier
                | Worker::SshFilter
        );
        let rate = match worker {
            _ if is_relay => RELAYED_PER_SECOND,
            Worker::Agent | Worker::SubAgent(_) | Worker::Client => AGENTS_PER_SECOND,
            _ => PER_SECOND,
        };
        let (near, far) = channel::<Command, Request>().map_err(cause)?;
        let (worker_status, reply_to) = channel::<Never, WorkerStatus>().map_err(cause)?;
        self.record(Event::Launched(identity.clone()));
        self.supervisor
            .send(&BrokerRequest::Launch {
                worker,
                channel: Fd(far.into()),
                reply_to,
            })
            .map_err(cause)?;

        let (channel, worker_status) = (
            near.into_async().map_err(cause)?,
            worker_status.into_async().map_err(cause)?,
        );
        match worker_status.receive().await.map_err(cause)? {
            WorkerStatus::Started(endpoints) => {
                let held = WorkerHandle {
                    broker: self,
                    identity,
                    channel,
                    worker_status: Some(worker_status),
                    ending: Cell::default(),
                    rate_limiter: RateLimiter::per_second(rate),
                    is_relay,
                    deadline: None,
                };
                Ok((held, endpoints))
            }
            WorkerStatus::NotStarted(why) => Err(why.into()),
            WorkerStatus::Ended(ending) => Err(BrokerError::EndedEarly {
                kind: identity.kind,
                ending,
            }),
        }
    }

    /// A hold on an agent that an SDK speaks for, on this channel.
    pub(crate) fn adopt<Command: Message, Request: Message>(
        &'static self,
        channel: Channel<Command, Request>,
        role: &str,
    ) -> Result<WorkerHandle<Command, Request>, BrokerError> {
        Ok(WorkerHandle {
            broker: self,
            identity: self.identify("session", role),
            channel: channel.into_async()?,
            worker_status: None,
            ending: Cell::default(),
            rate_limiter: RateLimiter::per_second(AGENTS_PER_SECOND),
            is_relay: false,
            deadline: None,
        })
    }

    fn identify(&self, kind: &str, role: &str) -> Identity {
        self.launched.update(|count| count + 1);
        Identity {
            number: self.launched.get(),
            kind: kind.into(),
            role: role.into(),
        }
    }
}

impl<Command: Message, Request: Message> WorkerHandle<Command, Request> {
    /// Gives the worker `time` from now.
    pub fn limit_time(&mut self, time: Option<Duration>) {
        self.deadline = time.and_then(|time| Some((Instant::now().checked_add(time)?, time)));
    }

    /// Whether it is still running, between two calls.
    pub fn is_idle(&self) -> bool {
        let status = self.worker_status.as_ref();
        self.ending.get().is_none() && status.and_then(AsyncChannel::receive_now).is_none()
    }

    /// This is known before how it ended is.
    pub fn has_hung_up(&self) -> bool {
        self.channel.is_closed()
    }

    /// For a holder that cannot drop it yet.
    pub fn kill(&self) {
        self.worker_status.iter().for_each(AsyncChannel::close);
    }

    /// Waits, if need be, so that a worker which asks again at once is not taken for a flood.
    pub async fn wait_for_rate_limit(&self) {
        self.rate_limiter.wait_with_room().await;
    }

    /// Sends `command`. If the worker has ended, [`Self::next`] says how.
    pub async fn send(&self, command: Command) -> Result<(), Disconnect> {
        let sent = timeout(SEND_TIMEOUT, self.channel.send(command)).await;
        sent.map(drop)
            .map_err(|_| self.expel("it stopped reading its channel"))
    }

    /// The worker's next request.
    pub async fn next(&self) -> Result<Request, Disconnect> {
        loop {
            if let Some(request) = self.receive().await? {
                return Ok(request);
            }
        }
    }

    /// Nothing for a request that was lost for want of descriptors. Its reply channel has closed.
    async fn receive(&self) -> Result<Option<Request>, Disconnect> {
        if self.is_relay {
            self.rate_limiter.wait().await;
        }
        let received = tokio::select! {
            biased;
            received = self.channel.receive() => received,
            gone = self.gone(), if self.worker_status.is_some() => match (&gone, self.channel.receive_now()) {
                // A worker's last words may be noticed after its end.
                (Disconnect::Ended(_), Some(Ok(request))) => Ok(request),
                _ => return Err(gone),
            },
        };
        self.rate_limiter.count();
        match received {
            _ if self.rate_limiter.is_exceeded() && !self.is_relay => {
                Err(self.expel("it flooded its channel"))
            }
            Ok(request) => self.overdue().map_or(Ok(Some(request)), Err),
            Err(error) if self.is_relay && error.is_out_of_descriptors() => {
                self.broker
                    .warn_of_capacity(&self.identity.role, Capacity::Descriptors);
                Ok(None)
            }
            Err(Error::Closed) => Err(self.gone().await),
            Err(error) => Err(self.expel(error)),
        }
    }

    /// Handles requests side by side, until one yields a value. Those in hand are then cancelled.
    pub async fn serve<T>(
        &self,
        handle: impl AsyncFn(Request) -> Option<T>,
    ) -> Result<T, Disconnect> {
        let most = if self.is_relay {
            MAX_RELAYED_AT_ONCE
        } else {
            MAX_AT_ONCE
        };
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

    async fn gone(&self) -> Disconnect {
        tokio::select! {
            biased;
            ending = self.ended() => Disconnect::Ended(ending),
            gone = self.out_of_time() => gone,
        }
    }

    /// Waits for the worker to end, however long that takes.
    pub async fn ended(&self) -> Ending {
        if let Some(ending) = self.ending.get() {
            return ending;
        }
        let Some(status) = &self.worker_status else {
            return Ending {
                status: Status::Code(0),
                limit: None,
            };
        };
        let Ok(WorkerStatus::Ended(ending)) = status.receive().await else {
            return Ending {
                status: Status::Signal(SIGKILL),
                limit: None,
            };
        };
        self.ending.set(Some(ending));
        if let Some(limit) = ending.limit {
            self.broker.record(Event::Reached {
                role: self.identity.role.clone(),
                limit,
            });
        }
        ending
    }

    async fn out_of_time(&self) -> Disconnect {
        loop {
            match (self.overdue(), self.deadline) {
                (Some(gone), _) => return gone,
                (None, Some((deadline, _))) => sleep_until(deadline).await,
                (None, None) => std::future::pending().await,
            }
        }
    }

    fn overdue(&self) -> Option<Disconnect> {
        let (_, time) = self
            .deadline
            .filter(|(deadline, _)| *deadline <= Instant::now())?;
        self.broker.record(Event::Reached {
            role: self.identity.role.clone(),
            limit: Limit::Time(time),
        });
        Some(Disconnect::Overdue(time))
    }

    /// Records that the worker broke the protocol. Drop it next.
    pub fn expel(&self, offence: impl ToString) -> Disconnect {
        self.broker.record(Event::Expelled {
            worker: self.identity.clone(),
            offence: offence.to_string(),
        });
        Disconnect::Expelled(offence.to_string())
    }
}
