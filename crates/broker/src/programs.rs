//! What a worker that runs programs may ask: its process 1, and the stubs on its PATH.

use std::convert::Infallible;
use std::os::fd::OwnedFd;
use std::time::Duration;

use cofferdam_ipc::{AsyncChannel, Channel, Error, Never, channel};
use cofferdam_protocol::broker::Worker;
use cofferdam_protocol::command::{CallerReply, CallerRequest, Control, Ending, Invocation};
use cofferdam_protocol::event::{Event, Identity};
use cofferdam_protocol::jail::Facilities;
use cofferdam_protocol::text::command_line;
use cofferdam_protocol::worker::{Inbound, ProgramOrder, ProgramRequest};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::net::UnixListener;
use tokio::time::timeout;

use crate::gateway::Gateway;
use crate::pace::Pace;
use crate::worker::Gone;
use crate::{Broker, cause};

/// How long a program that is out of time has to tidy up after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);

/// How long a stub may take to say what it wants.
const PATIENCE: Duration = Duration::from_secs(10);

/// Further calls from one worker wait until one of these is done.
const MOST_CALLS: usize = 128;

const CALLS_PER_SECOND: u32 = 1000;

const SIGTERM: i32 = 15;
const SIGCONT: i32 = 18;

type Caller = AsyncChannel<CallerReply, CallerRequest>;

/// What a worker can reach besides its channel: its gateway, and its command roles.
pub struct Services<'a> {
    broker: &'static Broker,
    role: &'a str,
    gateway: Option<Gateway>,
    calls: Option<UnixListener>,
}

impl Services<'_> {
    /// Serves them until `work` is done.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let gateway = async {
            if let Some(gateway) = &self.gateway {
                self.broker.serve_gateway(self.role, gateway).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            done = work => done,
            never = gateway => never,
            never = self.take_calls() => match never {},
        }
    }

    async fn take_calls(&self) -> Infallible {
        let Some(listener) = &self.calls else { return std::future::pending().await };
        let (mut in_hand, pace) = (FuturesUnordered::new(), Pace::per_second(CALLS_PER_SECOND));
        loop {
            tokio::select! {
                Some(()) = in_hand.next() => {}
                accepted = pace.wait().then(|()| listener.accept()), if in_hand.len() < MOST_CALLS => {
                    pace.count();
                    let socket = accepted.and_then(|(socket, _)| socket.into_std());
                    if let Ok(stub) = socket.and_then(|socket| Channel::from(OwnedFd::from(socket)).into_async()) {
                        in_hand.push(self.broker.answer_stub(self.role, stub).boxed_local());
                    }
                }
            }
        }
    }
}

impl Broker {
    /// Readies the services that a new worker's `facilities` call for.
    pub(crate) async fn services<'a>(
        &'static self,
        role: &'a str,
        facilities: Facilities,
        inbound: Option<Channel<Inbound, Never>>,
    ) -> Result<Services<'a>, String> {
        let calls = facilities
            .calls
            .map(|socket| UnixListener::from_std(socket.0.into()))
            .transpose()
            .map_err(cause)?;
        let gateway = match facilities.network {
            Some(sockets) => Some(self.start_gateway(role, sockets, inbound).await?),
            None => None,
        };
        Ok(Services { broker: self, role, gateway, calls })
    }

    /// Runs a program under `role`, for as long as `caller` stays.
    pub(crate) async fn run_program(
        &'static self,
        role: &str,
        worker: Worker,
        caller: &Caller,
    ) -> Result<Ending, String> {
        let granted = &self.policy.roles[role];
        let (mut init, facilities) = self.launch::<ProgramOrder, ProgramRequest>(worker, role).await?;
        let publishing = (!granted.publish.is_empty()).then(channel).transpose().map_err(cause)?;
        let (inbound, publish) = publishing.unzip();
        let services = self.services(role, facilities, inbound).await?;
        init.limit_time(granted.limits.time);

        let controls = async {
            if let Some(line) = publish {
                init.order(ProgramOrder::Publish(line)).await?;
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
                    _ = self.policy.decide_name(role, &host).map_err(|denial| self.deny(denial))
                }
            }
            None::<()>
        });
        let running = async {
            let gone = tokio::select! { biased; gone = requests => gone, gone = controls => gone }.err();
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
        services.during(running).await
    }

    async fn answer_stub(&'static self, caller: &str, stub: Caller) {
        let offence = match timeout(PATIENCE, stub.receive()).await {
            Ok(Ok(CallerRequest::Run(invocation))) => {
                _ = stub.offer(&self.run_command(caller, invocation, &stub).await);
                return;
            }
            Ok(Err(Error::Closed)) => return,
            Ok(Ok(CallerRequest::Control(_))) => "it sent a signal before any command".into(),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it connected and said nothing".into(),
        };
        self.record(Event::Expelled {
            worker: Identity { number: 0, kind: "stub".into(), role: caller.into() },
            offence,
        });
    }

    async fn run_command(&'static self, caller: &str, invocation: Invocation, stub: &Caller) -> CallerReply {
        let asking = &self.policy.roles[caller];
        let action = format!("run {}", command_line(&invocation.role, &invocation.arguments));
        let callee = self
            .policy
            .roles
            .get_key_value(&invocation.role)
            .filter(|(name, _)| asking.may_call(name).is_some());
        let Some((name, (role, command))) =
            callee.and_then(|(name, role)| Some((name, (role, role.command.as_ref()?))))
        else {
            return CallerReply::Denied(
                self.deny(asking.deny(caller, action).because("it is not among the role's tools")),
            );
        };
        match role.accepts(&invocation.arguments) {
            Some(rule) => self.allow(caller, action, rule),
            None if role.fallback.as_ref().is_some_and(|fallback| fallback.value) => {
                return CallerReply::RunItYourself(command.value.clone());
            }
            None => {
                let reason = format!("no pattern in roles.{name}.args matches these arguments");
                return CallerReply::Denied(self.deny(asking.deny(caller, action).because(reason)));
            }
        }
        self.run_program(name, Worker::Command(invocation), stub)
            .await
            .map_or_else(CallerReply::Failed, CallerReply::Ended)
    }
}
