//! Rewrites an RTF so that anydoc reads its scripts, symbols and boxes rightly, and shows no hidden or deleted text.

use std::collections::{HashMap, HashSet};
use std::io::Write;

use cofferdam_parser_common::{Omissions, SymbolFont, check_box};
use cofferdam_parser_sdk::markdown::Script;

use crate::marks;

/// A box whose `ffres` is this has its default state.
const UNSET: i32 = 25;

enum Token<'a> {
    Open,
    Close,
    Word(&'a [u8], Option<i32>),
    /// Written as itself, or as `\'hh`.
    Byte(u8),
    /// A control symbol, a line's end or binary data.
    Other,
}

/// What the bytes of a group are.
#[derive(Clone, Copy, Default, PartialEq)]
enum Content {
    #[default]
    Text,
    Fonts,
    Styles,
    Instruction,
    Other,
}

#[derive(Clone, Copy, Default)]
struct Group {
    content: Content,
    script: Option<Script>,
    font: Option<i32>,
    is_hidden: bool,
    is_deleted: bool,
    /// It is a note or a formula within hidden or deleted text, whatever it says of itself.
    is_dropped: bool,
    style: Option<i32>,
    /// How many bytes follow each `\u`, for readers that lack Unicode.
    substitutes: Option<i32>,
}

#[derive(Default)]
struct Rewriter {
    out: Vec<u8>,
    group: Group,
    outer: Vec<Group>,
    font_names: HashMap<i32, Vec<u8>>,
    symbol_fonts: HashMap<i32, SymbolFont>,
    hidden_styles: HashSet<i32>,
    /// Of the field that has begun last.
    instruction: Vec<u8>,
    is_ticked: Option<bool>,
    is_ticked_by_default: Option<bool>,
    /// How many of the next bytes stand for the last `\u`.
    to_skip: i32,
    is_in_script: bool,
}

pub fn rewrite(mut rtf: &[u8], omissions: &mut Omissions) -> Vec<u8> {
    let mut rewriter = Rewriter::default();
    while let Some((token, length)) = next_token(rtf) {
        let source;
        (source, rtf) = rtf.split_at(length.min(rtf.len()));
        rewriter.take(token, source, omissions);
    }
    rewriter.out
}

/// With its length.
fn next_token(rtf: &[u8]) -> Option<(Token<'_>, usize)> {
    let count = |from: usize, is_wanted: fn(&u8) -> bool| {
        rtf[from..]
            .iter()
            .take_while(|byte| is_wanted(byte))
            .count()
    };
    Some(match rtf {
        [] => return None,
        [b'{', ..] => (Token::Open, 1),
        [b'}', ..] => (Token::Close, 1),
        [b'\r' | b'\n', ..] => (Token::Other, 1),
        [b'\\', b'\'', high, low, ..] => {
            let digits = char::from(*high)
                .to_digit(16)
                .zip(char::from(*low).to_digit(16));
            (
                digits.map_or(Token::Other, |(high, low)| {
                    Token::Byte((high * 16 + low) as u8)
                }),
                4,
            )
        }
        [b'\\', byte @ (b'\\' | b'{' | b'}'), ..] => (Token::Byte(*byte), 2),
        [b'\\', b'_', ..] => (Token::Byte(b'-'), 2),
        [b'\\', letter, ..] if letter.is_ascii_alphabetic() => {
            let name_end = 1 + count(1, u8::is_ascii_alphabetic);
            let digits_start = name_end
                + usize::from(
                    rtf.get(name_end) == Some(&b'-') && count(name_end + 1, u8::is_ascii_digit) > 0,
                );
            let end = digits_start + count(digits_start, u8::is_ascii_digit);
            let number = str::from_utf8(&rtf[name_end..end])
                .ok()
                .and_then(|number| number.parse().ok());
            let length = end + usize::from(rtf.get(end) == Some(&b' '));
            match (&rtf[1..name_end], number) {
                (b"bin", Some(bytes @ 0..)) => {
                    (Token::Other, length.saturating_add(bytes as usize))
                }
                (name, number) => (Token::Word(name, number), length),
            }
        }
        [b'\\', ..] => (Token::Other, 2),
        [byte, ..] => (Token::Byte(*byte), 1),
    })
}

impl Rewriter {
    fn take(&mut self, token: Token, source: &[u8], omissions: &mut Omissions) {
        match (token, self.group.content) {
            (Token::Byte(_) | Token::Word(b"u", _), _) if self.group.is_dropped => return,
            (Token::Byte(_), Content::Text) if self.to_skip > 0 => {
                self.to_skip -= 1;
                return;
            }
            (Token::Byte(byte), Content::Text) => return self.text(Some(source), byte.into()),
            (Token::Word(b"u", Some(unit)), Content::Text) => {
                self.to_skip = self.group.substitutes.unwrap_or(1);
                return self.text(None, unit as u16);
            }
            (Token::Byte(b';'), Content::Fonts) => self.finish_font(),
            (Token::Byte(byte), Content::Fonts) => self
                .font_names
                .entry(self.group.font.unwrap_or(0))
                .or_default()
                .push(byte),
            (Token::Byte(byte), Content::Instruction) => self.instruction.push(byte),
            (Token::Byte(_) | Token::Other, _) => {}
            (Token::Open, _) => {
                self.end_script();
                self.outer.push(self.group);
            }
            (Token::Close, _) => {
                self.end_script();
                let ended =
                    std::mem::replace(&mut self.group, self.outer.pop().unwrap_or_default());
                if ended.content == Content::Instruction && self.group.content == Content::Text {
                    self.out.extend(source);
                    return self.write_field(omissions);
                }
            }
            // A dash in an exponent, or in deleted text, is a part of that.
            (Token::Word(b"endash", _), Content::Text) => return self.text(None, '–' as u16),
            (Token::Word(name, number), _) => {
                self.end_script();
                self.apply(name, number, omissions);
            }
        }
        self.out.extend(source);
    }

