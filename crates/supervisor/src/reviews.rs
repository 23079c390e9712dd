//! Putting a held action before the user: at the terminal, by `cofferdam review`, or both.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use cofferdam_ipc::{Channel, Never};
use cofferdam_jail::describe;
use cofferdam_jail::plan::Surroundings;
use cofferdam_protocol::event::Event;
use cofferdam_protocol::review::{Decision, Span, Submission};
use cofferdam_protocol::text::{one_line, shortened};
use cofferdam_review::approvals::Approvals;
use cofferdam_review::link::{Lobby, Serving};
use cofferdam_review::{Cases, Desk, Entry, pins, prompt};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use crate::{Notice, Supervisor};
use cofferdam_stdio::streams;
use cofferdam_stdio::terminal::Terminal;

/// Any more notices that come during a prompt are only in the audit log, unless they are warnings.
const MOST_DEFERRED: usize = 1000;

/// Decides a case, given its content, in place of the prompt.
pub type Reviewer = Arc<dyn Fn(&Entry, Vec<u8>) -> Option<Span> + Send + Sync>;

pub struct Reviews {
    desk: Arc<Desk>,
    reviewer: Option<Reviewer>,
    /// Opened when the first action is held.
    serving: OnceCell<Option<Serving>>,
    /// One case is put at a time.
    turn: Mutex<()>,
    /// While the prompt is up, what would have been shown.
    deferred: RefCell<Option<Vec<Notice>>>,
}

impl Reviews {
    pub fn new(surroundings: &Surroundings, reviewer: Option<Reviewer>) -> Self {
        let desk = Arc::new(Desk::new(surroundings.directory.clone(), Approvals::of(surroundings)));
        let (serving, turn, deferred) = Default::default();
        Self { desk, reviewer, serving, turn, deferred }
    }
}

impl Supervisor {
    /// Shows `notice`, but never in the middle of a prompt.
    pub(crate) fn notify(&self, notice: Notice) {
        match &mut *self.reviews.deferred.borrow_mut() {
            Some(deferred) => {
                let is_warning = matches!(notice, Notice::Warning(_) | Notice::Event(Event::Warned { .. }));
                deferred.extend((is_warning || deferred.len() < MOST_DEFERRED).then_some(notice));
            }
            None => (self.show)(notice),
        }
    }

    /// Keeps a case at the desk for as long as the broker keeps `line` open.
    pub(crate) async fn review(&self, submission: Submission, line: Channel<Decision, Never>) {
        let Ok(watched) = line.try_clone().and_then(Channel::into_async) else { return };
        let desk = &self.reviews.desk;
        if desk.is_always_approved(&submission.case) {
            return drop(line.offer(&Decision { span: Some(Span::Once), by: "by a stored approval".into() }));
        }
        let entry = desk.submit(submission, line);
        self.reviews.serving.get_or_init(|| {
            let serving = Lobby::open(&self.surroundings.state)
                .and_then(|lobby| lobby.serve(self.limiter.name(), desk.clone()));
            let warn = |error| {
                self.notify(Notice::Warning(format!(
                    "`cofferdam review` cannot reach this run: {}",
                    describe(&error)
                )))
            };
            serving.map_err(warn).ok()
        });
        let withdrawn = async {
            _ = watched.receive().await;
            desk.withdraw(&entry.id);
        };
        match &self.reviews.reviewer {
            // It may never return, so nothing waits for it.
            Some(reviewer) => {
                tokio::select! { () = withdrawn => {}, () = self.consult(reviewer.clone(), entry.clone()) => {} }
            }
            None => tokio::join!(withdrawn, self.put_to_user(&entry)).0,
        }
    }

    /// A description is approved for a server's command line, whichever policy or directory uses it.
    pub(crate) fn pin(&self, tool: &str, digest: &str, replace: bool) -> Result<bool, String> {
        let tool = self.policy.tool(tool).ok_or("there is no such tool")?;
        let command = tool.declared.server.iter().flat_map(|words| words.iter().map(String::as_str));
        let key: Vec<&str> = command.chain(tool.offer).collect();
        pins::check(&self.surroundings.state, &key, digest, replace).map_err(|error| describe(&error))
    }

    async fn consult(&self, reviewer: Reviewer, entry: Entry) {
        let (turn, desk) = (self.reviews.turn.lock().await, self.reviews.desk.clone());
        let (id, is_once_only) = (entry.id.clone(), entry.case.scope.is_none());
        if let Some(content) = desk.content(&id, usize::MAX) {
            let span = spawn_blocking(move || reviewer(&entry, content)).await.unwrap_or_default();
            _ = desk.decide(
                &id,
                span.map(|span| if is_once_only { Span::Once } else { span }),
                "by the program's reviewer",
            );
        }
        drop(turn);
        std::future::pending().await
    }

    async fn put_to_user(&self, entry: &Entry) {
        let found = (self.terminal.is_none() && !self.serves_mcp).then(Terminal::find).flatten();
        let terminal = self.terminal.as_ref().or(found.as_ref());
        let (id, desk) = (&entry.id, &self.reviews.desk);
        if !terminal.is_some_and(Terminal::is_foreground) {
            let action = one_line(&shortened(&entry.case.action, 200)).into_owned();
            self.notify(Notice::Note(format!(
                "held for review: {action} (role {:?}): {}\n  to see it: cofferdam review show {id}\n  to allow it: cofferdam review approve {id}",
                entry.case.role, entry.case.why
            )));
        }
        let Some(terminal) = terminal else { return };
        let _turn = self.reviews.turn.lock().await;
        while desk.is_waiting(id) && !terminal.is_foreground() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        let Some((keyboard, screen)) = desk.is_waiting(id).then(|| terminal.lend().ok()).flatten() else {
            return;
        };
        self.reviews.deferred.replace(Some(Vec::new()));
        let (desk, entry) = (desk.clone(), entry.clone());
        _ = spawn_blocking(move || streams::with_screen(|| prompt::ask(keyboard, screen, &*desk, &entry)))
            .await;
        self.reviews.deferred.take().into_iter().flatten().for_each(|notice| self.notify(notice));
        terminal.take_back().await;
    }
}
