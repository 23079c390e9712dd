//! Reads CSS, keeping only what bears on whether text can be seen, and how it reads.

use cssparser::{Delimiter, ParseError, Parser, Token};

const PROPERTIES: &[&str] = &[
    "animation",
    "animation-name",
    "background",
    "background-clip",
    "background-color",
    "background-image",
    "clip",
    "clip-path",
    "color",
    "content",
    "content-visibility",
    "display",
    "float",
    "font",
    "font-family",
    "font-size",
    "height",
    "left",
    "margin-left",
    "margin-right",
    "max-height",
    "max-width",
    "opacity",
    "overflow",
    "padding-bottom",
    "padding-left",
    "padding-right",
    "padding-top",
    "position",
    "right",
    "text-decoration",
    "text-decoration-line",
    "text-indent",
    "top",
    "transform",
    "transition",
    "vertical-align",
    "visibility",
    "width",
];
const MAX_NESTED_AT_RULES: usize = 8;

#[derive(Clone)]
pub struct Declaration {
    pub property: &'static str,
    /// In lower case, without comments.
    pub value: String,
    pub important: bool,
}

/// The contents of a `style` attribute.
pub fn declarations(css: &str) -> Vec<Declaration> {
    read_declarations(&mut Parser::new(css), 0)
}

/// Calls `visit` with the selectors and declarations of each rule that a wide screen would use.
pub fn rules(css: &str, visit: &mut impl FnMut(&str, Vec<Declaration>)) {
    read_rules(&mut Parser::new(css), 0, visit);
}

/// Whether a media query holds on a desktop's screen. Upper bounds are taken to be for phones.
pub fn applies_on_screen(queries: &str) -> bool {
    queries.to_ascii_lowercase().split(',').any(|query| {
        let is_other = |word| query.contains(word);
        ![
            "print", "speech", "max-", "<", "prefers-", "portrait", "not ",
        ]
        .into_iter()
        .any(is_other)
    })
}

fn read_rules(input: &mut Parser, depth: usize, visit: &mut impl FnMut(&str, Vec<Declaration>)) {
    let mut start = input.position();
    loop {
        let end = input.position();
        match input.next_including_whitespace_and_comments() {
            Err(_) => return,
            Ok(Token::Semicolon | Token::CDO | Token::CDC) => start = input.position(),
            Ok(Token::Comment(_) | Token::WhiteSpace(_)) if start == end => {
                start = input.position()
            }
            Ok(Token::CurlyBracketBlock) => {
                let prelude = input.slice(start..end);
                let _ = input.parse_nested_block(|block| {
                    if !prelude.starts_with('@') {
                        visit(prelude, read_declarations(block, depth));
                    } else if depth < MAX_NESTED_AT_RULES && is_active_group(prelude) {
                        read_rules(block, depth + 1, visit);
                    }
                    Ok::<_, ParseError<()>>(())
                });
                start = input.position();
            }
            Ok(Token::Function(_) | Token::ParenthesisBlock | Token::SquareBracketBlock) => {
                skip_block(input);
            }
            Ok(_) => {}
        }
    }
}

/// Moves past the block that the last token opened, so that positions lie after it.
pub fn skip_block(input: &mut Parser) {
    let _ = input.parse_nested_block(|_| Ok::<_, ParseError<()>>(()));
}

fn is_active_group(prelude: &str) -> bool {
    prelude.starts_with("@layer")
        || prelude
            .strip_prefix("@media")
            .is_some_and(applies_on_screen)
}

fn read_declarations(input: &mut Parser, depth: usize) -> Vec<Declaration> {
    let mut declarations = Vec::new();
    while !input.is_exhausted() {
        match input.try_parse(nested_at_rule) {
            Ok(prelude) if depth < MAX_NESTED_AT_RULES && is_active_group(prelude) => {
                let nested = input.parse_nested_block(|block| {
                    Ok::<_, ParseError<()>>(read_declarations(block, depth + 1))
                });
                declarations.extend(nested.into_iter().flatten());
            }
            Ok(_) => skip_block(input),
            Err(()) => {
                declarations.extend(input.parse_until_after(Delimiter::Semicolon, read_declaration))
            }
        }
    }
    declarations
}

/// Reads up to the block of an at-rule that stands among declarations, and returns its prelude.
fn nested_at_rule<'a>(input: &mut Parser<'a>) -> Result<&'a str, ()> {
    input.skip_whitespace();
    let start = input.position();
    let Ok(Token::AtKeyword(_)) = input.next() else {
        return Err(());
    };
    loop {
        let end = input.position();
        match input.next() {
            Ok(Token::CurlyBracketBlock) => return Ok(input.slice(start..end)),
            Ok(Token::ParenthesisBlock) => skip_block(input),
            Ok(Token::Semicolon) | Err(_) => return Err(()),
            Ok(_) => {}
        }
    }
}

fn read_declaration(input: &mut Parser) -> Result<Declaration, ParseError<()>> {
    let name = input.expect_ident()?.to_ascii_lowercase();
    let name = name.trim_start_matches("-webkit-");
    let property = PROPERTIES
        .iter()
        .find(|&&known| known == name)
        .ok_or(ParseError::custom(()))?;
    input.expect_colon()?;
    let mut declaration = Declaration {
        property,
        value: String::new(),
        important: false,
    };
    loop {
        input.skip_whitespace();
        let start = input.position();
        match input.next().cloned() {
            Err(_) => break,
            Ok(Token::Delim('!')) => declaration.important = true,
            Ok(_) if declaration.important => {}
            // Escapes are resolved in an identifier, so `n\6f ne` is `none`.
            Ok(Token::Ident(word)) => declaration.value.push_str(&word),
            Ok(Token::Function(_)) => {
                skip_block(input);
                declaration.value.push_str(input.slice_from(start));
            }
            Ok(_) => declaration.value.push_str(input.slice_from(start)),
        }
        declaration.value.push(' ');
    }
    declaration.value = declaration.value.trim_end().to_ascii_lowercase();
    Ok(declaration)
}
