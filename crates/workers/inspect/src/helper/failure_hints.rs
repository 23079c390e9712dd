//! Guessing, from a failed command's last words, what it was refused. The supervisor checks each
//! guess against the policy before it says anything.

use cofferdam_policy::Access;
use cofferdam_protocol::helper::FailureHint;

const MAX_HINTS: usize = 64;

const NOT_READ: &[&str] = &[
    "no such file",
    "not found",
    "permission denied",
    "enoent",
    "eacces",
    "can't open",
    "cannot open",
    "cannot find",
    "does not exist",
    "can't cd",
];
const NOT_WRITTEN: &[&str] = &[
    "read-only file",
    "readonly database",
    "erofs",
    "cannot create",
    "cannot touch",
    "could not write",
    "could not lock",
    "unable to create",
];

const BUSY: &[&str] = &["resource busy", "ebusy"];

const OTHERS: &[(FailureHint, &[&str])] = &[
    (FailureHint::CrossDevice, &["cross-device"]),
    (FailureHint::SystemCall, &["bad system call", "sigsys"]),
    (
        FailureHint::Network,
        &[
            "network is unreachable",
            "enetunreach",
            "couldn't connect",
            "connection refused",
            "econnrefused",
        ],
    ),
    (
        FailureHint::Namespaces,
        &[
            "namespace",
            "unshare",
            "no usable sandbox",
            "suid sandbox",
            "bwrap:",
        ],
    ),
    (
        FailureHint::Processes,
        &[
            "cannot fork",
            "can't fork",
            "temporarily unavailable",
            "eagain",
            "can't start new thread",
            "fork: ",
        ],
    ),
];

pub fn find(output: &str) -> Vec<FailureHint> {
    let mut failure_hints = Vec::new();
    let lines: Vec<String> = output.lines().map(without_colours).collect();
    for (index, line) in lines.iter().enumerate().rev() {
        let lowered = line.to_ascii_lowercase();
        let has = |phrases: &[&str]| phrases.iter().any(|phrase| lowered.contains(phrase));
        let mut found: Vec<FailureHint> = OTHERS
            .iter()
            .filter(|(_, phrases)| has(phrases))
            .map(|(failure_hint, _)| failure_hint.clone())
            .collect();
        let access = if has(NOT_WRITTEN) || has(BUSY) {
            Some(Access::Write)
        } else {
            has(NOT_READ).then_some(Access::Read)
        };
        let gits = [
            "unable to unlink old '",
            "unable to unlink '",
            "unable to create file ",
            "cannot create directory at '",
        ];
        if let Some((_, rest)) = gits.iter().find_map(|start| line.split_once(start)) {
            found.extend(
                rest.rsplit_once(": ")
                    .map(|(path, _)| FailureHint::GitFile(path.trim_end_matches('\'').into())),
            );
        } else if let Some(access) = access {
            // Rust programs put the path a few lines above its "Caused by:".
            let first = if index > 0 && lines[index - 1].trim() == "Caused by:" {
                index.saturating_sub(3)
            } else {
                index
            };
            found.extend(
                lines[first..=index]
                    .iter()
                    .flat_map(|line| paths_in(line))
                    .map(|path| {
                        if has(BUSY) {
                            FailureHint::Busy(path.into())
                        } else {
                            FailureHint::Path(path.into(), access)
                        }
                    }),
            );
        }
        for failure_hint in found {
            if failure_hints.len() < MAX_HINTS && !failure_hints.contains(&failure_hint) {
                failure_hints.push(failure_hint);
            }
        }
    }
    failure_hints
}

/// What is quoted, what has a slash in it, and what stands just before the last colon.
fn paths_in(line: &str) -> impl Iterator<Item = &str> {
    let is_quote = |character: char| "'\"`‘’".contains(character);
    let quoted = line.split(is_quote).skip(1).step_by(2);
    let words = line.split(move |character: char| character.is_whitespace() || is_quote(character));
    let slashed = words.filter(|word| word.contains('/')).map(|word| {
        word.trim_end_matches([':', ',', '.', ')'])
            .trim_start_matches('(')
    });
    let subject = line
        .rsplit(": ")
        .nth(1)
        .and_then(|part| part.rsplit(' ').next())
        .filter(|word| !word.contains(is_quote));
    quoted
        .chain(slashed)
        .chain(subject)
        .filter(|path| !path.is_empty() && path.len() < 4096)
}

fn without_colours(line: &str) -> String {
    let mut parts = line.split('\x1b');
    let first = parts.next().unwrap_or_default();
    let after_sequence = |part| {
        str::split_once(part, |last: char| last.is_ascii_alphabetic()).map_or("", |(_, rest)| rest)
    };
    [first]
        .into_iter()
        .chain(parts.map(after_sequence))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_is_found_however_a_program_words_it() {
        for (output, path, access) in [
            ("cat: /a/b: No such file or directory", "/a/b", Access::Read),
            ("cat: .env: Permission denied", ".env", Access::Read),
            (
                "FileNotFoundError: [Errno 2] No such file or directory: '/a b/c'",
                "/a b/c",
                Access::Read,
            ),
            (
                "\x1b[31mError: EROFS: read-only file system, open 'x'\x1b[0m",
                "x",
                Access::Write,
            ),
            (
                "sh: 1: cannot create out.txt: Read-only file system",
                "out.txt",
                Access::Write,
            ),
            (
                "error: failed to read `/a/Cargo.toml`\n\nCaused by:\n  No such file or directory",
                "/a/Cargo.toml",
                Access::Read,
            ),
        ] {
            assert!(
                find(output).contains(&FailureHint::Path(path.into(), access)),
                "{output}: {:?}",
                find(output)
            );
        }
        assert_eq!(find("3 tests failed in /a/b"), []);
    }
}
