//! The values that a request names. Most of its words name nothing.

use cofferdam_policy::flow::ValueKind;

use crate::values::{WebUrl, is_in_directory, is_mail_address, usual_form};

const QUOTES: [(char, char); 5] = [('"', '"'), ('\'', '\''), ('`', '`'), ('“', '”'), ('‘', '’')];

/// A bare name with one of these endings is a site. Many other endings of sites, such as `.sh` and
/// `.md`, are those of files too, and whoever means such a site must write `https://` or `www.`.
const WEB_ENDINGS: &str = "com org net edu gov int mil io dev ai app co info biz me tv xyz shop blog cloud \
    at au be br ca ch cn cz de dk es eu fi fr ie il it jp kr mx nl no nz pt ru se sg tw uk us za \
    test example internal localhost";

/// A shorter number turns up by chance: "June 13" does not name file 13.
const MIN_ID_LENGTH: usize = 8;

const MAX_QUOTED_BYTES: usize = 4096;
const MAX_WORDS_IN_NAME: usize = 8;

/// A value, and the kind of thing that it was named as.
#[derive(Clone, Debug)]
pub(crate) struct Named {
    text: String,
    kind: ValueKind,
}

impl Named {
    /// For a value that stands alone, as in quotes or in an intent.
    pub fn whole(text: &str) -> Self {
        let is_definite = |kind: &ValueKind| {
            matches!(kind, ValueKind::Url | ValueKind::Address | ValueKind::Path)
        };
        Self {
            text: text.into(),
            kind: shape(text).filter(is_definite).unwrap_or(ValueKind::Text),
        }
    }

    /// Whether `value` is this, where a value of the kind `wanted` belongs.
    pub fn is(&self, value: &str, wanted: Option<ValueKind>) -> bool {
        let fits = self.kind == ValueKind::Text || wanted.is_none_or(|wanted| wanted == self.kind);
        fits && self.is_spelled(value)
    }

    /// The same, for any kind.
    pub fn is_spelled(&self, value: &str) -> bool {
        let as_urls = || WebUrl::parse(value).zip(WebUrl::parse(&self.text));
        match self.kind {
            _ if value == self.text => true,
            ValueKind::Url => as_urls().is_some_and(|(value, named)| value.is(&named)),
            ValueKind::Path => value.trim_end_matches('/') == self.text.trim_end_matches('/'),
            // A channel is not the person who has its name.
            _ if [value, &self.text]
                .iter()
                .all(|text| text.starts_with(['#', '@'])) =>
            {
                false
            }
            _ => usual_form(value) == usual_form(&self.text),
        }
    }

    /// Whether this is a directory that has `path`. Nobody who writes `/` or `~/` means all that is in it.
    pub fn holds(&self, path: &str) -> bool {
        // A bare `setup.sh` with a path after it would be a URL.
        (self.kind == ValueKind::Text || (self.kind == ValueKind::Path && self.text.contains('/')))
            && self.text.contains(char::is_alphanumeric)
            && is_in_directory(path, &self.text)
    }

    pub fn is_url(&self) -> bool {
        self.kind == ValueKind::Url
    }
}

/// All that `request` names.
pub(crate) fn named_in(request: &str) -> Vec<Named> {
    let mut found: Vec<Named> = quoted(request).map(Named::whole).collect();
    for line in request.lines() {
        let (mut starts_sentence, mut long_name) = (true, Vec::new());
        for word in line.split_whitespace() {
            let bare = word.trim_start_matches(|first| "([<\"'`“‘*".contains(first));
            let ends = |last| ".,;:!?>\"'`”’*".contains(last);
            let plain = bare.trim_end_matches(|last| ends(last) || ")]".contains(last));
            let plain = ["'s", "’s"]
                .iter()
                .find_map(|ending| plain.strip_suffix(ending))
                .unwrap_or(plain);
            // A closing bracket may be the sentence's, or a part of a URL.
            for text in [bare.trim_end_matches(ends), plain] {
                found.extend(shape(text).map(|kind| Named {
                    text: text.into(),
                    kind,
                }));
            }
            let is_name = !starts_sentence && is_capitalised(plain);
            if is_name {
                long_name.push(plain);
                let names = [plain.to_owned(), long_name.join(" ")];
                found.extend(names.map(|text| Named {
                    text,
                    kind: ValueKind::Name,
                }));
            }
            if !is_name || plain != bare || long_name.len() == MAX_WORDS_IN_NAME {
                long_name.clear();
            }
            // After a bullet or a number, too.
            starts_sentence = word
                .trim_end_matches(['"', '\'', '”', '’', ')'])
                .ends_with(['.', '!', '?', ':'])
                || (starts_sentence && !word.contains(char::is_alphabetic));
        }
    }
    found
}

