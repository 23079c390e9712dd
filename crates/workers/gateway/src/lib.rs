//! The gateway: what a worker takes for the network.
//!
//! Each allowed name gets an address of its own, and the gateway listens on all of them, so a
//! connection's destination says which host is wanted. No client needs proxy settings.
//!
//! Not public API: depend on `cofferdam`.

mod authority;
pub mod hello;
mod http;
mod names;
mod trust_files;
mod tunnel;

use std::cell::RefCell;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cofferdam_dns::Query;
use cofferdam_ipc::{AsyncChannel, Channel, Fd, Never};
use cofferdam_net::{ask, block_on, tcp_stream};
use cofferdam_policy::net::Host;
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::widen::Listeners;
use cofferdam_protocol::worker::{
    Connection, GatewayCommand, GatewayRequest, Inbound, Passage, Verdict,
};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::task::spawn_local;

use self::authority::Authority;
use self::names::Names;

/// Further connections wait to be accepted.
const MAX_CONNECTIONS: usize = 4096;

/// Further queries wait in the socket.
const MAX_QUERIES: usize = 256;

/// How long a client may take over its TLS hello, or over a request's head.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(120);

struct Gateway {
    broker: AsyncChannel<GatewayRequest, GatewayCommand>,
    names: RefCell<Names>,
    authority: Option<Authority>,
    room: Arc<Semaphore>,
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
        });
        spawn_local(gateway.clone().resolve(sockets.resolver));
        gateway.listen(Listeners {
            inside: sockets.listeners,
            published,
            inbound,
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

    async fn resolve(self: Rc<Self>, socket: Fd) -> io::Result<()> {
        let socket = std::net::UdpSocket::from(socket.0);
        socket.set_nonblocking(true)?;
        let (socket, room) = (
            Rc::new(UdpSocket::from_std(socket)?),
            Arc::new(Semaphore::new(MAX_QUERIES)),
        );
        let mut packet = [0; 1500];
        while let Ok(place) = room.clone().acquire_owned().await {
            let Ok((length, asker)) = socket.recv_from(&mut packet).await else {
                continue;
            };
            let Some(query) = Query::parse(&packet[..length]) else {
                continue;
            };
            let (gateway, socket) = (self.clone(), socket.clone());
            spawn_local(async move {
                _ = socket.send_to(&gateway.reply(query).await, asker).await;
                drop(place);
            });
        }
        Ok(())
    }

    /// No query leaves the machine. An allowed name is looked up only when it is dialled.
    async fn reply(&self, query: Query) -> Vec<u8> {
        let Some(host) = query.host() else {
            return query.refusal();
        };
        if !query.wants_ipv4() {
            return query.answer(None);
        }
        if let Some(address) = self.names.borrow().address(&host) {
            return query.answer(Some(address));
        }
        match ask(&self.broker, |reply_to| GatewayRequest::Resolve {
            host: host.clone(),
            reply_to,
        })
        .await
        {
            Ok(Verdict(None)) => query.answer(Some(self.names.borrow_mut().assign(host))),
            _ => query.refusal(),
        }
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
        loop {
            let Ok((client, _)) = listener.accept().await else {
                // Most likely out of descriptors, which an ending connection will cure.
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let place = self.room.clone().acquire_owned().await;
            _ = client.set_nodelay(true);
            let serving = serve(self.clone(), client);
            spawn_local(async move { (serving.await, drop(place)) });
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
