//! Putting a held action before the user: at the terminal, by `cofferdam review`, or both.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cofferdam_ipc::{Channel, Never};
use cofferdam_protocol::broker::Pin;
use cofferdam_protocol::mcp::PinnedText;
use cofferdam_protocol::notice::{Note, Warning};
use cofferdam_protocol::review::{ApprovalDuration, Decision, ReviewRequest, Submission};
use cofferdam_protocol::setup::{SetupError, Step, describe, failure};
use cofferdam_protocol::text::shortened;
use cofferdam_review::link::{ReviewSocketDir, Serving};
use cofferdam_review::{QueueEntry, ReviewQueue, ReviewRequests, prompt};
use cofferdam_state::approvals::Approvals;
use cofferdam_state::pins;
use cofferdam_stdio::streams;
use cofferdam_stdio::terminal::Terminal;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use crate::context::Context;
use crate::run::Reviewer;

pub struct Reviews {
    context: Rc<Context>,
    run_name: String,
    queue: Arc<ReviewQueue>,
    reviewer: Option<Reviewer>,
    /// Opened when the first action is held.
    serving: OnceCell<Option<Serving>>,
    /// One case is put at a time.
    turn: Mutex<()>,
}

impl Reviews {
    pub fn new(context: Rc<Context>, run_name: &str, reviewer: Option<Reviewer>) -> Self {
        let host_env = &context.host_env;
        let queue = Arc::new(ReviewQueue::new(
            host_env.directory.clone(),
            Approvals::of(
                host_env,
                context
                    .users_project
                    .as_ref()
                    .unwrap_or(&host_env.directory),
            ),
        ));
        Self {
            context,
            run_name: run_name.into(),
            queue,
            reviewer,
            serving: OnceCell::new(),
            turn: Mutex::default(),
        }
    }

    /// The run is now this sandbox of a server's, in words.
    pub fn belong_to(&self, sandbox: String) {
        self.queue.belongs_to(sandbox);
    }

    /// The id and the action of each case that waits.
    pub fn waiting(&self) -> Vec<(String, String)> {
        let waiting = self
            .queue
            .entries()
            .into_iter()
            .filter(|entry| entry.granted.is_none());
        waiting
            .map(|entry| (entry.id, shortened(&entry.case.action, 200).into()))
            .collect()
    }

    /// Returns whether the user has approved such a case for good.
    pub fn answer_if_stored(
        &self,
        case: &ReviewRequest,
        reply_to: &Channel<Decision, Never>,
    ) -> bool {
        let is_approved = self.queue.is_always_approved(case);
        if is_approved {
            // It fails only if the action was given up.
            _ = reply_to.offer(&Decision {
                duration: Some(ApprovalDuration::Once),
                by: "by a stored approval".into(),
            });
        }
        is_approved
    }

    /// Keeps a case in the queue for as long as the broker keeps `reply_to` open.
    pub async fn review(&self, submission: Submission, reply_to: Channel<Decision, Never>) {
        let Ok(watched) = reply_to.try_clone().and_then(Channel::into_async) else {
            return;
        };
        let queue = &self.queue;
        let entry = queue.submit(submission, reply_to);
        self.serving.get_or_init(|| {
            let serving = ReviewSocketDir::open(&self.context.host_env.state)
                .and_then(|socket_dir| socket_dir.serve(&self.run_name, queue.clone()));
            let warn = |error| {
                self.context.reporter.warn(Warning::NoReviewSocket {
                    why: describe(&error),
                })
            };
            serving.map_err(warn).ok()
        });
        let withdrawn = async {
            _ = watched.receive().await;
            queue.withdraw(&entry.id);
        };
        match &self.reviewer {
            // It may never return, so nothing waits for it.
            Some(reviewer) => {
                tokio::select! { () = withdrawn => {}, () = self.consult(reviewer.clone(), entry.clone()) => {} }
            }
            None => tokio::join!(withdrawn, self.put_to_user(&entry)).0,
        }
    }

    /// A description is approved for a server's command line or URL, whichever policy or directory uses it.
    pub fn pin(
        &self,
        tool: &str,
        text: PinnedText,
        digest: &str,
        replace: bool,
    ) -> Result<Pin, SetupError> {
        const STEP: &str = "check its description";
        let tool = self
            .context
            .policy
            .tool(tool)
            .ok_or_else(|| failure(STEP, "there is no such tool"))?;
        let command = tool
            .declared
            .kind
            .server
            .iter()
            .flat_map(|words| words.iter().map(String::as_str));
        let url = tool
            .declared
            .kind
            .remote
            .as_ref()
            .map(|remote| remote.value.to_string());
        let offer = tool.offer.unwrap_or_default();
        // A description's key is as it was in the first release.
        let rest = match text {
            PinnedText::Description => vec![offer],
            PinnedText::Details => vec![offer, "", "details"],
            PinnedText::Instructions => vec!["", "instructions"],
        };
        let key: Vec<&str> = command.chain(url.as_deref()).chain(rest).collect();
        pins::check(&self.context.host_env.state, &key, digest, replace).step(STEP)
    }

    async fn consult(&self, reviewer: Reviewer, entry: QueueEntry) {
        let (turn, queue) = (self.turn.lock().await, self.queue.clone());
        let (id, is_once_only) = (entry.id.clone(), entry.case.scope.is_none());
        if let Some(content) = queue.content(&id, usize::MAX) {
            let duration = spawn_blocking(move || reviewer(&entry, content))
                .await
                .unwrap_or_default();
            _ = queue.decide(
                &id,
                duration.map(|duration| {
                    if is_once_only {
                        ApprovalDuration::Once
                    } else {
                        duration
                    }
                }),
                "by the program's reviewer",
            );
        }
        drop(turn);
        std::future::pending().await
    }

    async fn put_to_user(&self, entry: &QueueEntry) {
        let found = (self.context.terminal.is_none() && !self.context.serves_mcp)
            .then(Terminal::find)
            .flatten();
        let terminal = self.context.terminal.as_deref().or(found.as_ref());
        let (id, queue) = (&entry.id, &self.queue);
        if !terminal.is_some_and(Terminal::is_foreground) {
            let ReviewRequest {
                role, action, why, ..
            } = entry.case.clone();
            self.context.reporter.note(Note::Held {
                id: id.clone(),
                role,
                action,
                why,
            });
        }
        let Some(terminal) = terminal else { return };
        let _turn = self.turn.lock().await;
        while queue.is_waiting(id) && !terminal.is_foreground() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        let Some((keyboard, screen)) = queue.is_waiting(id).then(|| terminal.lend().ok()).flatten()
        else {
            return;
        };
        self.context.reporter.defer();
        let (queue, entry) = (queue.clone(), entry.clone());
        _ = spawn_blocking(move || {
            streams::with_screen(|| prompt::ask(keyboard, screen, &*queue, &entry))
        })
        .await;
        terminal.take_back().await;
        self.context.reporter.resume();
    }
}
