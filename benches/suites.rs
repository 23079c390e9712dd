//! Published projects' own tests, inside and outside. This group downloads them.

use std::process::Command;
use std::time::Instant;

use crate::medians;
use crate::row::row;
use crate::support::{Finish, Scene, binary};

struct Suite {
    name: &'static str,
    preset: &'static str,
    /// Leaves the project, ready to test, in the working directory.
    fetch: &'static str,
    /// Prints one line for each test's result.
    test: &'static str,
}

const SUITES: [Suite; 3] = [
    Suite {
        name: "Rust: semver, built and tested",
        preset: "rust",
        fetch: "cargo info -q semver@1.0.26 && cp -r \"${CARGO_HOME:-$HOME/.cargo}\"/registry/src/*/semver-1.0.26/. . && cargo fetch -q",
        test: "rm -rf target; cargo test --offline 2>&1 | grep '^test .* \\.\\.\\. ' | sort",
    },
    Suite {
        name: "Python: more-itertools",
        preset: "python",
        fetch: "python3 -m pip download -q --no-deps --no-binary more-itertools more-itertools==10.5.0 && tar -xzf *.tar.gz --strip-components=1",
        test: "python3 -m unittest -v 2>&1 | grep ' \\.\\.\\. '",
    },
    Suite {
        name: "Node: minimist",
        preset: "node",
        fetch: "npm pack -s minimist@1.2.8 && tar -xzf *.tgz --strip-components=1 && npm pkg delete devDependencies && npm install -s --ignore-scripts tape@5",
        test: "for i in $(seq 10); do npx tape 'test/**/*.js'; done | grep '^ok\\|^not ok'",
    },
];

pub fn main() {
    for Suite {
        name,
        preset,
        fetch,
        test,
    } in SUITES
    {
        let scene = Scene::new();
        // With the user's own home and settings, which is where the toolchains and registries are.
        let run = |prefix: &[&str], script: &str| {
            let words = [prefix, &["sh", "-c", script]].concat();
            Command::new(words[0])
                .args(&words[1..])
                .current_dir(&scene.project)
                .stdout(std::process::Stdio::piped())
                .outcome()
                .succeeds()
                .out
        };
        run(&[], fetch);
        let expected = run(&[], test);
        let timed = |prefix: &[&str]| {
            let start = Instant::now();
            assert_eq!(run(prefix, test), expected);
            start.elapsed().as_secs_f64()
        };
        let [inside, outside] = medians(
            5,
            [
                &mut || timed(&[binary().to_str().unwrap(), "run", "--policy", preset, "--"]),
                &mut || timed(&[]),
            ],
        );
        let what = format!("{name} ({} results)", expected.lines().count());
        row(what, inside, "s").beside("unconfined", outside).print();
    }
}
