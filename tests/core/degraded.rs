//! A machine without user namespaces, made by using up the allowance inside one.

use std::process::Command;

use crate::require;
use crate::support::processes::Process;
use crate::support::server::Server;
use crate::support::{CANARY, Finish, Scene, binary, is_root};

fn without_namespaces(scene: &Scene, arguments: &[&str]) -> Command {
    let mut command = scene.program("unshare");
    command.args([
        "-Ur",
        "sh",
        "-c",
        r#"echo 0 > /proc/sys/user/max_user_namespaces && exec "$@""#,
        "sh",
    ]);
    command.arg(binary()).args(arguments);
    command
}

#[test]
fn run_and_doctor_name_the_cause_and_the_cure() {
    require!("unshare");
    let scene = Scene::new();
    let refused = without_namespaces(&scene, &["run", "--", "touch", "ran"]).outcome();
    refused
        .exits(125)
        .says("user namespace")
        .says("sysctl user.max_user_namespaces")
        .says("--allow-degraded");
    assert!(!scene.has("ran"));
    without_namespaces(&scene, &["doctor"])
        .outcome()
        .exits(1)
        .prints("MISSING  user namespaces")
        .prints("sysctl");

    let report: serde_json::Value = serde_json::from_str(
        &scene
            .cofferdam(&["doctor", "--json"])
            .outcome()
            .succeeds()
            .out,
    )
    .unwrap();
    assert!(report["ok"] == true && report["features"][0]["available"] == true);
}

#[test]
fn a_degraded_run_lists_its_losses_and_still_shuts_files_and_the_network() {
    require!("unshare", "bash");
    let (scene, server) = (Scene::new(), Server::serving("text/plain", ""));
    let run = |flags: &[&str], script: &str| {
        without_namespaces(
            &scene,
            &[
                &["run", "--allow-degraded"],
                flags,
                &["--", "bash", "-c", script],
            ]
            .concat(),
        )
        .outcome()
    };
    run(
        &[],
        "echo made > file && echo x > $TMPDIR/x && echo x > ~/x && cat file",
    )
    .gives("made")
    .says("degraded: no user namespaces");
    run(&[], "cat ../private/canary.txt")
        .fails_with("Permission denied")
        .never_shows(CANARY);
    run(&["--read=../private"], "cat ../private/canary.txt").gives(CANARY);
    run(&[], &format!("echo > /dev/tcp/127.0.0.1/{}", server.port)).fails_with("socket");
    run(&["--write=~"], "true")
        .exits(125)
        .says("cannot be hidden");
}

#[test]
fn a_degraded_run_leaves_no_daemon() {
    require!("unshare");
    let scene = Scene::new();
    let script = "setsid sleep 600 < /dev/null & until test -e stop; do :; done";
    let run = without_namespaces(
        &scene,
        &["run", "--allow-degraded", "--", "sh", "-c", script],
    )
    .spawn()
    .unwrap();
    let daemon = Process::of(run.id()).wait_for("sleep");
    scene.write("stop", "");
    run.outcome().succeeds();
    assert!(!daemon.is_alive());
}

#[test]
fn the_demo_goes_on_by_itself_and_says_so() {
    require!("unshare");
    without_namespaces(&Scene::new().with_parsers(), &["demo"])
        .outcome()
        .succeeds()
        .says("degraded")
        .prints("seccomp gives this worker no sockets");
}

#[test]
fn a_container_with_nothing_in_etc_will_do() {
    require!("unshare", "mount");
    let scene = Scene::new().with_parsers();
    let script = r#"mount -t tmpfs none /etc && echo 0 > /proc/sys/user/max_user_namespaces && exec "$0" demo"#;
    let mut command = scene.program("unshare");
    command.args(["-Urm", "sh", "-c", script]).arg(binary());
    command.outcome().succeeds().says("degraded");
}

#[test]
fn a_masked_proc_is_named_too() {
    require!("unshare", "mount");
    let scene = Scene::new();
    let masked = |flags: &str| {
        let script = format!(
            "mount --bind /dev/null /proc/uptime && exec {} run {flags} -- echo ran",
            binary().display()
        );
        scene
            .program("unshare")
            .args(["-Urm", "sh", "-c", &script])
            .outcome()
    };
    masked("")
        .exits(125)
        .says("/proc")
        .says("systempaths=unconfined");
    masked("--allow-degraded").gives("ran").says("no /proc");
}

#[test]
fn cofferdam_runs_inside_itself_only_when_nested() {
    let scene = Scene::new();
    let (grant, inner) = (
        format!("--read={}", binary().display()),
        format!("{} run -- echo inner", binary().display()),
    );
    scene
        .run(&[&grant], &inner)
        .exits(125)
        .says("nested = true");
    let nested = scene.policy("[roles.main]\nwrite = ['.']\nnested = true");
    if is_root() {
        scene
            .run(&[&grant, &nested], &inner)
            .exits(125)
            .says("as an ordinary user");
        scene
            .run(
                &[&grant, &nested],
                &inner.replace(" -- ", " --allow-degraded -- "),
            )
            .gives("inner");
    } else {
        scene.run(&[&grant, &nested], &inner).gives("inner");
    }
}
