//! What process 1 of a worker that runs programs may ask, and the services round such a worker.

use std::convert::Infallible;
use std::os::fd::OwnedFd;
use std::time::Duration;

use cofferdam_ipc::{AsyncChannel, Channel, Never, channel};
use cofferdam_protocol::broker::Worker;
use cofferdam_protocol::command::{CallerReply, CallerRequest, Control, Ending, Status};
use cofferdam_protocol::event::Event;
use cofferdam_protocol::jail::Facilities;
use cofferdam_protocol::text::{one_line, shortened};
use cofferdam_protocol::worker::{Inbound, ProgramOrder, ProgramRequest};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::net::UnixListener;
use tokio::time::timeout;

use crate::flow::Actor;
use crate::gateway::Gateway;
use crate::pace::Pace;
use crate::worker::Gone;
use crate::{Broker, cause};

/// How long a program that is out of time has to tidy up after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);

/// Further calls from one worker wait until one of these is done.
const MOST_CALLS: usize = 128;

const CALLS_PER_SECOND: u32 = 1000;

pub const SIGTERM: i32 = 15;
const SIGCONT: i32 = 18;

pub type Caller = AsyncChannel<CallerReply, CallerRequest>;

/// What a worker can reach besides its channel: its gateway, and its command roles.
pub struct Services {
    broker: &'static Broker,
    gateway: Option<Gateway>,
    calls: Option<UnixListener>,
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
        }
    }

    async fn take_calls(&self, actor: Actor) -> Infallible {
        let Some(listener) = &self.calls else { return std::future::pending().await };
        let (mut in_hand, pace) = (FuturesUnordered::new(), Pace::per_second(CALLS_PER_SECOND));
        loop {
            tokio::select! {
                Some(()) = in_hand.next() => {}
                accepted = pace.wait().then(|()| listener.accept()), if in_hand.len() < MOST_CALLS => {
                    pace.count();
                    let socket = accepted.and_then(|(socket, _)| socket.into_std());
                    if let Ok(stub) = socket.and_then(|socket| Channel::from(OwnedFd::from(socket)).into_async()) {
                        in_hand.push(self.broker.answer_stub(actor, stub).boxed_local());
                    }
                }
            }
        }
    }
}

impl Broker {
    /// Readies the services that a new worker's `facilities` call for.
    pub(crate) async fn services(
        &'static self,
        role: &str,
        facilities: Facilities,
        inbound: Option<Channel<Inbound, Never>>,
    ) -> Result<Services, String> {
        let calls = facilities
            .calls
            .map(|socket| UnixListener::from_std(socket.0.into()))
            .transpose()
            .map_err(cause)?;
        let gateway = match facilities.network {
            Some(sockets) => Some(self.start_gateway(role, sockets, inbound).await?),
            None => None,
        };
        Ok(Services { broker: self, gateway, calls })
    }

    /// Runs a program as `actor`, for as long as `caller` stays. `early` is what it has said already.
    pub(crate) async fn run_program(
        &'static self,
        actor: Actor,
        worker: Worker,
        caller: &Caller,
        early: Option<Control>,
    ) -> Result<Ending, String> {
        let role = actor.role;
        let granted = &self.policy().roles[role];
        let (mut init, facilities) = self.launch::<ProgramOrder, ProgramRequest>(worker, role).await?;
        let publishing = (!granted.publish.is_empty()).then(channel).transpose().map_err(cause)?;
        let (inbound, publish) = publishing.unzip();
        let services = self.services(role, facilities, inbound).await?;
        init.limit_time(granted.limits.time);

        let controls = async {
            if let Some(line) = publish {
                init.order(ProgramOrder::Publish(line)).await?;
            }
            if let Some(control) = early {
                init.order(ProgramOrder::Control(control)).await?;
            }
            while let Ok(CallerRequest::Control(control)) = caller.receive().await {
                init.order(ProgramOrder::Control(control)).await?;
            }
            Ok(())
        };
        let requests = init.serve(async |request| {
            match request {
                ProgramRequest::Stopped { wants_terminal } => {
                    _ = caller.offer(&CallerReply::Stopped { wants_terminal })
                }
                ProgramRequest::Resolve(host) => {
                    _ = self.policy().decide_name(role, &host).map_err(|denial| self.deny(denial))
                }
                ProgramRequest::Reached(limit) => self.record(Event::Reached { role: role.into(), limit }),
                ProgramRequest::Failed(why) => return Some(why),
            }
            None
        });
        let running = async {
            let failed =
                |why: &str| format!("the virtual machine failed: {}", one_line(&shortened(why, 1000)));
            let gone = tokio::select! {
                biased;
                served = requests => Some(served.map_or_else(Ok, |why| Err(failed(&why)))?),
                gone = controls => gone.err(),
            };
            // A monitor passes on its program's death as an exit code.
            if let Some(Gone::Ended(ending @ Ending { status: Status::Signal(_), limit: None })) = gone
                && granted.is_in_vm()
            {
                return Err(failed(&format!("its monitor {ending}")));
            }
            if let Some(Gone::Overdue(_)) = gone {
                let asked_to_end = async {
                    for signal in [SIGTERM, SIGCONT] {
                        _ = init.order(ProgramOrder::Control(Control::Signal(signal))).await;
                    }
                    init.ended().await
                };
                _ = timeout(GRACE, asked_to_end).await;
            }
            gone.map(|gone| gone.ending()).ok_or_else(|| "its caller has gone".into())
        };
        services.during(actor, running).await
    }
}
