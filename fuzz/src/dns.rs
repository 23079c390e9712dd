//! Any packet at a worker's stub resolver, against a reading of RFC 1035. The input is the packet.
//! With another start, it also serves as a name server's reply to itself.

use std::net::Ipv4Addr;

use cofferdam_dns::Query;
use cofferdam_policy::net::Host;

use crate::input::counted;

const HEADER: usize = 12;
const ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 7);

/// A standard query with one question, whose name is written out.
struct Plain<'a> {
    labels: Vec<&'a [u8]>,
    /// The name, type and class.
    question: &'a [u8],
}

fn plain(packet: &[u8]) -> Option<Plain<'_>> {
    let [_, _, 0..8, _, 0, 1, ..] = packet else {
        return None;
    };
    let (mut labels, mut at) = (Vec::new(), HEADER);
    while let length @ 1.. = usize::from(*packet.get(at)?) {
        labels.push(packet.get(at + 1..=at + length).filter(|_| length < 64)?);
        at += 1 + length;
    }
    Some(Plain {
        labels,
        question: packet.get(HEADER..at + 5).filter(|_| at - HEADER < 255)?,
    })
}

/// Where the record that starts at `at` ends.
fn end_of_record(packet: &[u8], mut at: usize) -> Option<usize> {
    while let length @ 1..64 = usize::from(*packet.get(at)?) {
        at += 1 + length;
    }
    at += if packet[at] == 0 { 1 } else { 2 };
    let length = u16::from_be_bytes([*packet.get(at + 8)?, *packet.get(at + 9)?]);
    Some(at + 10 + usize::from(length)).filter(|end| *end <= packet.len())
}

/// A worker gets the answers whole or not at all, and nothing of the sections that follow them.
fn check_relay(query: &Query, packet: &[u8], question: &[u8]) {
    let theirs = [b"xx\x81\x80", &packet[4..]].concat();
    let answers = u16::from_be_bytes([packet[6], packet[7]]);
    let end = (0..answers).try_fold(HEADER + question.len(), |at, _| end_of_record(packet, at));
    let relayed = query.relay(&theirs);
    assert_eq!(
        relayed.as_ref().map(|reply| &reply[HEADER..]),
        end.map(|end| &packet[HEADER..end])
    );
    if let Some(reply) = relayed {
        assert_eq!(reply[..2], packet[..2], "the id changed");
        assert_eq!(reply[4..HEADER], [0, 1, packet[6], packet[7], 0, 0, 0, 0]);
        assert!(query.fit_in_datagram(reply).len() <= 512);
    }
}

/// Runs the oracles on one input.
pub fn check(packet: &[u8]) {
    let (query, Plain { labels, question }) = match (Query::parse(packet), plain(packet)) {
        (Some(query), Some(plain)) => (query, plain),
        (None, None) => return,
        (Some(_), None) => panic!("something other than one plain question would be answered"),
        (None, Some(_)) => panic!("a question gets no answer, so its asker waits"),
    };
    let is_dotless = labels.iter().all(|label| !label.contains(&b'.'));
    let spelled = String::from_utf8(labels.join(&b'.'))
        .ok()
        .filter(|_| is_dotless);
    let expected = spelled
        .and_then(|name| name.parse().ok())
        .filter(|host| matches!(host, Host::Name(_)));
    assert_eq!(
        query.host(),
        expected,
        "the name that is judged is not the one that was asked"
    );
    assert_eq!(
        query.wants_ipv4(),
        question.ends_with(&[0, 1, 0, 1]),
        "its type or class was misread"
    );

    for (reply, code, answers) in [
        (query.refusal(), 3, 0),
        (query.answer(None), 0, 0),
        (query.answer(Some(ADDRESS)), 0, 1),
    ] {
        let (header, rest) = reply.split_at(HEADER);
        assert_eq!(header[..2], packet[..2], "the id changed");
        assert_eq!(
            (header[2] & 0xfa, header[3] & 0xf),
            (0x80, code),
            "it is not a whole reply"
        );
        assert_eq!(header[4..], [0, 1, 0, answers, 0, 0, 0, 0]);
        let record = rest
            .strip_prefix(question)
            .expect("the question is not repeated exactly");
        if answers == 0 {
            assert!(record.is_empty(), "bytes follow the question");
        } else {
            let name = &question[..question.len() - 4];
            let record = record
                .strip_prefix(&[0xc0, HEADER as u8])
                .or(record.strip_prefix(name));
            let Some([0, 1, 0, 1, _, _, _, _, 0, 4, address @ ..]) = record else {
                panic!("no A record")
            };
            assert_eq!(address, ADDRESS.octets());
        }
        assert!(reply.len() <= 512, "the reply is too long for UDP");
        assert!(Query::parse(&reply).is_none(), "a reply would be answered");
    }
    check_relay(&query, packet, question);
}

/// Queries as resolvers send them, with and without EDNS, and one that has an answer and an address.
pub fn seeds() -> Vec<Vec<u8>> {
    const EDNS: &[u8] = &[0, 0, 41, 4, 0xd0, 0, 0, 0, 0, 0, 0];
    let longest = [63, 63, 63, 61].map(|length| "a".repeat(length)).join(".");
    let answered: [&[u8]; 4] = [
        b"id\x01\0\0\x01\0\x01\0\0\0\x01",
        b"\x01a\0\0\x10\0\x01",
        b"\xc0\x0c\0\x10\0\x01\0\0\0\x05\0\x03\x02hi",
        b"\x01b\0\0\x01\0\x01\0\0\0\x05\0\x04\xc6\x12\0\x07",
    ];
    let mut seeds = vec![answered.concat()];
    for name in [
        "example.test",
        "_a.Ex-ample.TEST",
        "127.0.0.1",
        "localhost",
        &longest,
    ] {
        let name: Vec<u8> = name
            .split('.')
            .flat_map(|label| counted(label.as_bytes()))
            .collect();
        for (kind, extra) in [(1, &[][..]), (28, EDNS), (65, EDNS)] {
            let header = [
                0x12,
                0x34,
                1,
                0x20,
                0,
                1,
                0,
                0,
                0,
                0,
                0,
                u8::from(!extra.is_empty()),
            ];
            seeds.push([&header[..], &name, &[0, 0, kind, 0, 1], extra].concat());
        }
    }
    seeds
}
