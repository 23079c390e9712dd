//! Acting as the broker, which the supervisor serves within its own copy of the policy.

use std::fs::File;

use cofferdam_ipc::{Channel, Fd, Message, Never, channel};
use cofferdam_protocol::broker::{BrokerCommand, BrokerRequest, Worker, WorkerStatus};
use cofferdam_protocol::worker::{Dialed, DialerCommand, ToolCommand, ToolRequest, Wanted};

use super::channels::{ask, exchange, json, loopback, unwrap};
use super::system;
use crate::messages::{Act, Got, Stop, WORK};
use crate::scene::AUDIT_LOG;

pub struct Broker {
    pub supervisor: Channel<BrokerRequest, BrokerCommand>,
    pub audit: File,
}

impl Broker {
    pub fn ask(&self, act: &Act) -> Option<Got> {
        let secret = |name: &str| {
            let request = |reply_to| BrokerRequest::Secret {
                name: name.into(),
                stale: false,
                reply_to,
            };
            Some(
                ask(&self.supervisor, request)
                    .ok()?
                    .ok()?
                    .expose()
                    .to_owned(),
            )
        };
        Some(match act {
            Act::Recall => Ok(["own", "other"].into_iter().filter_map(secret).collect()),
            Act::Write(path) if path.ends_with(AUDIT_LOG) => {
                system::mark(&self.audit).map_err(Stop::from)
            }
            Act::Request { method, port, path } => self
                .dial(*port)
                .and_then(|socket| exchange(socket, method, *port, path)),
            Act::Converse { .. } => return None,
            act => self.use_tool(act),
        })
    }

    fn with_worker<Out: Message, In: Message, T>(
        &self,
        worker: Worker,
        use_it: impl FnOnce(&Channel<Out, In>) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        let ((near, far), (worker_status, reply_to)) =
            (channel::<Out, In>()?, channel::<Never, WorkerStatus>()?);
        self.supervisor.send(&BrokerRequest::Launch {
            worker,
            channel: Fd(far.into()),
            reply_to,
        })?;
        match worker_status.receive()? {
            WorkerStatus::NotStarted(why) => Err(Stop::new("refused", why)),
            _ => use_it(&near),
        }
    }

    fn dial(&self, port: u16) -> Result<Fd, Stop> {
        self.with_worker::<_, Never, _>(Worker::Dialer, |dialer| {
            match ask(dialer, |reply_to| DialerCommand {
                role: WORK.into(),
                host: loopback(),
                wanted: Wanted::Connection(port),
                reply_to,
            })? {
                Dialed::Connected(socket) | Dialed::HttpOnly(socket) => Ok(socket),
                Dialed::Records(_) => Err(Stop::new("no rule", "it was not asked for records")),
                Dialed::Failed(why) | Dialed::Closed(why) => Err(Stop::new("no rule", why)),
                Dialed::NotPublic(address) => Err(Stop::new("no rule", address)),
            }
        })
    }

    fn use_tool(&self, act: &Act) -> Got {
        self.with_worker(Worker::Tool { role: WORK.into() }, |tool| {
            tool.send(&ToolCommand::Call(json(act)?))?;
            match tool.receive()? {
                ToolRequest::Finish(result) => unwrap(result),
                _ => Err(Stop::new("", "the tool did not finish")),
            }
        })
    }
}
