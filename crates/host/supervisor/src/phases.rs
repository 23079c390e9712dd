//! A run from start to end: start up, oversee, make the last checks, and report.

use std::rc::Rc;

use cofferdam_ipc::Channel;
use cofferdam_plan::layers;
use cofferdam_policy::MAIN;
use cofferdam_protocol::broker::Outcome;
use cofferdam_protocol::event::Event;
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::{SetupError, Step};
use cofferdam_state::runs;
use cofferdam_stdio::{messages, termination};
use tokio::task::{LocalSet, spawn_local};

use crate::children::Children;
use crate::console::{Console, Detail};
use crate::context::Context;
use crate::conversation::AgentTask;
use crate::error::RunError;
use crate::learn::Missed;
use crate::oversee::Supervisor;
use crate::record::Recorder;
use crate::report::{Notice, Reporter};
use crate::reviews::Reviews;
use crate::run::{Run, Task};
use crate::startup::{self, Started};
use crate::workers::{Forker, Workers};
use crate::{images, staging};

/// Runs a command, with its troubles on standard error, and returns its exit code. If the user's
/// Ctrl-C killed the command, this process dies of it too.
pub fn run_command(run: Run) -> Result<u8, RunError> {
    let console = Console::new(Detail::Trouble);
    match supervise(run, Rc::new(move |notice| console.show(notice)))? {
        Outcome::Ended(ending) => {
            termination::follow(ending.status);
            Ok(ending.code())
        }
        other => Err(RunError::Failed(other.summary())),
    }
}

/// Carries out `run`. When this returns, every process that it started has ended.
pub fn supervise(run: Run, show: Rc<dyn Fn(Notice)>) -> Result<Outcome, RunError> {
    let main = run.resolved.loaded.policy.roles.get(MAIN);
    let has_time_limit = main.is_some_and(|main| main.limits.time.is_some());
    let runs_command = matches!(run.task, Task::Command(_));
    messages::stop_blocking();
    let outcome = carry_out(run, show);
    if runs_command {
        termination::stop_catching();
    }
    if !(has_time_limit || termination::is_requested()) {
        messages::resume_blocking();
    }
    outcome
}

fn carry_out(mut run: Run, show: Rc<dyn Fn(Notice)>) -> Result<Outcome, RunError> {
    let id = match &run.task {
        Task::Sandbox(served) => served.id.clone(),
        _ => runs::new_id(),
    };
    let _image = images::use_for_command(&mut run, &id)?;
    let (assumed, reporter) = (run.resolved.layers, Rc::new(Reporter::new(show)));
    for warning in &run.resolved.loaded.warnings {
        reporter.warn(warning.clone());
    }
    for loss in layers::losses(assumed) {
        reporter.warn(Warning::Degraded(loss));
    }

    let Run {
        task,
        resolved,
        executable,
        options,
    } = run;
    let mut policies = resolved.loaded.files.clone();
    policies.extend(task.of_agent().and_then(AgentTask::intent_file));
    let idle = resolved.loaded.policy.idle_under_run();
    if matches!(task, Task::Command(_)) && !idle.is_empty() {
        reporter.warn(Warning::IdleUnderRun(idle));
    }
    let context = Rc::new(Context::new(
        id,
        resolved,
        &task,
        &executable,
        options.root.clone(),
        reporter.clone(),
    ));
    let recorder = Rc::new(Recorder::new(context.clone(), options.is_staged));
    let started = startup::start(
        context,
        recorder.clone(),
        task,
        policies,
        executable,
        options,
    );
    let (outcome, children) = match started {
        Ok((mut children, started)) => (run_phases(&mut children, started), Some(children)),
        Err(error) => (Err(error), None),
    };
    let outcome = outcome.unwrap_or_else(|error| Outcome::Failed(error.to_string()));
    recorder.finish(&outcome);
    drop(recorder);
    reporter.resume();
    let logged = reporter.log.finish(&outcome).step("write the audit log");
    // Only now, so that the kernel has been tearing them down meanwhile.
    drop(children);
    reporter.notify(Notice::Event(Event::Finished {
        outcome: outcome.summary(),
    }));
    if let Outcome::Failed(why) = outcome {
        return Err(layers::diagnose(assumed).map_or(RunError::Failed(why), RunError::from));
    }
    logged?;
    Ok(outcome)
}

