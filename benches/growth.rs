//! How time and memory grow with the numbers of workers, rules and roles.

use std::thread;
use std::time::Duration;

use crate::agent::Work;
use crate::row::row;
use crate::support::processes::Process;
use crate::{medians, memory, start};

pub fn main() {
    let started = |count| {
        move || {
            Work::Crowd {
                count,
                stay: Duration::ZERO,
            }
            .run()[0]
        }
    };
    let [many, few] = medians(7, [&mut started(200), &mut started(20)]);
    row("Starting 200 workers at once", many, "ms")
        .beside("20", few)
        .print();
    row("Their run's memory", crowd_memory(200), "MiB")
        .beside("20", crowd_memory(20))
        .print();

    let scene = start::project();
    for (key, rule) in [
        ("net", "host-N.test"),
        ("read", "~/data/N"),
        ("hide", "**/name-N.*"),
    ] {
        let [many, few] = [1000, 100].map(|count| {
            let rules: Vec<String> = (0..count)
                .map(|each| rule.replace('N', &each.to_string()))
                .collect();
            (0..count).for_each(|each| _ = scene.write(format!("../data/{each}"), ""));
            let text = format!("version = 1\n[roles.main]\nwrite = ['.']\n{key} = {rules:?}");
            format!(
                "--policy={}",
                scene.write(format!("../{count}.toml"), text).display()
            )
        });
        let [slow, quick] = medians(
            15,
            [&mut || start::start(&scene, &[&many]), &mut || {
                start::start(&scene, &[&few])
            }],
        );
        row(format!("Starting with 1,000 `{key}` rules"), slow, "ms")
            .beside("100", quick)
            .print();
        let own = |policy: &str| {
            let mut command =
                scene.cofferdam(&[&["run", policy, "--"][..], &memory::SLEEP].concat());
            command.stderr(std::process::Stdio::null());
            memory::own(command)
        };
        row("That run's memory", own(&many), "MiB")
            .beside("100", own(&few))
            .print();
    }

    let [many, few] = [300, 100].map(|count| {
        let names: Vec<String> = (0..count).map(|each| format!("role{each}")).collect();
        let role = |name| format!("[roles.{name}]\ncommand = ['true']\nread = ['.']\n");
        let roles: String = names.iter().map(role).collect();
        let text = format!("version = 1\n[roles.main]\nwrite = ['.']\ntools = {names:?}\n{roles}");
        let policy = scene.write(format!("../{count}.toml"), text);
        format!("--policy={}", policy.display())
    });
    let [slow, quick] = medians(
        7,
        [&mut || start::start(&scene, &[&many]), &mut || {
            start::start(&scene, &[&few])
        }],
    );
    row("Starting with 300 roles", slow, "ms")
        .beside("100", quick)
        .print();
}

/// Of every process but the supervisor, which is this benchmark.
fn crowd_memory(count: u32) -> f64 {
    let run = thread::spawn(move || {
        Work::Crowd {
            count,
            stay: Duration::from_secs(2),
        }
        .run()
    });
    let mut peak = 0.0;
    while !run.is_finished() {
        peak = Process::of(std::process::id())
            .descendants()
            .iter()
            .map(memory::share)
            .sum::<f64>()
            .max(peak);
        thread::sleep(Duration::from_millis(200));
    }
    peak
}
