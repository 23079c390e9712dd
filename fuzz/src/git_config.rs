//! Any repository's `config`, against git itself. The input is the file.

use std::ffi::OsString;
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStringExt;
use std::process::Command;

use cofferdam_git::git_config::{parse, quoted};

use crate::descriptors;

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let ours = parse(bytes);
    let value = text.replace('\0', "");
    assert_eq!(
        parse(format!("[a]\nb = {}\n", quoted(&value)).as_bytes()),
        [("a.b".into(), value.into())]
    );

    // Git refuses to work where it cannot read the file, so then there is nothing to agree on.
    let Some(theirs) = by_git(bytes) else { return };
    assert_eq!(
        comparable(ours),
        comparable(theirs),
        "git reads {text:?} in another way"
    );
}

/// Before 2.45, git made a space of each blank inside a value. A key with no section means nothing to it.
pub(crate) fn comparable(settings: Vec<(String, OsString)>) -> Vec<(String, OsString)> {
    let in_section = settings
        .into_iter()
        .filter(|(key, _)| key.contains('.') && !key.starts_with('.'));
    let space = |byte| {
        if matches!(byte, b'\t' | b'\r') {
            b' '
        } else {
            byte
        }
    };
    let spaced =
        |value: OsString| OsString::from_vec(value.into_vec().into_iter().map(space).collect());
    in_section
        .map(|(key, value)| (key, spaced(value)))
        .collect()
}

/// Listing one file follows no include, and runs nothing that it names.
pub(crate) fn by_git(bytes: &[u8]) -> Option<Vec<(String, OsString)>> {
    let mut file = descriptors::memory_file();
    file.write_all(bytes).and_then(|()| file.rewind()).unwrap();
    let mut git = Command::new("git");
    git.args(["config", "--file", "-", "--no-includes", "--list", "--null"])
        .stdin(file);
    git.envs([
        ("GIT_CONFIG_GLOBAL", "/dev/null"),
        ("GIT_CONFIG_NOSYSTEM", "1"),
        ("GIT_DIR", "/dev/null"),
    ]);
    let output = git.output().expect("cannot run git");
    let setting = |entry: &[u8]| {
        let mut parts = entry.splitn(2, |byte| *byte == b'\n');
        let key = String::from_utf8_lossy(parts.next().unwrap_or_default()).into();
        (
            key,
            OsString::from_vec(parts.next().unwrap_or(b"true").into()),
        )
    };
    let listed = output
        .stdout
        .split(|byte| *byte == 0)
        .filter(|entry| !entry.is_empty());
    output
        .status
        .success()
        .then(|| listed.map(setting).collect())
}

/// Files that git accepts, with each piece of its syntax.
pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "[core]\n\thooksPath = .husky/_\n\tbare\n",
        "\u{feff}[Core] fsmonitor=\"a #b\" ; c\r\n# d\r\n",
        "[includeIf \"gitdir:~/a\\\"b/\"]\npath = a\\\n  b\\t\\n\\\\\n",
        "[a.B]\nc-1 = \"\" d\t e \n[f \"\"]g=",
    ];
    assert!(
        seeds.iter().all(|seed| by_git(seed.as_bytes()).is_some()),
        "git refuses a seed"
    );
    seeds.map(Vec::from).into()
}
