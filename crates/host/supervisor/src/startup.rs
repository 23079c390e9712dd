//! The first phase of a run: starting the children, planning the roles, and configuring the broker.

use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cofferdam_confine::limits::Limiter;
use cofferdam_confine::process_kind;
use cofferdam_ipc::{Channel, Fd, channel};
use cofferdam_plan::{OwnFiles, layers};
use cofferdam_protocol::broker::{BrokerCommand, BrokerConfig, BrokerRequest, RunKind};
use cofferdam_protocol::conversation::Conversation;
use cofferdam_protocol::guard::GuardCommand;
use cofferdam_protocol::job::{Job, Routes};
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::{SetupError, Step, describe};
use cofferdam_protocol::zygote::ZygoteCommand;
use cofferdam_review::link::ReviewSocketDir;
use cofferdam_stage::Stage;
use cofferdam_state::live;
use nix::sys::signal::Signal;

use crate::children::{Channels, Children};
use crate::context::Context;
use crate::conversation::{FollowUps, OpenSession};
use crate::executable::Executable;
use crate::outside::{self, Network};
use crate::oversee::{Main, UserCommand};
use crate::planning::Planning;
use crate::record::Recorder;
use crate::run::{RunOptions, Task};
use crate::secrets::Secrets;
use crate::workers::Parsers;
use crate::workspace::Workspace;
use crate::{plans, staging};

/// A run whose broker has begun, and has yet to be served.
pub struct Started {
    pub context: Rc<Context>,
    pub planning: Planning,
    pub limiter: Limiter,
    pub secrets: Secrets,
    pub stage: Option<Stage>,
    pub recorder: Rc<Recorder>,
    pub session: Option<OpenSession>,
    pub follow_ups: Option<FollowUps>,
    /// For `cofferdam ps` and `cofferdam allow`.
    pub control: Option<UnixListener>,
    pub parsers: Parsers,
    pub routes: Routes,
    /// The supervisor's own descriptor, with which it ends the audit log.
    pub audit: std::fs::File,
    pub main: Main,
    /// For the puller and the unpacker.
    pub own_jobs: Vec<Job>,
    pub channels: Channels,
    pub broker: Channel<BrokerCommand, BrokerRequest>,
    pub options: RunOptions,
}

/// Drop the `Children` last, since they end only once their channels have closed.
pub fn start(
    context: Rc<Context>,
    recorder: Rc<Recorder>,
    task: Task,
    policies: Vec<PathBuf>,
    executable: Executable,
    options: RunOptions,
) -> Result<(Children, Started), SetupError> {
    let begun = task
        .of_agent()
        .map(|task| task.begin(&context))
        .transpose()?;
    let (conversation, session) = begun.unwrap_or_default();
    let follow_ups = task.of_agent().and_then(|task| task.follow_ups.clone());
    // The zygote starts while the roles are planned, and the broker while their views are built.
    let limiter = new_limiter(&context)?;
    let temp_dir = outside::temp_dir(&context.host_env, context.layers, limiter.name())?;
    let copies = context
        .host_env
        .state
        .join("git-configs")
        .join(limiter.name());
    let mut prefixes = cleanup_prefixes(&context, &limiter, &temp_dir);
    prefixes.push(copies.clone());
    let (mut children, channels) = Children::start(context.layers, prefixes)?;

    let (audit_path, audit) = outside::open_audit(&context.host_env, options.audit.clone())?;
    let own = OwnFiles {
        policies,
        audit: Some(audit_path.clone()),
        elsewhere: Vec::new(),
    };
    let roles = plans::needs(&context.policy, &task, &executable.tools)?;
    let continued = options
        .continues_stage
        .then(|| staging::last(&context))
        .transpose()?
        .flatten();
    let staged_settings = options
        .is_staged
        .then(|| continued.iter().flat_map(Stage::git_settings).collect());
    let workspace = Workspace::new(context.clone(), copies, staged_settings);
    let planning = Planning::new(context.clone(), &roles, own, temp_dir, workspace);
    let planned = plan(
        &context,
        &task,
        &planning,
        &executable,
        &options,
        &channels,
        continued,
        &recorder,
    )?;
    let broker = children.start_broker(context.layers)?;

    let control = context
        .users_project
        .as_ref()
        .and_then(|_| listen(&context));
    // A program that keeps its own log leaves nothing in the state directory.
    let is_kept =
        context.users_project.is_some() || options.audit.is_none() || recorder.has_checkpoint();
    // A sandbox is recorded when a client gets it.
    if is_kept && !matches!(task, Task::Sandbox(_)) {
        recorder.begin(
            task.description(),
            &audit_path,
            planned.stage.as_ref().map(|stage| stage.id.clone()),
        );
    }
    let routes = planned.network.routes.clone();
    let own_audit = audit.0.try_clone().step("open the audit log")?;
    let description = task.description();
    let (run_kind, main, own_jobs) = split(task, conversation)?;
    let config = broker_config(
        &context,
        &planning,
        (run_kind, description),
        audit,
        planned.network,
        planned.stage.as_ref(),
        &options,
    )?;
    let begin = BrokerCommand::Begin(Box::new(config));
    broker.send(&begin).step("reach the broker")?;

    let started = Started {
        context,
        planning,
        limiter,
        secrets: planned.secrets,
        stage: planned.stage,
        recorder,
        session,
        follow_ups,
        control,
        parsers: planned.parsers,
        routes,
        audit: own_audit.into(),
        main,
        own_jobs,
        channels,
        broker,
        options,
    };
    Ok((children, started))
}

