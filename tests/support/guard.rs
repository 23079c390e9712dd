//! Keeping a test in step with the guard, which acts after the event.

use std::fs;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::processes::outermost;
use super::{Paused, Scene, eventually};

/// The guard notes what the workers have written each time that it wakes, ten times a second.
pub fn let_the_guard_take_stock(run: &Paused) {
    let guard = outermost(run, "cd:keeper");
    let sleeps = || guard.status("voluntary_ctxt_switches");
    for _ in 0..4 {
        let before = sleeps();
        std::thread::sleep(Duration::from_millis(120));
        eventually("the guard has woken", || sleeps() != before);
    }
}

/// Waits until the worker's own list of mounts has one at `path`.
pub fn await_mask(run: &Paused, scene: &Scene, path: &str) {
    let whole = scene.project.join(path).canonicalize().unwrap();
    let (worker, wanted) = (outermost(run, "sh").id, format!(" {} ", whole.display()));
    eventually(&format!("{path} is masked"), || {
        fs::read_to_string(format!("/proc/{worker}/mountinfo"))
            .unwrap()
            .contains(&wanted)
    });
}

/// Holds the guard still, so that a worker wins any race with it.
pub fn with_guard_stopped(run: &Paused, work: impl FnOnce()) {
    let guard = outermost(run, "cd:keeper");
    let is_in = |state: char| guard.status("State").starts_with(state);
    let_the_guard_take_stock(run);
    eventually("the guard is idle", || is_in('S'));
    guard.signal(Signal::SIGSTOP);
    eventually("the guard has stopped", || is_in('T'));
    work();
    guard.signal(Signal::SIGCONT);
}
