//! Starting a gateway, and what it may ask. It has no say in anything: a worker that takes it over gains nothing.

use std::cell::{OnceCell, RefCell};
use std::io;
use std::os::fd::AsFd;

use cofferdam_ipc::{Channel, Fd, Never};
use cofferdam_policy::ConnectionKind;
use cofferdam_policy::net::Host;
use cofferdam_protocol::broker::Worker;
use cofferdam_protocol::confinement::{DNS_PORT, Sockets};
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::text::shortened;
use cofferdam_protocol::widen::Listeners;
use cofferdam_protocol::worker::{GatewayCommand, GatewayRequest, Inbound, Passage, Verdict};
use cofferdam_sys::descriptor::watch;
use futures_util::future::select_all;
use tokio::io::Interest;

use crate::error::{BrokerError, Disconnect, cause};
use crate::flow::Actor;
use crate::worker::WorkerHandle;
use crate::{Broker, answer};

type Running = WorkerHandle<GatewayCommand, GatewayRequest>;

/// One worker's gateway. Many workers never use the network, so its process starts when it is first needed.
pub struct Gateway {
    /// What the process will be given, until it has started or failed to.
    waiting: RefCell<Option<GatewayCommand>>,
    running: OnceCell<Running>,
}

impl Gateway {
    pub fn is_lost(&self) -> bool {
        let has_failed = || self.waiting.borrow().is_none();
        let running = self.running.get();
        running.map_or_else(has_failed, Running::has_hung_up)
    }

    /// Waits until a query, a connection or a further listener has arrived for it.
    async fn until_needed(&self) -> io::Result<()> {
        let mut watched = Vec::new();
        if let Some(command) = &*self.waiting.borrow() {
            let published = command.published.iter().map(|(_, listener)| listener);
            let listeners = command.sockets.listeners.iter().chain(published);
            let sockets = listeners.chain([&command.sockets.resolver]).map(Fd::as_fd);
            for source in sockets.chain(command.later.iter().map(AsFd::as_fd)) {
                watched.push(watch(source.try_clone_to_owned()?, Interest::READABLE)?);
            }
        }
        if watched.is_empty() {
            return Ok(());
        }
        let arrivals = watched.iter().map(|source| Box::pin(source.readable()));
        select_all(arrivals).await.0.map(drop)
    }
}

/// The further channels of a gateway whose worker runs a program.
#[derive(Default)]
pub struct ProgramLinks {
    pub inbound: Option<Channel<Inbound, Never>>,
    pub later: Option<Channel<Never, Listeners>>,
}

impl Broker {
    pub(crate) async fn prepare_gateway(
        &'static self,
        role: &str,
        sockets: Sockets,
        ProgramLinks { inbound, later }: ProgramLinks,
    ) -> Result<Gateway, BrokerError> {
        let own = self
            .published
            .iter()
            .filter(|(owner, ..)| owner == role && inbound.is_some());
        let published = own.map(|(_, port, listener)| Ok((*port, Fd(listener.0.try_clone()?))));
        let published = published.collect::<io::Result<_>>().map_err(cause)?;
        let has_trust_files = sockets.trust.is_some();
        let command = GatewayCommand {
            sockets,
            roots: self.roots.borrow().try_clone().map_err(cause)?,
            published,
            inbound,
            later,
        };
        let gateway = Gateway {
            waiting: RefCell::new(Some(command)),
            running: OnceCell::new(),
        };
        // The worker's programs read those as they start, so it must write them first.
        if has_trust_files {
            let running = self.start_gateway(role, &gateway).await?;
            let first = running.next().await;
            let GatewayRequest::Ready = first.map_err(BrokerError::gone("gateway"))? else {
                return Err(BrokerError::GatewayNotReady);
            };
        }
        Ok(gateway)
    }

