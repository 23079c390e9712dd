//! What a worker can reach besides its channel: its gateway, its ssh filter and its command roles.

use std::convert::Infallible;
use std::os::fd::OwnedFd;
use std::time::Duration;

use cofferdam_ipc::{Channel, Fd, Never};
use cofferdam_protocol::capacity::{Capacity, MAX_COMMAND_CALLS};
use cofferdam_protocol::command::CallerReply;
use cofferdam_protocol::confinement::WorkerEndpoints;
use cofferdam_sys::descriptor::{Spare, is_exhaustion};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::net::UnixListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::Broker;
use crate::error::{BrokerError, cause};
use crate::flow::Actor;
use crate::gateway::{Gateway, ProgramLinks};
use crate::programs::Caller;
use crate::rate_limiter::RateLimiter;

pub struct Services {
    broker: &'static Broker,
    gateway: Option<Gateway>,
    calls: Option<UnixListener>,
    ssh_agent: Option<Fd>,
}

impl Services {
    pub fn have_lost_network(&self) -> bool {
        self.gateway.as_ref().is_some_and(Gateway::is_lost)
    }

    /// Serves them until `work` is done. `actor` is asked afresh for each request, since what is
    /// approved for a server changes as its calls come and go.
    pub async fn during<T>(&self, actor: &dyn Fn() -> Actor, work: impl Future<Output = T>) -> T {
        let work = async {
            match &self.gateway {
                Some(gateway) => self.broker.beside_gateway(actor, gateway, work).await,
                None => work.await,
            }
        };
        tokio::select! {
            done = work => done,
            never = self.take_calls(actor) => match never {},
            never = self.filter_ssh(actor().role) => match never {},
        }
    }

    async fn filter_ssh(&self, role: &'static str) -> Infallible {
        if let Some(listener) = &self.ssh_agent {
            self.broker.serve_ssh_filter(role, listener).await;
        }
        std::future::pending().await
    }

    async fn take_calls(&self, actor: &dyn Fn() -> Actor) -> Infallible {
        let Some(listener) = &self.calls else {
            return std::future::pending().await;
        };
        let (room, mut spare) = (Semaphore::new(MAX_COMMAND_CALLS), Spare::reserve(listener));
        let rate_limiter = RateLimiter::per_second(CALLS_PER_SECOND);
        let refusal = |limit| {
            self.broker.warn_of_capacity(actor().role, limit);
            CallerReply::Failed(format!("role {:?} has reached {limit}", actor().role))
        };
        let answer = async |stub: Caller| match timeout(ROOM_TIMEOUT, room.acquire()).await {
            Ok(_place) => self.broker.answer_stub(actor(), stub).await,
            // It fails only if the stub has gone.
            Err(_) => _ = stub.offer(&refusal(Capacity::CommandCalls)),
        };
        let mut in_hand = FuturesUnordered::new();
        loop {
            let has_room = in_hand.len() < MAX_COMMAND_CALLS + MAX_WAITING_CALLS;
            let accepted = tokio::select! {
                Some(()) = in_hand.next() => continue,
                accepted = rate_limiter.wait().then(|()| listener.accept()), if has_room => accepted,
            };
            rate_limiter.count();
            let socket = accepted.and_then(|(socket, _)| socket.into_std());
            match socket.and_then(|socket| Channel::from(OwnedFd::from(socket)).into_async()) {
                Ok(stub) => in_hand.push(answer(stub).boxed_local()),
                Err(error) if is_exhaustion(&error) => spare.refuse_next(listener, |stub| {
                    _ = Channel::<_, Never>::from(stub).offer(&refusal(Capacity::Descriptors));
                }),
                // The stub has gone again.
                Err(_) => {}
            }
        }
    }
}

/// How long a call beyond the limit waits for another to end. Those may be waiting for it.
const ROOM_TIMEOUT: Duration = Duration::from_secs(3);

/// Further calls wait to be accepted.
const MAX_WAITING_CALLS: usize = 512;

const CALLS_PER_SECOND: u32 = 1000;

impl Broker {
    /// Readies the services that a new worker's `endpoints` call for.
    pub(crate) async fn services(
        &'static self,
        role: &str,
        endpoints: WorkerEndpoints,
        links: ProgramLinks,
    ) -> Result<Services, BrokerError> {
        let calls = endpoints
            .calls
            .map(|socket| UnixListener::from_std(socket.0.into()))
            .transpose()
            .map_err(cause)?;
        let gateway = match endpoints.network {
            Some(sockets) => Some(self.prepare_gateway(role, sockets, links).await?),
            None => None,
        };
        Ok(Services {
            broker: self,
            gateway,
            calls,
            ssh_agent: endpoints.ssh_agent,
        })
    }
}
