//! From start to exit of `true`, beside bubblewrap with the same namespaces.

use std::process::Command;

use crate::support::Scene;
use crate::{compare, medians, time};

fn bubblewrap(scene: &Scene) -> Command {
    let mut command = scene.program("bwrap");
    command.args([
        "--unshare-all",
        "--die-with-parent",
        "--new-session",
        "--proc",
        "/proc",
        "--dev",
        "/dev",
        "--tmpfs",
        "/tmp",
    ]);
    for directory in ["/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64"] {
        command.args(["--ro-bind-try", directory, directory]);
    }
    command.arg("--bind").args([&scene.project; 2]).arg("true");
    command
}

fn measure(what: &str, scene: &Scene, flags: &[&str], rounds: usize) {
    let ours = &mut || time(&mut scene.cofferdam(&[&["run"], flags, &["--", "true"]].concat()));
    let [ours, theirs] = medians(rounds, [ours, &mut || time(&mut bubblewrap(scene))]);
    compare(what, "ms", ours, "bubblewrap", theirs);
}

pub fn small() {
    let scene = Scene::new();
    (0..50).for_each(|number| _ = scene.write(format!("src/{}/{number}.rs", number % 5), ""));
    measure("50 files", &scene, &[], 200);
    scene.outside("git init -q && git add .");
    measure("50 files in a git repository", &scene, &[], 200);
    measure("the same, with a network rule", &scene, &["--net=example.test"], 200);
    scene.write(".env", "");
    measure("the same, with a hidden file and no network", &scene, &[], 200);
}

pub fn large() {
    let scene = Scene::new();
    for number in 0..200_000 {
        let directory = number / 50;
        scene.write(
            format!(
                "{}/{directory}/{number}.{}",
                directory % 40,
                if number % 10 == 0 { "secret" } else { "txt" }
            ),
            "",
        );
    }
    scene.outside("git init -q");
    measure("200,000 files", &scene, &[], 9);
    measure("200,000 files, 20,000 of them hidden", &scene, &["--hide=*.secret"], 9);
}
