//! A command does what it does outside, or the run says what differs.

use std::path::Path;

use crate::support::{Finish, Outcome, Scene, binary};

/// The directory that the run says to look in.
fn named_directory(outcome: &Outcome) -> &Path {
    let rest = outcome
        .err
        .split("look in ")
        .nth(1)
        .unwrap_or_else(|| panic!("{outcome:?}"));
    Path::new(rest.lines().next().unwrap())
}

#[test]
fn a_file_that_is_written_beside_the_project_can_be_found_afterwards() {
    let scene = Scene::new();
    let kept = scene.policy("extends = 'default'\n[roles.main]\nhome = 'kept'");
    for flags in [&[][..], &[&*kept]] {
        let script = "echo one > ../x; mkdir ~/out; echo two > ~/out/report.md; echo state > ~/.state; echo scratch > /tmp/scratch";
        let outcome = scene
            .run(flags, script)
            .succeeds()
            .says("home/out/report.md")
            .says("home/x")
            .never_shows(".state")
            .never_shows("scratch");
        let directory = named_directory(&outcome);
        assert_eq!(
            [
                scene.read(directory.join("x")),
                scene.read(directory.join("out/report.md"))
            ],
            ["one\n", "two\n"]
        );
        assert!(!scene.has("../x"));
        scene.run(flags, "true").never_shows("cofferdam");
    }
    scene.outside("mkdir ~/out");
    scene
        .run(&["--write=../out"], "echo two > ~/out/report.md")
        .succeeds()
        .never_shows("cofferdam");
    assert_eq!(scene.read("../out/report.md"), "two\n");
}

#[test]
fn a_link_beside_the_project_leads_the_supervisor_nowhere() {
    let scene = Scene::new();
    let outcome = scene.run(&[], "ln -s ~/private ~/tree; ln -s ~/private/canary.txt ~/link; mkfifo ~/pipe; touch ~/file").succeeds();
    assert_eq!(
        scene.outside(&format!("ls {}", named_directory(&outcome).display())),
        "file\n"
    );
}

#[test]
fn a_pipe_from_the_shell_works_as_an_argument() {
    let scene = Scene::new();
    let script = format!(
        "{} run -- cat <(echo one) <(echo two) /dev/fd/7 7< ~/private/canary.txt",
        binary().display()
    );
    scene
        .program("bash")
        .args(["-c", &script])
        .outcome()
        .prints("one\ntwo\n");
}

#[test]
fn a_program_can_tell_that_it_is_inside() {
    let (scene, script) = (Scene::new(), "echo \"[$COFFERDAM_SANDBOX]\"");
    scene.run(&[], script).gives("[1]");
    assert_eq!(scene.outside(script), "[]\n");
}

#[test]
fn a_hint_names_only_a_flag_that_helps() {
    let scene = Scene::new();
    scene.write(".env", "");
    scene.write(".vscode/settings.json", "");
    for script in [
        "rm .env",
        "mv .vscode away",
        "cat ~/private/missing",
        "touch /missing/file",
    ] {
        let outcome = scene
            .run(&[], script)
            .never_shows("--write")
            .never_shows("--read");
        assert_ne!(outcome.code, 0, "{script}");
    }
    let flag = format!("--write {},", scene.home.join("private").display());
    scene
        .run(&["--read=../private"], "touch ~/private/new")
        .fails_with(&flag);
    scene
        .run(&["--write=../private"], "touch ~/private/new")
        .succeeds();
}
