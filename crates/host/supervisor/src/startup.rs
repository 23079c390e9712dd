//! The first phase of a run: starting the children, planning the roles, and configuring the broker.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cofferdam_confine::limits::Limiter;
use cofferdam_confine::process_kind;
use cofferdam_ipc::{Fd, channel};
use cofferdam_plan::{OwnFiles, layers};
use cofferdam_protocol::broker::{BrokerCommand, BrokerConfig, RunKind};
use cofferdam_protocol::guard::GuardCommand;
use cofferdam_protocol::job::Routes;
use cofferdam_protocol::setup::{SetupError, Step};
use cofferdam_protocol::zygote::ZygoteCommand;
use cofferdam_review::link::ReviewSocketDir;
use cofferdam_stage::Stage;
use cofferdam_state::marks::Marks;
use nix::sys::signal::Signal;

use crate::children::{Channels, Children};
use crate::context::Context;
use crate::executable::Executable;
use crate::outside::{self, Network};
use crate::oversee::UserCommand;
use crate::planning::Planning;
use crate::report::Reporter;
use crate::run::{Run, RunOptions, Task};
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
    pub parsers: Parsers,
    pub routes: Routes,
    /// The supervisor's own descriptor, with which it ends the audit log.
    pub audit: std::fs::File,
    pub command: Option<UserCommand>,
    pub channels: Channels,
    pub options: RunOptions,
}

/// Drop the `Children` last, since they end only once their channels have closed.
pub fn start(run: Run, reporter: Rc<Reporter>) -> Result<(Children, Started), SetupError> {
    let Run {
        task,
        resolved,
        executable,
        options,
    } = run;
    let policies = resolved.loaded.files.clone();
    let context = Rc::new(Context::new(resolved, &task, reporter));

    // The children start while the roles are planned.
    let limiter = new_limiter(&context)?;
    let temp_dir = outside::temp_dir(&context.host_env, context.layers, limiter.name())?;
    let copies = context
        .host_env
        .state
        .join("git-configs")
        .join(limiter.name());
    let mut prefixes = cleanup_prefixes(&context, &limiter, &temp_dir);
    prefixes.push(copies.clone());
    let (children, channels) = Children::start(context.layers, prefixes)?;

    let (audit_path, audit) = outside::open_audit(&context.host_env, options.audit.clone())?;
    let own = OwnFiles {
        policies,
        audit: Some(audit_path),
    };
    let roles = plans::needs(&context.policy, &task, &executable.tools)?;
    let workspace = Workspace::new(
        context.clone(),
        copies,
        options.is_staged,
        matches!(task, Task::Command(_)),
    );
    let planning = Planning::new(context.clone(), &roles, own, temp_dir, workspace);
    let planned = plan(&context, &planning, &executable, &options, &channels)?;

    let routes = planned.network.routes.clone();
    let own_audit = audit.0.try_clone().step("open the audit log")?;
    let (config, command) =
        broker_config(&context, &planning, task, audit, planned.network, &options)?;
    let begin = BrokerCommand::Begin(Box::new(config));
    channels.broker.send(&begin).step("reach the broker")?;

    let started = Started {
        context,
        planning,
        limiter,
        secrets: planned.secrets,
        stage: planned.stage,
        parsers: planned.parsers,
        routes,
        audit: own_audit.into(),
        command,
        channels,
        options,
    };
    Ok((children, started))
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
fn cleanup_prefixes(context: &Context, limiter: &Limiter, temp_dir: &Path) -> Vec<PathBuf> {
    let mut prefixes = Vec::from_iter(limiter.prefixes());
    if !context.layers.namespaces {
        prefixes.push(temp_dir.into());
    }
    if context.follows_flow || context.policy.always_reviews_something() {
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
    let (mut planner, plans, views) = planning.plan(policy)?;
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
    let marks = context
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
            .resolved_policy(context.policy.clone(), context.follows_flow),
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
