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