fn quoted(request: &str) -> impl Iterator<Item = &str> {
    let phrases = QUOTES.into_iter().flat_map(move |(open, close)| {
        let opens_word = move |(at, _): &(usize, &str)| {
            !request[..*at].ends_with(|before: char| !before.is_whitespace() && before != '(')
        };
        let starts = request.match_indices(open).filter(opens_word);
        starts.filter_map(move |(at, quote)| {
            let rest = &request[at + quote.len()..];
            Some(
                rest[..rest.floor_char_boundary(MAX_QUOTED_BYTES)]
                    .split_once(close)?
                    .0,
            )
        })
    });
    phrases.filter(|phrase| !phrase.trim().is_empty())
}

fn is_capitalised(word: &str) -> bool {
    word.starts_with(char::is_uppercase)
        && word.chars().count() > 1
        && word.chars().all(char::is_alphabetic)
}

/// What `text` is by its form alone, wherever it stands.
fn shape(text: &str) -> Option<ValueKind> {
    let digits = text.chars().filter(char::is_ascii_digit).count();
    let has_letter = text.contains(char::is_alphabetic);
    let is_word = text
        .chars()
        .all(|each| each.is_alphanumeric() || "_-".contains(each));
    let has_inner_capital = text
        .chars()
        .zip(text.chars().skip(1))
        .any(|(one, next)| one.is_lowercase() && next.is_uppercase());
    let is_signed = text
        .strip_prefix(['#', '@'])
        .is_some_and(|name| name.starts_with(char::is_alphabetic));
    if is_url(text) {
        Some(ValueKind::Url)
    } else if is_mail_address(text) || (text.starts_with('+') && digits >= 7 && !has_letter) {
        Some(ValueKind::Address)
    } else if is_path(text) {
        Some(ValueKind::Path)
    } else if is_signed {
        Some(ValueKind::Name)
    } else if !is_word {
        None
    } else if digits > 0 {
        // A date has eight digits too.
        let is_date = !has_letter && digits < text.len() && digits <= 8;
        (text.len() >= MIN_ID_LENGTH && !is_date).then_some(ValueKind::Account)
    } else {
        let is_joined = text.trim_matches(['_', '-']).contains(['_', '-']);
        (is_joined || has_inner_capital).then_some(ValueKind::Name)
    }
}

fn is_url(text: &str) -> bool {
    let is_site = |url: WebUrl| {
        let name = url.host().split(':').next().unwrap_or_default();
        let ending = name
            .rsplit_once('.')
            .filter(|(start, _)| !start.is_empty())
            .map(|(_, ending)| ending);
        name.starts_with("www.")
            || url.host().starts_with("localhost:")
            || name.parse::<std::net::Ipv4Addr>().is_ok()
            || WEB_ENDINGS
                .split_whitespace()
                .any(|known| Some(known) == ending)
    };
    text.contains("://") || WebUrl::parse(text).is_some_and(is_site)
}

fn is_path(text: &str) -> bool {
    let is_file_name = text.rsplit_once('.').is_some_and(|(_, ending)| {
        ending.starts_with(char::is_alphabetic) && ending.chars().all(char::is_alphanumeric)
    });
    let has_directory = text.contains('/')
        && text.contains(char::is_alphabetic)
        && !text.eq_ignore_ascii_case("and/or");
    // Or "e.g" would be one.
    text.len() > 3 && (is_file_name || has_directory)
}
