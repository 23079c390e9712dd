//! What a simple font's bytes mean when it has no map to Unicode.

use std::collections::HashMap;

use cofferdam_parser_common::SymbolFont;
use cofferdam_parser_sdk::Failure;
use hayro_syntax::object::{Array, Dict, Name, Object};
use read_fonts::ps::cff::CffFontRef;
use read_fonts::ps::type1::Type1Font;
use read_fonts::ps::{PredefinedEncoding, agl};

use super::{program, standard};
use crate::streams::Streams;

pub struct Encoding {
    base: Base,
    /// Glyph names that override the base.
    names: HashMap<u8, String>,
}

#[derive(PartialEq)]
enum Base {
    Standard,
    Windows,
    Mac,
    Symbols(SymbolFont),
}

impl Encoding {
    pub fn load(
        font: &Dict,
        font_name: &str,
        has_map: bool,
        streams: &mut Streams,
    ) -> Result<Self, Failure> {
        let details = font.get::<Dict>("Encoding").unwrap_or_default();
        let declared = font
            .get::<Name>("Encoding")
            .or_else(|| details.get("BaseEncoding"));
        let base = match declared.as_deref() {
            _ if let Some(font) = SymbolFont::named(font_name) => Base::Symbols(font),
            Some(b"WinAnsiEncoding") => Base::Windows,
            Some(b"MacRomanEncoding") => Base::Mac,
            _ if font.get::<Name>("Subtype").as_deref() == Some(b"TrueType") => Base::Windows,
            _ => Base::Standard,
        };
        // Reading the font's own file is slow, and the last resort.
        let mut names = if declared.is_none() && !has_map {
            built_in(font, streams)?
        } else {
            HashMap::new()
        };
        let mut code = 0;
        for entry in details
            .get::<Array>("Differences")
            .unwrap_or_default()
            .iter::<Object>()
        {
            match entry {
                Object::Number(number) => code = number.as_i64(),
                Object::Name(name) => {
                    names.extend(u8::try_from(code).map(|code| (code, name.as_str().to_owned())));
                    code = code.saturating_add(1);
                }
                _ => {}
            }
        }
        Ok(Self { base, names })
    }

    pub fn text(&self, code: u8) -> Option<String> {
        let in_charset = |charset: &'static encoding_rs::Encoding| {
            (code >= b' ').then(|| charset.decode_without_bom_handling(&[code]).0.into_owned())
        };
        match (self.names.get(&code), &self.base) {
            (Some(name), base)
                if *base != Base::Symbols(SymbolFont::Dingbats) && is_own_number(name, code) =>
            {
                standard::tex(code)
            }
            (Some(name), _) => named(name),
            (None, Base::Standard) => named(PredefinedEncoding::Standard.name(code)),
            (None, Base::Windows) if code == 0x7F => Some("•".to_owned()),
            (None, Base::Windows) => in_charset(encoding_rs::WINDOWS_1252),
            (None, Base::Mac) => in_charset(encoding_rs::MACINTOSH),
            (None, Base::Symbols(font)) => font.character(code).map(String::from),
        }
    }

    /// The letters of a glyph with a name like `f_i`. Some writers' maps to Unicode have only one of them.
    pub fn ligature(&self, code: u8) -> Option<String> {
        self.names
            .get(&code)
            .filter(|name| name.contains('_'))
            .and_then(|name| named(name))
    }
}

/// Bitmap fonts name each glyph after its code, as in `a65`.
fn is_own_number(name: &str, code: u8) -> bool {
    name.trim_start_matches(|c: char| c.is_ascii_alphabetic())
        .parse()
        == Ok(code)
        && !name.starts_with('u')
}

fn named(name: &str) -> Option<String> {
    let lookup =
        |name| Some(agl::name_to_chars(name).collect::<String>()).filter(|text| !text.is_empty());
    // TeX's fonts have several sizes of each operator and bracket.
    let sizes = ["display", "text", "big", "Big", "bigg", "Bigg"];
    lookup(name).or_else(|| lookup(sizes.iter().find_map(|size| name.strip_suffix(size))?))
}

/// The glyph names in the encoding of an embedded Type 1 or CFF font.
fn built_in(font: &Dict, streams: &mut Streams) -> Result<HashMap<u8, String>, Failure> {
    let (type1, cff) = (
        program(font, "FontFile", streams)?,
        program(font, "FontFile3", streams)?,
    );
    let (type1, cff) = (
        Type1Font::new(&type1).ok(),
        CffFontRef::new_cff(&cff, 0, None).ok(),
    );
    let from_type1 = |code| Some(type1.as_ref()?.encoding()?.glyph_name(code)?.to_owned());
    let cff_encoding = cff.as_ref().and_then(CffFontRef::encoding);
    let from_cff = |code| {
        let encoding = cff_encoding.as_ref()?;
        let name = cff
            .as_ref()?
            .string(encoding.charset().string_id(encoding.map(code)?)?)?;
        String::from_utf8(name.to_vec()).ok()
    };
    let names =
        (0..=u8::MAX).filter_map(|code| Some((code, from_type1(code).or_else(|| from_cff(code))?)));
    Ok(names.filter(|(_, name)| name != ".notdef").collect())
}
