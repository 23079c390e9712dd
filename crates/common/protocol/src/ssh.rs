//! Requests to sign with a key in the user's ssh-agent, in typed parts. The supervisor builds the
//! bytes to be signed afresh from these, so a filter that was taken over cannot choose them.

use cofferdam_ipc::Fd;
use cofferdam_policy::ssh::SshAccess;
use cofferdam_policy::{Denial, Policy, Source};
use serde::{Deserialize, Serialize};

use crate::worker::Answer;

crate::messages!(FilterRequest, Signature; large: FilterCommand);

/// The types of the ssh-agent protocol's messages.
pub mod message {
    pub const FAILURE: u8 = 5;
    pub const SUCCESS: u8 = 6;
    pub const REQUEST_IDENTITIES: u8 = 11;
    pub const IDENTITIES_ANSWER: u8 = 12;
    pub const SIGN_REQUEST: u8 = 13;
    pub const SIGN_RESPONSE: u8 = 14;
    pub const EXTENSION: u8 = 27;
    /// As in OpenSSH.
    pub const MAX_BYTES: usize = 256 << 10;
}

/// The extension by which ssh says which server it has connected to.
pub const SESSION_BIND: &[u8] = b"session-bind@openssh.com";
/// The method of logging in whose signature names the server's key.
pub const HOST_BOUND: &[u8] = b"publickey-hostbound-v00@openssh.com";
const USERAUTH_REQUEST: u8 = 50;

/// All that a filter is told.
#[derive(Debug, Serialize, Deserialize)]
pub struct FilterCommand {
    pub listener: Fd,
    pub access: SshAccess,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FilterRequest {
    Sign {
        request: SignRequest,
        reply_to: Answer<Signature>,
    },
    /// The filter has refused this by itself.
    Refused(Unsupported),
}

/// What no policy can allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Unsupported {
    #[error("it only signs for git, and logs in")]
    OtherData,
    #[error(
        "the server is not proven; that takes OpenSSH 8.9 or later, and a host key of a kind that is not obsolete"
    )]
    UnprovenServer,
    #[error("it cannot be forwarded")]
    Forwarding,
    #[error("its keys cannot be added, removed or locked from inside")]
    Management,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Signature(pub Result<Vec<u8>, String>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignRequest {
    pub key: Vec<u8>,
    /// They choose the hash for an RSA key.
    pub flags: u32,
    pub purpose: Purpose,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// An SSHSIG in the namespace `git`.
    Git {
        hash_algorithm: String,
        hash: Vec<u8>,
    },
    Login {
        session: Session,
        user: String,
        algorithm: String,
        is_host_bound: bool,
    },
}

/// A connection to a server, with that server's signature of its id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    pub host_key: Vec<u8>,
    pub id: Vec<u8>,
    pub signature: Vec<u8>,
}

impl SignRequest {
    /// The bytes to be signed, as PROTOCOL.sshsig and RFC 4252 have them.
    pub fn data(&self) -> Vec<u8> {
        match &self.purpose {
            Purpose::Git {
                hash_algorithm,
                hash,
            } => [
                b"SSHSIG".into(),
                strings(&[b"git", b"", hash_algorithm.as_bytes(), hash]),
            ]
            .concat(),
            Purpose::Login {
                session,
                user,
                algorithm,
                is_host_bound,
            } => {
                let method = if *is_host_bound {
                    HOST_BOUND
                } else {
                    b"publickey"
                };
                let host_key = if *is_host_bound {
                    strings(&[&session.host_key])
                } else {
                    Vec::new()
                };
                let account = strings(&[user.as_bytes(), b"ssh-connection", method]);
                [
                    strings(&[&session.id]),
                    vec![USERAUTH_REQUEST],
                    account,
                    vec![1],
                    strings(&[algorithm.as_bytes(), &self.key]),
                    host_key,
                ]
                .concat()
            }
        }
    }

    /// Whether `role` may have it signed. Returns what the audit log calls that, and the line that allows it.
    pub fn decide<'a>(
        &self,
        policy: &'a Policy,
        role: &str,
    ) -> Result<(String, &'a Source), Denial> {
        match &self.purpose {
            Purpose::Git { .. } => policy.decide_signing(role, &self.key),
            Purpose::Login { session, user, .. } => {
                policy.decide_login(role, &self.key, user, &session.host_key)
            }
        }
    }
}

/// Each of `items` after its length, as ssh writes a string.
pub fn strings(items: &[&[u8]]) -> Vec<u8> {
    items
        .iter()
        .flat_map(|item| {
            (item.len() as u32)
                .to_be_bytes()
                .into_iter()
                .chain(item.iter().copied())
        })
        .collect()
}

/// What is left of a message in ssh's wire format.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn number(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.0.split_off(..4)?.try_into().ok()?))
    }

    pub fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.number()? as usize;
        self.0.split_off(..length)
    }

    pub fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.string()?).ok()
    }
}
