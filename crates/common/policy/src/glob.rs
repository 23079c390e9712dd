//! Patterns over paths: `*`, `?`, `[a-z]` and `{a,b}` within a name, and `**` across names.

use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{OsPath, ValueError};

const MAX_ALTERNATIVES: usize = 256;

/// A `hide` pattern. As in `.gitignore`, one without a slash matches that name at any depth.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Glob {
    text: String,
    alternatives: Vec<Alternative>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Alternative {
    /// The leading part, which has no wildcard.
    base: OsPath,
    names: Vec<String>,
}

impl FromStr for Glob {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        if text.starts_with('!') {
            return Err(format!(
                "{text:?}: a pattern cannot be negated; list what to hide instead"
            )
            .into());
        }
        let expanded = expand_braces(text)?;
        if expanded
            .iter()
            .any(|each| each.trim_matches('/').is_empty())
        {
            return Err("a pattern cannot be empty".into());
        }
        let alternatives = expanded
            .iter()
            .map(|text| Alternative::parse(text))
            .collect();
        Ok(Self {
            text: text.into(),
            alternatives,
        })
    }
}

impl Alternative {
    fn parse(text: &str) -> Self {
        let text = text.trim_end_matches('/');
        let mut names: Vec<&str> = text.split('/').collect();
        if names.len() == 1 && !matches!(text, "~" | "." | "..") {
            names.insert(0, "**");
        }
        let literal = names
            .iter()
            .take_while(|name| !name.contains(['*', '?', '[', '\\']))
            .count();
        let base = match names[..literal].join("/") {
            _ if names[0] == "**" => "/".into(),
            base if base.is_empty() && text.starts_with('/') => "/".into(),
            base => base,
        };
        let wild = names[literal..]
            .iter()
            .filter(|name| !matches!(**name, "" | "."));
        Self {
            base: base.into(),
            names: wild.map(|name| name.to_string()).collect(),
        }
    }

    fn matches(&self, path: &Path) -> bool {
        // Nearly every path of a large tree fails this, which needs no allocation.
        if let Some(last) = self.names.last().filter(|last| *last != "**")
            && !path
                .file_name()
                .is_some_and(|name| name_matches(last.as_bytes(), name.as_bytes()))
        {
            return false;
        }
        let Ok(rest) = path.strip_prefix(&self.base) else {
            return false;
        };
        let rest: Vec<Component> = rest.components().collect();
        let one = |pattern: &String, name: &Component| {
            name_matches(pattern.as_bytes(), name.as_os_str().as_bytes())
        };
        sequence_matches(&self.names, &rest, |pattern| pattern == "**", one)
    }
}

impl Glob {
    /// This pattern with the literal start of each alternative replaced by `resolve`'s answer.
    pub fn anchored(&self, resolve: impl Fn(&OsPath) -> PathBuf) -> Self {
        let mut anchored = self.clone();
        anchored
            .alternatives
            .iter_mut()
            .for_each(|each| each.base = resolve(&each.base).into());
        anchored
    }

    /// Whether the absolute `path` matches, once the pattern is anchored.
    pub fn matches(&self, path: &Path) -> bool {
        self.alternatives
            .iter()
            .any(|alternative| alternative.matches(path))
    }

    /// The paths that matches are at or beneath.
    pub fn bases(&self) -> impl Iterator<Item = &Path> {
        self.alternatives
            .iter()
            .map(|alternative| &*alternative.base)
    }

    /// Each alternative as its literal start and the rest, for storing an anchored pattern.
    pub fn parts(&self) -> impl Iterator<Item = (&Path, String)> {
        self.alternatives
            .iter()
            .map(|each| (&*each.base, each.names.join("/")))
    }

    /// One of [`Self::parts`], as a pattern.
    pub fn from_part(base: &Path, rest: &str) -> Self {
        let names = rest.split_terminator('/').map(String::from).collect();
        Self {
            text: base.join(rest).display().to_string(),
            alternatives: vec![Alternative {
                base: base.into(),
                names,
            }],
        }
    }

    /// Whether a match stays one when the directory that holds it is moved.
    pub fn is_by_name_alone(&self) -> bool {
        let by_name = |each: &Alternative| matches!(&each.names[..], [any, _] if any == "**");
        self.alternatives
            .iter()
            .all(|each| by_name(each) && *each.base == *Path::new("/"))
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.text)
    }
}

