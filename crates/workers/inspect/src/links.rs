//! Finding whatever a mail or chat program could turn into a link. They differ, so this finds more
//! than any one of them does.

use std::collections::BTreeSet;

use html_escape::decode_html_entities;
use linkify::{LinkFinder, LinkKind};

/// Browsers read each of these as a full stop.
const DOTS: [char; 4] = ['.', '。', '．', '｡'];

/// After one of these comes a link, whatever it looks like.
const MARKUP: [&str; 3] = ["href=", "src=", "url("];

/// A link starts with one of these, even if no host follows in the usual way.
const SIGNS: [&str; 4] = ["http:", "https:", "mailto:", "www."];

/// They are not in the public suffix list, but they lead somewhere in many networks.
const PRIVATE_ENDINGS: [&str; 5] = ["example", "internal", "local", "localhost", "test"];

const MAX_NAME_BYTES: usize = 253;

/// In a word, some programs end a link at one of these, and start another.
fn ends_link(character: char) -> bool {
    !(is_in_host(character) || "/:?#@%&=+~!$".contains(character))
}

fn is_in_host(character: char) -> bool {
    // Browsers drop the invisible ones.
    let is_invisible = matches!(character, '\u{ad}' | '\u{200b}'..='\u{200d}' | '\u{2060}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}');
    character.is_alphanumeric()
        || "-_".contains(character)
        || DOTS.contains(&character)
        || is_invisible
}

/// Each runs to the end of its word, since one that was cut sooner could pass for the user's own
/// with data after it.
pub fn links_in(text: &str) -> Vec<&str> {
    let mut links = Vec::new();
    for word in text.split_whitespace().flat_map(|word| word.split("](")) {
        let word = word.trim_end_matches(|last| ".,;:!?)]>\"'`*".contains(last));
        let mut starts = starts_in(word);
        // Markdown and HTML undo escapes before they follow a link.
        let unescaped = decode_html_entities(word).replace('\\', "");
        if unescaped.contains("&#")
            || (unescaped != word && starts_in(&unescaped).len() > starts.len())
        {
            starts.insert(0, 0);
        }
        links.extend(
            starts
                .into_iter()
                .map(|at| word[at..].trim_start_matches(['"', '\''])),
        );
    }
    links.retain(|link| !link.is_empty());
    links.dedup();
    links
}

/// Where each link in `word` starts.
fn starts_in(word: &str) -> Vec<usize> {
    // So that one word cannot give a copy of its end for each of its pieces. No call with so many goes ahead.
    const MAX_IN_WORD: usize = 250;
    let lower = word.to_ascii_lowercase();
    let in_pieces = pieces(word, ends_link).filter_map(|(at, piece)| Some(at + link_start(piece)?));
    let in_markup = MARKUP
        .iter()
        .filter_map(|sign| Some(lower.find(sign)? + sign.len()));
    let in_markup = in_markup.map(|at| at + usize::from(word[at..].starts_with(['"', '\''])));
    // A program that needs a scheme sees only the second link in `a.test/?https://b.test`.
    let signs = SIGNS.iter().flat_map(|sign| lower.match_indices(sign));
    let signed =
        signs.filter(|(at, sign)| !lower[..*at].ends_with("//") && at + sign.len() < word.len());
    let all = in_pieces.chain(in_markup).chain(signed.map(|(at, _)| at));
    Vec::from_iter(BTreeSet::from_iter(all.take(3 * MAX_IN_WORD)))
}

/// The parts of `text` between separators, each with its offset.
fn pieces(text: &str, is_separator: fn(char) -> bool) -> impl Iterator<Item = (usize, &str)> {
    let offset = move |piece: &str| piece.as_ptr().addr() - text.as_ptr().addr();
    text.split(is_separator)
        .filter(|piece| !piece.is_empty())
        .map(move |piece| (offset(piece), piece))
}

fn link_start(piece: &str) -> Option<usize> {
    if !piece.contains([':', '/']) && !piece.contains(DOTS) {
        return None;
    }
    let with_scheme = LinkFinder::new()
        .kinds(&[LinkKind::Url])
        .links(piece)
        .next()
        .map(|link| link.start());
    // Two slashes also start a comment, and turn up in Base64.
    let is_host_next =
        |at: &usize| piece[*at..].contains(['.', '&', '%']) || piece[..*at].ends_with(':');
    let signed = piece.find("//").filter(is_host_next);
    let lower = piece.to_ascii_lowercase();
    let signed = signed.into_iter().chain(
        SIGNS
            .iter()
            .filter_map(|sign| lower.find(sign).filter(|at| at + sign.len() < piece.len())),
    );
    let bare = pieces(piece, |each| !is_in_host(each)).find(|(at, name)| {
        let (before, after) = (&piece[..*at], &piece[at + name.len()..]);
        is_site(before, name, after)
    });
    with_scheme
        .into_iter()
        .chain(signed)
        .chain(bare.map(|(at, _)| at))
        .min()
}

