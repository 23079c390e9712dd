//! What a worker says to its ssh filter. The input is a list of messages, each after its length.

use cofferdam_policy::ssh::SshAccess;
use cofferdam_protocol::ssh::{SESSION_BIND, message, strings};
use cofferdam_ssh::{Connection, Response};
use ring::signature::{Ed25519KeyPair, KeyPair};

use crate::input::{Input, counted};

/// The one session that a server has signed.
const SESSION: [u8; 32] = [7; 32];

const FOR_GIT: &[u8] = b"SSHSIG\0\0\0\x03git";

fn bind() -> Vec<u8> {
    let host = Ed25519KeyPair::from_seed_unchecked(&[1; 32]).unwrap();
    let key = strings(&[b"ssh-ed25519", host.public_key().as_ref()]);
    let signature = strings(&[b"ssh-ed25519", host.sign(&SESSION).as_ref()]);
    let fields = strings(&[SESSION_BIND, &key, &SESSION, &signature]);
    [vec![message::EXTENSION], fields, vec![0]].concat()
}

fn sign(data: &[u8]) -> Vec<u8> {
    [
        vec![message::SIGN_REQUEST],
        strings(&[b"key", data]),
        vec![0; 4],
    ]
    .concat()
}

/// How many signatures it would ask for.
fn signatures(bytes: &[u8]) -> usize {
    let access = SshAccess::default();
    let (mut input, mut connection) = (Input(bytes), Connection::new(&access));
    let (mut has_sent_bind, mut count) = (false, 0);
    while !input.0.is_empty() {
        let sent = input.bytes();
        has_sent_bind |= sent.first() == Some(&message::EXTENSION);
        if let Response::Sign(request) = connection.respond(sent) {
            let data = request.data();
            let is_login = has_sent_bind && data.starts_with(&strings(&[&SESSION]));
            assert!(
                is_login || data.starts_with(FOR_GIT),
                "it signs {}",
                data.escape_ascii()
            );
            let asked = strings(&[&request.key, &data]);
            assert!(
                sent[1..].starts_with(&asked),
                "it signs something else than was asked"
            );
            count += 1;
        }
    }
    count
}

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    signatures(bytes);
}

/// A commit, and a login after its binding.
pub fn seeds() -> Vec<Vec<u8>> {
    let commit = sign(&[FOR_GIT, &strings(&[b"", b"sha512", &[3; 64]])].concat());
    let account = strings(&[b"git", b"ssh-connection", b"publickey"]);
    let key = strings(&[b"ssh-ed25519", b"key"]);
    let login = sign(&[strings(&[&SESSION]), vec![50], account, vec![1], key].concat());
    let seeds =
        [[vec![11], commit], [bind(), login]].map(|pair| pair.map(|each| counted(&each)).concat());
    assert!(seeds.iter().all(|seed| signatures(seed) == 1));
    seeds.into()
}
