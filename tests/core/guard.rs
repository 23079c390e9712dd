//! Hidden and protected files, while the host changes them during a run.

use std::fs;

use nix::sys::signal::Signal;

use crate::support::guard::{await_mask, let_the_guard_take_stock, with_guard_stopped};
use crate::support::processes::{Process, outermost};
use crate::support::{CANARY, Paused, Scene, eventually};

fn project() -> Scene {
    with_files(Scene::new())
}

/// On a disk, making a link can dirty a page of metadata, which the guard must take for a write.
fn project_in_memory() -> Scene {
    with_files(Scene::beneath("/dev/shm"))
}

fn with_files(scene: Scene) -> Scene {
    for path in [
        ".git/config",
        ".git/hooks/a",
        ".envrc",
        "sub/.vscode/tasks.json",
        ".env",
        "plain",
    ] {
        scene.write(path, "# old\n");
    }
    scene
}

/// Starts a run that does `during` while `.envrc` has no mask, and `after` once it is resumed.
fn after_a_lost_race(scene: &Scene, during: &str, after: &str) -> Paused {
    // The worker waits on pipes, so that it does nothing but what the test names.
    let script =
        format!("mkfifo exposed go; (: < exposed; {during}; : > raced; : < go; {after}) &");
    let run = scene.paused(&[], &script, ": > go; wait");
    with_guard_stopped(&run, || {
        scene.outside("sed -i s/old/new/ .envrc; : > exposed");
        eventually("the worker has had its turn", || scene.has("raced"));
    });
    run
}

fn set_aside(scene: &Scene) -> String {
    scene.outside("cat .envrc.suspect-*")
}

#[test]
fn a_protected_path_stays_so_however_the_host_saves_it() {
    let scene = project();
    let run = scene.paused(
        &[],
        "",
        "for f in .git/config .envrc sub/.vscode/tasks.json plain; do echo inside >> $f; done; cat .envrc",
    );
    scene.outside(
        "sed -i s/old/new/ .git/config plain; mv .envrc backup; echo '# new' > .envrc; rm backup",
    );
    scene.outside("cp -r sub sub2; mv sub gone; mv sub2 sub");
    for path in [".git/config", ".envrc", "sub/.vscode"] {
        await_mask(&run, &scene, path);
    }
    let_the_guard_take_stock(&run);
    run.resume().gives("# new").says("Read-only file system");
    assert_eq!(scene.outside("grep -rl inside ."), "./plain\n");
}

#[test]
fn a_read_grant_inside_a_write_grant_stays_read_only_when_it_is_replaced() {
    let scene = project();
    let run = scene.paused(&["--read=plain"], "", "echo inside >> plain");
    scene.outside("sed -i s/old/new/ plain");
    await_mask(&run, &scene, "plain");
    run.resume().fails_with("Read-only file system");
}

#[test]
fn a_hidden_file_stays_hidden_when_the_host_replaces_it_and_so_is_one_that_it_creates() {
    for flags in [
        &["--hide=*.private"][..],
        &["--hide=*.private", "--stage"],
        &["--hide=*.private", "--policy=read-only"],
    ] {
        let scene = project();
        let secrets = [
            ".env",
            ".env.local",
            "new/deep/server.key",
            "a.private",
            ".aws/credentials",
            "moved/.env",
        ];
        let run = scene.paused(flags, "", &format!("cat {} ordinary", secrets.join(" ")));
        let_the_guard_take_stock(&run);
        scene.outside(&format!(
            "echo {CANARY} > saved; mv saved .env; mkdir -p new/deep .aws ../moved; echo control > ordinary
             echo {CANARY} | tee .env.local new/deep/server.key a.private .aws/credentials ../moved/.env; mv ../moved ."
        ));
        secrets
            .iter()
            .for_each(|path| await_mask(&run, &scene, path));
        run.resume()
            .prints("control")
            .never_shows(CANARY)
            .says(".env.local was written outside the sandbox");
    }
}

#[test]
fn a_workers_own_secrets_stay_usable_and_are_named_afterwards() {
    let scene = project();
    let script = "echo one > .env.local; mkdir a; echo two > a/tmp; mv a/tmp a/.env; cp plain .env.test; sleep .3
        echo three >> .env.local; sed -i s/two/four/ a/.env; touch .env.test; mv a b; sleep .3; cat .env.local b/.env .env.test";
    let run = scene.paused(&[], "", script);
    let_the_guard_take_stock(&run);
    run.resume()
        .gives("one\nthree\nfour\n# old")
        .says("is taken for its own");
}

