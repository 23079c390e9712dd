//! `cofferdam allow`: adding grants to a run that is going on.
//!
//! All that can be checked is checked first. Then the broker audits the grants and raises the
//! labels, and only then does a command get the files.

mod client;
mod files;
mod network;

use cofferdam_ipc::{AsyncChannel, Channel, Message, Never, channel};
use cofferdam_policy::built_in_tools::add_flags;
use cofferdam_policy::{FlagGrant, MAIN, Policy, Role, Source, shell_word};
use cofferdam_protocol::broker::{BrokerCommand, BrokerRequest, ResolvedPolicy};
use cofferdam_protocol::confinement::Sockets;
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::{SetupError, Step, failure};
use cofferdam_protocol::widen::{Listeners, Widening};
use cofferdam_protocol::zygote::ZygoteCommand;

use crate::error::RunError;
use crate::oversee::Supervisor;
use crate::staging;
use crate::{extra_grants, outside};

pub type Broker = AsyncChannel<BrokerCommand, BrokerRequest>;

/// What is asked for.
struct Addition {
    typed: Vec<String>,
    role: Role,
    /// The run's policy with that.
    policy: Policy,
    /// It is a sandbox's client that asks, so `policy` may give less than the run had.
    replaces_rules: bool,
}

/// For what only the start of a run can arrange.
fn needs_restart(what: impl std::fmt::Display, why: &str) -> SetupError {
    failure(
        format_args!("allow {what} now"),
        format_args!("{why}; give the flag to the next run"),
    )
}

impl Supervisor {
    /// Returns the warnings that planning has given.
    pub async fn widen(
        &self,
        grants: &[FlagGrant],
        broker: &Broker,
    ) -> Result<Vec<String>, RunError> {
        // Before the policy is read, which a sandbox's client may be narrowing.
        let _turn = self.replanning.lock().await;
        let mut addition = Addition {
            typed: Vec::new(),
            role: Role::default(),
            policy: (*self.planning.policy()).clone(),
            replaces_rules: false,
        };
        for grant in grants {
            let (key, value) = grant.parts();
            let typed = format!("--{key} {}", shell_word(value));
            grant.add_to(
                &mut addition.role,
                Source::Allowed(format!("allow {typed}")),
                false,
            )?;
            addition.typed.push(typed);
        }
        add_flags(&mut addition.policy, &addition.role);
        addition.policy.validate()?;
        if !self.context.layers.namespaces {
            return Err(needs_restart("anything", "this run is degraded").into());
        }
        let warnings = match self.context.runs_command {
            true => self.widen_command(&addition, broker).await?,
            false => self.widen_tools(&addition, broker).await?,
        };
        let is_granted = |(key, value): &(String, String)| {
            grants.iter().any(|grant| grant.parts() == (key, value))
        };
        self.context
            .reporter
            .denials
            .retain(|denial| !denial.grant.as_ref().is_some_and(is_granted));
        let warnings = warnings
            .iter()
            .filter(|warning| !matches!(warning, Warning::HidesNothing(_)));
        Ok(warnings.map(Warning::to_string).collect())
    }

    /// Each tool call has a new worker, so it is enough to plan those afresh.
    async fn widen_tools(
        &self,
        addition: &Addition,
        broker: &Broker,
    ) -> Result<Vec<Warning>, SetupError> {
        if !addition.role.grants.publish.is_empty() {
            return Err(failure(
                "publish a port",
                "only the command after `cofferdam run` can serve one",
            ));
        } else if addition.policy == *self.planning.policy() {
            return Err(failure(
                "widen the run",
                "none of its tools takes such a grant",
            ));
        }
        // The broker hears first, so that no worker has the grants before it has their labels.
        let policy = extra_grants::with_extra_grants(
            &self.context,
            &addition.policy,
            self.stage.as_ref(),
            self.extra_grants.borrow().clone(),
        );
        let (planner, plans, views) = self.planning.plan(&policy)?;
        self.check_and_store(
            &planner,
            plans.roles.values().map(|role| &role.rules),
            &policy,
        )?;
        self.build(views.to_build, views.to_guard).await?;
        self.planning
            .replace(self.planning.plans().with_own_workers_of(&plans));
        self.tell_broker(
            addition,
            plans.resolved_policy(policy.clone(), true),
            None,
            Listeners::default(),
            broker,
        )
        .await?;
        self.planning.adopt(planner, plans);
        self.workers.clear_spares();
        Ok(Vec::new())
    }

