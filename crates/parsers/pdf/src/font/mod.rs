//! Fonts, as far as they say what text a code stands for and how wide it is.

mod composite;
mod encoding;
mod simple;
mod standard;

use std::borrow::Cow;

use cofferdam_parser_common::SymbolFont;
use cofferdam_parser_sdk::Failure;
use hayro_cmap::{BfString, CMap, CMapName, load_embedded};
use hayro_syntax::object::{Dict, Name, Stream};
use unicode_normalization::char::decompose_compatible;

use self::composite::Composite;
use crate::streams::Streams;

pub struct Font {
    codes: Codes,
    pub is_vertical: bool,
    /// The height of an em at size 1. It is 1 for all but fonts that the PDF draws itself.
    pub em: f32,
}

enum Codes {
    /// One symbol for each of the 256 bytes.
    Simple(Vec<Symbol>),
    Composite(Box<Composite>),
}

pub struct Symbol {
    /// `None` if the font does not say.
    pub text: Option<String>,
    /// At size 1.
    pub width: f32,
    pub takes_word_spacing: bool,
}

impl Font {
    pub fn load(font: &Dict, streams: &mut Streams) -> Result<Self, Failure> {
        let to_unicode = character_map(font, "ToUnicode", streams)?;
        if font.get::<Name>("Subtype").as_deref() == Some(b"Type0") {
            let composite = Composite::load(font, to_unicode, streams)?;
            return Ok(Self {
                is_vertical: composite.is_vertical(),
                codes: Codes::Composite(composite.into()),
                em: 1.0,
            });
        }
        let symbols = simple::symbols(font, to_unicode.as_ref(), streams)?;
        Ok(Self {
            em: simple::em(font, &symbols),
            codes: Codes::Simple(symbols),
            is_vertical: false,
        })
    }

    pub fn for_each_symbol(&self, string: &[u8], mut visit: impl FnMut(&Symbol)) {
        match &self.codes {
            Codes::Simple(symbols) => string
                .iter()
                .for_each(|&code| visit(&symbols[usize::from(code)])),
            Codes::Composite(composite) => composite.for_each_symbol(string, visit),
        }
    }
}

/// The CMap under `key`, which is either in the file or named after one of Adobe's.
fn character_map(font: &Dict, key: &str, streams: &mut Streams) -> Result<Option<CMap>, Failure> {
    if let Some(stream) = font.get::<Stream>(key) {
        return Ok(CMap::parse(&streams.read(&stream)?, load_embedded));
    }
    Ok(font
        .get::<Name>(key)
        .and_then(|name| predefined(CMapName::from_bytes(&name))))
}

fn predefined(name: CMapName) -> Option<CMap> {
    match name {
        // The bundle of the others takes a while to unpack, and most files need only these.
        CMapName::IdentityH => Some(CMap::identity_h()),
        CMapName::IdentityV => Some(CMap::identity_v()),
        _ => CMap::parse(load_embedded(name)?, load_embedded),
    }
}

fn mapped_text(map: &CMap, code: u32) -> Option<String> {
    match map.lookup_bf_string(code)? {
        BfString::Char('\0' | '\u{FFFD}') => None,
        BfString::Char(character) => Some(character.into()),
        BfString::String(text) => Some(text),
    }
}

/// The embedded font file under `key`, or nothing.
fn program<'a>(
    font: &Dict<'a>,
    key: &str,
    streams: &mut Streams,
) -> Result<Cow<'a, [u8]>, Failure> {
    let stream = font
        .get::<Dict>("FontDescriptor")
        .and_then(|descriptor| descriptor.get::<Stream>(key));
    stream.map_or(Ok(Cow::default()), |stream| streams.read(&stream))
}

/// Spells ligatures and other presentation forms with ordinary letters, so that words can be found.
fn plain(text: String, font: Option<SymbolFont>) -> String {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text;
    }
    let mut plain = String::new();
    for character in text.chars() {
        match font.map_or(character, |font| font.translate_private(character)) {
            '\u{2F00}'..='\u{2FD5}' | '\u{FB00}'..='\u{FDFF}' | '\u{FE70}'..='\u{FEFC}' => {
                decompose_compatible(character, |letter| plain.push(letter));
            }
            // Word takes its bullets from the private codes of Symbol and Wingdings.
            '\u{F0B7}' | '\u{F0A7}' => plain.push('•'),
            // A glyph that is drawn is seen, whatever the font calls it.
            '\u{AD}' => plain.push('-'),
            _ if character.is_whitespace() => plain.push(' '),
            _ if character.is_control() => {}
            other => plain.push(other),
        }
    }
    plain
}
