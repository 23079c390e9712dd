//! What the broker may ask of the supervisor, which does it only if its own policy agrees.

use std::rc::Rc;

use cofferdam_ipc::AsyncChannel;
use cofferdam_policy::{GrantRequest, MAIN};
use cofferdam_protocol::broker::{
    BrokerCommand, BrokerRequest, CheckedGrant, Outcome, Pinned, ResolvedPolicy,
};
use cofferdam_protocol::command::Denials;
use cofferdam_protocol::conversation::FollowUp;
use cofferdam_protocol::setup::SetupError;
use tokio::task::{JoinSet, spawn_blocking, spawn_local};

use crate::oversee::Supervisor;
use crate::report::Notice;
use crate::{extra_grants, ssh, staging, workers};

impl Supervisor {
    /// Answers the broker until the run is over.
    pub async fn serve(
        self: &Rc<Self>,
        broker: &AsyncChannel<BrokerCommand, BrokerRequest>,
        tasks: &mut JoinSet<()>,
    ) -> Outcome {
        loop {
            while tasks.try_join_next().is_some() {}
            let this = self.clone();
            match broker.receive().await {
                Ok(BrokerRequest::Launch { reply_to, .. })
                    if tasks.len() >= workers::MAX_WORKERS =>
                {
                    workers::refuse(&reply_to)
                }
                Ok(BrokerRequest::Launch {
                    worker,
                    channel,
                    reply_to,
                }) => {
                    tasks.spawn_local(async move {
                        this.workers.launch(worker, channel, reply_to).await
                    });
                }
                Ok(BrokerRequest::Secret {
                    name,
                    stale,
                    reply_to,
                }) => {
                    spawn_local(async move {
                        let warn = |warning| this.context.reporter.warn(warning);
                        reply_to.offer(&this.secrets.value(&name, stale, warn).await)
                    });
                }
                Ok(BrokerRequest::Review {
                    submission,
                    looked_up,
                    reply_to,
                }) => {
                    if !self.reviews.answer_if_stored(&submission.review, &reply_to) {
                        tasks.spawn_local(async move {
                            this.reviews.review(submission, reply_to).await
                        });
                    }
                    drop(looked_up);
                }
                Ok(BrokerRequest::Sign {
                    role,
                    request,
                    reply_to,
                }) => {
                    spawn_local(async move {
                        reply_to.offer(&ssh::sign(&this.context, &role, &request).await)
                    });
                }
                Ok(BrokerRequest::Mark(mark)) => {
                    if let Err(error) =
                        staging::mark(&self.context.host_env, self.stage.as_ref(), &mark)
                    {
                        return Outcome::Failed(error.to_string());
                    }
                }
                Ok(BrokerRequest::Open {
                    opening,
                    is_steered,
                    reply_to,
                }) => drop(spawn_local(async move {
                    reply_to.offer(&this.openings.open(opening, is_steered, &this.context).await)
                })),
                Ok(BrokerRequest::FollowUp(answer, reply_to)) => drop(spawn_local(async move {
                    let answer = answer.map_err(|why| why.to_string());
                    reply_to.offer(&FollowUp(this.follow_up(answer).await))
                })),
                Ok(BrokerRequest::Withheld(clue, reply_to)) => {
                    if self.context.serves_commands {
                        _ = reply_to.offer(&Denials(self.hints().denials(clue)))
                    }
                }
                Ok(BrokerRequest::CheckGrant {
                    grant_request,
                    reply_to,
                }) => {
                    _ = reply_to.offer(&CheckedGrant(extra_grants::check_grant(
                        &self.context,
                        self.stage.as_ref(),
                        grant_request,
                    )))
                }
                Ok(BrokerRequest::Replan {
                    extra_grants,
                    reply_to,
                }) => drop(spawn_local(async move {
                    reply_to.offer(&this.replan(extra_grants).await)
                })),
                Ok(BrokerRequest::Missed(path, access)) => {
                    if let Some((missed, main)) = self
                        .missed
                        .as_ref()
                        .zip(self.planning.plans().roles.get(MAIN))
                    {
                        missed.add(&self.context, main, &path, access)
                    }
                }
                Ok(BrokerRequest::Pin {
                    tool,
                    text,
                    digest,
                    replace,
                    reply_to,
                }) => _ = reply_to.offer(&Pinned(self.reviews.pin(&tool, text, &digest, replace))),
                Ok(BrokerRequest::Log { role, text }) => {
                    self.context.reporter.notify(Notice::Log(role, text))
                }
                Ok(BrokerRequest::Show(event)) => {
                    self.context.reporter.notify(Notice::Event(event))
                }
                Ok(BrokerRequest::Report(activity)) => self
                    .context
                    .reporter
                    .notify(Notice::Activity(activity.into())),
                Ok(BrokerRequest::Say(text)) => {
                    self.context.reporter.notify(Notice::Progress(text))
                }
                Ok(BrokerRequest::HandOverLog { end, warnings }) => {
                    self.context.reporter.log.take_over(end, warnings)
                }
                Ok(BrokerRequest::Finish(outcome)) => return outcome,
                Err(error) => {
                    return Outcome::Failed(format!(
                        "the broker has failed, so everything was stopped: {error}"
                    ));
                }
            }
        }
    }

    /// No review prompts meanwhile, so that what the user types is never taken for an answer to one.
    async fn follow_up(&self, answer: Result<String, String>) -> Option<String> {
        let ask = self.follow_ups.clone()?;
        let _turn = self.reviews.take_turn().await;
        self.context.reporter.defer();
        let next = spawn_blocking(move || ask(answer)).await;
        self.context.reporter.resume();
        next.ok()?
    }

    /// Plans the workers that start from now on.
    async fn replan(&self, extra_grants: Vec<GrantRequest>) -> Result<ResolvedPolicy, SetupError> {
        let _turn = self.replanning.lock().await;
        self.extra_grants.replace(extra_grants.clone());
        let policy = extra_grants::with_extra_grants(
            &self.context,
            &self.planning.policy(),
            self.stage.as_ref(),
            extra_grants,
        );
        let (planner, plans, views) = self.planning.plan(&policy)?;
        self.recorder
            .store_trees(&planner, plans.roles.values().map(|role| &role.rules))?;
        self.build(views.to_build, views.to_guard).await?;
        self.planning.adopt(planner, plans);
        self.workers.clear_spares();
        Ok(self.planning.plans().resolved_policy(policy, true))
    }
}
