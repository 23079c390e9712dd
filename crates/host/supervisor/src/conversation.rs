//! What an agent starts from: its request, its intent, and what its session has stored.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

use cofferdam_files::digest;
use cofferdam_flow::{Authority, Label, Taint};
use cofferdam_ipc::{Blob, Channel, channel};
use cofferdam_policy::intent::Allowance;
use cofferdam_protocol::conversation::{Conversation, Opening, Standing, Store, Stored};
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::{SetupError, Step, failure};
use cofferdam_state::sessions::{Earlier, Labels, Session};
use tokio::task::{spawn_blocking, spawn_local};

use crate::context::Context;

/// How many sessions a confined program may open in one run. Each is a directory that stays.
const MAX_CONFINED_SESSIONS: usize = 1000;

/// What the user, or the application, has said about an agent's task.
#[derive(Clone, Default)]
pub struct AgentTask {
    /// The request.
    pub text: String,
    /// A stranger could have written that.
    pub is_untrusted: bool,
    /// Untrusted text that comes with it.
    pub input: Option<Arc<str>>,
    /// The name of the session that it goes on in.
    pub session: Option<String>,
    /// What it may do.
    pub intent: Option<GivenIntent>,
    /// Where further requests come from.
    pub follow_ups: Option<FollowUps>,
}

/// Is given each answer or failure, and returns the user's next request. It may block.
pub type FollowUps = Arc<dyn Fn(Result<String, String>) -> Option<String> + Send + Sync>;

impl From<String> for AgentTask {
    fn from(text: String) -> Self {
        Self {
            text,
            ..Self::default()
        }
    }
}

/// An intent that the application gives.
#[derive(Clone)]
#[expect(missing_docs)]
pub enum GivenIntent {
    File(PathBuf),
    Allowances(Vec<Allowance>),
}

impl AgentTask {
    /// The file of its intent, which no worker may change.
    pub(crate) fn intent_file(&self) -> Option<PathBuf> {
        match &self.intent {
            // A pipe has no such path, and needs no protection.
            Some(GivenIntent::File(path)) => path.canonicalize().ok(),
            _ => None,
        }
    }

    pub(crate) fn begin(
        &self,
        context: &Context,
    ) -> Result<(Conversation, Option<OpenSession>), SetupError> {
        let intent = self.intent.as_ref().map(|intent| read(intent, context));
        let opening = Opening {
            task: self.text.clone(),
            is_untrusted: self.is_untrusted,
            session: self.session.clone(),
            intent: intent.transpose()?,
        };
        let open = |name| Session::open(&context.host_env.state, name, None).step(opening_of(name));
        let session = self.session.as_deref().map(open).transpose()?;
        if let Some((session, _)) = &session {
            session.disown().step("take over the session")?;
        }
        let (mut conversation, session) = begin(opening, session, Claims::Believed, context)?;
        if let Some(input) = &self.input {
            conversation.input = Some(Blob::new(input.as_bytes()).step("pass on the input")?);
        }
        conversation.takes_follow_ups = self.follow_ups.is_some();
        Ok((conversation, session))
    }
}

/// How far an opening counts.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Claims {
    Believed,
    /// A stranger could have steered it, so it adds no allowance.
    Steered,
    /// The same, and the stranger could have chosen the session too.
    SteeredElsewhere,
}

/// The conversations that an SDK opens while the run goes on.
#[derive(Default)]
pub struct Openings {
    /// The sessions that a confined program has created, or opened while it was trusted.
    own: RefCell<HashSet<String>>,
}

impl Openings {
    /// Its session is kept until the conversation's `store` closes.
    pub async fn open(
        &self,
        opening: Opening,
        is_steered: bool,
        context: &Context,
    ) -> Result<Conversation, SetupError> {
        if !context.opens_sessions {
            return Err(failure("open a conversation", "this run has no SDK"));
        }
        if let Some(allowances) = &opening.intent {
            let checked = context.policy.check_intent(allowances);
            checked.map_err(|why| failure("use the intent", why))?;
        }
        let mut claims = match is_steered {
            true => Claims::Steered,
            false => Claims::Believed,
        };
        let mut session = None;
        if let Some(name) = &opening.session {
            let (opened, earlier) = self.open_session(name, context).await?;
            if context.runs_command && (!is_steered || earlier == Earlier::Nothing) {
                self.own.borrow_mut().insert(name.clone());
            }
            if is_steered && !self.own.borrow().contains(name) {
                claims = Claims::SteeredElsewhere;
            }
            session = Some((opened, earlier));
        }
        let (conversation, session) = begin(opening, session, claims, context)?;
        session.map(|session| spawn_local(session.serve()));
        Ok(conversation)
    }

    async fn open_session(
        &self,
        name: &str,
        context: &Context,
    ) -> Result<(Session, Earlier), SetupError> {
        let step = opening_of(name);
        if self.own.borrow().len() >= MAX_CONFINED_SESSIONS && !self.own.borrow().contains(name) {
            let cause = format!("a confined program may open {MAX_CONFINED_SESSIONS} in a run");
            return Err(failure(step, cause));
        }
        let (state, owner) = (&context.host_env.state, &context.host_env.directory);
        let owned = (state.clone(), name.to_owned(), owner.clone());
        // It may wait for a conversation of this same run to let go.
        let opened =
            spawn_blocking(move || Session::open(&owned.0, &owned.1, Some(&owned.2))).await;
        let (session, earlier) = opened.step(&step)?.step(&step)?;
        match session.belongs_to(owner) {
            true => {}
            false if context.runs_command => {
                let cause = "a confined program can open only those that SDKs in its directory, and no other programs, have used; choose another name";
                return Err(failure(step, cause));
            }
            // Or a confined program could claim a name, and later read what is stored under it.
            false => session.disown().step(&step)?,
        }
        Ok((session, earlier))
    }
}

