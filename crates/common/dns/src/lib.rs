//! The queries that a worker's programs send to its stub resolver.
//!
//! Only the header and the question are read, so a type or an option that is new still gets an answer.
//!
//! Not public API: depend on `cofferdam`.

use std::net::Ipv4Addr;

use cofferdam_policy::net::Host;

const HEADER_BYTES: usize = 12;
const MAX_NAME_BYTES: usize = 255;
const TIME_TO_LIVE: u32 = 300;

/// The type A and the class IN.
const IPV4: [u8; 4] = [0, 1, 0, 1];

/// The flags of an authoritative reply, with recursion desired and available.
const REPLY: u16 = 0x8580;
const NO_SUCH_NAME: u16 = 3;

/// One question.
pub struct Query {
    id: [u8; 2],
    /// As it came, since some resolvers check that its case is kept.
    question: Vec<u8>,
    host: Option<Host>,
}

impl Query {
    /// Reads a packet, unless it is anything but a standard query with one question.
    pub fn parse(packet: &[u8]) -> Option<Self> {
        let (&[high, low, 0..8, _, 0, 1, ..], body) = packet.split_first_chunk::<HEADER_BYTES>()?
        else {
            return None;
        };
        let (mut rest, mut labels) = (&body[..body.len().min(MAX_NAME_BYTES)], Vec::new());
        loop {
            match *rest.split_off_first()? {
                0 => break,
                length @ ..64 => labels.push(rest.split_off(..usize::from(length))?),
                // A pointer, though no name comes before this one.
                _ => return None,
            }
        }
        let name = labels.join(&b'.');
        let length = labels.iter().map(|label| 1 + label.len()).sum::<usize>() + 1 + IPV4.len();
        // A dot inside a label would make it pass for another name.
        let name = str::from_utf8(&name)
            .ok()
            .filter(|_| !labels.iter().any(|label| label.contains(&b'.')));
        let host = name
            .and_then(|name| name.parse().ok())
            .filter(|host| matches!(host, Host::Name(_)));
        Some(Self {
            id: [high, low],
            question: body.get(..length)?.into(),
            host,
        })
    }

    /// The name that is asked about, if it could be a host's.
    pub fn host(&self) -> Option<Host> {
        self.host.clone()
    }

    /// Whether it asks for the one kind of record that names have here.
    pub fn wants_ipv4(&self) -> bool {
        self.question.ends_with(&IPV4)
    }

    /// "There is no such name."
    pub fn refusal(&self) -> Vec<u8> {
        self.reply(REPLY | NO_SUCH_NAME, None)
    }

    /// The name's address, or "it has no record of that kind".
    pub fn answer(&self, address: Option<Ipv4Addr>) -> Vec<u8> {
        self.reply(REPLY, address)
    }

    fn reply(&self, flags: u16, address: Option<Ipv4Addr>) -> Vec<u8> {
        let counts = [0, 1, 0, address.is_some().into(), 0, 0, 0, 0];
        let mut reply = [&self.id[..], &flags.to_be_bytes(), &counts, &self.question].concat();
        if let Some(address) = address {
            let same_name = [0xc0, HEADER_BYTES as u8];
            reply.extend(
                [
                    &same_name[..],
                    &IPV4,
                    &TIME_TO_LIVE.to_be_bytes(),
                    &[0, 4],
                    &address.octets(),
                ]
                .concat(),
            );
        }
        reply
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn query(question: &[u8]) -> Option<Query> {
        Query::parse(&[b"id\x01\0\0\x01\0\0\0\0\0\0", question].concat())
    }

    #[test]
    fn an_answer_repeats_the_question_and_gives_the_address() {
        let query = query(b"\x01A\x04test\0\0\x01\0\x01").unwrap();
        assert_eq!(
            (query.host(), query.wants_ipv4()),
            (Some(Host::Name("a.test".into())), true)
        );
        let expected = b"id\x85\x80\0\x01\0\x01\0\0\0\0\x01A\x04test\0\0\x01\0\x01\
                         \xc0\x0c\0\x01\0\x01\0\0\x01\x2c\0\x04\xc6\x12\0\x01";
        assert_eq!(query.answer(Some(Ipv4Addr::new(198, 18, 0, 1))), expected);
    }

    #[test]
    fn an_unknown_type_or_class_is_a_question_but_not_for_an_address() {
        for question in [b"\x01a\0\xff\x00\0\x01", b"\x01a\0\0\x01\0\x03"] {
            assert!(!query(question).unwrap().wants_ipv4());
        }
    }

    #[test]
    fn a_dot_inside_a_label_names_no_host() {
        assert_eq!(query(b"\x06a.test\0\0\x01\0\x01").unwrap().host(), None);
    }
}
