//! Git's binary form of a patch: the whole new content, compressed, in base 85.

use std::io::Read;

use flate2::Compression;
use flate2::read::ZlibEncoder;
use sha1::{Digest, Sha1};

const DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
/// A line starts with the letter for how many bytes it holds.
const LENGTHS: &[u8; 52] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

pub fn patch(old: Option<&[u8]>, new: Option<&[u8]>) -> String {
    let content = new.unwrap_or_default();
    let mut compressed = Vec::new();
    // Reading from memory cannot fail.
    _ = ZlibEncoder::new(content, Compression::fast()).read_to_end(&mut compressed);
    let lines: String = compressed.chunks(LENGTHS.len()).map(line).collect();
    format!(
        "index {}..{}\nGIT binary patch\nliteral {}\n{lines}\n",
        object_id(old),
        object_id(new),
        content.len()
    )
}

fn line(bytes: &[u8]) -> String {
    let digits = bytes.chunks(4).flat_map(|group| {
        let number = (0..4).fold(0, |number, index| {
            number << 8 | u32::from(*group.get(index).unwrap_or(&0))
        });
        [4, 3, 2, 1, 0].map(|power| DIGITS[(number / 85_u32.pow(power) % 85) as usize])
    });
    [LENGTHS[bytes.len() - 1]]
        .into_iter()
        .chain(digits)
        .chain([b'\n'])
        .map(char::from)
        .collect()
}

fn object_id(content: Option<&[u8]>) -> String {
    let hash = |bytes: &[u8]| {
        Sha1::new()
            .chain_update(format!("blob {}\0", bytes.len()))
            .chain_update(bytes)
            .finalize()
    };
    content
        .map(hash)
        .unwrap_or_default()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
