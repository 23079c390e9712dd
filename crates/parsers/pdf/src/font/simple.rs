//! Fonts in which each byte is one glyph.

use cofferdam_parser_common::SymbolFont;
use cofferdam_parser_sdk::Failure;
use hayro_cmap::CMap;
use hayro_syntax::object::{Dict, Name};

use super::encoding::Encoding;
use super::{Symbol, mapped_text, plain, standard};
use crate::streams::Streams;

pub fn symbols(
    font: &Dict,
    to_unicode: Option<&CMap>,
    streams: &mut Streams,
) -> Result<Vec<Symbol>, Failure> {
    let name = font
        .get::<Name>("BaseFont")
        .map(|name| name.as_str().to_owned())
        .unwrap_or_default();
    let symbol_font = SymbolFont::named(&name);
    // LibreOffice draws Symbol's letters with this font, which has no Latin ones, and names them as typed.
    let stands_in_for_symbol = name.ends_with("OpenSymbol");
    let encoding = Encoding::load(font, &name, to_unicode.is_some(), streams)?;
    let widths = font
        .get::<Vec<f32>>("Widths")
        .filter(|widths| !widths.is_empty());
    let first = font.get::<usize>("FirstChar").unwrap_or(0);
    let missing = font
        .get::<Dict>("FontDescriptor")
        .and_then(|found| found.get("MissingWidth"))
        .unwrap_or(0.0);
    let scale = font
        .get::<[f32; 6]>("FontMatrix")
        .map_or(0.001, |matrix| matrix[0]);

    let symbol = |code: u8| {
        let text = encoding
            .ligature(code)
            .or_else(|| mapped_text(to_unicode?, code.into()))
            .or_else(|| encoding.text(code))
            .map(|text| {
                if stands_in_for_symbol && text.len() == 1 && text.contains(char::is_alphabetic) {
                    SymbolFont::read(Some(SymbolFont::Symbol), &text).into()
                } else {
                    plain(text, symbol_font)
                }
            });
        let width = match &widths {
            Some(widths) => usize::from(code)
                .checked_sub(first)
                .and_then(|at| widths.get(at))
                .copied()
                .unwrap_or(missing),
            None => standard::width(&name, text.as_deref().unwrap_or("")),
        };
        Symbol {
            text,
            width: width * scale,
            takes_word_spacing: code == b' ',
        }
    };
    Ok((0..=u8::MAX).map(symbol).collect())
}

/// A Type 3 font may be drawn at any scale, so its em is judged from its letters: about two wide.
pub fn em(font: &Dict, symbols: &[Symbol]) -> f32 {
    let widths = symbols
        .iter()
        .map(|symbol| symbol.width.abs())
        .filter(|&width| width > 0.0);
    let mean = widths.clone().sum::<f32>() / widths.count() as f32;
    if font.contains_key("FontMatrix") && mean.is_finite() && !(0.25..1.3).contains(&mean) {
        2.0 * mean
    } else {
        1.0
    }
}
