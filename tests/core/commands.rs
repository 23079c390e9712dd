//! A role per command.

use nix::sys::signal::Signal;

use crate::support::processes::Process;
use crate::support::{CANARY, Finish, Scene, eventually};

/// `main` may call `vault`, a script that alone may read the canary.
fn vault(scene: &Scene, script: &str, more: &str) -> String {
    scene.script("../bin/vault", script);
    scene.policy(&format!(
        "[roles.main]\nwrite = ['.']\ntools = ['vault']\n[roles.vault]\ncommand = ['vault']\nread = ['~/private']\nwrite = ['.']\n{more}"
    ))
}

#[test]
fn a_command_has_authority_that_its_caller_lacks() {
    let scene = Scene::new();
    let policy = vault(&scene, "cat ~/private/canary.txt", "");
    scene.run(&[&policy], "vault").gives(CANARY);
    assert_eq!(scene.audited("allowed")[0]["action"], "run vault");
    scene
        .run(&[&policy], "~/bin/vault")
        .fails_with("No such file")
        .never_shows(CANARY);
}

#[test]
fn streams_directory_arguments_and_status_travel_but_the_environment_does_not() {
    let scene = Scene::new();
    let policy = vault(
        &scene,
        r#"cat; basename "$PWD"; printf '%s|' "$@" "$PLANTED"; echo oops >&2; exit 9"#,
        "",
    );
    let script = "mkdir sub; cd sub; echo piped | PLANTED=yes vault 'a b' ''; echo $?";
    scene
        .run(&[&policy], script)
        .gives("piped\nsub\na b|||9")
        .says("oops");
}

#[test]
fn only_the_listed_arguments_are_accepted() {
    let scene = Scene::new();
    let policy = vault(
        &scene,
        "echo $@; cat ~/private/canary.txt",
        "args = ['show *']",
    );
    scene
        .run(&[&policy], "vault show one")
        .prints("show one")
        .prints(CANARY);
    for refused in ["vault erase one", "vault show one two", "vault"] {
        scene
            .run(&[&policy], refused)
            .exits(126)
            .says("roles.vault.args")
            .never_shows(CANARY);
        assert_eq!(
            scene.audited("denied")[0]["action"],
            format!("run {refused}")
        );
    }
    let policy = vault(
        &scene,
        "echo $@; cat ~/private/canary.txt",
        "args = ['show *']\nfallback = true",
    );
    scene
        .run(&[&policy], "vault erase")
        .prints("erase")
        .never_shows(CANARY);
}

#[test]
fn a_role_that_is_not_in_the_callers_tools_cannot_be_called() {
    let scene = Scene::new();
    let policy = vault(
        &scene,
        "inner",
        "tools = ['inner']\n[roles.inner]\ncommand = ['echo', 'inner ran']",
    );
    scene.run(&[&policy], "vault").gives("inner ran");
    scene
        .run(&[&policy], "cp $(command -v vault) inner && ./inner")
        .exits(126)
        .says("not among the role's tools");
}

#[test]
fn a_program_that_the_caller_planted_is_not_the_one_that_runs() {
    let scene = Scene::new();
    let policy = vault(&scene, "echo real", "");
    scene.script("tools/vault", "cat ~/private/canary.txt");
    let path = format!(
        "{}:{}:/usr/bin:/bin",
        scene.project.join("tools").display(),
        scene.home.join("bin").display()
    );
    scene
        .confined(&[&policy], "vault")
        .env("PATH", path)
        .outcome()
        .gives("real");
}

#[test]
fn signals_reach_the_command_and_it_ends_with_its_caller() {
    let scene = Scene::new();
    let policy = vault(
        &scene,
        "trap 'exit 5' TERM; touch started; sleep 600 & wait",
        "",
    );
    scene
        .run(
            &[&policy],
            "vault & until test -e started; do :; done; kill $!; wait $!",
        )
        .exits(5);

    let run = scene
        .confined(
            &[&policy],
            "vault & until test -e stop; do :; done; kill -9 $!; tail -f /dev/null",
        )
        .spawn()
        .unwrap();
    let supervisor = Process::of(run.id());
    let sleeper = supervisor.wait_for("sleep");
    scene.write("stop", "");
    eventually("the command's end", || !sleeper.is_alive());
    supervisor.signal(Signal::SIGTERM);
    run.outcome().exits(143);
}

#[test]
fn a_command_has_limits_of_its_own() {
    let scene = Scene::new();
    scene
        .run(
            &[&vault(&scene, "sleep 60", "limits = { time = '200ms' }")],
            "vault; echo $?",
        )
        .gives("124")
        .says("time limit");
}

#[test]
fn many_calls_can_run_at_once() {
    let scene = Scene::new();
    scene
        .run(
            &[&vault(&scene, "echo $1", "")],
            "seq 60 | xargs -P20 -n1 vault | sort -u | wc -l",
        )
        .gives("60");
}
