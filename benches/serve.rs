//! `cofferdam serve`: how soon a new sandbox has run a command, what an idle one takes, and what is
//! left after many.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::row::row;
use crate::support::processes::Process;
use crate::support::service::{Client, Sandbox, Service};
use crate::support::{Scene, debian};
use crate::{containers, medians, memory, milliseconds, time};

/// What the SDKs make of `commands.run("true")`.
const COMMAND: [&str; 4] = ["/bin/bash", "-l", "-c", "true"];
/// Long enough for the server to clear one sandbox away, and prepare the next.
const PAUSE: Duration = Duration::from_millis(150);
const IDLE: usize = 500;
const CYCLES: usize = 10_000;

fn with_debian() -> Scene {
    let (scene, image) = (Scene::new(), debian().expect("run .ci/install"));
    let image = image.to_str().unwrap();
    scene
        .types(&format!("image import {image} debian"))
        .succeeds();
    scene
}

fn serve(scene: &Scene, prepared: usize) -> Service {
    scene.serve(&["--template=base=debian", &format!("--prepared={prepared}")])
}

fn used(client: &mut Client) -> Sandbox {
    let sandbox = client.create(json!({ "templateID": "base", "timeout": 3600 }));
    client.run(&sandbox, "true").succeeds();
    sandbox
}

/// The milliseconds from the request for a sandbox to the end of its first command.
fn first_command(service: &Service) -> f64 {
    let (start, mut client) = (Instant::now(), service.client());
    let sandbox = used(&mut client);
    let taken = milliseconds(start);
    client.kill(&sandbox);
    sleep(PAUSE);
    taken
}

pub fn start() {
    let scene = with_debian();
    let root = scene.home.join("root");
    let image = debian().unwrap();
    scene.outside(&format!(
        "mkdir ~/root; tar -xf {} -C ~/root --exclude './dev/*'",
        image.display()
    ));
    let bubblewrap = (
        "bubblewrap",
        containers::bubblewrap(&scene, &root, &COMMAND),
    );
    let mut peers = containers::runtimes(&scene, &root, &COMMAND);
    peers.insert(0, bubblewrap);
    for (prepared, what) in [(2, "A prepared sandbox"), (0, "With none prepared")] {
        let service = serve(&scene, prepared);
        for (name, peer) in &mut peers {
            let mut theirs = || {
                let taken = time(peer);
                sleep(PAUSE);
                taken
            };
            let [ours, theirs] = medians(31, [&mut || first_command(&service), &mut theirs]);
            row(what, ours, "ms").beside(name, theirs).print();
        }
    }
}

fn processes(service: &Service) -> Vec<Process> {
    [service.process().descendants(), vec![service.process()]].concat()
}

fn mebibytes(service: &Service) -> f64 {
    processes(service).iter().map(memory::share).sum()
}

/// The MiB that the kernel keeps for itself, which no process's share includes.
fn kernel_mebibytes() -> f64 {
    let all = fs::read_to_string("/proc/meminfo").unwrap();
    let is_kernels = |name| ["SUnreclaim", "KernelStack", "PageTables", "Percpu"].contains(&name);
    let fields = all.lines().filter_map(|line| line.split_once(':'));
    let sizes = fields.filter(|(name, _)| is_kernels(name));
    sizes.map(|(_, size)| memory::mebibytes(size)).sum()
}

pub fn idle() {
    let scene = with_debian();
    let kernel = kernel_mebibytes();
    let service = serve(&scene, 0);
    let mut client = service.client();
    let all = Vec::from_iter((0..IDLE).map(|_| used(&mut client)));
    sleep(Duration::from_secs(5));
    let each = |total: f64| total / IDLE as f64;
    row(
        format!("Each of {IDLE} idle sandboxes"),
        each(mebibytes(&service)),
        "MiB",
    )
    .print();
    row(
        "The kernel's memory for each",
        each(kernel_mebibytes() - kernel),
        "MiB",
    )
    .print();
    all.iter()
        .for_each(|sandbox| _ = client.run(sandbox, "true").succeeds());
}

/// What a leak would add to.
fn holdings(scene: &Scene, service: &Service) -> [(&'static str, &'static str, f64); 6] {
    sleep(Duration::from_secs(3));
    let count = |script: &str| scene.outside(script).lines().count() as f64;
    let all = processes(service);
    let descriptors = all.iter().map(|each| each.descriptors().unwrap().len());
    [
        ("Processes", "", all.len() as f64),
        ("Descriptors", "", descriptors.sum::<usize>() as f64),
        ("Memory", "MiB", mebibytes(service)),
        ("Mounts", "", count("cat /proc/self/mountinfo")),
        ("Cgroups", "", count("find /sys/fs/cgroup -type d")),
        ("Stored files", "", count("find ~/.local/state/cofferdam")),
    ]
}

pub fn cycles() {
    let scene = with_debian();
    let service = serve(&scene, 2);
    let cycle = |count: usize| {
        let mut client = service.client();
        for _ in 0..count {
            let sandbox = used(&mut client);
            client.kill(&sandbox);
        }
    };
    cycle(500);
    let (before, start) = (holdings(&scene, &service), Instant::now());
    cycle(CYCLES);
    row(
        "Create, run and kill, back to back",
        milliseconds(start) / CYCLES as f64,
        "ms",
    )
    .print();
    for ((what, unit, before), (_, _, after)) in before.into_iter().zip(holdings(&scene, &service))
    {
        let what = format!("{what} after {CYCLES} more");
        row(what, after, unit).beside("after 500", before).print();
    }
}