fn run_phases(children: &mut Children, started: Started) -> Result<Outcome, SetupError> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().build().step("start an event loop")?;
    let (outcome, supervisor) = LocalSet::new().block_on(&runtime, oversee(started))?;
    let stopped = runtime.block_on(last_checks(&supervisor, children));
    runtime.shutdown_background();
    stopped.map_or(outcome, |why| Ok(Outcome::Failed(why)))
}

/// Serves the broker until it finishes.
async fn oversee(
    started: Started,
) -> Result<(Result<Outcome, SetupError>, Rc<Supervisor>), SetupError> {
    let Started {
        context,
        limiter,
        channels,
        options,
        ..
    } = started;
    let zygote = channels.zygote.into_async().step("reach the zygote")?;
    let guard = channels.guard.map(Channel::into_async).transpose();
    let (reporter, planning) = (context.reporter.clone(), Rc::new(started.planning));

    let reviews = Reviews::new(context.clone(), limiter.name(), options.reviewer);
    let forker = Forker::new(zygote, limiter, options.substitutions, reporter.clone());
    let workers = Workers::new(
        context.clone(),
        planning.clone(),
        forker,
        started.parsers,
        started.routes,
        started.own_jobs,
    );
    let supervisor = Rc::new(Supervisor {
        context,
        planning,
        workers: Rc::new(workers),
        reviews,
        secrets: started.secrets,
        stage: started.stage,
        recorder: started.recorder,
        openings: Default::default(),
        follow_ups: started.follow_ups,
        cancel: options.cancel,
        missed: options.learns.then(Missed::default),
        extra_grants: Default::default(),
        replanning: Default::default(),
        guard: guard.step("reach the guard")?,
        stopped: Default::default(),
        made_by_host: Default::default(),
    });

    started.session.map(|session| spawn_local(session.serve()));
    let for_warnings = started.broker.try_clone().step("reach the broker")?;
    reporter.log.begin(started.audit, for_warnings);
    let outcome = supervisor
        .oversee(started.broker, started.main, started.control)
        .await;
    reporter.log.leave_broker();
    supervisor.workers.forker.zygote.close();
    Ok((outcome, supervisor))
}

/// Reports what the workers left. Returns why the guard stopped the run, if it did.
async fn last_checks(supervisor: &Supervisor, children: &mut Children) -> Option<String> {
    let reporter = &supervisor.context.reporter;
    let (planning, stage) = (&supervisor.planning, supervisor.stage.as_ref());
    // The guard hangs up when the zygote and every worker have ended, and it has made its last check.
    while let Some(guard) = &supervisor.guard
        && let Ok(report) = guard.receive().await
    {
        supervisor.hear_guard(report);
    }
    planning.workspace.last_sync(stage);
    // A stage's overlays are gone only when the children are.
    if supervisor.guard.is_none() || stage.is_some() {
        children.wait();
    }
    // Under a stage, the host's files cannot have changed from inside.
    let found = if stage.is_none() {
        planning.find_leftovers()
    } else {
        Vec::new()
    };
    let made_by_host = supervisor.made_by_host.take();
    let leftovers = planning.judge_leftovers(found, &made_by_host);
    leftovers
        .into_iter()
        .for_each(|notice| reporter.notify(notice));
    planning
        .differences(stage)
        .into_iter()
        .for_each(|warning| reporter.warn(warning));
    planning.workspace.finish();
    supervisor
        .stage
        .iter()
        .flat_map(|stage| staging::report(stage, &supervisor.recorder))
        .for_each(|notice| reporter.notify(notice));
    supervisor.recorder.finish_checkpoint(&made_by_host);
    supervisor
        .missed
        .iter()
        .for_each(|missed| missed.report(&supervisor.context));
    supervisor.stopped.take()
}
