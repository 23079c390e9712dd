//! Every connection and every DNS query goes out through the dialer.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use cofferdam_ipc::{Fd, Never, channel};
use cofferdam_policy::net::{Host, Origin, non_public_reason};
use cofferdam_protocol::broker::Worker;
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::worker::{Dialed, DialerCommand, Passage, Records, Wanted};
use tokio::sync::{Mutex, Notify};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use crate::Broker;
use crate::decision::Allowed;
use crate::error::{BrokerError, cause};
use crate::worker::WorkerHandle;

/// The dialer gives up sooner than this, unless it is stuck.
const DIAL_TIMEOUT: Duration = Duration::from_secs(90);

struct DialerProcess {
    worker: WorkerHandle<DialerCommand, Never>,
    /// It passes a courier's requests to a proxy, and they would end with it.
    is_relaying: Cell<bool>,
}

/// It starts when it is first needed.
#[derive(Default)]
pub struct Dialer {
    current: Mutex<Option<Rc<DialerProcess>>>,
    retired: Notify,
}

/// A connection whose bytes nobody looks into.
pub struct Tunnel {
    pub role: &'static str,
    pub host: Host,
    pub port: u16,
}

/// A query for the host's name server.
pub struct Lookup {
    pub role: &'static str,
    pub host: Host,
    pub record_type: u16,
}

impl Broker {
    pub(crate) async fn open_tunnel(&'static self, tunnel: Allowed<Tunnel>) -> Passage {
        let Tunnel { role, host, port } = tunnel.into_action();
        match self.ask_dialer(role, &host, Wanted::Connection(port)).await {
            // The dialer would read what is written there, and must not get a worker's own bytes.
            Ok(Dialed::HttpOnly(_)) => Passage::Inspect,
            dialed => self
                .connection(role, &host, port, dialed)
                .map_or_else(Passage::Refused, Passage::Tunnel),
        }
    }

    /// A courier exists only once a request to its origin was allowed.
    pub(crate) async fn dial_for_courier(
        &'static self,
        role: &str,
        Origin { host, port, .. }: &Origin,
    ) -> Result<Fd, Refusal> {
        let dialed = self.ask_dialer(role, host, Wanted::Connection(*port)).await;
        self.connection(role, host, *port, dialed)
    }

    pub(crate) async fn look_up(&'static self, lookup: Allowed<Lookup>) -> Records {
        let Lookup {
            role,
            host,
            record_type,
        } = lookup.into_action();
        match self
            .ask_dialer(role, &host, Wanted::Records(record_type))
            .await
        {
            Ok(Dialed::Records(records)) => records,
            _ => Records::Failed,
        }
    }

    fn connection(
        &self,
        role: &str,
        host: &Host,
        port: u16,
        dialed: Result<Dialed, BrokerError>,
    ) -> Result<Fd, Refusal> {
        let action = format!("connect to {host}:{port}");
        let why = match dialed {
            Ok(Dialed::Connected(socket) | Dialed::HttpOnly(socket)) => return Ok(socket),
            Ok(Dialed::NotPublic(address)) => {
                let kind = non_public_reason(address).unwrap_or("not public");
                let reason = format!(
                    "its address, {address}, is {kind}; if that is meant, pin it in network.hosts"
                );
                let denial = self.policy().roles[role].deny(role, action);
                return Err(Refusal::Denied(self.deny(denial.because(reason))));
            }
            Ok(Dialed::Closed(reason)) => {
                let denial = self.policy().roles[role].deny(role, action);
                return Err(Refusal::Denied(self.deny(denial.because(reason))));
            }
            Ok(Dialed::Failed(why)) => why,
            Ok(Dialed::Records(_)) => BrokerError::NoAnswer("dialer").to_string(),
            Err(error) => error.to_string(),
        };
        Err(format!("cannot {action}: {why}").into())
    }

    async fn ask_dialer(
        &'static self,
        role: &str,
        host: &Host,
        wanted: Wanted,
    ) -> Result<Dialed, BrokerError> {
        let (answer, reply_to) = channel().map_err(cause)?;
        let command = DialerCommand {
            role: role.into(),
            host: host.clone(),
            wanted,
            reply_to,
        };
        let dialer = self.dialer().await?;
        dialer
            .worker
            .send(command)
            .await
            .map_err(BrokerError::gone("dialer"))?;
        match timeout(DIAL_TIMEOUT, answer.into_async().map_err(cause)?.receive()).await {
            Ok(Ok(dialed)) => {
                if matches!(dialed, Dialed::HttpOnly(_)) {
                    dialer.is_relaying.set(true);
                }
                Ok(dialed)
            }
            Ok(Err(cofferdam_ipc::Error::Io(error))) => Err(error.into()),
            Ok(Err(_)) | Err(_) => Err(BrokerError::NoAnswer("dialer")),
        }
    }

    /// The next one gets its routes from the supervisor afresh. This one finishes what it has in hand.
    pub(crate) async fn retire_dialer(&self) {
        self.dialer.current.lock().await.take();
        self.dialer.retired.notify_waiters();
    }

    async fn dialer(&'static self) -> Result<Rc<DialerProcess>, BrokerError> {
        let mut current = self.dialer.current.lock().await;
        if let Some(dialer) = &*current {
            return Ok(dialer.clone());
        }
        let running = DialerProcess {
            worker: self.launch(Worker::Dialer, "").await?.0,
            is_relaying: Cell::new(false),
        };
        let dialer = current.insert(Rc::new(running)).clone();
        let watched = dialer.clone();
        spawn_local(async move {
            let retired = async {
                self.dialer.retired.notified().await;
                sleep(DIAL_TIMEOUT).await;
                !watched.is_relaying.get()
            };
            tokio::select! { _ = watched.worker.next() => {}, true = retired => {} }
            self.dialer
                .current
                .lock()
                .await
                .take_if(|current| Rc::ptr_eq(current, &watched));
        });
        Ok(dialer)
    }
}