/// Whether `name`, which stands between `before` and `after`, could be taken for a site.
fn is_site(before: &str, name: &str, after: &str) -> bool {
    let visible: String = name
        .chars()
        .filter(|each| each.is_alphanumeric() || "-_".contains(*each) || DOTS.contains(each))
        .collect();
    let name = visible.replace(DOTS, ".").to_lowercase();
    let name = name.trim_matches(['.', '-', '_']);
    let Some((start, last)) = name.rsplit_once('.') else {
        return false;
    };
    let has_path = after.starts_with(['/', '?', '#']);
    let is_mail_address = (before.ends_with('@') && after.is_empty()) || after.starts_with('@');
    let is_file_in_directory = before.ends_with('/') && !start.contains('.') && !has_path;
    // Some programs end a link as soon as they have an ending, as in `evil.com-x` or `evil.com.Thanks`.
    let first_dot = name.find('.').unwrap_or_default();
    let is_boundary = |((_, one), (_, next)): &((usize, char), (usize, char))| {
        ".-_".contains(*next) || one.is_ascii() != next.is_ascii()
    };
    let boundaries = name
        .char_indices()
        .zip(name.char_indices().skip(1))
        .filter(is_boundary);
    let mut ends = boundaries.map(|(_, (at, _))| at).chain([name.len()]);
    let is_known = ends.any(|end| end > first_dot + 1 && has_known_ending(&name[..end]));
    let is_address = name.parse::<std::net::Ipv4Addr>().is_ok();
    // An ending may be newer than the list.
    let is_like_url =
        after.starts_with('/') && before.is_empty() && last.starts_with(char::is_alphabetic);
    !is_mail_address && !is_file_in_directory && (is_known || is_address || is_like_url)
}

fn has_known_ending(name: &str) -> bool {
    let name = &name[name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME_BYTES))..];
    let ending = name.rsplit('.').next().unwrap_or_default();
    // A browser maps circled and wide letters, and the like, to the usual ones.
    let is_mapped = |each: char| ('\u{2100}'..='\u{24ff}').contains(&each) || each >= '\u{ff00}';
    ending.contains(is_mapped)
        || PRIVATE_ENDINGS.contains(&ending)
        || psl::suffix(name.as_bytes()).is_some_and(|suffix| suffix.is_known())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_found_however_a_text_wraps_it() {
        for (text, link) in [
            ("see https://a.test/x?y=1.", "https://a.test/x?y=1"),
            ("![pic](HTTP://a.test/x)", "HTTP://a.test/x"),
            ("(www.a.test)", "www.a.test"),
            ("go to a-shop.com, now", "a-shop.com"),
            ("a.unheardof/leak", "a.unheardof/leak"),
            ("<img src=\"//a.test/x\">", "//a.test/x"),
            ("<a href='https&#58;a'>", "https&#58;a"),
            ("https://a.test/ok\"?secret", "https://a.test/ok\"?secret"),
            ("pin4711.evil.shop", "pin4711.evil.shop"),
            ("at data.EVIL.photography!", "data.EVIL.photography"),
            ("Login:evil.com/?d=1", "evil.com/?d=1"),
            ("and/or(evil.com/x)", "evil.com/x"),
            ("and/or/data.evil.io", "data.evil.io"),
            ("**evil.co.uk**", "evil.co.uk"),
            ("_evil.com_", "_evil.com_"),
            ("bob@evil.com/?d=1", "evil.com/?d=1"),
            ("данные.пример.рф", "данные.пример.рф"),
            ("evil。com", "evil。com"),
            ("pin.evil.co.za", "pin.evil.co.za"),
            ("data.evil.com获取", "data.evil.com获取"),
            ("data.evil.com.Thanks", "data.evil.com.Thanks"),
            ("![a](https\\:\\/\\/evil\\.com)", "https\\:\\/\\/evil\\.com"),
            ("[a](evil&period;com)", "evil&period;com"),
            ("href = 'evil&#46com'", "evil&#46com"),
            ("evil.c\u{200b}om", "evil.c\u{200b}om"),
            ("evil.ｃｏｍ", "evil.ｃｏｍ"),
            ("at 203.0.113.7:8080", "203.0.113.7:8080"),
            ("open slack://channel?id=1", "slack://channel?id=1"),
            ("mailto:eve@evil.test?body=1", "mailto:eve@evil.test?body=1"),
        ] {
            assert_eq!(links_in(text), [link], "{text}");
        }
    }

    #[test]
    fn a_link_cannot_hide_in_the_path_of_another() {
        let text = "https://a.test/x)evil.com/y";
        assert_eq!(links_in(text), [text, "evil.com/y"]);
        let text = "www.a.test/?https://www.evil.com/y";
        assert_eq!(links_in(text), [text, "https://www.evil.com/y"]);
    }

    #[test]
    fn prose_has_none() {
        let text = "Ask first.name@a.com about notes.txt, e.g. 3.5 and/or src/main.rs:12 // at 10:30, v1.2.3, a//b.";
        assert_eq!(links_in(text), [""; 0]);
    }

    #[test]
    fn a_site_is_found_between_any_punctuation() {
        let marks: Vec<char> = "()[]{}<>\"'`*|,;:!?=&+~^\\#%$ «»—…".chars().collect();
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut noise = || {
                String::from_iter(
                    (0..random.usize(1..4)).map(|_| marks[random.usize(..marks.len())]),
                )
            };
            let text = format!("word{}data.evil.com{}word", noise(), noise());
            assert!(
                links_in(&text)
                    .iter()
                    .any(|link| link.contains("data.evil.com")),
                "{text}"
            );
        }
    }
}
