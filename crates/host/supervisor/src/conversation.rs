//! What an agent starts from: its request, its intent, and what its session has stored.

use std::fs::File;
use std::io::ErrorKind;
use std::path::PathBuf;

use cofferdam_files::digest;
use cofferdam_flow::{Label, Taint};
use cofferdam_ipc::Blob;
use cofferdam_policy::intent::Allowance;
use cofferdam_protocol::broker::{Conversation, Standing};
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::{SetupError, Step, failure};
use cofferdam_state::sessions::{Earlier, Labels, Session};

use crate::context::Context;

/// What the user, or the application, has said about an agent's task.
#[derive(Clone, Default)]
pub struct AgentTask {
    /// The request.
    pub text: String,
    /// A stranger could have written that.
    pub is_untrusted: bool,
    /// The name of the session that it goes on in.
    pub session: Option<String>,
    /// What it may do.
    pub intent: Option<GivenIntent>,
}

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

/// The session of a run that goes on.
pub struct OpenSession {
    name: String,
    session: Session,
    request: String,
}

impl OpenSession {
    pub fn store_standing(&self, standing: Standing) -> Result<(), SetupError> {
        let labels = Labels {
            standing,
            request: self.request.clone(),
        };
        self.session.store_labels(&labels).step(self.step())
    }

    pub fn store_history(&self, history: &Blob) -> Result<(), SetupError> {
        let stored = history
            .to_vec()
            .and_then(|bytes| self.session.store_history(&bytes));
        stored.step(self.step())
    }

    fn step(&self) -> String {
        format!("store the session {:?}", self.name)
    }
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
        let allowances = self
            .intent
            .as_ref()
            .map(|intent| read(intent, context))
            .transpose()?;
        let mut conversation = Conversation {
            task: self.text.clone(),
            is_untrusted: self.is_untrusted,
            ..Conversation::default()
        };
        let session = self
            .session
            .as_ref()
            .map(|name| resume(name, &mut conversation, context))
            .transpose()?;
        let Standing { taint, authority } = &mut conversation.standing;
        let left_out = allowances.map_or(Vec::new(), |given| {
            authority.give(given, taint.untrusted.is_none())
        });
        if self.is_untrusted {
            taint.untrusted.get_or_insert("the request".into());
        }
        if let Some(session) = &session {
            session.store_standing(conversation.standing.clone())?;
            if !left_out.is_empty() {
                context.reporter.warn(Warning::IntentNotWidened {
                    session: session.name.clone(),
                    left_out: left_out.iter().map(ToString::to_string).collect(),
                });
            }
        }
        Ok((conversation, session))
    }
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

/// Gives `conversation` what the session `name` has stored.
fn resume(
    name: &str,
    conversation: &mut Conversation,
    context: &Context,
) -> Result<OpenSession, SetupError> {
    let step = format!("open the session {name:?}");
    let (session, earlier) = Session::open(&context.host_env.state, name).step(&step)?;
    let request = digest(conversation.task.as_bytes());
    let standing = &mut conversation.standing;
    match earlier {
        Earlier::Nothing => {}
        Earlier::Labels(labels) => {
            *standing = labels.standing;
            // A new request names its targets anew. The same one may be a client that has restarted.
            if labels.request != request {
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
    conversation.is_stored = true;
    conversation.history = match File::open(session.history()) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        file => Some(file.and_then(Blob::read_from).step(&step)?),
    };
    Ok(OpenSession {
        name: name.into(),
        session,
        request,
    })
}
