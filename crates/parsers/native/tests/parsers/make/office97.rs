//! DOC and PPT, which are too intricate to write here.
//!
//! LibreOffice made the two files in `saved` from the sources beside them, with `soffice --convert-to`.
//! The presentation's preview picture has been taken out. Each has a line of `Ω`, which text can replace.

use std::io::{Cursor, Read, Seek, Write};

pub const BLANK_LENGTH: usize = 60;

pub fn doc(text: &str) -> Vec<u8> {
    filled(include_bytes!("../saved/letter.doc"), "WordDocument", text)
}

pub fn ppt(text: &str) -> Vec<u8> {
    filled(
        include_bytes!("../saved/slides.ppt"),
        "PowerPoint Document",
        text,
    )
}

fn filled(saved: &[u8], stream: &str, text: &str) -> Vec<u8> {
    let wide = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let (blank, text) = (
        wide(&"Ω".repeat(BLANK_LENGTH)),
        wide(&format!("{text:BLANK_LENGTH$}")),
    );
    let mut file = cfb::CompoundFile::open(Cursor::new(saved.to_vec())).unwrap();
    let (mut stream, mut bytes) = (file.open_stream(stream).unwrap(), Vec::new());
    stream.read_to_end(&mut bytes).unwrap();
    let at = bytes
        .windows(blank.len())
        .position(|each| each == blank)
        .unwrap();
    bytes[at..at + blank.len()].copy_from_slice(&text);
    stream.rewind().unwrap();
    stream.write_all(&bytes).unwrap();
    drop(stream);
    file.into_inner().into_inner()
}
