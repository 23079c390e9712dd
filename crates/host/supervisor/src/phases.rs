//! A run from start to end: start the children, plan, brief the broker, oversee, and report.

use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;

use cofferdam_confine::limits::Limiter;
use cofferdam_confine::process_kind;
use cofferdam_ipc::{Channel, Fd, channel};
use cofferdam_plan::{OwnFiles, layers};
use cofferdam_policy::MAIN;
use cofferdam_protocol::broker::{BrokerCommand, BrokerConfig, Outcome, RunKind};
use cofferdam_protocol::event::Event;
use cofferdam_protocol::guard::GuardCommand;
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::{SetupError, Step};
use cofferdam_protocol::zygote::ZygoteCommand;
use cofferdam_review::link::ReviewSocketDir;
use cofferdam_stage::Stage;
use cofferdam_state::marks::Marks;
use cofferdam_stdio::terminal::Terminal;
use nix::sys::signal::Signal;
use tokio::task::LocalSet;

use crate::children::{Channels, Children};
use crate::console::{Console, Detail};
use crate::context::Context;
use crate::error::RunError;
use crate::executable::Executable;
use crate::outside::{self, Network};
use crate::oversee::{Supervisor, UserCommand};
use crate::planning::Planning;
use crate::report::{Notice, Reporter};
use crate::resolve::Resolved;
use crate::reviews::Reviews;
use crate::run::{Run, RunOptions, Task};
use crate::secrets::Secrets;
use crate::workers::{Forker, Parsers, Workers};
use crate::{plans, staging};

/// Runs a command, with its troubles on standard error, and returns its exit code.
pub fn run_command(run: Run) -> Result<u8, RunError> {
    let console = Console::new(Detail::Trouble);
    match supervise(run, Rc::new(move |notice| console.show(notice)))? {
        Outcome::Ended(ending) => Ok(ending.code()),
        other => Err(RunError::Failed(other.summary())),
    }
}

/// Carries out `run`. When this returns, every process that it started has ended.
pub fn supervise(run: Run, show: Rc<dyn Fn(Notice)>) -> Result<Outcome, RunError> {
    let (assumed, reporter) = (run.resolved.layers, Rc::new(Reporter::new(show)));
    run.resolved
        .loaded
        .warnings
        .iter()
        .for_each(|warning| reporter.warn(warning.clone()));
    layers::losses(assumed)
        .into_iter()
        .for_each(|loss| reporter.warn(Warning::Degraded(loss)));

    let outcome = run_phases(run, reporter.clone())
        .unwrap_or_else(|error| Outcome::Failed(error.to_string()));
    reporter.resume();
    let logged = reporter.log.finish(&outcome).step("write the audit log");
    reporter.notify(Notice::Event(Event::Finished {
        outcome: outcome.summary(),
    }));
    if let Outcome::Failed(why) = outcome {
        return Err(layers::diagnose(assumed).map_or(RunError::Failed(why), RunError::from));
    }
    logged?;
    Ok(outcome)
}

fn run_phases(run: Run, reporter: Rc<Reporter>) -> Result<Outcome, SetupError> {
    let Run {
        task,
        resolved: Resolved {
            loaded,
            host_env,
            layers,
        },
        executable,
        options,
    } = run;
    let (policy, serves_mcp) = (loaded.policy, matches!(task, Task::Mcp(_)));
    let follows_flow = serves_mcp || matches!(task, Task::Agent(_)) || policy.distrusts_something();
    let allows_clipboard = policy
        .roles
        .get(MAIN)
        .and_then(|main| main.grants.clipboard.as_ref())
        .is_some_and(|flag| flag.value);
    let terminal = matches!(task, Task::Command(_))
        .then(Terminal::find)
        .flatten();
    let terminal = terminal.map(|found| Rc::new(found.with_clipboard(allows_clipboard)));
    terminal
        .iter()
        .for_each(|terminal| reporter.share(terminal));
    let context = Rc::new(Context {
        policy,
        host_env,
        layers,
        reporter,
        terminal,
        serves_mcp,
    });

    // The children start while the roles are planned.
    let limiter = new_limiter(&context)?;
    let temp_dir = outside::temp_dir(&context.host_env, layers, limiter.name())?;
    let (children, channels) = Children::start(
        layers,
        cleanup_prefixes(&context, &limiter, &temp_dir, follows_flow),
    )?;
    let (audit_path, audit) = outside::open_audit(&context.host_env, options.audit.clone())?;
    let own = OwnFiles {
        policies: loaded.files,
        audit: Some(audit_path),
    };
    let roles = plans::needs(&context.policy, &task, &executable.tools)?;
    let planning = Planning::new(context.clone(), &roles, own, temp_dir, follows_flow);
    let Planned {
        secrets,
        stage,
        parsers,
        network,
    } = plan(&context, &planning, &executable, &options, &channels)?;

    let (
        routes,
        Channels {
            broker,
            zygote,
            guard,
        },
    ) = (network.routes.clone(), channels);
    let own_audit = audit.0.try_clone().step("open the audit log")?;
    let (config, command) = broker_config(&context, &planning, task, audit, network, &options)?;
    broker
        .send(&BrokerCommand::Begin(Box::new(config)))
        .step("reach the broker")?;

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .step("start an event loop")?;
    let (outcome, supervisor) = LocalSet::new().block_on(&runtime, async {
        let zygote = zygote.into_async().step("reach the zygote")?;
        let guard = guard
            .map(Channel::into_async)
            .transpose()
            .step("reach the guard")?;
        let planning = Rc::new(planning);
        let reviews = Reviews::new(context.clone(), limiter.name(), options.reviewer);
        let forker = Forker::new(
            zygote,
            limiter,
            options.substitutions,
            context.reporter.clone(),
        );
        let workers = Rc::new(Workers::new(
            context.clone(),
            planning.clone(),
            forker,
            parsers,
            routes,
        ));
        let supervisor = Rc::new(Supervisor {
            context,
            planning,
            workers,
            reviews,
            secrets,
            stage,
            guard,
            stopped: Default::default(),
        });
        let log = &supervisor.context.reporter.log;
        log.begin(
            own_audit.into(),
            broker.try_clone().step("reach the broker")?,
        );
        let outcome = supervisor.oversee(broker, command).await;
        log.leave_broker();
        supervisor.workers.forker.zygote.close();
        Ok::<_, SetupError>((outcome, supervisor))
    })?;

    let stopped = last_checks(&supervisor, children);
    runtime.shutdown_background();
    stopped.map_or(outcome, |why| Ok(Outcome::Failed(why)))
}

