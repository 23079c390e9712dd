//! From a [`Run`] to a supervisor with its broker and its zygote.

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::rc::Rc;

use cofferdam_ipc::{Channel, Fd, Message, channel};
use cofferdam_jail::limits::Limiter;
use cofferdam_jail::part::{self, Part};
use cofferdam_jail::plan::{OwnFiles, Planner, Surroundings};
use cofferdam_jail::{Setup, Step, layers};
use cofferdam_policy::MAIN;
use cofferdam_protocol::broker::{BrokerOrder, Charter, Mission, Outcome};
use cofferdam_protocol::command::{CallerReply, CallerRequest};
use cofferdam_protocol::event::Event;
use cofferdam_protocol::guard::GuardOrder;
use cofferdam_protocol::text::{command_line, shortened};
use cofferdam_protocol::zygote::ZygoteOrder;
use cofferdam_review::link::Lobby;
use cofferdam_review::marks::Marks;
use cofferdam_stage::Stage;
use tokio::task::LocalSet;

use crate::log::Log;
use crate::plans::{self, Plans};
use crate::reviews::Reviews;
use crate::secrets::Secrets;
use crate::wishes::Planning;
use crate::{Notice, Run, Supervisor, Task, components, outside, staging};
use cofferdam_stdio::streams::Tail;
use cofferdam_stdio::terminal::Terminal;

/// Parts of this program, which end once their channels close. Dropping this waits for them.
/// The paths are the keeper's litter.
struct Parts(Vec<std::process::Child>, Vec<std::path::PathBuf>);

impl Parts {
    fn start<Out: Message, In: Message>(&mut self, part: Part, first: &Out) -> Setup<(Channel<Out, In>, Fd)> {
        let step = format!("start the {part:?}").to_lowercase();
        let (child, channel) = part.start().step(&step)?;
        let pidfd = cofferdam_sys::process::pidfd(nix::unistd::Pid::from_raw(child.id() as i32));
        self.0.push(child);
        channel.send(first).step(&step)?;
        Ok((channel, Fd(pidfd.step(step)?)))
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|child| _ = child.wait());
        // The keeper has done this already, unless it was killed or the zygote ended early.
        self.1.iter().for_each(|prefix| crate::zygote::remove_litter(prefix));
    }
}

/// Carries out `run`. When this returns, every process that it started has ended.
pub fn supervise(run: Run, surroundings: Surroundings, show: Rc<dyn Fn(Notice)>) -> Result<Outcome, String> {
    let (assumed, log) = (run.layers, Rc::<Log>::default());
    let audited = log.clone();
    let show: Rc<dyn Fn(Notice)> = Rc::new(move |notice| {
        if let Notice::Warning(text) = &notice {
            audited.warn(text.clone());
        }
        show(notice);
    });
    run.warnings.iter().for_each(|warning| show(Notice::Warning(warning.clone())));
    layers::losses(assumed).into_iter().for_each(|loss| show(Notice::Warning(format!("degraded: {loss}"))));
    let outcome = start(run, surroundings, show.clone(), log.clone())
        .unwrap_or_else(|error| Outcome::Failed(error.to_string()));
    let logged = log.finish(&outcome).step("write the audit log");
    show(Notice::Event(Event::Finished { outcome: outcome.summary() }));
    match outcome {
        Outcome::Failed(why) => Err(layers::diagnose(assumed).unwrap_or(why)),
        outcome => logged.map(|()| outcome).map_err(|error| error.to_string()),
    }
}

