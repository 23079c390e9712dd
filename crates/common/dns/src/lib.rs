//! The queries that a worker's programs send to its stub resolver.
//!
//! Only the header and the question are read, so a type or an option that is new still gets an answer.
//!
//! Not public API: depend on `cofferdam`.

use std::io;
use std::net::{Ipv4Addr, UdpSocket};

use cofferdam_policy::net::{Host, fetched_type};

const HEADER_BYTES: usize = 12;
const MAX_NAME_BYTES: usize = 255;
const TIME_TO_LIVE: u32 = 300;

/// The type A and the class IN.
const IPV4: [u8; 4] = [0, 1, 0, 1];

/// The flags of an authoritative reply, with recursion desired and available.
const REPLY: u16 = 0x8580;
const TRUNCATED: u16 = 0x0200;
const SERVER_FAILURE: u16 = 2;
const NO_SUCH_NAME: u16 = 3;

/// What every client takes in a datagram. It asks again over TCP for a longer reply.
const MAX_DATAGRAM_BYTES: usize = 512;

/// Answers one query of a worker that has no network. `report` hears of a name that is refused.
pub fn answer_without_network(socket: &UdpSocket, report: impl FnOnce(Host)) -> io::Result<()> {
    let mut packet = [0; 1500];
    let (length, asker) = socket.recv_from(&mut packet)?;
    let Some(query) = Query::parse(&packet[..length]) else {
        return Ok(());
    };
    let reply = match query.host() {
        Some(host) if host.is_beneath_localhost() => query.loopback(),
        Some(host)
            if query.wants_ipv4() || query.record_type().and_then(fetched_type).is_some() =>
        {
            report(host.without_service());
            query.refusal()
        }
        _ => query.refusal(),
    };
    socket.send_to(&reply, asker).map(drop)
}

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

    /// The type that it asks for, if that is of the class IN.
    pub fn record_type(&self) -> Option<u16> {
        match *self.question.last_chunk()? {
            [high, low, 0, 1] => Some(u16::from_be_bytes([high, low])),
            _ => None,
        }
    }

    /// "The name is this machine's."
    pub fn loopback(&self) -> Vec<u8> {
        self.answer(self.wants_ipv4().then_some(Ipv4Addr::LOCALHOST))
    }

    /// "No answer could be had."
    pub fn failure(&self) -> Vec<u8> {
        self.reply(REPLY | SERVER_FAILURE, None)
    }

    /// The answers in a name server's reply to the same question. Its other sections are left
    /// out, since they hold addresses.
    pub fn relay(&self, theirs: &[u8]) -> Option<Vec<u8>> {
        let (header, body) = theirs.split_first_chunk::<HEADER_BYTES>()?;
        // Names in the answers point into the question, so it must be of the same length.
        let (question, answers) = body.split_at_checked(self.question.len())?;
        let (count, mut rest) = ([header[6], header[7]], answers);
        for _ in 0..u16::from_be_bytes(count) {
            skip_record(&mut rest)?;
        }
        let mut reply = self.reply(REPLY, None);
        reply[6..8].copy_from_slice(&count);
        reply.extend(&answers[..answers.len() - rest.len()]);
        question
            .eq_ignore_ascii_case(&self.question)
            .then_some(reply)
    }

    /// `reply`, or if that is too long, "ask again over TCP".
    pub fn fit_in_datagram(&self, reply: Vec<u8>) -> Vec<u8> {
        match reply.len() {
            ..=MAX_DATAGRAM_BYTES => reply,
            _ => self.reply(REPLY | TRUNCATED, None),
        }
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

fn skip_record(rest: &mut &[u8]) -> Option<()> {
    loop {
        match *rest.split_off_first()? {
            0 => break,
            length @ ..64 => rest.split_off(..usize::from(length))?,
            // A pointer, whose second byte ends the name.
            _ => {
                rest.split_off_first()?;
                break;
            }
        };
    }
    // The type, the class, the time to live and the length.
    let &[.., high, low] = rest.split_off(..10)? else {
        return None;
    };
    rest.split_off(..usize::from(u16::from_be_bytes([high, low])))
        .map(drop)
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
    fn only_the_answers_of_a_name_server_are_relayed_and_never_a_part_of_them() {
        let (question, answer) = (
            b"\x01a\0\0\x10\0\x01",
            b"\xc0\x0c\0\x10\0\x01\0\0\0\x05\0\x03\x02hi",
        );
        let address = b"\x01b\0\0\x01\0\x01\0\0\0\x05\0\x04\x0a\0\0\x01";
        let theirs = [
            &b"xx\x81\x80\0\x01\0\x01\0\0\0\x01"[..],
            question,
            answer,
            address,
        ]
        .concat();
        let ours = [&b"id\x85\x80\0\x01\0\x01\0\0\0\0"[..], question, answer].concat();
        let asked = query(question).unwrap();
        for length in 0..=theirs.len() {
            let expected = (length >= ours.len()).then_some(&ours);
            assert_eq!(asked.relay(&theirs[..length]).as_ref(), expected);
        }
        assert_eq!(query(b"\x01b\0\0\x10\0\x01").unwrap().relay(&theirs), None);
    }

    #[test]
    fn a_dot_inside_a_label_names_no_host() {
        assert_eq!(query(b"\x06a.test\0\0\x01\0\x01").unwrap().host(), None);
    }
}