fn new_limiter(context: &Context) -> Result<Limiter, SetupError> {
    cofferdam_sys::process::restore_default(Signal::SIGCHLD);
    let open_files = process_kind::raise_open_files().step("raise the limit on open files")?;
    Ok(Limiter::new(
        context.policy.roles.values().map(|role| role.limits),
        open_files,
    ))
}

/// The start of the path of each cgroup, directory and socket that the run may create.
fn cleanup_prefixes(
    context: &Context,
    limiter: &Limiter,
    temp_dir: &std::path::Path,
    follows_flow: bool,
) -> Vec<PathBuf> {
    let mut prefixes = Vec::from_iter(limiter.prefixes());
    if !context.layers.namespaces {
        prefixes.push(temp_dir.into());
    }
    if follows_flow || context.policy.always_reviews_something() {
        prefixes.push(
            ReviewSocketDir::path(&context.host_env.state).join(format!("{}.", limiter.name())),
        );
    }
    prefixes
}

/// What the supervisor reads or creates once it knows what the roles can reach.
struct Planned {
    secrets: Secrets,
    stage: Option<Stage>,
    parsers: Parsers,
    network: Network,
}

/// Plans every role, and has the zygote build their views.
fn plan(
    context: &Context,
    planning: &Planning,
    executable: &Executable,
    options: &RunOptions,
    channels: &Channels,
) -> Result<Planned, SetupError> {
    let Context {
        policy,
        host_env,
        layers,
        reporter,
        ..
    } = context;
    let (planner, plans, views) = planning.plan(policy)?;
    let secrets = Secrets::read(policy, &planning.role_names(), host_env, &planner)?;
    let stage = options
        .is_staged
        .then(|| staging::create(host_env, &planner, *layers, reporter))
        .transpose()?;
    if let Some(guard) = &channels.guard {
        guard
            .send(&GuardCommand {
                views: views.to_guard,
                is_staged: options.is_staged,
            })
            .step("reach the guard")?;
    }
    let staged = stage.iter().flat_map(Stage::overlays).collect();
    channels
        .zygote
        .send(&ZygoteCommand::Build {
            staged,
            views: views.to_build,
        })
        .step("reach the zygote")?;

    let parsers = Parsers::new(executable.parsers, policy, host_env, planner.files())?;
    let network = outside::network(policy, host_env, planner.files(), reporter)?;
    planning.adopt(planner, plans);
    Ok(Planned {
        secrets,
        stage,
        parsers,
        network,
    })
}

/// All that the broker is told, and the supervisor's end of a command.
fn broker_config(
    context: &Context,
    planning: &Planning,
    task: Task,
    audit: Fd,
    network: Network,
    options: &RunOptions,
) -> Result<(BrokerConfig, Option<UserCommand>), SetupError> {
    let marks = planning
        .follows_flow
        .then(|| Marks::within(&context.host_env.state).all());
    let marks = marks
        .transpose()
        .step("read which places are tainted")?
        .unwrap_or_default();
    let description = task.description();
    let (run_kind, command) = match task {
        Task::Command(words) => command_run_kind(words)?,
        Task::Agent(task) | Task::Mcp(task) => (RunKind::Agent { task }, None),
        Task::Parse {
            content,
            hints,
            form,
        } => (
            RunKind::Parse {
                content,
                hints,
                form,
            },
            None,
        ),
    };
    let config = BrokerConfig {
        resolved_policy: planning
            .plans()
            .resolved_policy(context.policy.clone(), planning.follows_flow),
        marks,
        audit,
        run_kind,
        description,
        degraded: layers::losses(context.layers),
        roots: network.roots,
        published: network.published,
        substitute: options
            .substitutions
            .as_ref()
            .and_then(|choose| choose("broker")),
    };
    Ok((config, command))
}

/// The broker is not told the command, so it cannot change it.
fn command_run_kind(words: Vec<OsString>) -> Result<(RunKind, Option<UserCommand>), SetupError> {
    let (broker, caller) = channel().step("reach the broker")?;
    Ok((RunKind::Run { caller }, Some(UserCommand { words, broker })))
}

/// Waits for the children, and reports what the workers left. Returns why the guard stopped the run, if it did.
fn last_checks(supervisor: &Supervisor, children: Children) -> Option<String> {
    let reporter = &supervisor.context.reporter;
    let warnings = supervisor.planning.finish(supervisor.stage.is_some());
    // The guard's last check, and a stage's overlays, are over only when the children have ended.
    drop(children);
    while let Some(Ok(report)) = supervisor
        .guard
        .as_ref()
        .and_then(|guard| guard.receive_now())
    {
        supervisor.hear_guard(report);
    }
    warnings
        .into_iter()
        .for_each(|warning| reporter.warn(warning));
    supervisor
        .stage
        .iter()
        .flat_map(staging::report)
        .for_each(|notice| reporter.notify(notice));
    supervisor.stopped.take()
}
