//! The workers of MCP servers. Each is served for as long as it lives, and its calls overlap.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use cofferdam_flow::Label;
use cofferdam_flow::{PreApproved, Taint};
use cofferdam_ipc::{AsyncChannel, Error, Never, channel};
use cofferdam_policy::{Limit, Role, Tool};
use cofferdam_protocol::event::Event;
use cofferdam_protocol::mcp::{Listing, ServerReply, ServerTask};
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::worker::{Progress, ToolCommand};
use futures_util::future::join_all;
use tokio::sync::{Mutex, Notify, SetOnce};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep, timeout};

use crate::Broker;
use crate::call_report::{CallReport, Concerned, concerning};
use crate::error::{BrokerError, Disconnect, cause};
use crate::flow::{Actor, Entered};
use crate::sealed_store::Value;
use crate::tools::{CallContext, RunningTool};

/// Progress, or a wait for review, starts a call's time again, until it has had this many times its limit.
const MAX_TIME_FACTOR: u32 = 10;

/// How long a server has to end, once it is told to.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a server whose call has run out of time has to show that it is not stuck.
const PING_TIMEOUT: Duration = Duration::from_secs(2);

/// Reports of progress are read no faster, since no other limit covers a reply channel.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(1);

/// For each role whose lifetime is the run.
#[derive(Default)]
pub struct Servers {
    running: RefCell<HashMap<&'static str, Rc<Server>>>,
    /// Held while a role's server starts, so that it gets only one.
    starting: RefCell<HashMap<&'static str, Rc<Mutex<()>>>>,
}

/// Dropping it kills the worker.
struct Server {
    state: Rc<State>,
    serving: JoinHandle<()>,
}

struct State {
    running: RunningTool,
    /// Its label lasts as long as it does, since it may remember all that it was given.
    actor: Entered,
    role: &'static Role,
    /// The calls in progress, and in the same order what was settled for each.
    calls: Concerned,
    pre_approved: RefCell<Vec<PreApproved>>,
    /// The least that was settled for the calls that were given up lately, and when the last was.
    /// The server may still be working on them.
    abandoned: Cell<Option<(PreApproved, Instant)>>,
    /// A call has been given up, perhaps because the server is stuck.
    needs_ping: Notify,
    /// When it was sent a ping that it has yet to answer.
    pinged: Cell<Option<Instant>>,
    gone: SetOnce<Refusal>,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.serving.abort();
        self.state.running.worker.kill();
    }
}

impl State {
    /// A request could be for any call in progress, so only what all of them may do is settled.
    fn actor(&self) -> Actor {
        let least = self.pre_approved.borrow().iter().copied().min();
        Actor {
            pre_approved: least.map_or(PreApproved::None, |least| self.with_abandoned(least)),
            ..*self.actor
        }
    }

    fn with_abandoned(&self, settled: PreApproved) -> PreApproved {
        match self.abandoned.get() {
            Some((least, when)) if when.elapsed() < self.time_limit() => least.min(settled),
            _ => settled,
        }
    }

    fn time_limit(&self) -> Duration {
        self.role.limits.time.unwrap_or(Duration::MAX)
    }

    fn can_serve(&self, role: &Role) -> bool {
        let RunningTool { worker, services } = &self.running;
        let is_stuck = self
            .pinged
            .get()
            .is_some_and(|when| when.elapsed() > self.time_limit());
        self.role == role
            && !(is_stuck
                || self.gone.initialized()
                || worker.has_hung_up()
                || services.have_lost_network())
    }

    async fn ask(&self, task: ServerTask) -> Result<AsyncChannel<Never, ServerReply>, BrokerError> {
        let (replies, reply_to) = channel().map_err(cause)?;
        let sent = self.running.worker.send(ToolCommand::Ask(task, reply_to));
        sent.await.map_err(BrokerError::gone("tool"))?;
        replies.into_async().map_err(cause)
    }

    async fn answers_ping(&self) -> bool {
        match self.ask(ServerTask::Ping).await {
            Ok(replies) => matches!(replies.receive().await, Ok(ServerReply::Answered)),
            Err(_) => false,
        }
    }

    async fn ping_when_needed(&self) -> Never {
        loop {
            self.needs_ping.notified().await;
            self.pinged.set(self.pinged.get().or(Some(Instant::now())));
            if self.answers_ping().await {
                self.pinged.set(None);
            }
        }
    }

