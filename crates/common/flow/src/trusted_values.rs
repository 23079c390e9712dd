//! The values that an untrusted agent may use as destinations, because it did not make them up.

use std::collections::HashSet;

/// At least this many of the latest trusted values are remembered.
const MAX_FIELDS: usize = 10_000;

const QUOTES: [(char, char); 5] = [('"', '"'), ('\'', '\''), ('`', '`'), ('“', '”'), ('‘', '’')];

/// Who named a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NamedBy {
    Nobody,
    /// It was a trusted field of a result, though an attacker may have picked it from among others.
    Field,
    User,
}

/// The whole values in the user's request, and in trusted fields.
#[derive(Clone, Debug, Default)]
pub struct TrustedValues {
    user: HashSet<String>,
    /// The newer values, and the older.
    fields: [HashSet<String>; 2],
}

impl TrustedValues {
    /// Takes each word of `request` as a value, and each quoted phrase.
    pub fn new(request: &str) -> Self {
        let mut values = Vec::new();
        for word in request.split_whitespace() {
            let bare = word.trim_start_matches(|first| "([<\"'`“‘".contains(first));
            let ends = |last| ".,;:!?>\"'`”’".contains(last);
            // A closing bracket may be the sentence's, or a part of a URL.
            values.extend([
                bare.trim_end_matches(ends),
                bare.trim_end_matches(|last| ends(last) || ")]".contains(last)),
            ]);
        }
        for (open, close) in QUOTES {
            let opens_word = |(at, _): &(usize, &str)| {
                !request[..*at].ends_with(|before: char| !before.is_whitespace() && before != '(')
            };
            let starts = request
                .match_indices(open)
                .filter(opens_word)
                .map(|(at, quote)| at + quote.len());
            values.extend(starts.filter_map(|start| Some(request[start..].split_once(close)?.0)));
        }
        Self {
            user: values
                .into_iter()
                .filter(|value| !is_short_id(value))
                .map(plain)
                .map(String::from)
                .collect(),
            ..Self::default()
        }
    }

    /// Adds the values in a request that was written by an agent which is still trusted.
    pub fn add_request(&mut self, request: &str) {
        self.user.extend(Self::new(request).user);
    }

    /// Remembers the value of a trusted field.
    pub fn add_field(&mut self, value: &str) {
        if self.fields[0].len() >= MAX_FIELDS {
            self.fields[1] = std::mem::take(&mut self.fields[0]);
        }
        self.fields[0].insert(plain(value).into());
    }

    pub(super) fn of(&self, value: &str) -> NamedBy {
        // People leave out the scheme of a URL, but a name that they gave with one keeps it.
        let unschemed = ["https://", "http://"]
            .iter()
            .find_map(|scheme| value.strip_prefix(scheme));
        let unschemed = unschemed.filter(|rest| {
            rest.split('/')
                .next()
                .is_some_and(|host| host.contains(['.', ':']) && !host.contains('@'))
        });
        let is_in = |values: &HashSet<String>| {
            [Some(value), unschemed]
                .into_iter()
                .flatten()
                .any(|value| values.contains(plain(value)))
        };
        if is_in(&self.user) {
            NamedBy::User
        } else if self.fields.iter().any(is_in) {
            NamedBy::Field
        } else {
            NamedBy::Nobody
        }
    }
}

/// A site's front page is the same with or without its slash.
fn plain(value: &str) -> &str {
    let is_site = |rest: &&str| {
        rest.contains('.') && !rest.rsplit("://").next().unwrap_or_default().contains('/')
    };
    value.strip_suffix('/').filter(is_site).unwrap_or(value)
}

/// Such a value turns up in a request by chance: "June 13" does not name file 13.
fn is_short_id(value: &str) -> bool {
    let length = value.chars().count();
    length < 4
        || (length < 8
            && value.contains(|each: char| each.is_numeric())
            && !value.contains(|each| "@/".contains(each))
            && !is_file_name(value))
}

fn is_file_name(value: &str) -> bool {
    value
        .rsplit_once('.')
        .is_some_and(|(_, ending)| ending.starts_with(char::is_alphabetic))
}
