//! Each limit stops a runaway and is named, and the same work passes under a higher one.

use crate::support::Scene;

fn limited(scene: &Scene, limits: &str) -> String {
    scene.policy(&format!(
        "[roles.main]\nwrite = ['.']\nlimits = {{ {limits} }}"
    ))
}

#[test]
fn a_memory_hog_is_stopped() {
    let (scene, hog) = (
        Scene::new(),
        "head -c 150M /dev/zero | tail -c 150M > /dev/null",
    );
    // Without a cgroup, a single round could fall between two measurements.
    let rounds = format!("for i in $(seq 200); do {hog} || exit; done");
    scene
        .run(&["--memory=64MiB"], &rounds)
        .fails_with("the memory limit of 64MiB");
    scene.run(&["--memory=1GiB"], hog).succeeds();
}

#[test]
fn a_fork_loop_is_stopped() {
    let (scene, forks) = (Scene::new(), "for i in $(seq 60); do sleep 60 & done");
    scene
        .run(
            &[&limited(&scene, "processes = 20")],
            &format!("{forks}; wait"),
        )
        .fails_with("the limit of 20 processes");
    scene
        .run(&[&limited(&scene, "processes = 200")], forks)
        .succeeds();
}

#[test]
fn a_filler_of_scratch_space_is_stopped_wherever_it_writes() {
    let scene = Scene::new();
    for place in ["/tmp", "/dev/shm", "~"] {
        let fill = format!("head -c 20M /dev/zero > {place}/filler");
        scene
            .run(&[&limited(&scene, "scratch = '8MiB'")], &fill)
            .fails_with("the scratch space limit of 8MiB");
        scene
            .run(&[&limited(&scene, "scratch = '64MiB'")], &fill)
            .succeeds();
    }
}

#[test]
fn endless_output_is_stopped() {
    let scene = Scene::new();
    let policy = limited(&scene, "output = '64KiB'");
    assert_eq!(
        scene
            .run(&[&policy], "yes")
            .fails_with("the output limit of 64KiB")
            .out
            .len(),
        64 << 10
    );
    assert_eq!(
        scene
            .run(&[&policy], "yes | head -c 64K")
            .succeeds()
            .out
            .len(),
        64 << 10
    );
}

#[test]
fn a_command_that_is_out_of_time_can_tidy_up() {
    let scene = Scene::new();
    // Long enough for an emulated machine to reach the `trap`.
    scene
        .run(
            &["--timeout=6s"],
            "trap 'echo tidied; exit' TERM; sleep 60 & wait",
        )
        .exits(124)
        .prints("tidied")
        .says("--timeout");
    assert_eq!(scene.audited("reached")[0]["limit"], "the time limit of 6s");
    scene.run(&["--timeout=1m"], "sleep 0.1").succeeds();
}

#[test]
fn memory_is_counted_over_all_processes_and_scratch_space() {
    let scene = Scene::new();
    let several = "for i in 1 2 3 4; do head -c 30M /dev/zero | tail -c 30M | sleep 3 & done; wait";
    for hog in [several, "head -c 120M /dev/zero > /tmp/filler; sleep 3"] {
        scene
            .run(&["--memory=64MiB"], hog)
            .says("the memory limit of 64MiB");
        scene
            .run(&["--memory=1GiB"], hog)
            .succeeds()
            .never_shows("limit");
    }
}

#[test]
fn memory_is_not_counted_twice_while_a_child_borrows_it() {
    crate::require!("python3");
    let script = "python3 -c 'import os\nheld = bytes([1]) * (150 << 20)\n\
                  for _ in range(1500): os.waitpid(os.posix_spawn(\"/bin/true\", [\"true\"], {}), 0)'";
    Scene::new().run(&["--memory=220MiB"], script).succeeds();
}

#[test]
fn a_call_beyond_the_limit_on_command_roles_fails_with_a_message() {
    let scene = Scene::new();
    scene.script("../bin/linger", "touch started-$1; exec sleep 600");
    let policy = scene.policy(
        "[roles.main]\nwrite = ['.']\ntools = ['linger', 'echo']\n\
         [roles.linger]\ncommand = ['linger']\nwrite = ['.']\n[roles.echo]\ncommand = ['echo']",
    );
    let after = |count: usize| {
        let start = format!("rm -f started-*; for i in $(seq {count}); do linger $i & done");
        let wait = format!("until [ $(ls | wc -l) = {count} ]; do sleep 0.1; done");
        scene.run(&[&policy], &format!("{start}; {wait}; env echo answered"))
    };
    after(127).gives("answered");
    after(128)
        .exits(125)
        .says("the limit of 128 calls to command roles at once");
}
