//! A client of the ssh-agent protocol, for listing keys and signing.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use cofferdam_policy::ssh::PublicKey;
use cofferdam_protocol::setup::describe;
use cofferdam_protocol::ssh::{Purpose, Reader, SESSION_BIND, SignRequest, message, strings};
use cofferdam_state::HostEnv;
use sha2::{Digest, Sha256};

/// Long enough to unlock a password manager.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Agent {
    pub socket: PathBuf,
}

impl Agent {
    pub fn of(host_env: &HostEnv) -> Result<Self, String> {
        let socket = host_env
            .variable("SSH_AUTH_SOCK")
            .ok_or("SSH_AUTH_SOCK is not set; run `eval $(ssh-agent)`, and then `ssh-add`")?;
        Ok(Self {
            socket: host_env.anchor(&socket.into()),
        })
    }

    pub fn keys(&self) -> Result<Vec<PublicKey>, String> {
        let answer = self.ask(&[vec![message::REQUEST_IDENTITIES]])?;
        let mut answer = Reader(&answer);
        let count = answer
            .byte()
            .filter(|kind| *kind == message::IDENTITIES_ANSWER)
            .and_then(|_| answer.number());
        let blobs = (0..count.unwrap_or(0)).map_while(|_| answer.string().zip(answer.string()));
        Ok(blobs
            .filter_map(|(blob, _comment)| public_key(blob))
            .collect())
    }

    pub fn sign(&self, request: &SignRequest) -> Result<Vec<u8>, String> {
        let mut messages = Vec::new();
        // The agent may itself limit a key to some servers.
        if let Purpose::Login { session, .. } = &request.purpose {
            let binding = strings(&[
                SESSION_BIND,
                &session.host_key,
                &session.id,
                &session.signature,
            ]);
            messages.push([&[message::EXTENSION][..], &binding, &[0]].concat());
        }
        messages.push(
            [
                &[message::SIGN_REQUEST][..],
                &strings(&[&request.key, &request.data()]),
                &request.flags.to_be_bytes(),
            ]
            .concat(),
        );
        let answer = self.ask(&messages)?;
        let mut answer = Reader(&answer);
        let signature = answer
            .byte()
            .filter(|kind| *kind == message::SIGN_RESPONSE)
            .and_then(|_| answer.string());
        signature
            .map(Vec::from)
            .ok_or_else(|| "it refused, or no longer has the key".into())
    }

    /// Sends `messages` on one connection, and returns the answer to the last.
    fn ask(&self, messages: &[Vec<u8>]) -> Result<Vec<u8>, String> {
        let exchange = || {
            let (mut stream, mut answer) = (UnixStream::connect(&self.socket)?, Vec::new());
            stream.set_read_timeout(Some(ANSWER_TIMEOUT))?;
            for message in messages {
                stream.write_all(&strings(&[message]))?;
                let mut length = [0; 4];
                stream.read_exact(&mut length)?;
                answer.resize(
                    message::MAX_BYTES.min(u32::from_be_bytes(length) as usize),
                    0,
                );
                stream.read_exact(&mut answer)?;
            }
            io::Result::Ok(answer)
        };
        exchange().map_err(|error| {
            format!(
                "the ssh-agent at {} does not answer: {}",
                self.socket.display(),
                describe(&error)
            )
        })
    }
}

/// The key in a line such as those of a `.pub` file, which has its type and then its Base64.
pub fn key_in(line: &str) -> Option<PublicKey> {
    let words: Vec<&str> = line.split_whitespace().collect();
    words.windows(2).find_map(|pair| {
        public_key(&BASE64_STANDARD.decode(pair[1]).ok()?).filter(|key| key.text == pair.join(" "))
    })
}

fn public_key(blob: &[u8]) -> Option<PublicKey> {
    let kind = Reader(blob)
        .text()
        .filter(|kind| kind.bytes().all(|byte| byte.is_ascii_graphic()))?;
    Some(PublicKey {
        blob: blob.into(),
        text: format!("{kind} {}", BASE64_STANDARD.encode(blob)),
        fingerprint: format!(
            "SHA256:{}",
            BASE64_STANDARD_NO_PAD.encode(Sha256::digest(blob))
        ),
    })
}