    async fn stop(&self) {
        let stopped = async {
            if self.running.worker.send(ToolCommand::Stop).await.is_ok() {
                self.gone.wait().await;
            }
        };
        // It is killed in any case.
        _ = timeout(STOP_TIMEOUT, stopped).await;
    }
}

/// A call that counts as in progress until this is dropped.
struct InProgress<'a> {
    state: &'a State,
    report: &'a Rc<CallReport>,
    is_answered: bool,
}

impl<'a> InProgress<'a> {
    fn begin(state: &'a State, context: &'a CallContext) -> Self {
        state.calls.borrow_mut().push(context.report.clone());
        state.pre_approved.borrow_mut().push(context.pre_approved);
        Self {
            state,
            report: &context.report,
            is_answered: false,
        }
    }
}

impl Drop for InProgress<'_> {
    fn drop(&mut self) {
        let (state, mut calls) = (self.state, self.state.calls.borrow_mut());
        let Some(index) = calls.iter().position(|call| Rc::ptr_eq(call, self.report)) else {
            return;
        };
        calls.remove(index);
        let settled = state.pre_approved.borrow_mut().remove(index);
        if !self.is_answered {
            let least = state.with_abandoned(settled);
            state.abandoned.set(Some((least, Instant::now())));
            state.needs_ping.notify_one();
        }
    }
}

impl Broker {
    /// The labelled result, and whether the server could read what an untrusted worker wrote.
    pub(crate) async fn call_server(
        &'static self,
        tool: &Tool<'static>,
        task: ServerTask,
        context: CallContext<'_>,
    ) -> (Value, bool) {
        let server = match self.server(tool, &context.given).await {
            Ok(server) => server,
            Err(error) => {
                let (taint, result) = (context.given, Err(error.into()));
                return (Value { taint, result }, false);
            }
        };
        let result = match self.ask_server(&server, tool, task, &context).await {
            Ok(ServerReply::Returned(output)) => Ok(output),
            Ok(_) => Err(BrokerError::NoAnswer("server").into()),
            Err(refusal) => Err(refusal),
        };
        self.label_result(tool, server.state.actor(), result)
    }

    /// What the server of `tool` says of all the tools that its role offers.
    pub(crate) async fn list_offers(
        &'static self,
        tool: &Tool<'static>,
    ) -> Result<Listing, Refusal> {
        let context = CallContext {
            given: Taint::default(),
            pre_approved: PreApproved::None,
            caller: None,
            items: None,
            report: Rc::default(),
        };
        let server = self.server(tool, &context.given).await?;
        let task = ServerTask::List(tool.declared.kind.offers.keys().cloned().collect());
        match self.ask_server(&server, tool, task, &context).await? {
            ServerReply::Listed(listing) => Ok(listing),
            _ => Err(BrokerError::NoAnswer("server").into()),
        }
    }

    pub(crate) fn label_of_server(&self, role: &str) -> Label {
        let running = self.servers.running.borrow();
        running
            .get(role)
            .map(|server| self.taint(*server.state.actor).label())
            .unwrap_or_default()
    }

    /// For the end of the run.
    pub(crate) async fn stop_servers(&self) {
        let all = self.servers.running.take();
        join_all(all.values().map(|server| server.state.stop())).await;
    }

    async fn server(
        &'static self,
        tool: &Tool<'static>,
        given: &Taint,
    ) -> Result<Rc<Server>, BrokerError> {
        let (name, role) = (tool.role, &self.policy().roles[tool.role]);
        if !role.lasts_for_run() {
            return self.start_server(tool, given).await;
        }
        let starting = self
            .servers
            .starting
            .borrow_mut()
            .entry(name)
            .or_default()
            .clone();
        let _turn = starting.lock().await;
        // One that has failed, or whose grants have changed, ends with the last of its calls.
        let last = self.servers.running.borrow_mut().remove(name);
        let server = match last.filter(|server| server.state.can_serve(role)) {
            Some(server) => server,
            None => self.start_server(tool, given).await?,
        };
        self.servers
            .running
            .borrow_mut()
            .insert(name, server.clone());
        Ok(server)
    }

