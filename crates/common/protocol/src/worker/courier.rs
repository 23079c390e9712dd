//! A courier, which speaks to one origin for one role.

use cofferdam_ipc::{Blob, Fd};
use cofferdam_policy::net::Origin;
use cofferdam_policy::{Injection, RefUpdate};
use serde::{Deserialize, Serialize};

use super::{Answer, Verdict};
use crate::http::Exchange;
use crate::refusal::Refusal;
use crate::secret::SecretValue;

#[derive(Debug, Serialize, Deserialize)]
pub enum CourierCommand {
    /// Always first. `secrets` says how to send each secret that the courier will be given, and
    /// the values that it has had so far in this run, which the origin may still echo.
    Serve {
        origin: Origin,
        roots: Blob,
        secrets: Vec<(Injection, Vec<SecretValue>)>,
    },
    /// A request that the broker has allowed and audited, with the current value of each secret that goes with it. If it
    /// was reviewed, its body is the one that the reviewer saw, and no longer comes from the reply channel.
    Carry {
        exchange: Exchange,
        secrets: Vec<Option<SecretValue>>,
        reviewed: Option<Blob>,
        /// It may be a push, and must not be sent until the broker has allowed each of its updates.
        is_push: bool,
    },
    /// Finish the requests in hand, and exit.
    Retire,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum CourierRequest {
    /// A connection to its own origin. It cannot name another.
    Dial { reply_to: Answer<Connection> },
    /// The origin answered 401. The answer is the secrets, read afresh.
    Renew { reply_to: Answer<Renewed> },
    /// Whether the request for `target` may make this update.
    Push {
        target: String,
        update: RefUpdate,
        reply_to: Answer<Verdict>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Renewed(pub Vec<SecretValue>);

#[derive(Debug, Serialize, Deserialize)]
pub struct Connection(pub Result<Fd, Refusal>);