#[test]
fn what_a_worker_writes_before_the_mask_is_back_stops_the_run_and_is_set_aside() {
    for during in [
        "echo inside >> .envrc",
        "echo inside > mine; mv mine .envrc",
        "rm .envrc; echo inside > .envrc",
        "mv prepared .envrc",
    ] {
        let scene = project();
        scene.write("prepared", "inside\n");
        let run = after_a_lost_race(&scene, during, ": > went-on");
        eventually("the file is set aside", || {
            scene.outside("ls -a").contains("suspect")
        });
        run.resume()
            .exits(125)
            .says(".envrc may have been changed from inside");
        assert_eq!(
            (scene.read(".envrc"), scene.has("went-on")),
            ("# old\n".into(), false),
            "{during}"
        );
        assert!(set_aside(&scene).contains("inside"));
        assert!(
            scene.audited("finished")[0]["outcome"]
                .as_str()
                .unwrap()
                .contains("may have been changed")
        );
    }
}

#[test]
fn an_earlier_edit_in_place_does_not_pass_a_workers_write_off_as_the_hosts() {
    let scene = project();
    let worker = "mkfifo exposed; (: < exposed; echo inside >> .envrc; : > raced) &";
    let run = scene.paused(&[], worker, "");
    with_guard_stopped(&run, || {
        scene.outside("echo more >> .envrc; sed -i s/old/new/ .envrc; : > exposed");
        eventually("the worker has had its turn", || scene.has("raced"));
    });
    run.resume()
        .exits(125)
        .says(".envrc may have been changed from inside");
    assert_eq!(scene.read(".envrc"), "# old\n");
    assert_eq!(set_aside(&scene), "# new\nmore\ninside\n");
}

#[test]
fn a_descriptor_or_a_hard_link_that_outlasts_the_mask_is_watched_until_the_run_ends() {
    for (during, after) in [
        ("exec 3< .envrc", "echo inside >> /proc/self/fd/3"),
        ("ln .envrc other", "echo inside >> other"),
    ] {
        let scene = project_in_memory();
        let run = after_a_lost_race(&scene, during, after);
        await_mask(&run, &scene, ".envrc");
        run.resume()
            .exits(125)
            .says(".envrc may have been changed from inside");
        assert!(
            !scene.read(".envrc").contains("inside") && set_aside(&scene) == "# new\ninside\n",
            "{during}"
        );
    }
}

#[test]
fn a_descriptor_from_before_a_new_files_first_mask_is_watched_too() {
    let scene = project_in_memory();
    let worker =
        "mkfifo made go; (: < made; exec 3>> sub/.envrc; : > raced; : < go; echo inside >&3) &";
    let run = scene.paused(&[], worker, ": > go; wait");
    with_guard_stopped(&run, || {
        scene.outside("echo '# new' > sub/.envrc; : > made");
        eventually("the worker has had its turn", || scene.has("raced"));
    });
    await_mask(&run, &scene, "sub/.envrc");
    let_the_guard_take_stock(&run);
    run.resume()
        .exits(125)
        .says(".envrc may have been changed from inside");
    assert_eq!(scene.read("sub/.envrc"), "# new\n");
}

#[test]
fn a_hard_link_that_was_never_used_does_not_outlast_the_run() {
    let scene = project_in_memory();
    let run = after_a_lost_race(&scene, "ln .envrc other", "true");
    await_mask(&run, &scene, ".envrc");
    let_the_guard_take_stock(&run);
    run.resume().succeeds().says(".envrc gained a hard link");
    scene.run(&[], "echo inside >> other").succeeds();
    assert_eq!(scene.read(".envrc"), "# new\n");
}

#[test]
fn the_hosts_own_saves_never_stop_a_run_that_is_not_writing() {
    let scene = project();
    let run = scene.paused(&[], "", "cat .envrc");
    let_the_guard_take_stock(&run);
    for round in 0..20 {
        scene.outside(&format!(
            "sed -i '$a a' .envrc; sed -i '$a b' .envrc; echo c >> .envrc; rm .envrc; echo {round} > .envrc"
        ));
    }
    let_the_guard_take_stock(&run);
    run.resume().gives("19");
}

