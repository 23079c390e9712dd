//! The link's bytes: a tag, an object's number and a length, and then that many bytes.

use std::io::{self, Read, Write};

/// The most that a frame holds: a channel's datagram, and a note of each descriptor that it carries.
pub const MAX_BYTES: usize = cofferdam_ipc::FRAME + 1 + MAX_ATTACHED * ATTACHMENT_BYTES;

/// The most descriptors in one datagram.
pub const MAX_ATTACHED: usize = 16;

/// A kind and a number.
pub const ATTACHMENT_BYTES: usize = 5;

/// What a frame says of its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// It is new, and has the purpose that the bytes name.
    Open,
    /// Write this: a count of attachments, each one's kind and number, and the bytes themselves.
    Data,
    /// More of a sealed memfd that the next `Data` attaches.
    Blob,
    /// Half a window of its frames has been written.
    Written,
    /// Nothing more will come.
    End,
    /// The same, but it was cut short.
    Cut,
    /// Nothing more can be written, so stop reading.
    Stop,
}

const TAGS: [Tag; 7] = [
    Tag::Open,
    Tag::Data,
    Tag::Blob,
    Tag::Written,
    Tag::End,
    Tag::Cut,
    Tag::Stop,
];

/// An error that says what the other side did wrong.
pub fn offence(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

/// Writes one frame.
pub fn write(mut to: impl Write, tag: Tag, number: u32, bytes: &[u8]) -> io::Result<()> {
    to.write_all(
        &[
            &[tag as u8][..],
            &number.to_le_bytes(),
            &(bytes.len() as u32).to_le_bytes(),
            bytes,
        ]
        .concat(),
    )
}

/// Reads one frame.
pub fn read(mut from: impl Read) -> io::Result<(Tag, u32, Vec<u8>)> {
    let (mut tag, mut number, mut length) = ([0], [0; 4], [0; 4]);
    [&mut tag[..], &mut number, &mut length]
        .into_iter()
        .try_for_each(|field| from.read_exact(field))?;
    let tag = *TAGS
        .get(usize::from(tag[0]))
        .ok_or_else(|| offence("a frame of an unknown kind"))?;
    let length @ ..=MAX_BYTES = u32::from_le_bytes(length) as usize else {
        return Err(offence("an oversized frame"));
    };
    let mut bytes = vec![0; length];
    from.read_exact(&mut bytes)
        .map(|()| (tag, u32::from_le_bytes(number), bytes))
}
