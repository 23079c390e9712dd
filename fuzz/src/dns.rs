//! Any packet at a worker's stub resolver, against a reading of RFC 1035. The input is the packet.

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
}

/// Queries as resolvers send them, with and without EDNS.
pub fn seeds() -> Vec<Vec<u8>> {
    const EDNS: &[u8] = &[0, 0, 41, 4, 0xd0, 0, 0, 0, 0, 0, 0];
    let longest = [63, 63, 63, 61].map(|length| "a".repeat(length)).join(".");
    let mut seeds = Vec::new();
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