    async fn widen_command(
        &self,
        addition: &Addition,
        broker: &Broker,
    ) -> Result<Vec<Warning>, SetupError> {
        let mut plans = (*self.planning.plans()).clone();
        let mut main = (**plans
            .roles
            .get(MAIN)
            .ok_or_else(|| failure("widen the run", "it has no command"))?)
        .clone();
        let earlier_rules = main.rules.clone();
        let files = self.plan_files(addition, &mut main, plans.views)?;
        let (sockets, listeners) = self.open_network(addition, &mut main).await?;

        let (mut views, mut guarded, mut warnings, mut attach) =
            (Vec::new(), Vec::new(), Vec::new(), None);
        if let Some(files) = files {
            (views, guarded, warnings, attach) = (
                vec![files.view],
                vec![files.guarded],
                files.warnings,
                Some(files.attach),
            );
            plans.views += 1;
            self.planning.retain(files.retained);
        }
        views.extend(plans.add_own_workers(&addition.policy, true));
        self.build(views, guarded).await?;
        plans.roles.insert(MAIN.into(), main.clone().into());
        let resolved_policy =
            plans.resolved_policy(addition.policy.clone(), self.context.follows_flow);
        self.planning.replace(plans.clone());
        let mut given = self
            .tell_broker(addition, resolved_policy, sockets, listeners, broker)
            .await;
        if let (Ok(()), Some(attach)) = (&given, attach) {
            given = self
                .ask_zygote(|reply_to| ZygoteCommand::Attach(attach, reply_to))
                .await;
        }
        if given.is_err() {
            // Otherwise a second try would find that the command has the files already.
            main.rules = earlier_rules;
            plans.roles.insert(MAIN.into(), main.into());
            self.planning.replace(plans);
        }
        given.map(|()| warnings)
    }

    async fn tell_broker(
        &self,
        addition: &Addition,
        resolved_policy: ResolvedPolicy,
        sockets: Option<Sockets>,
        listeners: Listeners,
        broker: &Broker,
    ) -> Result<(), SetupError> {
        const STEP: &str = "reach the broker";
        let (policy, host_env) = (&addition.policy, &self.context.host_env);
        let roots = outside::roots(
            policy,
            host_env,
            &mut self.planning.planner(policy)?,
            &|_| {},
        )?;
        self.workers
            .routes
            .replace(outside::routes(policy, host_env)?);
        self.planning.set_policy(policy.clone());
        let marks = staging::marks(&self.context, self.stage.as_ref())?;
        let (answer, reply_to) = channel().step(STEP)?;
        let widening = Widening {
            grants: addition.typed.clone(),
            resolved_policy,
            marks,
            roots,
            sockets,
            listeners,
            replaces_rules: addition.replaces_rules,
            reply_to,
        };
        broker
            .send(BrokerCommand::Widen(Box::new(widening)))
            .await
            .step(STEP)?;
        answer.into_async().step(STEP)?.receive().await.step(STEP)?
    }

    async fn ask_zygote<T>(
        &self,
        command: impl FnOnce(Channel<Result<T, SetupError>, Never>) -> ZygoteCommand,
    ) -> Result<T, SetupError>
    where
        Result<T, SetupError>: Message,
    {
        const STEP: &str = "reach the zygote";
        let (answer, reply_to) = channel().step(STEP)?;
        self.workers
            .forker
            .zygote
            .send(command(reply_to))
            .await
            .step(STEP)?;
        answer.into_async().step(STEP)?.receive().await.step(STEP)?
    }
}