fn expand_braces(text: &str) -> Result<Vec<String>, ValueError> {
    let (mut pending, mut expanded) = (vec![text.to_string()], Vec::new());
    while let Some(next) = pending.pop() {
        let inner = next
            .split_once('}')
            .and_then(|(head, tail)| Some((head.rsplit_once('{')?, tail)));
        match inner {
            Some(((head, choices), tail)) => {
                pending.extend(
                    choices
                        .split(',')
                        .map(|choice| format!("{head}{}{tail}", choice.trim())),
                );
            }
            None if next.contains(['{', '}']) => {
                return Err(format!("{text:?} has an unmatched brace").into());
            }
            None => expanded.push(next),
        }
        if pending.len() + expanded.len() > MAX_ALTERNATIVES {
            return Err(format!("{text:?} has more than {MAX_ALTERNATIVES} alternatives").into());
        }
    }
    Ok(expanded)
}

/// Matches `items` against `pattern`, in which a star stands for any run of items. Only the latest
/// star is ever retried, so no pattern takes exponential time.
pub(crate) fn sequence_matches<P, T>(
    pattern: &[P],
    items: &[T],
    is_star: impl Fn(&P) -> bool,
    one: impl Fn(&P, &T) -> bool,
) -> bool {
    let step = |at: usize, item: usize| one(&pattern[at], &items[item]).then_some((1, 1));
    backtrack(pattern.len(), items.len(), |at| is_star(&pattern[at]), step)
}

/// `step` says how much of the pattern, and of the text, one match at those offsets takes.
fn backtrack(
    pattern_length: usize,
    text_length: usize,
    is_star: impl Fn(usize) -> bool,
    step: impl Fn(usize, usize) -> Option<(usize, usize)>,
) -> bool {
    let (mut at, mut item, mut retry) = (0, 0, None);
    while item < text_length {
        if at < pattern_length && is_star(at) {
            at += 1;
            retry = Some((at, item + 1));
        } else if let Some((used, taken)) = (at < pattern_length).then(|| step(at, item)).flatten()
        {
            (at, item) = (at + used, item + taken);
        } else if let Some((after_star, next)) = retry {
            (at, item, retry) = (after_star, next, Some((after_star, next + 1)));
        } else {
            return false;
        }
    }
    (at..pattern_length).all(is_star)
}

/// Matches one file name.
pub(crate) fn name_matches(pattern: &[u8], name: &[u8]) -> bool {
    let step = |at: usize, item: usize| {
        let character = 1 + name[item + 1..]
            .iter()
            .take_while(|byte| **byte & 0xc0 == 0x80)
            .count();
        match &pattern[at..] {
            [b'?', ..] => Some((1, character)),
            [b'\\', escaped, ..] => (*escaped == name[item]).then_some((2, 1)),
            [b'[', rest @ ..]
                if let Some(end) = rest.iter().skip(1).position(|byte| *byte == b']') =>
            {
                // A star is retried byte by byte, so this may be the middle of a character.
                let is_whole =
                    name[item] & 0xc0 != 0x80 || name[..item].last().is_none_or(u8::is_ascii);
                let first = String::from_utf8_lossy(&name[item..item + character])
                    .chars()
                    .next()?;
                let class: Vec<char> = String::from_utf8_lossy(&rest[..=end]).chars().collect();
                (is_whole && class_contains(&class, first)).then_some((end + 3, character))
            }
            literal => (literal[0] == name[item]).then_some((1, 1)),
        }
    };
    backtrack(pattern.len(), name.len(), |at| pattern[at] == b'*', step)
}

fn class_contains(class: &[char], character: char) -> bool {
    let (negated, mut rest) = match class {
        ['!' | '^', rest @ ..] => (true, rest),
        _ => (false, class),
    };
    loop {
        let (range, after) = match rest {
            [low, '-', high, after @ ..] => (*low..=*high, after),
            [only, after @ ..] => (*only..=*only, after),
            [] => return negated,
        };
        if range.contains(&character) {
            return !negated;
        }
        rest = after;
    }
}

/// Matches text against a pattern in which only `*` is special.
pub fn star_matches(pattern: &[u8], text: &[u8]) -> bool {
    sequence_matches(
        pattern,
        text,
        |byte| *byte == b'*',
        |left, right| left == right,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_is_of_characters_and_not_of_bytes() {
        let matches = |pattern: &str, name: &str| name_matches(pattern.as_bytes(), name.as_bytes());
        assert!(matches("[!é]", "è") && matches("[à-ü]", "é"));
        assert!(!matches("[é]", "è") && !matches("*[!é]", "é"));
    }

    #[test]
    fn an_empty_alternative_is_refused_and_an_empty_choice_is_not() {
        assert_eq!(
            "{a,}".parse::<Glob>(),
            Err("a pattern cannot be empty".into())
        );
        assert!(
            ".env{,.local}"
                .parse::<Glob>()
                .unwrap()
                .matches(Path::new("/a/.env"))
        );
    }
}
