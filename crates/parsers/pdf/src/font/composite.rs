//! Fonts whose codes take several bytes, and select glyphs by character identifier (CID).

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use cofferdam_parser_common::SymbolFont;
use cofferdam_parser_sdk::Failure;
use hayro_cmap::{CMap, CidFamily, WritingMode};
use hayro_syntax::object::{self, Array, Dict, Name, Object, Stream};
use read_fonts::tables::cmap::CmapIterLimits;
use read_fonts::{FontRef, TableProvider};

use super::{Symbol, character_map, mapped_text, plain, predefined, program};
use crate::streams::Streams;

const MAX_CACHED_SYMBOLS: usize = 1 << 16;

pub struct Composite {
    encoding: CMap,
    to_unicode: Option<CMap>,
    fallback: Fallback,
    symbol_font: Option<SymbolFont>,
    /// From the first CID of a range to its last, and their width.
    widths: BTreeMap<u32, (u32, f32)>,
    default_width: f32,
    cache: RefCell<BTreeMap<(u32, u8), Symbol>>,
}

/// How to get from a CID to text when the font has no map to Unicode.
enum Fallback {
    None,
    /// The CIDs are those of one of Adobe's Chinese, Japanese or Korean collections.
    Collection(Box<CMap>),
    /// The embedded TrueType font's own map, reversed.
    Reversed(HashMap<u32, char>),
}

impl Composite {
    pub fn load(
        font: &Dict,
        to_unicode: Option<CMap>,
        streams: &mut Streams,
    ) -> Result<Self, Failure> {
        let descendants = font.get::<Array>("DescendantFonts").unwrap_or_default();
        let descendant = descendants.iter::<Dict>().next().unwrap_or_default();
        let fallback = if to_unicode.is_some() {
            Fallback::None
        } else if let Some(map) = collection(&descendant) {
            Fallback::Collection(map.into())
        } else {
            Fallback::Reversed(reversed_true_type(&descendant, streams)?)
        };
        Ok(Self {
            encoding: character_map(font, "Encoding", streams)?.unwrap_or_else(CMap::identity_h),
            to_unicode,
            fallback,
            symbol_font: font
                .get::<Name>("BaseFont")
                .and_then(|name| SymbolFont::named(name.as_str())),
            widths: widths(&descendant.get("W").unwrap_or_default()),
            default_width: descendant.get("DW").unwrap_or(1000.0),
            cache: RefCell::default(),
        })
    }

    pub fn is_vertical(&self) -> bool {
        self.encoding.metadata().writing_mode == Some(WritingMode::Vertical)
    }

    pub fn for_each_symbol(&self, mut string: &[u8], mut visit: impl FnMut(&Symbol)) {
        let mut cache = self.cache.borrow_mut();
        while !string.is_empty() {
            let (code, length) = self.next_code(string);
            if cache.len() == MAX_CACHED_SYMBOLS {
                cache.clear();
            }
            visit(
                cache
                    .entry((code, length))
                    .or_insert_with(|| self.symbol(code, length)),
            );
            string = &string[length.into()..];
        }
    }

    /// The shortest code that the encoding knows, or else two bytes.
    fn next_code(&self, string: &[u8]) -> (u32, u8) {
        let longest = string.len().min(4) as u8;
        let code = |length: u8| {
            (
                string[..length.into()]
                    .iter()
                    .fold(0, |code, &byte| code << 8 | u32::from(byte)),
                length,
            )
        };
        let is_known =
            |&(code, length): &(u32, u8)| self.encoding.lookup_cid_code(code, length).is_some();
        (1..=longest)
            .map(code)
            .find(is_known)
            .unwrap_or_else(|| code(longest.min(2)))
    }

    fn symbol(&self, code: u32, length: u8) -> Symbol {
        let cid = self.encoding.lookup_cid_code(code, length).unwrap_or(0);
        let text = match &self.fallback {
            Fallback::None => self
                .to_unicode
                .as_ref()
                .and_then(|map| mapped_text(map, code).or_else(|| identity(map, code))),
            Fallback::Collection(map) => mapped_text(map, cid),
            Fallback::Reversed(characters) => characters.get(&cid).map(char::to_string),
        };
        let range = self
            .widths
            .range(..=cid)
            .next_back()
            .filter(|(_, (last, _))| cid <= *last);
        let width = range.map_or(self.default_width, |(_, (_, width))| *width) / 1000.0;
        let width = if self.is_vertical() { 1.0 } else { width };
        Symbol {
            text: text.map(|text| plain(text, self.symbol_font)),
            width,
            takes_word_spacing: (code, length) == (32, 1),
        }
    }
}

/// Some writers give `Identity-H` as the map to Unicode, meaning that codes are characters.
fn identity(map: &CMap, code: u32) -> Option<String> {
    char::from_u32(map.lookup_cid_code(code, 2).filter(|&cid| cid == code)?).map(String::from)
}

fn collection(descendant: &Dict) -> Option<CMap> {
    let info = descendant.get::<Dict>("CIDSystemInfo")?;
    let (registry, ordering) = (
        info.get::<object::String>("Registry")?,
        info.get::<object::String>("Ordering")?,
    );
    predefined(
        CidFamily::from_registry_ordering(registry.as_bytes(), ordering.as_bytes()).ucs2_cmap()?,
    )
}

fn reversed_true_type(
    descendant: &Dict,
    streams: &mut Streams,
) -> Result<HashMap<u32, char>, Failure> {
    let file = program(descendant, "FontFile2", streams)?;
    let mut by_glyph = HashMap::new();
    if let Ok(font) = FontRef::new(&file)
        && let Some((_, _, table)) = font.cmap().ok().and_then(|cmap| cmap.best_subtable())
    {
        for (code, glyph) in table.iter_with_limits(CmapIterLimits::default_for_font(&font)) {
            if let Some(character) = char::from_u32(code).filter(|_| glyph.to_u32() != 0) {
                by_glyph.entry(glyph.to_u32()).or_insert(character);
            }
        }
    }
    let Some(glyphs) = descendant.get::<Stream>("CIDToGIDMap") else {
        return Ok(by_glyph);
    };
    let glyphs = streams.read(&glyphs)?;
    let character = |glyph: &[u8; 2]| by_glyph.get(&u16::from_be_bytes(*glyph).into()).copied();
    Ok((0..=0xFFFF)
        .zip(glyphs.as_chunks().0)
        .filter_map(|(cid, glyph)| Some((cid, character(glyph)?)))
        .collect())
}

/// The array holds `first [width ...]` and `first last width`, in any mixture.
fn widths(array: &Array) -> BTreeMap<u32, (u32, f32)> {
    let mut widths = BTreeMap::new();
    let mut entries = array.iter::<Object>();
    while let Some(Object::Number(first)) = entries.next() {
        let first = u32::from(first.as_i64() as u16);
        match entries.next() {
            Some(Object::Array(list)) => {
                widths.extend(
                    (first..=0xFFFF)
                        .zip(list.iter::<f32>())
                        .map(|(cid, width)| (cid, (cid, width))),
                );
            }
            Some(Object::Number(last)) => {
                let width = entries.next().and_then(Object::into_f32).unwrap_or(0.0);
                widths.insert(first, (last.as_i64() as u32, width));
            }
            _ => break,
        }
    }
    widths
}
