//! Carrying a worker's edits of a git config to the host, against git itself. The input is the host's
//! file, a NUL, and the worker's.

use cofferdam_git::edit::{apply, between, by_key};
use cofferdam_git::git_config::parse;
use cofferdam_git::risk::{Risk, of_edits};
use cofferdam_guard::routine_git::is_routine_change;

use crate::git_config::{by_git, comparable};

/// The starts of keys whose values git runs, or reads further settings from.
const COMMANDS: [&str; 9] = [
    "alias.",
    "core.editor",
    "core.fsmonitor",
    "core.hookspath",
    "core.pager",
    "core.sshcommand",
    "credential.",
    "filter.",
    "include",
];

fn gains_command(before: &[u8], after: &[u8]) -> bool {
    let Some((before, after)) = by_git(before).zip(by_git(after)) else {
        return false;
    };
    let (before, after) = (comparable(before), comparable(after));
    let mut added = after.iter().filter(|setting| !before.contains(setting));
    added.any(|(key, value)| {
        let is_off = ["", "true", "false"].iter().any(|word| value == word);
        !is_off && COMMANDS.iter().any(|start| key.starts_with(start))
    })
}

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    let mut files = bytes.splitn(2, |byte| *byte == 0);
    let Some((hosts, workers)) = files.next().zip(files.next()) else {
        return;
    };
    assert!(!(is_routine_change(hosts, workers) && gains_command(hosts, workers)));

    let (before, after) = (parse(hosts), parse(workers));
    let edits = between(&before, &after);
    let risks = of_edits(&before, &before, &edits);
    let allowed = edits
        .iter()
        .zip(risks)
        .filter(|(_, risk)| *risk != Risk::Refused);
    let allowed: Vec<_> = allowed.map(|(edit, _)| edit.clone()).collect();
    let Some(written) =
        apply(hosts, &allowed).filter(|_| !allowed.is_empty() && by_git(hosts).is_some())
    else {
        return;
    };
    assert!(
        !gains_command(hosts, &written),
        "a command has reached the host"
    );
    let read = by_git(&written).expect("git cannot read the result");
    assert_eq!(
        by_key(&comparable(read)),
        by_key(&comparable(parse(&written)))
    );
}

/// Harmless edits, and one that is not.
pub fn seeds() -> Vec<Vec<u8>> {
    let hosts = "[core]\n\tbare = false\n[remote \"o\"]\n\turl = https://a.test/r\n";
    let edits = [
        "[branch \"a.b\"]\n\tremote = o\n[pull]\nrebase",
        "[user]\n\tname = \"A \\\"B\\\" \\n[core] pager = c\"\n",
        "[core]\n\thooksPath = x\n[alias] a = !b\\\n",
    ];
    let last = format!("{hosts}{}", edits[2]);
    assert!(gains_command(hosts.as_bytes(), last.as_bytes()));
    edits
        .map(|more| format!("{hosts}\0{hosts}{more}").into())
        .into()
}
