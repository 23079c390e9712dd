//! Any opening of a tunnel, against a reading of RFC 8446 and RFC 6066.
//!
//! The input is the lengths of the pieces to split it into, and the client's bytes.

use std::net::IpAddr;

use cofferdam_gateway::hello::{Hello, Opening};

use crate::input::{Input, counted};

const HANDSHAKE: u8 = 0x16;

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    let mut input = Input(bytes);
    let (lengths, bytes) = (input.bytes(), input.0);
    let lengths = || {
        lengths
            .iter()
            .map(|length| usize::from(*length) + 1)
            .chain([97])
            .cycle()
    };
    let whole = arriving(bytes, [bytes.len()].into_iter());
    assert_eq!(
        arriving(bytes, lengths()),
        whole,
        "it depends on how the bytes arrive"
    );

    let Some(found) = whole else { return };
    if !matches!(bytes, [0x14..=0x17, 3, ..]) {
        return assert_eq!(found, Opening::Nameless);
    }
    let message = first_message(bytes).expect("TLS passed without a whole hello");
    // An address chooses no site, and RFC 6066 forbids it.
    let names = names(&message)
        .into_iter()
        .filter(|name| name.parse::<IpAddr>().is_err());
    let expected: Vec<Opening> = names
        .map(|name| Opening::Names(name.to_ascii_lowercase()))
        .collect();
    match &expected[..] {
        [] => assert_eq!(found, Opening::Nameless),
        [only] => assert_eq!(found, *only, "a server would read another name"),
        several => panic!("a hello passed with {several:?}"),
    }
    // Each record has five bytes of its own, and a hello with its records has a limit.
    if message.len() < 8 << 10 {
        let records = in_records(&message, lengths());
        assert_eq!(
            arriving(&records, lengths()),
            Some(found),
            "it depends on the size of the records"
        );
    }
}

/// What the gateway makes of `bytes` in pieces, followed by the end. Nothing, if it hangs up.
fn arriving(bytes: &[u8], mut lengths: impl Iterator<Item = usize>) -> Option<Opening> {
    let (mut hello, mut arrived) = (Hello::default(), 0);
    loop {
        let has_ended = arrived == bytes.len();
        arrived = bytes
            .len()
            .min(arrived + lengths.next().unwrap_or_default());
        match hello.read(&bytes[..arrived], has_ended).ok()? {
            Opening::Unfinished => assert!(!has_ended, "it waits for a client that has gone"),
            found => return Some(found),
        }
    }
}

/// Splits off a field that starts with its length, in `width` bytes.
fn field<'a>(rest: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = rest
        .split_off(..width)?
        .iter()
        .fold(0, |sum, byte| sum << 8 | usize::from(*byte));
    rest.split_off(..length)
}

fn first_message(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut handshake = Vec::new();
    loop {
        let [HANDSHAKE, ..] = rest.split_off(..3)? else {
            return None;
        };
        handshake.extend(field(&mut rest, 2)?);
        if let Some(body) = handshake.get(1..).and_then(|mut rest| field(&mut rest, 3)) {
            return Some(handshake[..4 + body.len()].to_vec());
        }
    }
}

/// Every host name in every `server_name` extension, without a final dot, as far as they can be read.
fn names(message: &[u8]) -> Vec<String> {
    let (mut rest, mut names) = (&message[4 + 2 + 32..], Vec::new());
    let [_session, _suites, _compressions, extensions] =
        [1, 2, 1, 2].map(|width| field(&mut rest, width));
    let mut extensions = extensions.unwrap_or_default();
    while let (Some(kind), Some(mut data)) = (extensions.split_off(..2), field(&mut extensions, 2))
    {
        let mut list = field(&mut data, 2)
            .filter(|_| kind == [0, 0])
            .unwrap_or_default();
        while let (Some(kind), Some(name)) = (list.split_off_first(), field(&mut list, 2)) {
            let name = name.strip_suffix(b".").unwrap_or(name);
            names.extend((*kind == 0).then(|| String::from_utf8_lossy(name).into()));
        }
    }
    names
}

fn in_records(mut message: &[u8], lengths: impl Iterator<Item = usize>) -> Vec<u8> {
    let pieces = lengths.map_while(|length| {
        message
            .split_off(..length.min(message.len()))
            .filter(|piece| !piece.is_empty())
    });
    pieces
        .flat_map(|piece| [&[HANDSHAKE, 3, 1][..], &long(piece)].concat())
        .collect()
}

fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

/// Hellos in one record and in many, with early data and without, and other protocols' openings.
pub fn seeds() -> Vec<Vec<u8>> {
    let extension = |kind: u8, data: &[u8]| [&[0, kind][..], &long(data)].concat();
    let entry = |kind: u8, name: &str| [&[kind][..], &long(name.as_bytes())].concat();
    let lists = [
        vec![],
        vec![entry(0, "Example.test")],
        vec![entry(0, "192.0.2.1")],
        vec![entry(0, "a.test"), entry(0, "b.test")],
        vec![entry(1, "a.test"), entry(0, "b.test")],
        vec![entry(0, "a.test"), entry(1, ""), entry(0, "b.test")],
        vec![entry(0, "192.0.2.1"), entry(1, ""), entry(0, "b.test")],
    ];
    let mut openings = vec![
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        b"SSH-2.0-x\r\n".to_vec(),
    ];
    for list in lists {
        let extensions = [
            if list.is_empty() {
                Vec::new()
            } else {
                extension(0, &long(&list.concat()))
            },
            extension(13, &long(&[4, 3, 8, 4])),
            extension(16, &long(&counted(b"h2"))),
            extension(43, &counted(&[3, 4, 3, 3])),
        ];
        let body = [
            &[3, 3][..],
            &[7; 32],
            &[0],
            &long(&[0x13, 1]),
            &[1, 0],
            &long(&extensions.concat()),
        ];
        let message = [&[1, 0][..], &long(&body.concat())].concat();
        let [one, many] = [1000, 20].map(|length| in_records(&message, std::iter::repeat(length)));
        openings.extend([
            [&one[..], &[0x14, 3, 3, 0, 1, 1, 0x17, 3, 3, 0, 2, 9, 9]].concat(),
            one,
            many,
        ]);
    }
    openings
        .into_iter()
        .map(|opening| [counted(&[0, 3, 40]), opening].concat())
        .collect()
}
