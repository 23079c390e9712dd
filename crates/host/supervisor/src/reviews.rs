//! Putting a held action before the user: at the terminal, by `cofferdam review`, or both.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cofferdam_ipc::{Channel, Never};
use cofferdam_protocol::notice::{Note, Warning};
use cofferdam_protocol::review::{Case, Decision, Span, Submission};
use cofferdam_protocol::setup::{Setup, Step, describe, failure};
use cofferdam_review::link::{Lobby, Serving};
use cofferdam_review::{Cases, Desk, Entry, prompt};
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
    desk: Arc<Desk>,
    reviewer: Option<Reviewer>,
    /// Opened when the first action is held.
    serving: OnceCell<Option<Serving>>,
    /// One case is put at a time.
    turn: Mutex<()>,
}

impl Reviews {
    pub fn new(context: Rc<Context>, run_name: &str, reviewer: Option<Reviewer>) -> Self {
        let surroundings = &context.surroundings;
        let desk = Arc::new(Desk::new(surroundings.directory.clone(), Approvals::of(surroundings)));
        Self {
            context,
            run_name: run_name.into(),
            desk,
            reviewer,
            serving: OnceCell::new(),
            turn: Mutex::default(),
        }
    }

    /// Keeps a case at the desk for as long as the broker keeps `line` open.
    pub async fn review(&self, submission: Submission, line: Channel<Decision, Never>) {
        let Ok(watched) = line.try_clone().and_then(Channel::into_async) else { return };
        let desk = &self.desk;
        if desk.is_always_approved(&submission.case) {
            return drop(line.offer(&Decision { span: Some(Span::Once), by: "by a stored approval".into() }));
        }
        let entry = desk.submit(submission, line);
        self.serving.get_or_init(|| {
            let serving = Lobby::open(&self.context.surroundings.state)
                .and_then(|lobby| lobby.serve(&self.run_name, desk.clone()));
            let warn = |error| self.context.reporter.warn(Warning::NoReviewSocket { why: describe(&error) });
            serving.map_err(warn).ok()
        });
        let withdrawn = async {
            _ = watched.receive().await;
            desk.withdraw(&entry.id);
        };
        match &self.reviewer {
            // It may never return, so nothing waits for it.
            Some(reviewer) => {
                tokio::select! { () = withdrawn => {}, () = self.consult(reviewer.clone(), entry.clone()) => {} }
            }
            None => tokio::join!(withdrawn, self.put_to_user(&entry)).0,
        }
    }

    /// A description is approved for a server's command line, whichever policy or directory uses it.
    pub fn pin(&self, tool: &str, digest: &str, replace: bool) -> Setup<bool> {
        const STEP: &str = "check its description";
        let tool = self.context.policy.tool(tool).ok_or_else(|| failure(STEP, "there is no such tool"))?;
        let command = tool.declared.kind.server.iter().flat_map(|words| words.iter().map(String::as_str));
        let key: Vec<&str> = command.chain(tool.offer).collect();
        pins::check(&self.context.surroundings.state, &key, digest, replace).step(STEP)
    }

    async fn consult(&self, reviewer: Reviewer, entry: Entry) {
        let (turn, desk) = (self.turn.lock().await, self.desk.clone());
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
        let found =
            (self.context.terminal.is_none() && !self.context.serves_mcp).then(Terminal::find).flatten();
        let terminal = self.context.terminal.as_deref().or(found.as_ref());
        let (id, desk) = (&entry.id, &self.desk);
        if !terminal.is_some_and(Terminal::is_foreground) {
            let Case { role, action, why, .. } = entry.case.clone();
            self.context.reporter.note(Note::Held { id: id.clone(), role, action, why });
        }
        let Some(terminal) = terminal else { return };
        let _turn = self.turn.lock().await;
        while desk.is_waiting(id) && !terminal.is_foreground() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        let Some((keyboard, screen)) = desk.is_waiting(id).then(|| terminal.lend().ok()).flatten() else {
            return;
        };
        self.context.reporter.defer();
        let (desk, entry) = (desk.clone(), entry.clone());
        _ = spawn_blocking(move || streams::with_screen(|| prompt::ask(keyboard, screen, &*desk, &entry)))
            .await;
        self.context.reporter.resume();
        terminal.take_back().await;
    }
}
