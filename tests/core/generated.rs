//! Hiding and protection are for the user's files, and not for dependency trees or build directories.

use crate::support::{CANARY, Scene};

const TREES: [(&str, &str); 4] = [
    ("node_modules/a", "node_modules/a/package.json"),
    (".venv/lib/python3.13/site-packages/a", ".venv/pyvenv.cfg"),
    ("vendor/a", "vendor/modules.txt"),
    ("target/debug/a", "target/CACHEDIR.TAG"),
];

#[test]
fn a_generated_tree_can_be_read_and_removed_whatever_its_files_are_called() {
    for (tree, mark) in TREES {
        let scene = Scene::new();
        for name in [
            ".env",
            ".npmrc",
            "server.key",
            ".vscode/settings.json",
            ".envrc",
        ] {
            scene.write(format!("{tree}/{name}"), "theirs\n");
        }
        let top = tree.split('/').next().unwrap();
        let script = format!("cat {tree}/.env && rm -r {top}");
        scene.outside(&format!("cp -r {top} ../copy"));
        // Its name alone exempts nothing.
        scene.run(&[], &script).fails_with("Permission denied");
        scene.outside(&format!("rm -r {top}; cp -r ../copy {top}"));
        scene.write(mark, "");
        scene
            .run(&[], &script)
            .gives("theirs")
            .never_shows("cofferdam");
        assert!(!scene.has(top));
    }
}

#[test]
fn a_protected_file_stays_protected_when_its_directory_is_marked_as_a_packages() {
    let scene = Scene::new();
    let files = ["modules/app/.envrc", "vendor/library/.git/hooks/pre-commit"];
    files.iter().for_each(|file| _ = scene.write(file, ""));
    scene
        .run(&[], "touch modules/modules.json vendor/modules.txt")
        .succeeds();
    for file in files {
        scene
            .run(&[], &format!("echo planted > {file}"))
            .fails_with("Read-only");
    }
}

#[test]
fn a_hidden_file_stays_hidden_when_such_a_tree_is_built_around_it() {
    for (tree, mark) in TREES {
        let scene = Scene::new();
        scene.write("service/.env", CANARY);
        scene
            .run(
                &[],
                &format!("mkdir -p $(dirname {tree}) && mv service {tree} && touch {mark}"),
            )
            .succeeds();
        let read = format!("cat {tree}/.env");
        scene.run(&[], &read).fails_with("Permission denied");
        scene
            .run(&[&format!("--read={tree}/.env")], &read)
            .gives(CANARY);
    }
}

#[test]
fn a_hide_line_and_a_builds_copy_of_a_secret_hold_in_such_a_tree() {
    let scene = Scene::new();
    scene.write(".env", format!("TOKEN={CANARY}\n"));
    scene.write(".next/BUILD_ID", "");
    scene.write(".next/standalone/.env", format!("OLD=1\nTOKEN={CANARY}\n"));
    scene.write("node_modules/a/package.json", "");
    scene.write("node_modules/a/data.sqlite", CANARY);
    let script = "cat .next/standalone/.env node_modules/a/data.sqlite";
    scene
        .run(&["--hide=**/*.sqlite"], script)
        .never_shows(CANARY);
    scene.run(&[], script).prints(CANARY).never_shows("TOKEN");
}

#[test]
fn what_a_run_has_built_can_be_removed_by_the_next() {
    let scene = Scene::new();
    scene
        .run(
            &[],
            "mkdir -p dist/app; echo made > dist/app/.env; echo made > dist/app/test.key",
        )
        .succeeds();
    scene
        .run(&[], "cat dist/app/.env && rm -r dist")
        .gives("made");
}

#[test]
fn a_branch_may_have_a_secrets_name() {
    let scene = Scene::new();
    scene
        .outside("mkdir -p .git/objects .git/refs/heads/fix .git/logs/refs/heads; touch .git/HEAD");
    for name in [
        "refs/heads/fix/.env",
        "refs/heads/rotate.key",
        "logs/refs/heads/id_rsa",
        "refs/heads/cofferdam.toml",
    ] {
        scene.write(format!(".git/{name}"), "commit");
        scene
            .run(&[], &format!("cat .git/{name} && rm .git/{name}"))
            .gives("commit");
    }
}
