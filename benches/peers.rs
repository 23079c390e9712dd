//! Other sandboxes, each given the project to write and no network.

use std::process::Command;

use crate::support::{Scene, find, is_root};

/// Each program, and the words that come before the command.
const PEERS: [(&str, &[&str]); 4] = [
    (
        "nono",
        &["run", "--silent", "--allow", ".", "--block-net", "--"],
    ),
    ("codex", &["sandbox", "--"]),
    ("firejail", &["--quiet", "--net=none", "--"]),
    ("srt", &[]),
];

/// With the same namespaces as Cofferdam's workers.
pub fn bubblewrap(scene: &Scene, words: &[&str]) -> Command {
    let mut command = scene.program("bwrap");
    command.args("--unshare-all --die-with-parent --proc /proc --dev /dev --tmpfs /tmp".split(' '));
    command.args("--ro-bind /usr /usr --ro-bind /etc /etc".split(' '));
    for directory in ["bin", "lib", "lib64"] {
        command.args([
            "--symlink",
            &format!("usr/{directory}"),
            &format!("/{directory}"),
        ]);
    }
    command.arg("--bind").args([&scene.project; 2]).args(words);
    command
}

/// Those that are installed, ready to run `words`.
pub fn installed(scene: &Scene, words: &[&str]) -> Vec<(&'static str, Command)> {
    let ready = |(name, before): (&'static str, &[&str])| {
        // Some look for updates, so they get no network. A setuid program cannot be started that way.
        let mut command = scene.program(if name == "firejail" { "env" } else { "unshare" });
        if name != "firejail" {
            command
                .arg("--net")
                .args((!is_root()).then_some("--map-current-user"));
        }
        command
            .env("NONO_NO_UPDATE_CHECK", "1")
            .arg(name)
            .args(before)
            .args(words);
        (name, command)
    };
    PEERS
        .into_iter()
        .filter(|(name, _)| find(name).is_some())
        .map(ready)
        .collect()
}
