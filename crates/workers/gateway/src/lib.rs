//! The gateway: what a worker takes for the network.
//!
//! Each allowed name gets an address of its own, and the gateway listens on all of them, so a
//! connection's destination says which host is wanted. No client needs proxy settings.
//!
//! Not public API: depend on `cofferdam`.

mod authority;
mod hang_up;
pub mod hello;
mod http;
mod names;
mod resolver;
mod trust_files;
mod tunnel;

use std::cell::RefCell;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cofferdam_ipc::{AsyncChannel, Channel, Fd, Never, ask};
use cofferdam_net::{block_on, tcp_stream};
use cofferdam_policy::net::Host;
use cofferdam_protocol::capacity::{Capacity, MAX_CONNECTIONS};
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::widen::Listeners;
use cofferdam_protocol::worker::{Connection, GatewayCommand, GatewayRequest, Inbound, Passage};
use cofferdam_sys::descriptor::{Spare, is_exhaustion};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore};
use tokio::task::spawn_local;

use self::authority::Authority;
use self::names::Names;

/// How long a client may take over its TLS hello, or over a request's head.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(120);

struct Gateway {
    broker: AsyncChannel<GatewayRequest, GatewayCommand>,
    names: RefCell<Names>,
    authority: Option<Authority>,
    room: Arc<Semaphore>,
    /// Ends every connection that is open.
    cut: Notify,
}

/// Where a client meant to connect.
#[derive(Clone)]
struct Destination {
    host: Host,
    port: u16,
}

/// The gateway's whole life.
pub fn main(broker: OwnedFd) -> io::Result<()> {
    block_on(async {
        let broker = Channel::<GatewayRequest, GatewayCommand>::from(broker).into_async()?;
        let GatewayCommand {
            sockets,
            roots,
            published,
            inbound,
            later,
        } = broker.receive().await?;
        let authority = sockets
            .trust
            .map(|files| Authority::install(files, &roots))
            .transpose()?;
        broker.send(GatewayRequest::Ready).await?;

        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let gateway = Rc::new(Gateway {
            broker,
            names: RefCell::default(),
            authority,
            room,
            cut: Notify::new(),
        });
        spawn_local(gateway.clone().resolve(sockets.resolver));
        gateway.listen(Listeners {
            inside: sockets.listeners,
            published,
            inbound,
            cuts_connections: false,
        })?;
        if let Some(later) = later.map(Channel::into_async).transpose()? {
            let gateway = gateway.clone();
            spawn_local(async move {
                while later
                    .receive()
                    .await
                    .is_ok_and(|listeners| gateway.listen(listeners).is_ok())
                {}
            });
        }
        _ = gateway.broker.receive().await;
        Ok(())
    })
}

async fn publish(
    init: Rc<AsyncChannel<Inbound, Never>>,
    port: u16,
    client: TcpStream,
) -> io::Result<()> {
    match ask(&init, |reply_to| Inbound { port, reply_to }).await? {
        Connection(Ok(server)) => {
            tunnel::join(&client, &tcp_stream(server)?, async { Ok(()) }).await
        }
        Connection(Err(_)) => client.set_zero_linger(),
    }
}

impl Gateway {
    fn listen(self: &Rc<Self>, listeners: Listeners) -> io::Result<()> {
        if listeners.cuts_connections {
            self.cut.notify_waiters();
        }
        for listener in listeners.inside {
            spawn_local(self.clone().accept(listener, Self::conduct));
        }
        if let Some(init) = listeners
            .inbound
            .map(Channel::into_async)
            .transpose()?
            .map(Rc::new)
        {
            for (port, listener) in listeners.published {
                let init = init.clone();
                spawn_local(self.clone().accept(listener, move |_, client| {
                    publish(init.clone(), port, client)
                }));
            }
        }
        Ok(())
    }

    /// The worker sees only a reset or a status, so the user is told why.
    fn report(&self, limit: Capacity) {
        // With a full channel, a later refusal will report it.
        _ = self.broker.offer(&GatewayRequest::Reached(limit));
    }

    async fn accept<F>(
        self: Rc<Self>,
        listener: Fd,
        serve: impl Fn(Rc<Self>, TcpStream) -> F,
    ) -> io::Result<()>
    where
        F: Future<Output = io::Result<()>> + 'static,
    {
        let listener = TcpListener::from_std(listener.0.into())?;
        let mut spare = Spare::reserve(&listener);
        loop {
            let client = match listener.accept().await {
                Ok((client, _)) => client,
                Err(error) => {
                    if is_exhaustion(&error) {
                        spare.refuse_next(&listener, |_| self.report(Capacity::Descriptors));
                    }
                    // The listener stays readable, so this would spin.
                    tokio::time::sleep(Duration::from_millis(5)).await;
                    continue;
                }
            };
            let Ok(place) = self.room.clone().try_acquire_owned() else {
                self.report(Capacity::Connections);
                _ = client.set_zero_linger();
                continue;
            };
            _ = client.set_nodelay(true);
            let (gateway, serving) = (self.clone(), serve(self.clone(), client));
            spawn_local(async move {
                let served = tokio::select! {
                    served = serving => served,
                    () = gateway.cut.notified() => Ok(()),
                };
                if served.is_err_and(|error| is_exhaustion(&error)) {
                    gateway.report(Capacity::Descriptors);
                }
                drop(place);
            });
        }
    }

    async fn conduct(self: Rc<Self>, client: TcpStream) -> io::Result<()> {
        let address = client.local_addr()?;
        let to = Destination {
            host: self.names.borrow().host(address.ip().to_canonical()),
            port: address.port(),
        };
        match ask(&self.broker, |reply_to| GatewayRequest::Connect {
            host: to.host.clone(),
            port: to.port,
            reply_to,
        })
        .await?
        {
            Passage::Tunnel(server) => self.tunnel(&to, client, tcp_stream(server)?).await,
            Passage::Resolver => self.resolve_over_tcp(client).await,
            Passage::Inspect => self.inspect(to, client, None).await,
            Passage::Refused(Refusal::Denied(denial)) => {
                self.inspect(to, client, Some(denial)).await
            }
            Passage::Refused(Refusal::Failed(_)) => client.set_zero_linger(),
        }
    }

    /// Checks a name that the client gave against the one that it connected to.
    async fn agree(&self, to: &Destination, named: &str, port: Option<u16>) -> io::Result<()> {
        let is_same = named
            .parse()
            .is_ok_and(|named: Host| named.is_same(&to.host));
        if is_same && port.is_none_or(|port| port == to.port) {
            return Ok(());
        }
        let named = port.map_or(named.into(), |port| format!("{named}:{port}"));
        let named = cofferdam_protocol::text::shortened(&named, 300).into_owned();
        let error = io::Error::other(format!(
            "the connection is to {}:{}, but it names {named:?}",
            to.host, to.port
        ));
        self.broker
            .send(GatewayRequest::Mismatch {
                host: to.host.clone(),
                port: to.port,
                named,
            })
            .await?;
        Err(error)
    }
}
