//! Putting a held action before the user: at the terminal, by `cofferdam review`, or both.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use cofferdam_ipc::{Blob, Channel, Never, channel};
use cofferdam_protocol::broker::Pin;
use cofferdam_protocol::mcp::PinnedText;
use cofferdam_protocol::notice::{Note, Warning};
use cofferdam_protocol::review::{
    ApprovalDuration, Decision, Offered, Reply, ReviewRequest, Submission,
};
use cofferdam_protocol::setup::{SetupError, Step, describe, failure};
use cofferdam_protocol::text::shortened;
use cofferdam_review::link::{ReviewSocketDir, Serving};
use cofferdam_review::{QueueEntry, ReviewQueue, ReviewRequests, prompt};
use cofferdam_state::approvals::Approvals;
use cofferdam_state::pins;
use cofferdam_stdio::streams;
use cofferdam_stdio::terminal::Terminal;
use tokio::sync::{Mutex, MutexGuard};
use tokio::task::spawn_blocking;

use crate::context::Context;

const BY_PROGRAM: &str = "by the program's reviewer";
const MAX_REASON_BYTES: usize = 2000;

/// The program's own way to decide held actions.
#[derive(Clone)]
pub enum Reviewer {
    /// Is given one at a time, on a thread of its own, and answers before it returns.
    InTurn(Arc<dyn Fn(PendingReview) + Send + Sync>),
    /// Is given each at once, must not block, and answers when it likes.
    Later(Arc<dyn Fn(PendingReview) + Send + Sync>),
}

/// A held action, which the program can answer from any thread.
#[derive(Clone, Debug)]
#[expect(missing_docs)]
pub struct PendingReview {
    pub entry: QueueEntry,
    /// The call's arguments, or the request's body.
    pub content: Vec<u8>,
    /// It is a call, which has not begun.
    pub is_call: bool,
    queue: Weak<ReviewQueue>,
}

impl PendingReview {
    /// Returns whether it was still waiting.
    pub fn approve(&self, duration: ApprovalDuration) -> bool {
        let duration = match self.entry.review.scope {
            Some(_) => duration,
            None => ApprovalDuration::Once,
        };
        self.decide(Some(duration), BY_PROGRAM)
    }

    /// The same. The agent is told the `reason`.
    pub fn deny(&self, reason: Option<&str>) -> bool {
        self.decide(None, &denier(reason))
    }

    fn decide(&self, duration: Option<ApprovalDuration>, by: &str) -> bool {
        // A second answer must not revoke the first.
        let (id, queue) = (&self.entry.id, self.queue.upgrade());
        queue.is_some_and(|queue| queue.is_waiting(id) && queue.decide(id, duration, by).is_ok())
    }
}

fn denier(reason: Option<&str>) -> String {
    match reason {
        Some(reason) => format!("{BY_PROGRAM}: {}", shortened(reason, MAX_REASON_BYTES)),
        None => BY_PROGRAM.into(),
    }
}

pub struct Reviews {
    context: Rc<Context>,
    run_name: String,
    queue: Arc<ReviewQueue>,
    reviewer: Option<Reviewer>,
    /// Opened when the first action is held.
    serving: OnceCell<Option<Serving>>,
    /// One review is put at a time.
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

    /// The id and the action of each review that waits.
    pub fn waiting(&self) -> Vec<(String, String)> {
        let waiting = self
            .queue
            .entries()
            .into_iter()
            .filter(|entry| entry.granted.is_none());
        waiting
            .map(|entry| (entry.id, shortened(&entry.review.action, 200).into()))
            .collect()
    }

    /// Returns whether the user has approved such a review for good.
    pub fn answer_if_stored(
        &self,
        review: &ReviewRequest,
        reply_to: &Channel<Decision, Never>,
    ) -> bool {
        let is_approved = self.queue.is_always_approved(review);
        if is_approved {
            // It fails only if the action was given up.
            _ = reply_to.offer(&Decision {
                duration: Some(ApprovalDuration::Once),
                by: "by a stored approval".into(),
            });
        }
        is_approved
    }

