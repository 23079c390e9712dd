//! Finding the name in the TLS hello that a connection may open with.

use std::io;

use rustls::server::Acceptor;

/// A hello's type, length, version and random bytes.
const BEFORE_SESSION: usize = 1 + 3 + 2 + 32;
const SERVER_NAME: [u8; 2] = [0, 0];

/// What a client's first bytes come to.
#[derive(Debug, PartialEq, Eq)]
pub enum Opening {
    /// More are needed to tell.
    Unfinished,
    /// They are not TLS, or are a hello that names no host.
    Nameless,
    /// They are a hello for this host.
    Names(String),
}

/// A reader of one connection's opening.
#[derive(Default)]
pub struct Hello {
    acceptor: Acceptor,
    fed: usize,
}

impl Hello {
    /// `bytes` is all that the client has sent so far. An error means TLS that cannot be read.
    pub fn read(&mut self, bytes: &[u8], has_ended: bool) -> io::Result<Opening> {
        match bytes {
            [] | [0x14..=0x17] if !has_ended => return Ok(Opening::Unfinished),
            [0x14..=0x17, 3, ..] => {}
            _ => return Ok(Opening::Nameless),
        }
        while self.fed < bytes.len() {
            self.fed += self.acceptor.read_tls(&mut &bytes[self.fed..])?;
            if let Some(accepted) = self
                .acceptor
                .accept()
                .map_err(|(error, _)| io::Error::other(error))?
            {
                if names_in(bytes) > 1 {
                    return Err(io::Error::other("the hello lists several names"));
                }
                let hello = accepted.client_hello();
                return Ok(hello
                    .server_name()
                    .map_or(Opening::Nameless, |name| Opening::Names(name.into())));
            }
        }
        if has_ended {
            Err(io::ErrorKind::UnexpectedEof.into())
        } else {
            Ok(Opening::Unfinished)
        }
    }
}

/// How many entries a sound hello's `server_name` has. rustls stops at one of an unknown kind, where
/// a server may read on and choose a site that was never checked.
fn names_in(mut records: &[u8]) -> usize {
    let fragments =
        std::iter::from_fn(|| records.split_off(..3).and_then(|_| field(&mut records, 2)));
    let message = fragments.collect::<Vec<_>>().concat();
    let mut rest = message.get(BEFORE_SESSION..).unwrap_or_default();
    let [_session, _suites, _compressions, extensions] =
        [1, 2, 1, 2].map(|width| field(&mut rest, width));
    let mut extensions = extensions.unwrap_or_default();
    let mut all = std::iter::from_fn(|| extensions.split_off(..2).zip(field(&mut extensions, 2)));
    let Some((_, mut data)) = all.find(|(kind, _)| *kind == SERVER_NAME) else {
        return 0;
    };
    let mut list = field(&mut data, 2).unwrap_or_default();
    std::iter::from_fn(|| list.split_off_first().map(|_| field(&mut list, 2))).count()
}

/// Splits off a field that starts with its length, in `width` bytes.
fn field<'a>(rest: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = rest
        .split_off(..width)?
        .iter()
        .fold(0, |sum, byte| sum << 8 | usize::from(*byte));
    rest.split_off(..length)
}