    async fn start_server(
        &'static self,
        tool: &Tool<'static>,
        given: &Taint,
    ) -> Result<Rc<Server>, BrokerError> {
        let actor = self.enter_tool(tool.role, given);
        self.give(tool, *actor, given);
        let state = Rc::new(State {
            role: &self.policy().roles[tool.role],
            running: self.launch_tool(tool.role).await?,
            actor,
            calls: Concerned::default(),
            pre_approved: RefCell::default(),
            abandoned: Cell::default(),
            needs_ping: Notify::new(),
            pinged: Cell::default(),
            gone: SetOnce::new(),
        });
        let serving = spawn_local(concerning(
            state.calls.clone(),
            self.serve_server(state.clone()),
        ));
        Ok(Rc::new(Server { state, serving }))
    }

    async fn serve_server(&'static self, state: Rc<State>) {
        let RunningTool { worker, services } = &state.running;
        let requests = worker.serve(async |request| {
            self.answer_tool(state.actor(), request, &async |_| ())
                .await
        });
        let actor = || state.actor();
        let served = tokio::select! {
            served = services.during(&actor, requests) => served,
            never = state.ping_when_needed() => match never {},
        };
        worker.kill();
        let why = match served {
            // A monitor says so why its guest has gone.
            Ok(result) => result
                .err()
                .unwrap_or(BrokerError::NoAnswer("server").into()),
            Err(gone) => BrokerError::gone("tool")(gone).into(),
        };
        // Nothing else sets it.
        _ = state.gone.set(why);
    }

    /// The server's last word on `task`. Dropping the future cancels that task alone.
    async fn ask_server(
        &'static self,
        server: &Rc<Server>,
        tool: &Tool<'static>,
        task: ServerTask,
        context: &CallContext<'_>,
    ) -> Result<ServerReply, Refusal> {
        let state = &*server.state;
        self.give(tool, state.actor(), &context.given);
        let mut in_progress = InProgress::begin(state, context);
        let reply = tokio::select! {
            biased;
            reply = self.await_reply(state, tool, task, context) => reply,
            why = state.gone.wait() => return Err(why.clone()),
        };
        in_progress.is_answered = reply.is_ok();
        drop(in_progress);
        match &reply {
            Ok(_) if !state.role.lasts_for_run() => state.stop().await,
            Ok(_) => {}
            Err(_) if timeout(PING_TIMEOUT, state.answers_ping()).await == Ok(true) => {}
            Err(error) => {
                let mut running = self.servers.running.borrow_mut();
                running.retain(|_, other| !Rc::ptr_eq(other, server));
                return Err(format!("{error}; the next call gets a new server").into());
            }
        }
        match reply? {
            ServerReply::Failed(refusal) => Err(refusal),
            reply => Ok(reply),
        }
    }

    async fn await_reply(
        &'static self,
        state: &State,
        tool: &Tool<'static>,
        task: ServerTask,
        context: &CallContext<'_>,
    ) -> Result<ServerReply, BrokerError> {
        let (worker, gone) = (&state.running.worker, BrokerError::gone("tool"));
        let replies = state.ask(task).await?;
        let (start, limit) = (Instant::now(), state.time_limit());
        let most = limit.saturating_mul(MAX_TIME_FACTOR);
        while let Some(left) = most.checked_sub(start.elapsed()) {
            match timeout(limit.min(left), replies.receive()).await {
                Ok(Ok(ServerReply::Progress(report))) => {
                    if let Some(agent) = context.caller.filter(|_| context.report.wants_progress())
                    {
                        self.absorb(agent, self.output(tool, state.actor()));
                        context.report.tell(Progress::Reported(report));
                    }
                    sleep(PROGRESS_INTERVAL).await;
                }
                Ok(Ok(last)) => return Ok(last),
                Ok(Err(Error::Closed)) => {
                    // The worker has most likely ended, and the caller is about to hear how.
                    sleep(STOP_TIMEOUT).await;
                    return Err(BrokerError::NoAnswer("tool"));
                }
                Ok(Err(error)) => {
                    worker.kill();
                    return Err(gone(worker.expel(error)));
                }
                Err(_) if context.report.has_been_held() => {}
                Err(_) => break,
            }
        }
        self.record(Event::Reached {
            role: tool.role.into(),
            limit: Limit::Time(limit),
        });
        Err(gone(Disconnect::Overdue(limit)))
    }
}