#[test]
fn after_lost_events_everything_is_searched_again() {
    let scene = project();
    let run = scene.paused(&[], "", "cat .env .env.local; echo inside >> .envrc");
    let queue: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events")
        .unwrap()
        .trim()
        .parse()
        .unwrap();

    with_guard_stopped(&run, || {
        for number in 0..queue {
            scene.write(format!("noise-{}", number % 2), "");
        }
        scene.outside(&format!(
            "sed -i s/old/{CANARY}/ .env; echo {CANARY} > .env.local; sed -i s/old/new/ .envrc"
        ));
    });
    for path in [".env", ".env.local", ".envrc"] {
        await_mask(&run, &scene, path);
    }
    // Until the guard has judged a change that it did not see, any write by a worker stops the run.
    let_the_guard_take_stock(&run);
    run.resume()
        .fails_with("Read-only file system")
        .never_shows(CANARY);
    assert_eq!(scene.read(".envrc"), "# new\n");
}

#[test]
fn covers_are_kept_while_the_supervisor_is_suspended() {
    let scene = project();
    let run = scene.paused(&[], "", "echo inside >> .envrc");
    let supervisor = Process::of(run.0.id());
    supervisor.signal(Signal::SIGSTOP);
    scene.outside("sed -i s/old/new/ .envrc");
    await_mask(&run, &scene, ".envrc");
    supervisor.signal(Signal::SIGCONT);
    run.resume().fails_with("Read-only file system");
}

#[test]
fn hooks_that_the_host_names_during_a_run_are_protected() {
    let scene = project();
    scene.write("tools/hooks/pre-commit", "");
    let run = scene.paused(
        &[],
        "",
        "echo inside >> tools/hooks/pre-commit; mv tools moved; touch tools/other",
    );
    scene.outside("printf '[core]\\nhooksPath = tools/hooks\\n' > saved; mv saved .git/config");
    await_mask(&run, &scene, "tools/hooks");
    run.resume()
        .succeeds()
        .says("Read-only file system")
        .says("busy");
}

/// Writes to the project until it is resumed.
const BUSY: &str = "(until [ -e stop ]; do seq 2000 > out$((i += 1)); sleep .02; done) &";

#[test]
fn a_secret_is_hidden_when_it_comes_as_a_hard_link_or_stays_open_or_the_top_looks_like_gits() {
    let scene = project();
    scene.write("../elsewhere", CANARY);
    scene.outside("mkdir objects refs app; touch HEAD");
    let run = scene.paused(&[], "true", "cat .env.linked .env.swp app/.env");
    let_the_guard_take_stock(&run);
    scene.outside("ln ../elsewhere .env.linked; cp ../elsewhere app/.env");
    let open = fs::File::create(scene.project.join(".env.swp")).unwrap();
    std::io::Write::write_all(&mut &open, CANARY.as_bytes()).unwrap();
    for path in [".env.linked", ".env.swp", "app/.env"] {
        await_mask(&run, &scene, path);
    }
    run.resume()
        .never_shows(CANARY)
        .fails_with("Permission denied");
}

#[test]
fn a_secret_stays_hidden_in_a_directory_that_a_busy_worker_has_renamed() {
    let scene = project();
    scene.write("app/.env", "old");
    let run = scene.paused(
        &[],
        &format!("mv app moved; {BUSY}"),
        "touch stop; wait; cat moved/.env",
    );
    let_the_guard_take_stock(&run);
    scene.outside(&format!("sed -i s/old/{CANARY}/ moved/.env"));
    await_mask(&run, &scene, "moved/.env");
    run.resume()
        .never_shows(CANARY)
        .fails_with("Permission denied");
}

#[test]
fn a_protected_file_stays_so_when_the_host_renames_its_directory_and_then_saves_it() {
    let scene = project();
    scene.write("app/.envrc", "# old\n");
    let run = scene.paused(&[], BUSY, "touch stop; wait; echo inside >> web/.envrc");
    let_the_guard_take_stock(&run);
    scene.outside("mv app web");
    // Meanwhile the worker writes enough to have made a new file of that size.
    with_guard_stopped(&run, || {
        scene.outside("sed -i s/old/new/ web/.envrc; sleep .2");
    });
    await_mask(&run, &scene, "web/.envrc");
    run.resume().fails_with("Read-only file system");
}