fn opening_of(name: &str) -> String {
    format!("open the session {name:?}")
}

fn read(intent: &GivenIntent, context: &Context) -> Result<Vec<Allowance>, SetupError> {
    let (step, allowances) = match intent {
        GivenIntent::Allowances(allowances) => ("use the intent".into(), allowances.clone()),
        GivenIntent::File(path) => {
            let step = format!("use the intent {}", path.display());
            let bytes = crate::load::read_named(path).step(&step)?;
            let allowances = Allowance::parse_all(&path.to_string_lossy(), &bytes);
            (
                step,
                allowances.map_err(|error| failure("use the intent", error))?,
            )
        }
    };
    let checked = context.policy.check_intent(&allowances);
    checked
        .map(|()| allowances)
        .map_err(|why| failure(step, why))
}

fn begin(
    opening: Opening,
    session: Option<(Session, Earlier)>,
    claims: Claims,
    context: &Context,
) -> Result<(Conversation, Option<OpenSession>), SetupError> {
    let mut conversation = Conversation {
        task: opening.task,
        is_untrusted: opening.is_untrusted,
        ..Conversation::default()
    };
    let name = opening.session.unwrap_or_default();
    let session = session
        .map(|(session, earlier)| {
            resume(&name, session, earlier, claims, &mut conversation, context)
        })
        .transpose()?;
    let Standing { taint, authority } = &mut conversation.standing;
    let may_widen = taint.untrusted.is_none() && claims == Claims::Believed;
    let left_out = opening.intent.map_or(Vec::new(), |given| match claims {
        Claims::Believed => authority.give(given, may_widen),
        _ => authority.narrow(given),
    });
    if opening.is_untrusted {
        taint.untrusted.get_or_insert("the request".into());
    }
    if let Some(session) = &session {
        session.store_standing(conversation.standing.clone())?;
    }
    if !left_out.is_empty() {
        context.reporter.warn(Warning::IntentNotWidened {
            session: name,
            left_out: left_out.iter().map(ToString::to_string).collect(),
        });
    }
    Ok((conversation, session))
}

/// Gives `conversation` what the session `name` has stored.
fn resume(
    name: &str,
    session: Session,
    earlier: Earlier,
    claims: Claims,
    conversation: &mut Conversation,
    context: &Context,
) -> Result<OpenSession, SetupError> {
    let step = opening_of(name);
    let mut request = digest(conversation.task.as_bytes());
    let standing = &mut conversation.standing;
    match earlier {
        Earlier::Nothing => {}
        Earlier::Labels(labels) => {
            *standing = labels.standing;
            if claims != Claims::Believed {
                request = labels.request;
            } else if labels.request != request {
                // A new request names its targets anew. The same one may be a client that has restarted.
                standing.authority.spent.clear();
            }
        }
        Earlier::Lost => {
            context.reporter.warn(Warning::LabelsLost(name.into()));
            let confidential = context.policy.has_confidential_data();
            let label = Label {
                untrusted: true,
                private: true,
                confidential,
            };
            standing.taint = Taint::new(label, || "a session whose labels were lost".into());
        }
    }
    let mut withheld = None;
    if claims == Claims::SteeredElsewhere {
        context.reporter.warn(Warning::SessionWithheld(name.into()));
        withheld = Some(standing.authority.clone());
        standing.authority = Authority::default();
        if withheld.as_ref().is_some_and(|own| own.intent.is_some()) {
            standing.authority.give(Vec::new(), false);
        }
    } else {
        conversation.history = match File::open(session.history()) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            file => Some(file.and_then(Blob::read_from).step(&step)?),
        };
    }
    let (broker, store) = channel().step(&step)?;
    conversation.store = Some(store);
    Ok(OpenSession {
        name: name.into(),
        session,
        request,
        withheld,
        broker,
    })
}

/// The session of a conversation that goes on.
pub struct OpenSession {
    name: String,
    session: Session,
    request: String,
    /// If this conversation may only raise the session's label: the authority that stays stored.
    withheld: Option<Authority>,
    broker: Channel<Stored, Store>,
}

impl OpenSession {
    /// Stores what the broker sends, until it lets go.
    pub async fn serve(self) {
        let Ok(broker) = self.broker.try_clone().and_then(Channel::into_async) else {
            return;
        };
        while let Ok(store) = broker.receive().await {
            let stored = match store {
                Store::Standing(standing) => self.store_standing(standing),
                Store::History(history) => self.store_history(&history).step(self.step()),
            };
            // A broker that does not hear this does not go on.
            _ = broker.offer(&Stored(stored));
        }
    }

    fn store_standing(&self, Standing { taint, authority }: Standing) -> Result<(), SetupError> {
        let authority = self.withheld.clone().unwrap_or(authority);
        let labels = Labels {
            standing: Standing { taint, authority },
            request: self.request.clone(),
        };
        self.session.store_labels(&labels).step(self.step())
    }

    fn store_history(&self, history: &Blob) -> io::Result<()> {
        if self.withheld.is_some() {
            let cause = "the program was untrusted when it first opened it";
            return Err(io::Error::other(cause));
        }
        self.session.store_history(&history.to_vec()?)
    }

    fn step(&self) -> String {
        format!("store the session {:?}", self.name)
    }
}
