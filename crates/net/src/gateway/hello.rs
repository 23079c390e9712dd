//! Finding the name in the TLS hello that a connection may open with.

use std::io;

use rustls::server::Acceptor;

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
            if let Some(accepted) = self.acceptor.accept().map_err(|(error, _)| io::Error::other(error))? {
                let hello = accepted.client_hello();
                return Ok(hello.server_name().map_or(Opening::Nameless, |name| Opening::Names(name.into())));
            }
        }
        if has_ended { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(Opening::Unfinished) }
    }
}
