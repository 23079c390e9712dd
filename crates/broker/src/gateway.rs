//! What a gateway may ask. It has no say in anything: a worker that takes it over gains nothing.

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

use crate::error::{BrokerError, Disconnect, cause};
use crate::flow::Actor;
use crate::worker::WorkerHandle;
use crate::{Broker, answer};

pub type Gateway = WorkerHandle<GatewayCommand, GatewayRequest>;

/// The further channels of a gateway whose worker runs a program.
#[derive(Default)]
pub struct ProgramLinks {
    pub inbound: Option<Channel<Inbound, Never>>,
    pub later: Option<Channel<Never, Listeners>>,
}

impl Broker {
    pub(crate) async fn start_gateway(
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
        let published = published.collect::<std::io::Result<_>>().map_err(cause)?;
        let command = GatewayCommand {
            sockets,
            roots: self.roots.borrow().try_clone().map_err(cause)?,
            published,
            inbound,
            later,
        };
        let (gateway, _): (Gateway, _) = self.launch(Worker::Gateway, role).await?;
        match async { gateway.send(command).await.and(gateway.next().await) }.await {
            Ok(GatewayRequest::Ready) => Ok(gateway),
            Ok(_) => Err(BrokerError::GatewayNotReady),
            Err(gone) => Err(BrokerError::gone("gateway")(gone)),
        }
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
        let mut work = std::pin::pin!(work);
        tokio::select! {
            done = &mut work => {
                // Its death may be what ended the work, and the news of it can come second.
                if gateway.has_hung_up() {
                    warn("has gone".into());
                }
                done
            }
            gone = self.serve_gateway(actor, gateway) => {
                warn(gone.to_string());
                work.await
            }
        }
    }

    async fn serve_gateway(
        &'static self,
        actor: &dyn Fn() -> Actor,
        gateway: &Gateway,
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