    fn apply(&mut self, word: &[u8], number: Option<i32>, omissions: &mut Omissions) {
        let (group, is_on) = (&mut self.group, number != Some(0));
        let begins_own_text = matches!(
            word,
            b"footnote" | b"mmath" | b"listtext" | b"pntext" | b"shptxt"
        );
        group.is_dropped |= begins_own_text && (group.is_hidden || group.is_deleted);
        match word {
            b"super" | b"up" => group.script = is_on.then_some(Script::Super),
            b"sub" | b"dn" => group.script = is_on.then_some(Script::Sub),
            b"nosupersub" => group.script = None,
            b"plain" => {
                *group = Group {
                    content: group.content,
                    substitutes: group.substitutes,
                    is_dropped: group.is_dropped,
                    ..Group::default()
                }
            }
            b"f" => group.font = number,
            b"uc" => group.substitutes = number,
            b"s" | b"cs" if group.content == Content::Styles => group.style = number,
            b"s" | b"cs" if number.is_some_and(|style| self.hidden_styles.contains(&style)) => {
                group.is_hidden = true;
                omissions.add("hidden text");
            }
            b"v" if group.content == Content::Styles => {
                self.hidden_styles.extend(group.style.filter(|_| is_on))
            }
            b"v" => group.is_hidden = is_on,
            b"stylesheet" => group.content = Content::Styles,
            b"deleted" => group.is_deleted = is_on,
            b"fonttbl" => group.content = Content::Fonts,
            b"fldinst" => {
                (group.content, self.instruction) = (Content::Instruction, Vec::new());
                (self.is_ticked, self.is_ticked_by_default) = (None, None);
            }
            b"ffres" => {
                self.is_ticked = number
                    .filter(|state| *state != UNSET)
                    .map(|state| state == 1)
            }
            b"ffdefres" => self.is_ticked_by_default = Some(is_on),
            b"listtable" | b"listoverridetable" | b"info" | b"pict" | b"objdata" | b"panose"
            | b"falt" | b"listtext" | b"pntext" | b"mmath" => group.content = Content::Other,
            _ => {}
        }
        match word {
            b"v" if is_on && group.content == Content::Text => omissions.add("hidden text"),
            b"deleted" if is_on => omissions.add("tracked deletion"),
            b"annotation" => omissions.add("comment"),
            b"header" | b"headerl" | b"headerr" | b"headerf" => omissions.add("header"),
            b"footer" | b"footerl" | b"footerr" | b"footerf" => omissions.add("footer"),
            b"objdata" => omissions.add("embedded object"),
            _ => {}
        }
    }

    fn finish_font(&mut self) {
        let number = self.group.font.unwrap_or(0);
        let name = self.font_names.remove(&number).unwrap_or_default();
        self.symbol_fonts
            .extend(SymbolFont::named(&String::from_utf8_lossy(&name)).map(|font| (number, font)));
    }

    /// `unit` is one of UTF-16, or else a byte in the font's encoding, whose source is given.
    fn text(&mut self, source: Option<&[u8]>, unit: u16) {
        if self.group.is_hidden || self.group.is_deleted {
            return;
        }
        if let Some(script) = self.group.script.filter(|_| !self.is_in_script) {
            self.write(marks::beginning(script));
            self.is_in_script = true;
        }
        let font = self
            .group
            .font
            .and_then(|number| self.symbol_fonts.get(&number));
        match (font.zip(char::from_u32(unit.into())), source) {
            (Some((font, code)), Some(_)) => self.write(font.translate(code)),
            (Some((font, code)), None) => self.write(font.translate_private(code)),
            (None, Some(source)) => self.out.extend(source),
            (None, None) => self.write_unit(unit),
        }
    }

    fn end_script(&mut self) {
        self.to_skip = 0;
        if std::mem::take(&mut self.is_in_script) {
            self.write(marks::END);
        }
    }

    /// Word writes a symbol, and a box, as a field with no result.
    fn write_field(&mut self, omissions: &mut Omissions) {
        let instruction = String::from_utf8_lossy(&self.instruction).into_owned();
        let mut words = instruction.split_whitespace();
        let shown = match words.next() {
            Some(kind) if kind.starts_with("FORMCHECKBOX") => {
                match self.is_ticked.or(self.is_ticked_by_default) {
                    Some(is_ticked) => format!(" {} ", check_box(is_ticked)),
                    // LibreOffice saves no state, and an empty box would be a wrong answer.
                    None => return omissions.add("form field"),
                }
            }
            Some("SYMBOL") => {
                let code = words
                    .next()
                    .and_then(|code| code.parse().ok())
                    .and_then(char::from_u32);
                let font = instruction.split('"').nth(1).and_then(SymbolFont::named);
                SymbolFont::read(font, &String::from_iter(code)).into_owned()
            }
            _ => return,
        };
        self.out.extend(b"{\\fldrslt ");
        shown.encode_utf16().for_each(|unit| self.text(None, unit));
        self.end_script();
        self.out.push(b'}');
    }

    fn write(&mut self, character: char) {
        character
            .encode_utf16(&mut [0; 2])
            .iter()
            .for_each(|unit| self.write_unit(*unit));
    }

    /// With no bytes to stand for it.
    fn write_unit(&mut self, unit: u16) {
        // Writing to memory cannot fail.
        _ = write!(self.out, "\\uc0\\u{} ", unit as i16);
    }
}
