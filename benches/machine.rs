//! A script in a virtual machine, and what the machine costs the host beyond its guest's memory.

use crate::row::row;
use crate::support::Background;
use crate::support::processes::Process;
use crate::{medians, memory, start, time};

pub fn main() {
    let scene = start::project();
    scene.write("script.py", "print(sum(range(1000)))");
    let run = |flags: &[&str]| {
        time(&mut scene.cofferdam(&[&["run"], flags, &["--", "python3", "script.py"]].concat()))
    };
    let [inside, without] = medians(5, [&mut || run(&["--vm"]), &mut || run(&[])]);
    row("`run --vm -- python3 script.py`", inside / 1e3, "s").print();
    row("The same, without `--vm`", without / 1e3, "s").print();

    let run = Background(
        scene
            .confined(&["--vm"], "touch ready; sleep 60")
            .spawn()
            .unwrap(),
    );
    crate::support::eventually("the guest", || scene.has("ready"));
    let monitor = Process::of(run.0.id()).wait_for("cd:monitor");
    let all = [monitor.descendants(), vec![monitor]].concat();
    let guest: f64 = all.iter().map(guests_share).sum();
    row("The guest's memory in use", guest, "MiB").print();
    row(
        "QEMU, virtiofsd and the monitor, beyond that",
        all.iter().map(memory::share).sum::<f64>() - guest,
        "MiB",
    )
    .print();
}

/// The guest's memory is the one that QEMU and virtiofsd share.
fn guests_share(process: &Process) -> f64 {
    let summary = std::fs::read_to_string(format!("/proc/{}/smaps_rollup", process.id)).unwrap();
    summary
        .lines()
        .filter_map(|line| line.strip_prefix("Pss_Shmem:"))
        .map(memory::mebibytes)
        .sum()
}