fn listen(context: &Context) -> Option<UnixListener> {
    let listener = live::listen(&context.host_env.state, &context.id)
        .and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
    listener
        .map_err(|error| {
            context.reporter.warn(Warning::NotRecorded {
                why: describe(&error),
            })
        })
        .ok()
}

fn new_limiter(context: &Context) -> Result<Limiter, SetupError> {
    // Children could then not be waited for. A handler is the application's, and stays.
    if cofferdam_sys::process::is_ignored(Signal::SIGCHLD) {
        cofferdam_sys::process::restore_default(Signal::SIGCHLD);
    }
    let open_files = process_kind::raise_open_files().step("raise the limit on open files")?;
    Ok(Limiter::new(
        context.policy.roles.values().map(|role| role.limits),
        open_files,
    ))
}

/// The start of the path of each cgroup, directory and socket that the run may create.
fn cleanup_prefixes(context: &Context, limiter: &Limiter, temp_dir: &Path) -> Vec<PathBuf> {
    let mut prefixes = Vec::from_iter(limiter.prefixes());
    if !context.layers.namespaces {
        prefixes.push(temp_dir.into());
    }
    prefixes.push(live::prefix(&context.host_env.state, &context.id));
    let asks = context
        .policy
        .roles
        .values()
        .any(|role| role.grants.asks_for_hosts.is_some());
    if context.follows_flow || asks || context.policy.always_reviews_something() {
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
#[expect(clippy::too_many_arguments)]
fn plan(
    context: &Context,
    task: &Task,
    planning: &Planning,
    executable: &Executable,
    options: &RunOptions,
    channels: &Channels,
    continued: Option<Stage>,
    recorder: &Recorder,
) -> Result<Planned, SetupError> {
    let Context {
        policy,
        host_env,
        layers,
        reporter,
        ..
    } = context;
    let (mut planner, mut plans, mut views) = planning.plan(policy)?;
    if let Task::Image(task) = task {
        views.to_build.extend(plans.add_image_workers(task));
    }
    // With hundreds of sandboxes, their idle guards would use up the user's inotify instances.
    let needs_guard = !matches!(task, Task::Sandbox(_))
        || plans
            .roles
            .values()
            .any(|role| !role.rules.grants.is_empty());
    let secrets = Secrets::read(policy, &planning.role_names(), host_env, &planner)?;
    let stage = options
        .is_staged
        .then(|| staging::create(host_env, &planner, *layers, reporter, continued))
        .transpose()?;
    let guard = channels.guard.as_ref().filter(|_| needs_guard);
    if let Some(guard) = guard {
        guard
            .send(&GuardCommand {
                views: views.to_guard,
                is_staged: options.is_staged,
                state: (&host_env.state).into(),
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
    let network = outside::network(policy, host_env, &mut planner, reporter)?;
    recorder.store_trees(&planner, plans.roles.values().map(|role| &role.rules))?;
    planning.adopt(planner, plans);
    if let Some(guard) = guard {
        // No worker starts before it is ready. If it has ended, so has the zygote, which says why.
        _ = guard.receive();
    }
    Ok(Planned {
        secrets,
        stage,
        parsers,
        network,
    })
}

/// All that the broker is told.
fn broker_config(
    context: &Context,
    planning: &Planning,
    (run_kind, description): (RunKind, String),
    audit: Fd,
    network: Network,
    stage: Option<&Stage>,
    options: &RunOptions,
) -> Result<BrokerConfig, SetupError> {
    Ok(BrokerConfig {
        resolved_policy: planning
            .plans()
            .resolved_policy(context.policy.clone(), context.follows_flow),
        marks: staging::marks(context, stage)?,
        id: context.id.clone(),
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
    })
}

/// The broker's part of `task`, and the supervisor's. The broker is not told a command, nor which
/// image to get, so it cannot change them.
fn split(task: Task, conversation: Conversation) -> Result<(RunKind, Main, Vec<Job>), SetupError> {
    let calling = || channel().step("reach the broker");
    let (run_kind, main) = match task {
        Task::Command(words) => {
            let (broker, caller) = calling()?;
            (
                RunKind::Run { caller },
                Main::Command(UserCommand { words, broker }),
            )
        }
        Task::Sandbox(served) => {
            let (broker, caller) = calling()?;
            (RunKind::Run { caller }, Main::Sandbox(served, broker))
        }
        Task::Commands => {
            let (broker, caller) = calling()?;
            (RunKind::Commands { caller }, Main::Commands(broker))
        }
        Task::Application => (RunKind::Application, Main::Other),
        Task::Agent(_) | Task::Mcp(_) => (RunKind::Agent(Box::new(conversation)), Main::Other),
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
            Main::Other,
        ),
        Task::Image(task) => {
            let run_kind = RunKind::Image {
                pulls: task.pull.is_some(),
            };
            let jobs = task
                .pull
                .map(Job::Puller)
                .into_iter()
                .chain([Job::Unpacker(task.unpack)]);
            return Ok((run_kind, Main::Other, jobs.collect()));
        }
    };
    Ok((run_kind, main, Vec::new()))
}
