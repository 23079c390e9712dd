//! One connection to the filter: what each of its messages comes to.

use cofferdam_policy::ssh::{PublicKey, SshAccess};
use cofferdam_protocol::ssh::{
    HOST_BOUND, Purpose, Reader, SESSION_BIND, Session, SignRequest, Unsupported, message, strings,
};

use crate::host_signature;

/// No real request comes near this, and it keeps the typed one within a message to the broker.
const MAX_REQUEST_BYTES: usize = 16 << 10;

/// What to do about one message.
#[derive(Debug, PartialEq, Eq)]
pub enum Response {
    /// Send this back.
    Answer(Vec<u8>),
    /// Ask the broker.
    Sign(SignRequest),
    /// Answer with a failure, and tell the broker why.
    Refuse(Unsupported),
}

/// The state of one connection.
pub struct Connection<'a> {
    access: &'a SshAccess,
    /// The server that it is bound to, or why it is good for nothing more.
    binding: Option<Result<Session, Unsupported>>,
}

impl<'a> Connection<'a> {
    /// One that is not bound yet.
    pub fn new(access: &'a SshAccess) -> Self {
        Self {
            access,
            binding: None,
        }
    }

    /// `request` is a message without its length.
    pub fn respond(&mut self, request: &[u8]) -> Response {
        let mut reader = Reader(request);
        match reader.byte().filter(|_| request.len() <= MAX_REQUEST_BYTES) {
            Some(message::REQUEST_IDENTITIES) => Response::Answer(self.identities()),
            Some(message::SIGN_REQUEST) => self
                .sign_request(reader)
                .map_or_else(Response::Refuse, Response::Sign),
            Some(message::EXTENSION) if reader.string() == Some(SESSION_BIND) => {
                // Only a forwarded agent is bound twice.
                let binding = if self.binding.is_some() {
                    Err(Unsupported::Forwarding)
                } else {
                    session(reader)
                };
                match self.binding.insert(binding) {
                    Ok(_) => Response::Answer(vec![message::SUCCESS]),
                    Err(why) => Response::Refuse(*why),
                }
            }
            // Clients ask in order to learn what an agent can do.
            Some(message::EXTENSION) => Response::Answer(vec![message::FAILURE]),
            _ => Response::Refuse(Unsupported::Management),
        }
    }

    fn identities(&self) -> Vec<u8> {
        let SshAccess {
            signing_key,
            logins,
        } = self.access;
        let mut keys: Vec<&PublicKey> = match &self.binding {
            None => signing_key
                .iter()
                .map(|key| &key.value)
                .chain(logins.iter().flat_map(|login| &login.keys))
                .collect(),
            Some(Ok(session)) => {
                let here = logins.iter().filter(|login| {
                    login
                        .host_keys
                        .iter()
                        .any(|key| key.blob == session.host_key)
                });
                here.flat_map(|login| &login.keys).collect()
            }
            Some(Err(_)) => Vec::new(),
        };
        let mut seen = std::collections::HashSet::new();
        keys.retain(|key| seen.insert(&key.blob));
        let listed = keys
            .iter()
            .flat_map(|key| strings(&[&key.blob, b"outside the sandbox"]));
        [message::IDENTITIES_ANSWER]
            .into_iter()
            .chain((keys.len() as u32).to_be_bytes())
            .chain(listed)
            .collect()
    }

    fn sign_request(&self, mut reader: Reader) -> Result<SignRequest, Unsupported> {
        let mut parts = || Some((reader.string()?, reader.string()?, reader.number()?));
        let (key, data, flags) = parts().ok_or(Unsupported::OtherData)?;
        let purpose = match (data.strip_prefix(b"SSHSIG"), &self.binding) {
            (_, Some(Err(why))) => return Err(*why),
            (Some(rest), _) => for_git(Reader(rest)),
            (None, Some(Ok(session))) => for_login(Reader(data), session),
            (None, None) => return Err(Unsupported::UnprovenServer),
        };
        let request = purpose.map(|purpose| SignRequest {
            key: key.into(),
            flags,
            purpose,
        });
        // This checks every field that is not a typed part, such as the namespace and the session's id.
        request
            .filter(|request| request.data() == data)
            .ok_or(Unsupported::OtherData)
    }
}

fn session(mut reader: Reader) -> Result<Session, Unsupported> {
    let mut parts = || {
        Some((
            reader.string()?,
            reader.string()?,
            reader.string()?,
            reader.byte()?,
        ))
    };
    match parts() {
        Some((host_key, id, signature, 0)) if host_signature::verifies(host_key, id, signature) => {
            Ok(Session {
                host_key: host_key.into(),
                id: id.into(),
                signature: signature.into(),
            })
        }
        Some((.., 1..)) => Err(Unsupported::Forwarding),
        _ => Err(Unsupported::UnprovenServer),
    }
}

