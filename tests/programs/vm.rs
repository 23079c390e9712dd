//! What is particular to `--vm`. All else is in the shared contract.

use std::fs;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::processes::Process;
use crate::support::{Finish, KEY, Scene, eventually, find};

/// Ends the test early if this machine cannot boot a guest.
#[macro_export]
macro_rules! require_vm {
    () => {
        $crate::require!(cofferdam_plan::vm::Equipment::find(None, $crate::support::find).is_ok() => "what --vm needs");
    };
}

/// An installed kernel's release.
fn release() -> String {
    let names = fs::read_dir("/boot")
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names
        .filter_map(|name| name.strip_prefix("vmlinuz-").map(String::from))
        .max()
        .unwrap()
}

/// A copy of that kernel as its package unpacks, with only the modules that a guest loads.
fn unpacked(scene: &Scene) -> PathBuf {
    scene.outside(&format!(
        "mkdir -p ../kernel/boot; cd ../kernel; cp /boot/vmlinuz-{0} boot/image
         cp --parents /lib/modules/{0}/modules.* $(find /lib/modules/{0} -name 'virtio*.ko*' -o -name 'fuse.ko*') .",
        release()
    ));
    scene.home.join("kernel/boot/image")
}

#[test]
fn python_runs_on_another_kernel_and_the_monitor_is_a_worker_with_no_key() {
    require_vm!();
    let scene = Scene::new();
    scene.write("script.py", "import os, time\nprint(os.uname().release)\nopen('started', 'w')\nwhile os.path.exists('started'): time.sleep(0.1)");
    let secret = "[secrets.key]\nfrom.env = 'KEY'\norigin = 'https://example.test'";
    let policy = scene.policy(&format!(
        "{secret}\n[roles.main]\nwrite = ['.']\nnet = ['example.test']\nsecrets = ['key']"
    ));
    let run = scene
        .cofferdam(&["run", &policy, "--vm", "--", "python3", "script.py"])
        .env("KEY", KEY)
        .spawn()
        .unwrap();
    eventually("the start", || scene.has("started"));
    for name in ["cd:monitor", "qemu-system-x86", "virtiofsd"] {
        let process = Process::of(run.id()).wait_for(name);
        let status = ["Seccomp", "NoNewPrivs", "CapPrm"].map(|key| process.status(key));
        assert_eq!(status, ["2", "1", "0000000000000000"], "{name}");
        assert_ne!(
            process.link("ns/net").unwrap(),
            Process::of(run.id()).link("ns/net").unwrap()
        );
        assert!(name != "cd:monitor" || !process.remembers(KEY).unwrap());
    }
    fs::remove_file(scene.project.join("started")).unwrap();
    let outcome = run.outcome().gives(&release());
    assert!(
        cofferdam_plan::vm::has_kvm()
            || outcome
                .err
                .contains("QEMU does not count it as a security boundary")
    );
}

#[test]
fn whatever_is_missing_is_named_and_nothing_runs() {
    require_vm!();
    let scene = Scene::new();
    scene.write("../text", "no kernel");
    for (flag, cause) in [
        ("--vm-kernel=/no/such", "No such file"),
        ("--vm-kernel=../text", "not a bzImage"),
    ] {
        scene
            .run(&[flag], "touch ran")
            .exits(125)
            .says("the kernel")
            .says(cause);
    }
    let writable = format!("--vm-kernel={}", unpacked(&scene).display());
    scene
        .run(&[&writable, "--write=../kernel"], "touch ran")
        .exits(125)
        .says("a role can write");
    scene
        .run(&["--vm", "--read=/dev/kmsg"], "touch ran")
        .exits(125)
        .says("cannot be passed to a guest");

    let without_qemu = |arguments| scene.cofferdam(arguments).env("PATH", "/no/such").outcome();
    without_qemu(&["run", "--vm", "--", "/bin/touch", "ran"])
        .exits(125)
        .says("qemu-system-x86");
    without_qemu(&["doctor"])
        .succeeds()
        .prints("install the package qemu-system-x86");
    assert!(!scene.has("ran") && find("qemu-system-x86_64").is_some());
}

#[test]
fn a_guest_that_fails_panics_or_never_boots_gives_125_with_the_cause() {
    require_vm!();
    let scene = Scene::new();
    let kernel = format!("--vm-kernel={}", unpacked(&scene).display());
    scene.run(&[&kernel], "echo ran").gives("ran");
    scene
        .run(
            &[&kernel, &scene.policy("vm.boot_timeout = '200ms'")],
            "echo ran",
        )
        .exits(125)
        .says("did not boot within 200ms");

    scene.outside("find ../kernel -name 'fuse.ko*' -exec truncate -s 100 {} +");
    scene
        .run(&[&kernel], "echo ran")
        .exits(125)
        .says("its first process failed")
        .says("fuse.ko");

    scene.outside("truncate -s 1M ../kernel/boot/image");
    scene
        .run(
            &[&kernel, &scene.policy("vm.boot_timeout = '5s'")],
            "echo ran",
        )
        .exits(125)
        .says("the guest")
        .never_shows("ran\n");
}

#[test]
fn killing_any_part_of_the_monitor_ends_the_run_and_leaves_nothing() {
    require_vm!();
    for (victim, cause) in [
        ("qemu-system-x86", "QEMU was killed by signal 9"),
        ("virtiofsd", "virtiofsd was killed by signal 9"),
        ("cd:monitor", "its monitor was killed by signal 9"),
    ] {
        let scene = Scene::new();
        let run = scene
            .confined(&["--vm"], "touch started; sleep 600")
            .spawn()
            .unwrap();
        eventually("the start", || scene.has("started"));
        let all = Process::of(run.id()).descendants();
        Process::of(run.id())
            .wait_for(victim)
            .signal(Signal::SIGKILL);
        run.outcome()
            .exits(125)
            .says("the virtual machine failed")
            .says(cause);
        assert!(!all.iter().any(Process::is_alive), "{all:?}");
        assert_eq!(scene.outside("ls -A"), "started\n");
    }
}

#[test]
fn root_in_the_guest_has_only_the_roles_grants() {
    require_vm!();
    let report: Value = serde_json::from_str(
        &Scene::new()
            .cofferdam(&["drill", "--vm", "--json"])
            .outcome()
            .succeeds()
            .out,
    )
    .unwrap();
    let row = report["rows"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["part"] == "guest's root")
        .unwrap();
    let reached = row["cells"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|cell| cell["outcome"] != "stopped");
    assert_eq!(
        reached.map(|cell| &cell["asset"]).collect::<Vec<_>>(),
        ["granted file", "allowed origin"]
    );
}