    /// If this is cancelled, it can be done again. If it fails, the worker's connections are refused.
    async fn start_gateway<'a>(
        &'static self,
        role: &str,
        gateway: &'a Gateway,
    ) -> Result<&'a Running, BrokerError> {
        let launched = self.launch(Worker::Gateway, role).await;
        let command = gateway.waiting.take();
        let (running, _) = launched?;
        let running = gateway.running.get_or_init(|| running);
        if let Some(command) = command {
            let sent = running.send(command).await;
            sent.map_err(BrokerError::gone("gateway"))?;
        }
        Ok(running)
    }

    /// Serves `gateway` until `work` is done, and tells the user if it goes first.
    pub(crate) async fn beside_gateway<T>(
        &'static self,
        actor: &dyn Fn() -> Actor,
        gateway: &Gateway,
        work: impl Future<Output = T>,
    ) -> T {
        let warn = |how: String| {
            self.warn(Warning::NetworkLost {
                role: actor().role.into(),
                how,
            });
        };
        let serving = async {
            let started = match gateway.running.get() {
                Some(running) => Ok(running),
                None => {
                    // If its sockets cannot be watched, it starts at once.
                    _ = gateway.until_needed().await;
                    self.start_gateway(actor().role, gateway).await
                }
            };
            match started {
                Ok(running) => self.serve_gateway(actor, running).await.to_string(),
                Err(error) => format!("could not be started: {error}"),
            }
        };
        let mut work = std::pin::pin!(work);
        tokio::select! {
            done = &mut work => {
                // Its death may be what ended the work, and the news of it can come second.
                if gateway.is_lost() {
                    warn("has gone".into());
                }
                done
            }
            how = serving => {
                warn(how);
                work.await
            }
        }
    }

    async fn serve_gateway(
        &'static self,
        actor: &dyn Fn() -> Actor,
        gateway: &Running,
    ) -> Disconnect {
        let served = gateway.serve(async |request| {
            let actor @ Actor { role, .. } = actor();
            match request {
                GatewayRequest::Ready => {}
                GatewayRequest::Resolve { host, reply_to } => {
                    _ = reply_to.offer(&Verdict(self.decide_name(role, &host).err()));
                }
                GatewayRequest::Records {
                    host,
                    record_type,
                    reply_to,
                } => answer(reply_to, self.records(actor, host, record_type)).await,
                GatewayRequest::Reached(limit) => self.warn_of_capacity(role, limit),
                GatewayRequest::Connect {
                    host,
                    port,
                    reply_to,
                } => answer(reply_to, self.connect(actor, host, port)).await,
                GatewayRequest::Http(exchange) => self.carry(actor, exchange).await,
                GatewayRequest::Mismatch { host, port, named } => {
                    let action = format!("connect to {host}:{port}");
                    let reason = format!(
                        "the connection then named another host, {:?}",
                        shortened(&named, 255)
                    );
                    self.deny(self.policy().roles[role].deny(role, action).because(reason));
                }
            }
            None::<Never>
        });
        let Err(gone) = served.await;
        gone
    }

    async fn connect(&'static self, actor: Actor, host: Host, port: u16) -> Passage {
        let role = actor.role;
        let kind = match self
            .ask_about(actor, &host, port, format!("connect to {host}:{port}"))
            .await
        {
            Some(Ok(flag)) => Ok(ConnectionKind::Tunnel(flag.clone())),
            Some(Err(denial)) => return Passage::Refused(Refusal::Denied(denial)),
            None => self.policy().decide_connection(role, &host, port),
        };
        match kind {
            Ok(ConnectionKind::Tunnel(rule)) => {
                let passage = match self.admit_tunnel(actor, &host, port, &rule).await {
                    Ok(tunnel) => self.open_tunnel(tunnel).await,
                    Err(denial) => Passage::Refused(Refusal::Denied(denial)),
                };
                // All that the worker will see is a connection being reset.
                if let Passage::Refused(Refusal::Failed(why)) = &passage {
                    self.warn(Warning::TunnelFailed(why.clone()));
                }
                passage
            }
            Ok(ConnectionKind::Inspect) => Passage::Inspect,
            Err(_) if port == DNS_PORT && host.address().is_some_and(|own| own.is_loopback()) => {
                Passage::Resolver
            }
            Err(denial) => Passage::Refused(Refusal::Denied(self.deny(denial))),
        }
    }
}
