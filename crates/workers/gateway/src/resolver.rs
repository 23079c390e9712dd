//! The worker's name server. A name that is not allowed is never looked up, and an allowed one's
//! address is looked up only when it is dialled.

use std::io;
use std::rc::Rc;
use std::sync::Arc;

use cofferdam_dns::Query;
use cofferdam_ipc::{Fd, ask};
use cofferdam_policy::net::Host;
use cofferdam_protocol::worker::{GatewayRequest, Records, Verdict};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::{CLIENT_TIMEOUT, Gateway};

/// Further queries wait in the socket.
const MAX_QUERIES: usize = 256;

const MAX_QUERY_BYTES: usize = 1500;

impl Gateway {
    pub(super) async fn resolve(self: Rc<Self>, socket: Fd) -> io::Result<()> {
        let socket = std::net::UdpSocket::from(socket.0);
        socket.set_nonblocking(true)?;
        let socket = Rc::new(UdpSocket::from_std(socket)?);
        let (room, mut packet) = (Arc::new(Semaphore::new(MAX_QUERIES)), [0; MAX_QUERY_BYTES]);
        while let Ok(place) = room.clone().acquire_owned().await {
            let Ok((length, asker)) = socket.recv_from(&mut packet).await else {
                continue;
            };
            let Some(query) = Query::parse(&packet[..length]) else {
                continue;
            };
            let (gateway, socket) = (self.clone(), socket.clone());
            spawn_local(async move {
                let reply = query.fit_in_datagram(gateway.reply(&query).await);
                // The client asks again.
                _ = socket.send_to(&reply, asker).await;
                drop(place);
            });
        }
        Ok(())
    }

    /// Each message has its length in front. It ends with an error when the client hangs up.
    pub(super) async fn resolve_over_tcp(&self, mut client: TcpStream) -> io::Result<()> {
        let mut packet = vec![0; MAX_QUERY_BYTES];
        loop {
            let length = usize::from(timeout(CLIENT_TIMEOUT, client.read_u16()).await??);
            let packet = packet.get_mut(..length).ok_or(io::ErrorKind::InvalidData)?;
            timeout(CLIENT_TIMEOUT, client.read_exact(packet)).await??;
            let query = Query::parse(packet).ok_or(io::ErrorKind::InvalidData)?;
            let reply = self.reply(&query).await;
            let length = u16::try_from(reply.len()).map_err(io::Error::other)?;
            client
                .write_all(&[&length.to_be_bytes()[..], &reply].concat())
                .await?;
        }
    }

    async fn reply(&self, query: &Query) -> Vec<u8> {
        let Some((host, record_type)) = query.host().zip(query.record_type()) else {
            return query.refusal();
        };
        let reply = if query.wants_ipv4() {
            self.address(query, host).await
        } else {
            self.records(query, host, record_type).await
        };
        reply.unwrap_or_else(|_| query.failure())
    }

    async fn address(&self, query: &Query, host: Host) -> io::Result<Vec<u8>> {
        if let Some(address) = self.names.borrow().address(&host) {
            return Ok(query.answer(Some(address)));
        }
        let request = |reply_to| GatewayRequest::Resolve {
            host: host.clone(),
            reply_to,
        };
        Ok(match ask(&self.broker, request).await? {
            Verdict(None) => query.answer(Some(self.names.borrow_mut().assign(host))),
            Verdict(Some(_)) if host.is_beneath_localhost() => query.loopback(),
            Verdict(Some(_)) => query.refusal(),
        })
    }

    async fn records(&self, query: &Query, host: Host, record_type: u16) -> io::Result<Vec<u8>> {
        let request = |reply_to| GatewayRequest::Records {
            host,
            record_type,
            reply_to,
        };
        Ok(match ask(&self.broker, request).await? {
            Records::Found(theirs) => query.relay(&theirs).ok_or(io::ErrorKind::InvalidData)?,
            Records::None => query.answer(None),
            Records::NoSuchName => query.refusal(),
            Records::Failed => query.failure(),
        })
    }
}