fn for_git(mut reader: Reader) -> Option<Purpose> {
    let (_namespace, _reserved) = (reader.string()?, reader.string()?);
    Some(Purpose::Git {
        hash_algorithm: reader.text()?.into(),
        hash: reader.string()?.into(),
    })
}

fn for_login(mut reader: Reader, session: &Session) -> Option<Purpose> {
    let (_id, _kind, user, _service) = (
        reader.string()?,
        reader.byte()?,
        reader.text()?,
        reader.string()?,
    );
    let (method, _has_signature, algorithm) = (reader.string()?, reader.byte()?, reader.text()?);
    Some(Purpose::Login {
        session: session.clone(),
        user: user.into(),
        algorithm: algorithm.into(),
        is_host_bound: method == HOST_BOUND,
    })
}

#[cfg(test)]
mod tests {
    use ring::signature::{Ed25519KeyPair, KeyPair};

    use super::*;

    const ID: [u8; 32] = [7; 32];

    fn bind(signed: &[u8], is_forwarding: bool) -> Vec<u8> {
        let host = Ed25519KeyPair::from_seed_unchecked(&[1; 32]).unwrap();
        let key = strings(&[b"ssh-ed25519", host.public_key().as_ref()]);
        let signature = strings(&[b"ssh-ed25519", host.sign(signed).as_ref()]);
        [
            vec![message::EXTENSION],
            strings(&[SESSION_BIND, &key, &ID, &signature]),
            vec![is_forwarding.into()],
        ]
        .concat()
    }

    fn sign(data: &[u8]) -> Vec<u8> {
        [
            vec![message::SIGN_REQUEST],
            strings(&[b"key", data]),
            vec![0; 4],
        ]
        .concat()
    }

    fn login(id: &[u8]) -> Vec<u8> {
        sign(
            &[
                strings(&[id]),
                vec![50],
                strings(&[b"git", b"ssh-connection", b"publickey"]),
                vec![1],
                strings(&[b"ssh-ed25519", b"key"]),
            ]
            .concat(),
        )
    }

    fn last_response(messages: &[Vec<u8>]) -> Response {
        let access = SshAccess::default();
        let mut connection = Connection::new(&access);
        messages
            .iter()
            .map(|message| connection.respond(message))
            .collect::<Vec<_>>()
            .pop()
            .unwrap()
    }

    #[test]
    fn a_login_needs_one_binding_that_the_server_signed_for_that_session() {
        assert!(matches!(
            last_response(&[bind(&ID, false), login(&ID)]),
            Response::Sign(_)
        ));
        for (messages, why) in [
            (vec![login(&ID)], Unsupported::UnprovenServer),
            (
                vec![bind(b"something else", false), login(&ID)],
                Unsupported::UnprovenServer,
            ),
            (
                vec![bind(&ID, false), login(&[8; 32])],
                Unsupported::OtherData,
            ),
            (vec![bind(&ID, true), login(&ID)], Unsupported::Forwarding),
            (
                vec![bind(&ID, true), bind(&ID, false), login(&ID)],
                Unsupported::Forwarding,
            ),
        ] {
            assert_eq!(last_response(&messages), Response::Refuse(why));
        }
    }

    #[test]
    fn whatever_is_passed_on_is_for_git_or_for_the_bound_session() {
        let commit = sign(
            &[
                b"SSHSIG".into(),
                strings(&[b"git", b"", b"sha512", &[3; 64]]),
            ]
            .concat(),
        );
        let (mut random, mut passed) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..2000 {
            let mut message = if random.bool() {
                commit.clone()
            } else {
                login(&ID)
            };
            let at = random.usize(..message.len());
            match random.u8(..3) {
                0 => message[at] = random.u8(..),
                1 => message.insert(at, random.u8(..)),
                _ => message.truncate(at),
            }
            if let Response::Sign(request) = last_response(&[bind(&ID, false), message]) {
                let starts = [
                    b"SSHSIG\0\0\0\x03git\0\0\0\0".to_vec(),
                    [&[0, 0, 0, 32][..], &ID, &[50]].concat(),
                ];
                assert!(starts.iter().any(|start| request.data().starts_with(start)));
                passed += 1;
            }
        }
        assert!(passed > 100, "{passed}");
    }
}
