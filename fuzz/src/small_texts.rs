//! The short texts that need no fuzzer each. The same input is read as every one of them.

use cofferdam_inspect::fields::{candidates_at, values_at};
use cofferdam_inspect::helper::failure_hints;
use cofferdam_model::client::events::Events;
use cofferdam_policy::intent::Allowance;
use cofferdam_policy::ssh::SshDestination;
use serde_json::{Value, json};

/// A remote's URL gives arguments to `ssh -G`.
fn check_remote(url: &str) {
    if let Some(SshDestination { user, host, .. }) = SshDestination::of_git_url(url) {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._:-".contains(&byte);
        for word in user.iter().chain([&host]) {
            assert!(!word.is_empty() && !word.starts_with('-') && word.bytes().all(is_plain));
        }
    }
}

/// A path, a line break, and a call's arguments.
fn check_fields(text: &str) {
    let parsed = text
        .split_once('\n')
        .and_then(|(path, json)| Some((path, serde_json::from_str::<Value>(json).ok()?)));
    if let Some((path, arguments)) = parsed {
        let (values, candidates) = (values_at(&arguments, path), candidates_at(&arguments, path));
        assert!(values.iter().all(|value| candidates.contains(value)));
        assert_eq!(candidates_at(&json!([arguments]), path), candidates);
    }
}

fn check_events(stream: &[u8]) {
    let read = |size: usize| {
        let (mut events, pieces) = (
            Events::default(),
            stream.chunks(size).map(Some).chain([None]),
        );
        Vec::from_iter(pieces.flat_map(|piece| events.feed(piece)))
    };
    assert_eq!(
        read(1),
        read(usize::MAX),
        "it matters how the stream is cut"
    );
}

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    check_remote(&text);
    check_fields(&text);
    check_events(bytes);
    assert!(failure_hints::find(&text).len() <= 64);
    if let Err(error) = Allowance::parse_all("intent.toml", bytes) {
        assert!(error.to_string().contains("intent.toml"), "{error}");
    }
}

/// Some of each.
pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "git@a.test:r",
        "ssh://u@[::1]:22/r",
        "to.*\n{\"To\": [\"a\"], \"to\": {\"b\": 1, \"c\": [\"d\", null]}}",
        "data: a\r\ndata:b\r\n\r\n:c\ndata: é",
        "cat: /a: Permission denied\nerror: unable to unlink old 'a': Device or resource busy",
        "version = 1\n[[allow]]\ntool = 'a'\narguments.n = { at_most = 5 }\narguments.to = ['b']",
    ];
    seeds.map(Vec::from).into()
}
