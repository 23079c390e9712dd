//! What a worker can reach besides its channel: its gateway, its ssh filter and its command roles.

use std::convert::Infallible;
use std::os::fd::OwnedFd;

use cofferdam_ipc::{Channel, Fd};
use cofferdam_protocol::confinement::WorkerEndpoints;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::net::UnixListener;

use crate::Broker;
use crate::error::{BrokerError, cause};
use crate::flow::Actor;
use crate::gateway::{Gateway, ProgramLinks};
use crate::rate_limiter::RateLimiter;

pub struct Services {
    broker: &'static Broker,
    gateway: Option<Gateway>,
    calls: Option<UnixListener>,
    ssh_agent: Option<Fd>,
}

impl Services {
    pub fn have_lost_network(&self) -> bool {
        self.gateway.as_ref().is_some_and(Gateway::has_hung_up)
    }

    /// Serves them for `actor`, until `work` is done.
    pub async fn during<T>(&self, actor: Actor, work: impl Future<Output = T>) -> T {
        let work = async {
            match &self.gateway {
                Some(gateway) => self.broker.beside_gateway(actor, gateway, work).await,
                None => work.await,
            }
        };
        tokio::select! {
            done = work => done,
            never = self.take_calls(actor) => match never {},
            never = self.filter_ssh(actor) => match never {},
        }
    }

    async fn filter_ssh(&self, actor: Actor) -> Infallible {
        if let Some(listener) = &self.ssh_agent {
            self.broker.serve_ssh_filter(actor.role, listener).await;
        }
        std::future::pending().await
    }

    async fn take_calls(&self, actor: Actor) -> Infallible {
        let Some(listener) = &self.calls else {
            return std::future::pending().await;
        };
        let (mut in_hand, rate_limiter) = (
            FuturesUnordered::new(),
            RateLimiter::per_second(CALLS_PER_SECOND),
        );
        loop {
            tokio::select! {
                Some(()) = in_hand.next() => {}
                accepted = rate_limiter.wait().then(|()| listener.accept()), if in_hand.len() < MAX_CALLS => {
                    rate_limiter.count();
                    let socket = accepted.and_then(|(socket, _)| socket.into_std());
                    if let Ok(stub) = socket.and_then(|socket| Channel::from(OwnedFd::from(socket)).into_async()) {
                        in_hand.push(self.broker.answer_stub(actor, stub).boxed_local());
                    }
                }
            }
        }
    }
}

/// Further calls from one worker wait until one of these is done.
const MAX_CALLS: usize = 128;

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
            Some(sockets) => Some(self.start_gateway(role, sockets, links).await?),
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