    /// Keeps a review in the queue for as long as the broker keeps `reply_to` open.
    pub async fn review(&self, submission: Submission, reply_to: Channel<Decision, Never>) {
        let Ok(watched) = reply_to.try_clone().and_then(Channel::into_async) else {
            return;
        };
        let queue = &self.queue;
        let Submission {
            review,
            content,
            is_call,
            application,
        } = submission;
        // A confined program answers no review, whatever the broker says.
        let application = application.filter(|_| !self.context.runs_command);
        let application = application.zip(content.try_clone().ok());
        let entry = queue.submit(review, content, reply_to);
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
        // A program may never answer, so nothing waits for it.
        let asking = async {
            match (application, &self.reviewer) {
                (Some((application, content)), _) => {
                    self.offer(application, &entry, content, is_call).await
                }
                (None, Some(reviewer)) => self.consult(reviewer, &entry, is_call).await,
                (None, None) => return,
            }
            std::future::pending().await
        };
        let mut withdrawn = std::pin::pin!(withdrawn);
        tokio::select! {
            () = &mut withdrawn => {}
            () = asking => tokio::join!(withdrawn, self.put_to_user(&entry)).0,
        }
    }

    /// Keeps every review from the terminal, for as long as this is held.
    pub async fn take_turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().await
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

    async fn consult(&self, reviewer: &Reviewer, entry: &QueueEntry, is_call: bool) {
        let pending = || {
            Some(PendingReview {
                content: self.queue.content(&entry.id, usize::MAX)?,
                entry: entry.clone(),
                is_call,
                queue: Arc::downgrade(&self.queue),
            })
        };
        match reviewer.clone() {
            Reviewer::InTurn(decide) => {
                let _turn = self.take_turn().await;
                if let Some(review) = pending()
                    && spawn_blocking(move || decide(review)).await.is_err()
                {
                    // It has panicked. This fails only if it had answered.
                    pending().map(|review| review.deny(None));
                }
            }
            Reviewer::Later(pass_on) => {
                self.note_held(entry);
                pending().into_iter().for_each(&*pass_on);
            }
        }
    }

    /// Puts a review to the worker that speaks to an application, which can approve it only once.
    async fn offer(
        &self,
        application: Channel<Offered, Never>,
        entry: &QueueEntry,
        content: Blob,
        is_call: bool,
    ) {
        let asked = async {
            let (replies, reply_to) = channel().ok()?;
            let offered = Offered {
                id: entry.id.clone(),
                review: entry.review.clone(),
                content,
                is_call,
                reply_to,
            };
            application.into_async().ok()?.send(offered).await.ok()?;
            replies.into_async().ok()?.receive().await.ok()
        };
        let (duration, by) = match asked.await {
            Some(Reply::Approve) => (Some(ApprovalDuration::Once), BY_PROGRAM.into()),
            Some(Reply::Deny(reason)) => (None, denier(reason.as_deref())),
            None => return self.note_held(entry),
        };
        if self.queue.is_waiting(&entry.id) {
            // It fails only if the broker has given up meanwhile.
            _ = self.queue.decide(&entry.id, duration, &by);
        }
    }

    fn note_held(&self, entry: &QueueEntry) {
        let ReviewRequest {
            role, action, why, ..
        } = entry.review.clone();
        self.context.reporter.note(Note::Held {
            id: entry.id.clone(),
            role,
            action,
            why,
        });
    }

    async fn put_to_user(&self, entry: &QueueEntry) {
        let found = (self.context.terminal.is_none() && !self.context.serves_mcp)
            .then(Terminal::find)
            .flatten();
        let terminal = self.context.terminal.as_deref().or(found.as_ref());
        let (id, queue) = (&entry.id, &self.queue);
        if !terminal.is_some_and(Terminal::is_foreground) {
            self.note_held(entry);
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
