//! What the broker records in the audit log, and the user sees as it happens.

use cofferdam_flow::{Label, Mark};
use cofferdam_policy::{Denial, Limit};
use serde::{Deserialize, Serialize};

use crate::notice::Warning;
use crate::refusal::Refusal;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Began {
        run: String,
        description: String,
        degraded: Vec<String>,
    },
    Launched(Identity),
    /// `rule` is the line of policy that allowed it.
    Allowed {
        role: String,
        action: String,
        rule: String,
        /// The number of the intent's allowance that it has used.
        allowance: Option<usize>,
    },
    Denied(Denial),
    /// `digest` is of the arguments or the body that the reviewer is shown.
    Held {
        role: String,
        action: String,
        why: String,
        digest: String,
    },
    /// A reviewer has answered, or an approval has ended.
    Reviewed {
        role: String,
        action: String,
        answer: String,
    },
    /// The agent, or the command after `run`, has become untrusted.
    Tainted {
        role: String,
        source: String,
    },
    /// The agent's intent has this allowance, in words, and it can be used so many more times.
    Intended {
        number: usize,
        allowance: String,
        left: u32,
    },
    /// The user has made a further request.
    Requested {
        task: String,
    },
    /// The user has given the run this further grant, written as a flag.
    Widened {
        grant: String,
    },
    Marked(Mark),
    /// A tool call is over.
    Returned {
        tool: String,
        label: Label,
        result: Result<usize, Refusal>,
    },
    Reached {
        role: String,
        limit: Limit,
    },
    /// A worker broke the protocol, and was ended for it.
    Expelled {
        worker: Identity,
        offence: String,
    },
    /// Something that the user may need to act on.
    Warned(Warning),
    Finished {
        outcome: String,
    },
}

/// What the broker calls a worker. No worker is ever asked who it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub number: u64,
    pub kind: String,
    /// The role that it has, or works for.
    pub role: String,
}
