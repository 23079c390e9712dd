//! The ssh filter: what a worker's programs take for an ssh-agent.
//!
//! It has no key and no way to the real agent. It lists the role's public keys, and turns a request
//! to sign into typed parts for the broker to decide.
//!
//! Not public API: depend on `cofferdam`.

mod connection;
mod host_signature;

use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use cofferdam_ipc::{AsyncChannel, Channel, ask};
use cofferdam_net::block_on;
use cofferdam_policy::ssh::SshAccess;
use cofferdam_protocol::ssh::{FilterCommand, FilterRequest, Signature, message, strings};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

pub use self::connection::{Connection, Response};

/// Further connections wait until one of these has closed.
const MAX_CONNECTIONS: usize = 128;

type Broker = AsyncChannel<FilterRequest, FilterCommand>;

/// A filter's whole life.
pub fn main(broker: OwnedFd) -> io::Result<()> {
    block_on(async {
        let broker: Rc<Broker> = Rc::new(Channel::from(broker).into_async()?);
        let FilterCommand { listener, access } = broker.receive().await?;
        let (listener, access) = (UnixListener::from_std(listener.0.into())?, Rc::new(access));
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => {
                    connections.spawn_local(serve(accepted?.0, access.clone(), broker.clone()));
                }
            }
        }
    })
}

async fn serve(
    mut stream: UnixStream,
    access: Rc<SshAccess>,
    broker: Rc<Broker>,
) -> io::Result<()> {
    let mut connection = Connection::new(&access);
    loop {
        let length = stream.read_u32().await? as usize;
        if length > message::MAX_BYTES {
            return Ok(());
        }
        let mut request = vec![0; length];
        stream.read_exact(&mut request).await?;
        let answer = match connection.respond(&request) {
            Response::Answer(answer) => answer,
            Response::Refuse(why) => {
                broker.send(FilterRequest::Refused(why)).await?;
                vec![message::FAILURE]
            }
            Response::Sign(request) => match ask(&broker, |reply_to| FilterRequest::Sign {
                request,
                reply_to,
            })
            .await?
            {
                Signature(Ok(signature)) => {
                    [vec![message::SIGN_RESPONSE], strings(&[&signature])].concat()
                }
                Signature(Err(_)) => vec![message::FAILURE],
            },
        };
        stream.write_all(&strings(&[&answer])).await?;
    }
}