#[test]
fn moving_a_hidden_file_ever_deeper_does_not_swamp_the_guard() {
    let scene = project();
    scene.write("app/.env", "old");
    let run = scene.paused(&[], "", "cat .env");
    let guard = outermost(&run, "cd:keeper");
    for round in 0..30 {
        scene.outside("mkdir above");
        eventually("the guard is idle", || {
            guard.status("State").starts_with('S')
        });
        scene.outside(&format!("mv app above/{round}; mv above app"));
    }
    scene.outside(&format!("sed -i s/old/{CANARY}/ .env"));
    await_mask(&run, &scene, ".env");
    run.resume()
        .never_shows(CANARY)
        .fails_with("Permission denied");
}

#[test]
fn a_new_secret_is_hidden_before_the_first_search_has_reached_its_directory() {
    let scene = project();
    scene.outside("mkdir -p many a/b/c; touch a/b/c/.env; cd many; seq 3000 | xargs mkdir");
    let run = scene.paused(&[], "", "cat a/b/c/.env.local");
    scene.write("a/b/c/.env.local", CANARY.repeat(10_000));
    await_mask(&run, &scene, "a/b/c/.env.local");
    run.resume()
        .never_shows(CANARY)
        .fails_with("Permission denied");
}

#[test]
fn a_file_that_was_still_empty_when_its_new_directory_was_listed_is_masked_once_it_is_filled() {
    let scene = project();
    let run = scene.paused(&[], "", "cat new/.env; echo inside >> new/.envrc");
    let mut files = Vec::new();
    with_guard_stopped(&run, || {
        scene.outside("mkdir new");
        for path in ["new/.env", "new/.envrc"] {
            files.push((path, fs::File::create(scene.project.join(path)).unwrap()));
        }
    });
    let_the_guard_take_stock(&run);
    for (path, open) in &mut files {
        std::io::Write::write_all(open, CANARY.as_bytes()).unwrap();
        await_mask(&run, &scene, path);
    }
    run.resume()
        .fails_with("Read-only file system")
        .never_shows(CANARY);
}

#[test]
fn a_workers_file_cannot_take_the_place_of_one_that_the_host_has_removed() {
    let scene = project();
    let run = scene.paused(&[], "echo planted > mine", "mv mine .envrc; sleep 5");
    let_the_guard_take_stock(&run);
    scene.outside("rm .envrc");
    let_the_guard_take_stock(&run);
    run.resume()
        .exits(125)
        .says("may have been changed from inside");
    assert_eq!(set_aside(&scene), "planted\n");
}

#[test]
fn hooks_that_the_host_names_by_editing_the_config_in_place_are_protected() {
    let scene = project();
    scene.write("scripts/pre-commit", "");
    let run = scene.paused(&[], "true", "echo x > scripts/pre-commit");
    let_the_guard_take_stock(&run);
    scene.outside("printf '[core]\\nhooksPath = scripts\\n' >> .git/config");
    await_mask(&run, &scene, "scripts");
    run.resume().fails_with("Read-only file system");
}

#[test]
fn a_protected_directory_that_the_host_removes_and_restores_does_not_stop_a_busy_run() {
    let scene = project();
    let run = scene.paused(
        &[],
        BUSY,
        "touch stop; wait; echo x > sub/.vscode/tasks.json || echo refused",
    );
    let_the_guard_take_stock(&run);
    scene.outside(
        "cp -r sub/.vscode ../saved; rm -r sub/.vscode; sleep .3; mv ../saved sub/.vscode",
    );
    await_mask(&run, &scene, "sub/.vscode");
    let_the_guard_take_stock(&run);
    run.resume().gives("refused");
}

#[test]
fn a_change_inside_a_protected_directory_is_named_when_the_run_ends() {
    let scene = Scene::new();
    scene.write(".git/hooks/tasks.json", "one");
    scene.run(&[], "true").succeeds().never_shows(".git/hooks");
    let run = scene.paused(&[], "", "");
    scene.outside("sed -i s/one/two/ .git/hooks/tasks.json");
    run.resume()
        .succeeds()
        .says(".git/hooks changed during the run");
}