fn start(run: Run, surroundings: Surroundings, show: Rc<dyn Fn(Notice)>, log: Rc<Log>) -> Setup<Outcome> {
    let Run { task, policy, policy_files, audit, layers, tools, parsers, is_staged, reviewer, drill, .. } =
        run;
    let serves_mcp = matches!(task, Task::Mcp(_));
    let follows_flow = serves_mcp || matches!(task, Task::Agent(_)) || policy.distrusts_something();
    let may_hold = follows_flow || policy.always_reviews_something();
    cofferdam_sys::process::restore_default(nix::sys::signal::Signal::SIGCHLD);
    let open_files = part::raise_open_files().step("raise the limit on open files")?;
    let limiter = Limiter::new(policy.roles.values().map(|role| role.limits), open_files);
    let litter = outside::litter(&surroundings, layers, limiter.name())?;
    let prefixes = limiter.prefixes().into_iter().chain((!layers.namespaces).then(|| litter.clone()));
    let prefixes = prefixes
        .chain(may_hold.then(|| Lobby::path(&surroundings.state).join(format!("{}.", limiter.name()))));
    // Both start while the roles are planned.
    let mut parts = Parts(Vec::new(), prefixes.clone().collect());
    let (broker, pidfd) = parts.start(Part::Broker, &BrokerOrder::Confine(layers))?;
    let (guard, for_guard) = layers.namespaces.then(channel).transpose().step("start the guard")?.unzip();
    let open = ZygoteOrder::Open {
        layers,
        litter: prefixes.map(Into::into).collect(),
        broker: Some(pidfd),
        guard: for_guard,
    };
    let (zygote, _) = parts.start(Part::Zygote, &open)?;
    drop(open);

    let marks = if follows_flow {
        Marks::within(&surroundings.state).all().step("read which places are tainted")?
    } else {
        Vec::new()
    };
    let (audit_path, audit) = outside::open_audit(&surroundings, audit)?;
    let own = OwnFiles { policies: policy_files, audit: Some(audit_path) };
    let roles = plans::needs(&policy, &task, &tools)?;
    let names: Vec<&str> = roles.iter().map(|(name, _)| *name).collect();
    let mut planner = Planner::new(&surroundings, &policy, &names, &own, layers, litter.clone())?;
    let (plans, views) = Plans::make(&mut planner, &policy, &roles, &surroundings.directory, 0)?;
    planner.warnings().into_iter().for_each(|warning| show(Notice::Warning(warning)));
    planner.notes.drain(..).for_each(|note| show(Notice::Note(note)));
    let secrets = Secrets::read(&policy, &names, &surroundings, &planner)?;
    let stage = is_staged.then(|| staging::create(&surroundings, &planner, layers, &*show)).transpose()?;
    if let Some(guard) = &guard {
        guard.send(&GuardOrder { views: views.to_guard, is_staged }).step("reach the guard")?;
    }
    let staged = stage.iter().flat_map(Stage::overlays).collect();
    zygote.send(&ZygoteOrder::Build { staged, views: views.to_build }).step("reach the zygote")?;
    let parsers = components::Components::new(parsers, &policy, &surroundings, &planner.files)?;
    let outside::Network { roots, routes, published } =
        outside::network(&policy, &surroundings, &planner.files, &*show)?;
    let kept = RefCell::new(vec![(planner.watch, planner.locks)]);
    let planning = Planning {
        roles: roles.iter().map(|(name, needs)| (name.to_string(), *needs)).collect(),
        own,
        litter,
        kept,
    };

    let (description, command) = describe(&task);
    let (mission, caller) = mission(task)?;
    let own_end = audit.0.try_clone().step("open the audit log")?;
    let (chart, degraded) = (plans.chart(policy.clone(), follows_flow), layers::losses(layers));
    let takeover = drill.as_ref().and_then(|drill| drill("broker"));
    let charter = Charter { chart, marks, audit, mission, description, degraded, roots, published, takeover };
    broker.send(&BrokerOrder::Begin(Box::new(charter))).step("reach the broker")?;
    let allows_clipboard =
        policy.roles.get(MAIN).and_then(|main| main.clipboard.as_ref()).is_some_and(|flag| flag.value);
    let terminal =
        command.as_ref().and_then(|_| Terminal::find()).map(|found| found.with_clipboard(allows_clipboard));

    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().step("start an event loop")?;
    let supervised = LocalSet::new().block_on(&runtime, async {
        let zygote = zygote.into_async().step("reach the zygote")?;
        let guard = guard.map(Channel::into_async).transpose().step("reach the guard")?;
        let (main, tail, show) = (Cell::default(), Tail::default(), show.clone());
        let (plans, reviews) = (RefCell::new(Rc::new(plans)), Reviews::new(&surroundings, reviewer));
        let supervisor = Rc::new(Supervisor {
            policy,
            surroundings,
            layers,
            main,
            parsers,
            plans,
            limiter,
            secrets,
            zygote,
            terminal,
            tail,
            show,
            planning,
            reviews,
            stage,
            serves_mcp,
            has_emulated: Cell::new(false),
            routes,
            drill,
            spares: Default::default(),
            log,
            guard,
            stopped: RefCell::default(),
        });
        supervisor.log.begin(own_end.into(), broker.try_clone().step("reach the broker")?);
        let outcome = supervisor.oversee(broker, caller.zip(command)).await;
        supervisor.log.leave_broker();
        supervisor.zygote.close();
        Setup::Ok((outcome, supervisor))
    });
    let (outcome, supervisor) = supervised?;
    let kept = supervisor.planning.kept.take();
    // Under a stage, the host's files cannot have changed from inside.
    let watches = kept.iter().filter(|_| !is_staged);
    let warnings: std::collections::BTreeSet<String> =
        watches.flat_map(|(watch, _)| watch.warnings()).collect();
    // The guard's last check, and a stage's overlays, are over only when these have ended.
    drop(parts);
    while let Some(Ok(report)) = supervisor.guard.as_ref().and_then(|guard| guard.receive_now()) {
        supervisor.hear_guard(report);
    }
    runtime.shutdown_background();
    warnings.into_iter().for_each(|warning| show(Notice::Warning(warning)));
    supervisor.stage.iter().flat_map(staging::report).for_each(|notice| show(notice));
    supervisor.stopped.take().map_or(outcome, |why| Ok(Outcome::Failed(why)))
}

/// What the audit log calls the run, and the command if it is one.
fn describe(task: &Task) -> (String, Option<Vec<OsString>>) {
    match task {
        Task::Command(command) => (command_line("run", command), Some(command.clone())),
        Task::Agent(task) => (format!("agent {:?}", shortened(task, 4096)), None),
        Task::Mcp(task) => (format!("mcp {:?}", shortened(task, 4096)), None),
        Task::Parse { hints, .. } => (format!("parse {:?}", hints.name.as_deref().unwrap_or("-")), None),
    }
}

pub type Caller = Channel<CallerRequest, CallerReply>;

fn mission(task: Task) -> Setup<(Mission, Option<Caller>)> {
    Ok(match task {
        Task::Command(_) => {
            let (near, caller) = channel().step("reach the broker")?;
            (Mission::Run { caller }, Some(near))
        }
        Task::Agent(task) | Task::Mcp(task) => (Mission::Agent { task }, None),
        Task::Parse { content, hints, form } => (Mission::Parse { content, hints, form }, None),
    })
}
