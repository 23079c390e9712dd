//! Each kind of process, seen from outside while one run has them all.

use std::collections::HashSet;
use std::io::ErrorKind;

use serde_json::json;

use crate::support::component::{SPIN, parser};
use crate::support::model::{Model, Reply};
use crate::support::processes::Process;
use crate::support::{Background, KEY, Scene, eventually, is_root};

const NAMESPACES: [&str; 6] = ["user", "mnt", "pid", "ipc", "uts", "net"];

/// Holds an agent in the middle of parsing a document, and a command in the middle of a sleep.
fn with_every_kind(check: impl Fn(&Process, &[Process])) {
    let scene = Scene::new();
    scene.write("spin.wasm", parser("", SPIN, ""));
    scene.write("slow.spin", "");
    let policy = scene.policy("[roles.main]\nread = ['.']\n[parsers]\nspin = 'spin.wasm'");
    let model = Model::start(
        "openai",
        [Reply::Calls(vec![(
            "read_document".into(),
            json!({ "path": "slow.spin" }).to_string(),
        )])],
    );
    let agent = Background(model.agent(&scene, &[&policy]).spawn().unwrap());
    let supervisor = Process::of(agent.0.id());
    let host = supervisor.wait_for("cd:parser");
    eventually("the host's last filter", || {
        let filters = |process: &Process| process.status("Seccomp_filters").parse::<u32>().unwrap();
        filters(&host) > filters(&supervisor.wait_for("cd:agent"))
    });
    let kinds = [
        "keeper", "zygote", "broker", "agent", "model", "courier", "dialer", "tool", "parser",
    ];
    kinds
        .iter()
        .for_each(|kind| _ = supervisor.wait_for(&format!("cd:{kind}")));
    // Every process, so that a kind which is not listed here is checked too.
    let mut all = supervisor.descendants();
    all.retain(|process| process.is_alive() && process.name != "cd:compiler");
    check(&supervisor, &all);
    drop(agent);

    let run = Background(
        scene
            .confined(&["--net=GET https://example.test/**"], "exec sleep 600")
            .env("OPENAI_API_KEY", KEY)
            .spawn()
            .unwrap(),
    );
    let supervisor = Process::of(run.0.id());
    // Until then, the dynamic loader may have a library open.
    let sleep = supervisor.wait_for("sleep");
    eventually("sleep's falling asleep", || {
        sleep.status("State").starts_with('S')
    });
    let init = supervisor.wait_for("cd:init");
    eventually("process 1's closing of the streams", || {
        !init.descriptors().unwrap().concat().contains("pipe:")
    });
    check(
        &supervisor,
        &["sleep", "cd:init", "cd:gateway"].map(|name| supervisor.wait_for(name)),
    );
}

/// These two hold secrets, so only root can look into them.
fn is_shut(process: &Process) -> bool {
    ["cd:broker", "cd:courier"].contains(&process.name.as_str()) && !is_root()
}

fn starts_workers(process: &Process) -> bool {
    ["cd:keeper", "cd:zygote"].contains(&process.name.as_str())
}

#[test]
fn each_process_has_its_own_namespaces_seccomp_and_no_capabilities() {
    with_every_kind(|supervisor, all| {
        let mut seen =
            HashSet::from(NAMESPACES.map(|kind| supervisor.link(&format!("ns/{kind}")).unwrap()));
        for process in all.iter().filter(|process| !starts_workers(process)) {
            let status =
                ["Seccomp", "NoNewPrivs", "CapEff", "CapBnd"].map(|key| process.status(key));
            assert_eq!(
                status,
                ["2", "1", "0000000000000000", "0000000000000000"],
                "{process:?}"
            );
            for kind in NAMESPACES.iter().filter(|_| !is_shut(process)) {
                // A program shares its process 1's; the broker cannot start or signal a process.
                let is_shared = matches!(
                    (process.name.as_str(), *kind),
                    ("cd:init", _) | ("cd:dialer", "net") | ("cd:broker", "pid")
                );
                assert_eq!(
                    seen.insert(process.link(&format!("ns/{kind}")).unwrap()),
                    !is_shared,
                    "{process:?}, {kind}"
                );
            }
        }
    });
}

#[test]
fn each_process_holds_only_the_descriptors_that_its_job_needs() {
    with_every_kind(|_, all| {
        for process in all.iter().filter(|process| !is_shut(process)) {
            let allowed: &[&str] = match process.name.as_str() {
                "cd:keeper" => &["/proc", "pidfd", "socket:", "inotify"],
                "cd:zygote" => &[
                    "/proc",
                    "socket:",
                    "anon_inode:",
                    "mnt:",
                    "pid:",
                    "/.cofferdam/workshop",
                ],
                "cd:broker" => &["socket:", "anon_inode:", "/memfd:", ".jsonl"],
                "cd:parser" => &["socket:", "/memfd:wasm"],
                "sleep" => &["pipe:"],
                _ => &["socket:", "anon_inode:", "/memfd:"],
            };
            let held: Vec<String> = process
                .descriptors()
                .unwrap()
                .into_iter()
                .filter(|target| target != "/dev/null")
                .collect();
            // A mount that is attached nowhere shows as "/". The keeper's is the run's /proc,
            // in which it reads each process's directory.
            let is_in_proc = |target: &str| {
                let top = target
                    .strip_prefix('/')
                    .and_then(|rest| rest.split('/').next());
                top.is_some_and(|top| top.bytes().all(|byte| byte.is_ascii_digit()))
            };
            let held: Vec<String> = held
                .into_iter()
                .map(|target| {
                    if is_in_proc(&target) && process.name == "cd:keeper" {
                        "/proc".into()
                    } else {
                        target
                    }
                })
                .collect();
            assert!(
                held.iter()
                    .all(|target| allowed.iter().any(|part| target.contains(part))),
                "{process:?}: {held:?}"
            );
            if ["cd:parser", "cd:init", "cd:dialer"].contains(&process.name.as_str()) {
                assert_eq!(
                    held.iter()
                        .filter(|target| target.starts_with("socket:"))
                        .count(),
                    1,
                    "{process:?}: {held:?}"
                );
            }
        }
    });
}

#[test]
fn cofferdams_own_workers_see_an_empty_root() {
    with_every_kind(|_, all| {
        let empty = [
            "cd:broker",
            "cd:model",
            "cd:courier",
            "cd:parser",
            "cd:gateway",
        ];
        for process in all
            .iter()
            .filter(|process| empty.contains(&process.name.as_str()) && !is_shut(process))
        {
            assert_eq!(
                std::fs::read_dir(format!("/proc/{}/root", process.id))
                    .unwrap()
                    .count(),
                0,
                "{process:?}"
            );
        }
    });
}

#[test]
fn the_key_is_in_no_workers_memory_or_environment() {
    with_every_kind(|supervisor, all| {
        assert!(supervisor.remembers(KEY).unwrap());
        for process in all {
            match (process.name.as_str(), process.remembers(KEY)) {
                (_, found) if is_shut(process) => {
                    assert_eq!(found.unwrap_err().kind(), ErrorKind::PermissionDenied)
                }
                // The control: the search finds the key where it is meant to be.
                ("cd:broker" | "cd:courier", found) => assert!(found.unwrap(), "{process:?}"),
                (_, found) => assert!(!found.unwrap(), "{process:?}"),
            }
        }
    });
}
