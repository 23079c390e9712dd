//! From start to exit of `true`.

use crate::row::row;
use crate::support::Scene;
use crate::{medians, peers, time};

/// A small git project.
pub fn project() -> Scene {
    let scene = Scene::new();
    (0..50).for_each(|number| _ = scene.write(format!("src/{}/{number}.rs", number % 5), ""));
    scene.outside("git init -q && git add .");
    scene
}

pub fn start(scene: &Scene, flags: &[&str]) -> f64 {
    time(&mut scene.cofferdam(&[&["run"], flags, &["--", "true"]].concat()))
}

fn beside_bubblewrap(what: &str, scene: &Scene, rounds: usize, ours: &mut dyn FnMut() -> f64) {
    let [ours, theirs] = medians(
        rounds,
        [ours, &mut || time(&mut peers::bubblewrap(scene, &["true"]))],
    );
    row(what, ours, "ms").beside("bubblewrap", theirs).print();
}

fn measure(what: &str, scene: &Scene, flags: &[&str], rounds: usize) {
    beside_bubblewrap(what, scene, rounds, &mut || start(scene, flags));
}

pub fn small() {
    let scene = project();
    measure("`run -- true` in a small git project", &scene, &[], 300);
    measure(
        "The same, with a network rule",
        &scene,
        &["--net=example.test"],
        300,
    );
    for (name, mut peer) in peers::installed(&scene, &["true"]) {
        beside_bubblewrap(&format!("{name}, for comparison"), &scene, 15, &mut || {
            time(&mut peer)
        });
    }
    scene.write(".env", "");
    measure("`run -- true`, with a file to hide", &scene, &[], 100);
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
    measure(
        "200,000 files, 20,000 of them hidden",
        &scene,
        &["--hide=*.secret"],
        9,
    );
}

/// The peer is git, which also compares each file's status with what it has stored.
pub fn checkpoint() {
    let scene = Scene::new();
    for number in 0..20_000 {
        scene.write(
            format!("src/{}/{}/{number}.rs", number % 20, number % 1000),
            format!("// line {number}\n").repeat(200),
        );
    }
    scene.outside("git init -q && git add . && git -c user.name=a -c user.email=a@a.test -c gc.auto=0 commit -qm a && git gc -q");
    row(
        "The first `--checkpoint` of 20,000 files",
        start(&scene, &["--checkpoint"]),
        "ms",
    )
    .print();
    let [ours, plain, git] = medians(
        15,
        [
            &mut || start(&scene, &["--checkpoint"]),
            &mut || start(&scene, &[]),
            &mut || time(scene.program("git").arg("status")),
        ],
    );
    row("A later run with it, start to exit", ours, "ms")
        .beside("git status", git)
        .print();
    row("The same run without it", plain, "ms").print();
}
