//! Nothing is left behind, however a run ends.

use nix::sys::signal::Signal;

use crate::require;
use crate::support::processes::Process;
use crate::support::server::Server;
use crate::support::{Finish, Scene, eventually};

const DAEMON: &str = "setsid sleep 600 < /dev/null > /dev/null 2>&1 &";

fn cgroups_of(run: u32) -> String {
    Scene::new().outside(&format!(
        "find /sys/fs/cgroup -name 'cofferdam-{run}-*' 2> /dev/null; true"
    ))
}

#[test]
fn a_daemon_ends_with_the_command() {
    let scene = Scene::new();
    let run = scene
        .confined(&[], &format!("{DAEMON} until test -e stop; do :; done"))
        .spawn()
        .unwrap();
    let supervisor = Process::of(run.id());
    supervisor.wait_for("sleep");
    let all = supervisor.descendants();
    scene.write("stop", "");
    run.outcome().succeeds();
    assert!(!all.iter().any(Process::is_alive), "{all:?}");
    assert_eq!(cgroups_of(supervisor.id), "");
}

#[test]
fn killing_the_supervisor_leaves_no_process_mount_cgroup_or_file() {
    let scene = Scene::new();
    scene.write(".env", "hidden");
    let listing = || scene.outside("find . | sort; grep -c . /proc/self/mountinfo");
    let before = listing();
    let run = scene
        .confined(
            &["--memory=1GiB", "--net=example.test"],
            &format!("{DAEMON} wait"),
        )
        .spawn()
        .unwrap();
    let supervisor = Process::of(run.id());
    supervisor.wait_for("sleep");
    assert_eq!(listing(), before);

    let all = supervisor.descendants();
    supervisor.signal(Signal::SIGKILL);
    run.outcome();
    eventually("the end of every process", || {
        !all.iter().any(Process::is_alive)
    });
    assert_eq!(
        (listing(), cgroups_of(supervisor.id)),
        (before, String::new())
    );
}

#[test]
fn everything_stops_if_the_broker_or_the_zygote_dies() {
    for part in ["broker", "zygote"] {
        let scene = Scene::new();
        let run = scene.confined(&[], "sleep 600").spawn().unwrap();
        let supervisor = Process::of(run.id());
        let command = supervisor.wait_for("sleep");
        supervisor
            .wait_for(&format!("cd:{part}"))
            .signal(Signal::SIGKILL);
        assert_ne!(run.outcome().code, 0);
        assert!(!command.is_alive());
    }
}

#[test]
fn nothing_runs_if_it_cannot_be_audited() {
    let scene = Scene::new();
    scene
        .run(&["--audit=/dev/full"], "touch ran")
        .exits(125)
        .says("audit log");
    assert!(!scene.has("ran"));
}

#[test]
fn a_gateway_starts_only_when_the_network_is_first_used() {
    require!("bash");
    let (scene, site) = (Scene::new(), Server::serving("text/plain", "a page"));
    let fetch = format!(
        "bash -c 'exec 3<>/dev/tcp/{}; printf \"GET / HTTP/1.0\\r\\n\\r\\n\" >&3; cat <&3'",
        site.address().replace(':', "/")
    );
    let net = format!("--net={}", site.address());
    let run = scene.paused(&[&net, "--audit=../log.jsonl"], "", &fetch);
    assert!(!scene.read("../log.jsonl").contains(r#""kind":"gateway""#));
    run.resume().succeeds().prints("a page");
    assert!(scene.read("../log.jsonl").contains(r#""kind":"gateway""#));
}
