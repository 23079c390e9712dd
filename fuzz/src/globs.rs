//! `hide` patterns, against a matcher that tries every way. The input is a pattern and a path, a line each.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cofferdam_policy::Glob;

const DIRECTORY: &str = "/project";

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    let mut lines = bytes.splitn(2, |byte| *byte == b'\n');
    let (Some(Ok(pattern)), Some(path)) = (lines.next().map(str::from_utf8), lines.next()) else {
        return;
    };
    let Some(glob) = anchored(pattern) else {
        return;
    };
    let path: PathBuf = Path::new(DIRECTORY)
        .join(OsStr::from_bytes(path))
        .components()
        .collect();
    let matches = glob.matches(&path);
    if matches {
        assert!(
            glob.bases().any(|base| path.starts_with(base)),
            "a walk from its bases would miss it"
        );
    }
    if glob.is_by_name_alone()
        && let Some(name) = path.file_name()
    {
        assert_eq!(
            glob.matches(&Path::new("/moved").join(name)),
            matches,
            "moving it changes the answer"
        );
    }
    if let Some(text) = path
        .to_str()
        .filter(|_| !path.components().any(|name| name.as_os_str() == ".."))
    {
        let expected = alternatives(pattern)
            .iter()
            .any(|each| path_matches(each, text));
        assert_eq!(matches, expected, "{pattern:?} against {text:?}");
    }
}

fn anchored(pattern: &str) -> Option<Glob> {
    let glob: Glob = pattern.parse().ok()?;
    Some(glob.anchored(|base| base.anchored(Path::new(DIRECTORY), Path::new("/home"))))
}

fn alternatives(pattern: &str) -> Vec<String> {
    let Some(close) = pattern.find('}') else {
        return vec![pattern.into()];
    };
    let open = pattern[..close]
        .rfind('{')
        .expect("an unmatched brace was accepted");
    let with = |choice: &str| {
        alternatives(&[&pattern[..open], choice.trim(), &pattern[close + 1..]].concat())
    };
    pattern[open + 1..close].split(',').flat_map(with).collect()
}

fn path_matches(pattern: &str, path: &str) -> bool {
    let pattern = pattern.trim_end_matches('/');
    let whole = match pattern.split_once('/').map_or(pattern, |(first, _)| first) {
        "~" => format!("/home{}", &pattern[1..]),
        "" if pattern.is_empty() => return false,
        "" | "**" => pattern.into(),
        name if name == pattern && name != "." && name != ".." => format!("**/{name}"),
        _ => format!("{DIRECTORY}/{pattern}"),
    };
    let names: Vec<&str> = path.split('/').filter(|name| !name.is_empty()).collect();
    let steps = whole.split('/').filter(|step| !matches!(*step, "" | "."));
    let steps =
        steps.map(|step| (step != "**").then_some(move |name: &&str| name_matches(step, name)));
    fits(steps, &names)
}

/// Whether `items` fit `steps`, each of which is a test of one item or else stands for any run of them.
pub(crate) fn fits<T>(
    steps: impl Iterator<Item = Option<impl Fn(&T) -> bool>>,
    items: &[T],
) -> bool {
    let reached = steps.fold(BTreeSet::from([0]), |reached, step| match step {
        Some(test) => reached
            .iter()
            .filter(|at| items.get(**at).is_some_and(&test))
            .map(|at| at + 1)
            .collect(),
        None => reached
            .first()
            .into_iter()
            .flat_map(|first| *first..=items.len())
            .collect(),
    });
    reached.contains(&items.len())
}

fn name_matches(pattern: &str, name: &str) -> bool {
    let pattern: Vec<char> = pattern.chars().collect();
    let (mut rest, mut steps) = (&pattern[..], Vec::new());
    while !rest.is_empty() {
        let close = rest
            .iter()
            .skip(2)
            .position(|next| *next == ']')
            .map(|at| at + 2);
        let (step, length) = match (rest, close) {
            (['*', ..], _) => (None, 1),
            (['?', ..], _) => (Some((true, &[][..])), 1),
            (['\\', _, ..], _) => (Some((false, &rest[1..2])), 2),
            (['[', '!' | '^', ..], Some(close)) => (Some((true, &rest[2..close])), close + 1),
            (['[', ..], Some(close)) => (Some((false, &rest[1..close])), close + 1),
            _ => (Some((false, &rest[..1])), 1),
        };
        steps.push(step.map(|(negated, class)| move |next: &char| is_in(class, *next) != negated));
        rest = &rest[length..];
    }
    fits(steps.into_iter(), &name.chars().collect::<Vec<_>>())
}

fn is_in(class: &[char], character: char) -> bool {
    match class {
        [low, '-', high, rest @ ..] => {
            (*low..=*high).contains(&character) || is_in(rest, character)
        }
        [only, rest @ ..] => *only == character || is_in(rest, character),
        [] => false,
    }
}

/// Each kind of pattern, with a path that it matches or nearly does.
pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "*.pem\na/b/key.pem",
        "secrets/**/k?y\nsecrets/a/b/key",
        "~/.config/{gh, git{,hub}}/*\n/home/.config/github/hosts",
        "/etc/[a-c]*[!x]/\n/etc/conf",
        "**/a\\*b\nx/a*b",
        "./*/**\na",
        "[]é-ü]?*[^é]\nö€è",
    ];
    seeds.map(Vec::from).into()
}
