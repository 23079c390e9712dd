//! What an application hears of a run while it goes on.

use cofferdam_protocol::activity::{Activity, Streamed, Usage};
use cofferdam_protocol::event::Event as Audited;
use cofferdam_protocol::refusal::Refusal;
use cofferdam_supervisor::Notice;
use cofferdam_worker::{Denial, Error};
use serde_json::Value;

use crate::Review;

/// The arguments of a longer call are not passed on.
const MAX_ARGUMENT_BYTES: usize = 1 << 20;

/// Something that has happened in a [`Run`](crate::Run). A stranger may have chosen any text in it, so
/// escape that before you show it.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// More of the model's reply.
    Text(String),
    /// The text of the model's present reply will not be used, and it is being asked again.
    TextDiscarded,
    /// The model has finished a reply, for the agent, a sub-agent or a reader.
    Usage(Usage),
    /// The agent wants to call a tool.
    #[non_exhaustive]
    Call {
        /// It is unique in its run.
        id: u64,
        /// The tool's name.
        tool: String,
        /// As the agent wrote them, or null if they are over 1 MiB.
        arguments: Value,
    },
    /// A call is over.
    #[non_exhaustive]
    Returned {
        /// That of its [`Event::Call`].
        id: u64,
        /// Why it was denied, or has failed.
        error: Option<Error>,
    },
    /// An action is held until you [answer](Review::answer) this.
    Review(Box<Review>),
    /// A call or a request was denied.
    Denied(Denial),
    /// The agent is untrusted from here on.
    #[non_exhaustive]
    Untrusted {
        /// What it has read.
        source: String,
    },
    /// What the agent has [said](crate::AgentContext::say) or [shown](crate::Sealed::show).
    Progress(String),
    /// Something that you may need to act on.
    Warning(String),
}

impl Event {
    /// The event for `notice`, and about how many bytes it holds.
    pub(crate) fn of(notice: &Notice) -> Option<(Self, usize)> {
        let with_text = |text: String, event: fn(String) -> Self| (text.len(), event(text));
        let (size, event) = match notice {
            Notice::Activity(activity) => return Self::of_activity(activity),
            Notice::Progress(text) if text.trim().is_empty() => return None,
            Notice::Progress(text) => with_text(text.clone(), Self::Progress),
            Notice::Warning(warning) | Notice::Event(Audited::Warned(warning)) => {
                with_text(warning.to_string(), Self::Warning)
            }
            Notice::Event(Audited::Tainted { source, .. }) => {
                with_text(source.clone(), |source| Self::Untrusted { source })
            }
            Notice::Event(Audited::Denied(denial)) => {
                let error = Error::refused(Refusal::Denied(denial.clone()));
                (denial.to_string().len(), Self::Denied(error.denial()?))
            }
            _ => return None,
        };
        Some((event, size))
    }

    fn of_activity(activity: &Activity) -> Option<(Self, usize)> {
        Some(match activity {
            Activity::Streamed(Streamed::Text(text)) => (Self::Text(text.clone()), text.len()),
            Activity::Streamed(Streamed::Discarded) => (Self::TextDiscarded, 0),
            Activity::TurnEnded {
                usage,
                has_failed: false,
                ..
            } => (Self::Usage(*usage), 0),
            Activity::TurnBegan { .. } | Activity::TurnEnded { .. } => return None,
            Activity::CallBegan {
                number,
                tool,
                arguments,
            } => {
                let json = arguments.start(MAX_ARGUMENT_BYTES).unwrap_or_default();
                let call = Self::Call {
                    id: *number,
                    tool: tool.clone(),
                    arguments: serde_json::from_slice(&json).unwrap_or_default(),
                };
                (call, json.len())
            }
            Activity::CallEnded { number, failure } => {
                let size = failure
                    .as_ref()
                    .map_or(0, |failure| failure.to_string().len());
                let (id, error) = (*number, failure.clone().map(Error::refused));
                (Self::Returned { id, error }, size)
            }
        })
    }
}
