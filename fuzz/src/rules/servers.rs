//! The ways in which servers read a path.

use crate::globs::fits;

type Segments = Vec<Vec<u8>>;

#[derive(Clone, Copy, Debug)]
pub struct Server {
    /// Each proxy on the way may decode it once more.
    decodings: u8,
    splits_at_backslash: bool,
    drops_parameters: bool,
    /// As Tomcat does, before it decodes.
    drops_parameters_first: bool,
    ignores_case: bool,
}

pub fn all() -> impl Iterator<Item = Server> {
    (0..64).map(|bits: u8| Server {
        decodings: bits >> 4,
        drops_parameters_first: bits & 8 != 0,
        splits_at_backslash: bits & 1 != 0,
        drops_parameters: bits & 2 != 0,
        ignores_case: bits & 4 != 0,
    })
}

impl Server {
    /// Where `path` leads.
    pub fn resolve(self, path: &str) -> Segments {
        let bare = path.split('/').filter_map(|each| {
            each.split(|next| self.drops_parameters_first && next == ';')
                .next()
        });
        let path = bare.collect::<Vec<_>>().join("/");
        let mut bytes = (0..self.decodings).fold(path.into(), |bytes: Vec<u8>, _| decode(&bytes));
        if self.ignores_case {
            bytes.make_ascii_lowercase();
        }
        let mut reached = Segments::new();
        for segment in
            bytes.split(|byte| *byte == b'/' || (self.splits_at_backslash && *byte == b'\\'))
        {
            match segment
                .split(|byte| self.drops_parameters && *byte == b';')
                .next()
                .unwrap()
            {
                b"" | b"." => {}
                b".." => drop(reached.pop()),
                name => reached.push(name.into()),
            }
        }
        reached
    }

    /// Where the plain segments that `pattern` starts with lead. A server that decodes nothing keeps
    /// each spelling apart, so it promises no root.
    pub fn root(self, pattern: &str) -> Segments {
        let plain = pattern
            .split('/')
            .take_while(|segment| self.decodings > 0 && !segment.contains('*'));
        self.resolve(&plain.collect::<Vec<_>>().join("/"))
    }

    /// Whether `reached` is a place that the author of `pattern` meant.
    pub fn fits(self, pattern: &str, reached: &Segments) -> bool {
        segments_fit(
            pattern.split('/').filter(|segment| !segment.is_empty()),
            reached,
        )
    }
}

/// As RFC 3986 reads both: split, and then decoded once.
pub fn strictly_fits(pattern: &str, path: &str) -> bool {
    segments_fit(
        pattern.split('/'),
        &path
            .split('/')
            .map(|segment| decode(segment.as_bytes()))
            .collect(),
    )
}

/// Only a star that is written as one is a wildcard.
fn segments_fit<'a>(pattern: impl Iterator<Item = &'a str>, path: &Segments) -> bool {
    let one = |pattern: &str, segment: &Vec<u8>| {
        let literal = |part: &str| decode(part.as_bytes()).into_iter().map(Some);
        let steps = pattern
            .split('*')
            .flat_map(|part| [None].into_iter().chain(literal(part)))
            .skip(1);
        fits(
            steps.map(|step| step.map(|byte| move |next: &u8| *next == byte)),
            segment,
        )
    };
    fits(
        pattern.map(|step| (step != "**").then_some(move |segment: &Vec<u8>| one(step, segment))),
        path,
    )
}

fn decode(bytes: &[u8]) -> Vec<u8> {
    let mut parts = bytes.split(|byte| *byte == b'%');
    let mut decoded = parts.next().unwrap().to_vec();
    for part in parts {
        match part
            .split_at_checked(2)
            .filter(|(digits, _)| digits.iter().all(u8::is_ascii_hexdigit))
        {
            Some((digits, rest)) => {
                decoded.push(u8::from_str_radix(str::from_utf8(digits).unwrap(), 16).unwrap());
                decoded.extend(rest);
            }
            None => decoded.extend(b"%".iter().chain(part)),
        }
    }
    decoded
}
