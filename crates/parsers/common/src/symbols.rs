//! Fonts that draw symbols in the places of letters. In the Symbol font, `50 mg` reads as 50 μg.

use std::borrow::Cow;

/// The Symbol font's characters from code 32, and from code 160.
const SYMBOL_LOW: &str = " !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_‾αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼";
const SYMBOL_HIGH: &str = "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊⟨®©™∑";

/// The Wingdings that carry meaning in a text: faces, bullets, boxes, arrows and ticks.
const WINGDINGS: &[(u8, &str)] = &[
    (0x21, "✏✂"),
    (0x28, "☎✆✉"),
    (0x43, "👍👎☜☞"),
    (0x4A, "☺😐☹"),
    (0x6C, "●❍■□□❑❒⬧⧫◆❖⬥☒"),
    (0x80, "⓪①②③④⑤⑥⑦⑧⑨⑩⓿❶❷❸❹❺❻❼❽❾❿"),
    (0x9E, "·•▪○⭕◎◉◎○▪☐"),
    (0xAB, "★"),
    (0xD8, "➢"),
    (0xDF, "←→↑↓↖↗↙↘←→↑↓↖↗↙↘⇦⇨⇧⇩⬄⇳"),
    (0xFB, "✗✓☒☑"),
];
const WINGDINGS_2: &[(u8, &str)] = &[(0x4F, "✗✓☒☑☒☒"), (0x97, "•●○"), (0xA3, "☐")];

/// One of those fonts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum SymbolFont {
    Symbol,
    Dingbats,
    Wingdings,
    Wingdings2,
    /// Another font of pictures, whose codes are not listed here.
    Unknown,
}

impl SymbolFont {
    /// The one that has this name, if it is one. "Segoe UI Symbol" and "OpenSymbol" are ordinary fonts.
    pub fn named(name: &str) -> Option<Self> {
        // A PDF puts a tag before the name of a subset.
        let name = name.rsplit('+').next()?.split(',').next()?;
        let letters = name.chars().filter(char::is_ascii_alphanumeric);
        match String::from_iter(letters)
            .to_ascii_lowercase()
            .trim_end_matches("regular")
        {
            "symbol" | "symbolmt" | "standardsymbolsl" | "standardsymbolsps" => Some(Self::Symbol),
            "zapfdingbats" | "itczapfdingbats" | "dingbats" => Some(Self::Dingbats),
            "wingdings" => Some(Self::Wingdings),
            "wingdings2" => Some(Self::Wingdings2),
            "wingdings3" | "webdings" => Some(Self::Unknown),
            _ => None,
        }
    }

    /// What it draws for `code`.
    pub fn character(self, code: u8) -> Option<char> {
        let in_table = |table: &[(u8, &str)]| {
            let (first, run) = table.iter().rfind(|(first, _)| *first <= code)?;
            run.chars().nth(usize::from(code - first))
        };
        match self {
            _ if code == b' ' => Some(' '),
            Self::Symbol => symbol(code),
            Self::Dingbats => dingbat(code),
            Self::Wingdings => in_table(WINGDINGS),
            Self::Wingdings2 => in_table(WINGDINGS_2),
            Self::Unknown => None,
        }
    }

    /// What it draws for `character`, which is its code by itself or in Unicode's private area. One that is
    /// not known stays in that area, and so gets a warning.
    pub fn translate(self, character: char) -> char {
        match u32::from(character) {
            code @ (0x20..=0xFF | 0xF020..=0xF0FF) if !character.is_whitespace() => {
                let private = char::from_u32(0xF000 | code).unwrap_or(character);
                self.character(code as u8).unwrap_or(private)
            }
            _ => character,
        }
    }

    /// The same for only the codes in the private area.
    pub fn translate_private(self, character: char) -> char {
        if character >= '\u{F020}' {
            self.translate(character)
        } else {
            character
        }
    }

    /// `text` as it is seen in `font`.
    pub fn read(font: Option<Self>, text: &str) -> Cow<'_, str> {
        font.map_or(text.into(), |font| {
            text.chars().map(|each| font.translate(each)).collect()
        })
    }
}

fn symbol(code: u8) -> Option<char> {
    match code {
        32..=126 => SYMBOL_LOW.chars().nth(usize::from(code) - 32),
        160.. => SYMBOL_HIGH.chars().nth(usize::from(code) - 160),
        _ => None,
    }
}

/// Unicode's dingbats follow this font's order, but for shapes that it had already.
fn dingbat(code: u8) -> Option<char> {
    match code {
        b'%' => Some('☎'),
        b'*' => Some('☛'),
        b'+' => Some('☞'),
        b'H' => Some('★'),
        b'l' => Some('●'),
        b'n' => Some('■'),
        b's' => Some('▲'),
        b't' => Some('▼'),
        b'u' => Some('◆'),
        b'w' => Some('◗'),
        33..=126 => char::from_u32(0x2700 + u32::from(code) - 32),
        _ => None,
    }
}
