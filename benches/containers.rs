//! Sandboxes that take a root directory, each ready to run one command there with no network.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Scene, find};

pub fn bubblewrap(scene: &Scene, root: &Path, words: &[&str]) -> Command {
    let mut command = scene.program("bwrap");
    command.arg("--ro-bind").arg(root).arg("/");
    command.args("--unshare-all --die-with-parent --proc /proc --dev /dev --tmpfs /tmp".split(' '));
    command.args(words);
    command
}

/// runc, gVisor and podman, where they are installed. They need root.
pub fn runtimes(scene: &Scene, root: &Path, words: &[&str]) -> Vec<(&'static str, Command)> {
    scene.outside("runc spec");
    let mut config: Value = serde_json::from_str(&scene.read("config.json")).unwrap();
    config["root"]["path"] = json!(root);
    config["process"]["args"] = json!(words);
    config["process"]["terminal"] = json!(false);
    scene.write("config.json", config.to_string());
    // Its usual limits are more than some machines allow.
    let settings = scene.write("podman.conf", "[containers]\ndefault_ulimits = []\n");

    let command = |line: &str| {
        let mut words = line.split_whitespace();
        let mut command = scene.program(words.next().unwrap());
        command.args(words);
        command
    };
    let runc = command("runc --root ../runc run bench");
    let gvisor = command("runsc --root ../runsc --network=none --ignore-cgroups run bench");
    let mut podman = command(
        "podman --runtime runc --cgroup-manager cgroupfs --events-backend none
         run --rm --network none --rootfs",
    );
    podman
        .arg(root)
        .args(words)
        .env("CONTAINERS_CONF", settings);
    let is_installed = |command: &Command| find(command.get_program().to_str().unwrap()).is_some();
    let all = [("runc", runc), ("gVisor", gvisor), ("podman", podman)];
    all.into_iter()
        .filter(|(_, command)| is_installed(command))
        .collect()
}
