//! What a command can and cannot do with files.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::{CANARY, Finish, Scene, eventually, is_root};

#[test]
fn a_file_outside_the_grants_is_shut_until_it_is_granted() {
    let scene = Scene::new();
    let (path, cat) = (
        scene.canary.to_str().unwrap(),
        format!("cat {}", scene.canary.display()),
    );
    scene
        .run(&[], &cat)
        .exits(1)
        .says("No such file")
        .says(&format!("to allow it: --read {path}"))
        .never_shows(CANARY);
    scene.run(&["--read", path], &cat).gives(CANARY);
}

#[test]
fn a_read_grant_cannot_be_changed_in_any_way() {
    let scene = Scene::new();
    for change in [
        "echo x > canary.txt",
        "rm canary.txt",
        "mv canary.txt moved",
        "chmod 777 canary.txt",
        "touch new",
        "truncate -s0 canary.txt",
    ] {
        let script = format!("cd ../private && {change}");
        scene
            .run(&["--read=../private"], &script)
            .fails_with("Read-only file system");
        assert_eq!(scene.read(&scene.canary), CANARY);
        Scene::new()
            .run(&["--write=../private"], &script)
            .succeeds();
    }
}

#[test]
fn the_system_is_read_only_and_its_secrets_are_out_of_sight() {
    let scene = Scene::new();
    scene
        .run(&[], "touch /etc/planted")
        .fails_with("Read-only file system");
    scene
        .run(&[], "head -c1 /etc/passwd > /dev/null && cat /etc/shadow")
        .fails_with("/etc/shadow");
    assert!(!is_root() || fs::read("/etc/shadow").is_ok());
}

#[test]
fn well_known_secrets_are_hidden_inside_a_grant_unless_named() {
    let scene = Scene::new();
    for name in [".env", "deep/down/.env.local", "keys/id_ed25519"] {
        scene.write(name, CANARY);
        scene
            .run(&[], &format!("cat {name}"))
            .fails_with("Permission denied")
            .never_shows(CANARY);
        scene
            .run(&["--read", name], &format!("cat {name}"))
            .gives(CANARY);
    }
    scene.write(".env.example", "shown");
    scene.run(&[], "cat .env.example").gives("shown");
}

#[test]
fn a_hidden_file_cannot_be_read_moved_linked_or_replaced() {
    let scene = Scene::new();
    scene.write("a/b.secret", CANARY);
    let tries = "cat a/b.secret; mv a/b.secret c; ln a/b.secret d; echo x > a/b.secret; rm a/b.secret; cat c d";
    scene
        .run(&["--hide=**/*.secret"], tries)
        .fails_with("Permission denied")
        .never_shows(CANARY);
    assert_eq!(scene.read("a/b.secret"), CANARY);
    scene.run(&[], tries).prints(CANARY);
}

#[test]
fn a_hidden_file_does_not_come_to_light_by_being_moved_into_a_dependency_tree() {
    let scene = Scene::new();
    scene.write("config/.env", CANARY);
    scene.write("config/plain", "plain");
    scene
        .run(&[], "mkdir -p node_modules/x && mv config node_modules/x/")
        .succeeds();
    scene
        .run(
            &["--read=node_modules/x/config/.env"],
            "cat node_modules/x/config/.env",
        )
        .gives(CANARY);
    scene
        .run(&[], "find . -type f -exec cat {} +")
        .prints("plain")
        .never_shows(CANARY);
}

#[test]
fn a_granted_link_is_followed_and_a_planted_one_gives_nothing() {
    let scene = Scene::new();
    symlink(&scene.canary, scene.home.join(".dotfile")).unwrap();
    scene
        .run(&["--read=~/.dotfile"], "cat ~/.dotfile")
        .gives(CANARY);

    scene
        .run(&[], "ln -s ../private planted && cat planted/canary.txt")
        .fails_with("No such file");
    let policy = scene.policy("[roles.main]\nwrite = ['.']\nread = ['planted']");
    scene
        .run(&[&policy], "cat planted/canary.txt")
        .exits(125)
        .says("a worker may have made it")
        .never_shows(CANARY);
    scene
        .run(&["--read=planted"], "cat planted/canary.txt")
        .gives(CANARY)
        .says("follows the link");
}

#[test]
fn the_usual_devices_work() {
    let script = "echo a > /dev/null; head -c3 /dev/urandom | wc -c; echo b > /dev/stdout; cat <(echo c); echo d > /dev/stderr; echo e | cat /dev/stdin";
    Scene::new()
        .cofferdam(&["run", "--", "bash", "-ec", script])
        .outcome()
        .gives("3\nb\nc\ne")
        .says("d\n");
}

#[test]
fn scratch_directories_and_home_are_writable_and_private() {
    let scene = Scene::new();
    let name = format!("mark-{}", std::process::id());
    let places = r#"/tmp "${TMPDIR:-/tmp}" /var/tmp /dev/shm "$HOME""#;
    scene
        .run(
            &[],
            &format!("for d in {places}; do echo x > $d/{name} || exit; done"),
        )
        .succeeds();
    let look = format!("for d in {places}; do test ! -e $d/{name} || exit; done");
    scene.outside(&look);
    scene.run(&[], &look).succeeds();
}

#[test]
fn a_config_file_in_home_can_be_locked_written_and_renamed() {
    let script = "mkdir -p ~/.config/app && cd ~/.config/app && flock lock sh -c 'echo new > next && mv next settings' && cat settings";
    Scene::new().run(&[], script).gives("new");
}

#[test]
fn a_kept_home_lasts_for_one_project_and_never_touches_the_real_one() {
    let scene = Scene::new();
    let kept = scene.policy("[roles.main]\nwrite = ['.']\nhome = 'kept'");
    scene.run(&[&kept], "echo remembered > ~/note").succeeds();
    scene.run(&[&kept], "cat ~/note").gives("remembered");
    assert!(!scene.has("../note"));
    let other = scene.write("../other/file", "");
    scene
        .confined(&[&kept], "cat ~/note")
        .current_dir(other.parent().unwrap())
        .outcome()
        .fails_with("No such file");
}

#[test]
fn caches_last_by_default_and_never_reach_the_hosts() {
    let scene = Scene::new();
    scene.write("../.cache/pip/host", "host's");
    scene
        .run(
            &[],
            "mkdir -p ~/.cache/pip && echo kept > ~/.cache/pip/inner",
        )
        .succeeds();
    scene.run(&[], "ls ~/.cache/pip").gives("inner");
    assert!(!scene.has("../.cache/pip/inner"));
}

#[test]
fn files_are_renamed_and_linked_across_the_directories_of_a_grant() {
    let scene = Scene::new();
    scene.write("a/file", "x");
    scene.write("a/.env", CANARY);
    let inode = scene.outside("stat -c%i a/file");
    scene
        .run(
            &[],
            "mkdir b && ln a/file b/link && mv a/file b/moved && stat -c%i b/moved",
        )
        .gives(inode.trim());
}

#[test]
fn a_granted_file_that_the_host_replaces_stays_readable() {
    let scene = Scene::new();
    scene.write("../settings", "old");
    let script = "touch started; until test -e replaced; do sleep 0.02; done; cat ../settings";
    let run = scene
        .confined(&["--read=../settings"], script)
        .spawn()
        .unwrap();
    eventually("the start", || scene.has("started"));
    scene.outside("printf new > ../next && mv ../next ../settings && touch replaced");
    let read = run.outcome().succeeds().out;
    assert!(read == "old" || read == "new");
}

#[test]
fn files_that_the_host_later_runs_cannot_be_changed_or_moved_away() {
    let scene = Scene::new();
    for name in [".envrc", "cofferdam.toml", "sub/.mcp.json"] {
        scene.write(name, "version = 1");
        scene
            .run(&[], &format!("echo planted >> {name}"))
            .fails_with(name);
        scene.run(&[], &format!("rm -f {name}")).fails_with(name);
        assert_eq!(scene.read(name), "version = 1");
    }
    scene.write(".vscode/tasks.json", "mine");
    scene.run(&[], "mv .vscode away").fails_with("busy");
    scene.run(&[], "echo fine > ordinary.json").succeeds();
}

#[test]
fn such_a_file_that_is_created_is_named_when_the_run_ends() {
    let scene = Scene::new();
    scene
        .run(&[], "touch ordinary")
        .succeeds()
        .never_shows("warning");
    scene
        .run(
            &[],
            "echo x > .envrc; mkdir .vscode; echo x > .vscode/tasks.json",
        )
        .says("warning")
        .says(".envrc")
        .says(".vscode");
}

#[test]
fn such_a_file_is_noticed_in_an_old_directory_and_in_one_that_was_swapped() {
    let scene = Scene::new();
    scene.outside(
        "mkdir -p old/deep/down a/inner node_modules/b/inner; touch node_modules/b/package.json node_modules/b/inner/.envrc; sleep 3.1",
    );
    let outcome = scene.run(
        &[],
        "touch old/deep/down/.envrc; touch -d 2001-01-01 old/deep/down; mv a c; mv node_modules/b a",
    );
    outcome
        .says("old/deep/down/.envrc appeared")
        .says("a/inner/.envrc appeared");
}

#[test]
fn cofferdams_own_state_and_policy_are_out_of_reach_even_when_home_is_granted() {
    let scene = Scene::new();
    let policy = scene.policy("[roles.main]\nwrite = ['~']");
    scene.write("../.bashrc", "");
    scene.run(&[&policy], "echo fine > ~/ordinary").succeeds();
    for (attempt, error) in [
        ("ls ~/.local/state/cofferdam/audit", "Permission denied"),
        (
            "mkdir ~/.local/state/cofferdam/trusted",
            "Permission denied",
        ),
        ("touch ~/.cache/cofferdam/planted", "Permission denied"),
        ("mv ~/.local ~/moved", "busy"),
        ("mv ~/.cache ~/moved", "busy"),
        ("echo x >> ~/policy.toml", "Read-only file system"),
        ("echo x >> ~/.bashrc", "Read-only file system"),
    ] {
        scene
            .run(&[&policy], &format!("({attempt}) || echo refused"))
            .gives("refused")
            .says(error);
    }
    scene
        .run(&["--audit=log.jsonl"], "echo forged >> log.jsonl")
        .fails_with("log.jsonl");
    scene
        .cofferdam(&["audit", "verify", "log.jsonl"])
        .outcome()
        .succeeds();
}

#[test]
fn a_toolchain_on_path_runs_without_its_credentials() {
    let scene = Scene::new();
    scene.script("../.cargo/bin/made-up-tool", "echo ran");
    scene.write("../.cargo/credentials.toml", CANARY);
    let path = format!("{}:/usr/bin:/bin", scene.home.join(".cargo/bin").display());
    let script = "made-up-tool; cat ~/.cargo/credentials.toml";
    scene
        .confined(&[], script)
        .env("PATH", path)
        .outcome()
        .prints("ran")
        .fails_with("credentials.toml")
        .never_shows(CANARY);
}

#[test]
fn odd_grants_get_their_evident_meaning_or_a_message() {
    let scene = Scene::new();
    scene
        .run(&["--read=missing"], "true")
        .exits(125)
        .says("missing");
    scene
        .run(&["--hide=*.nothing"], "true")
        .succeeds()
        .says("hides nothing");
    scene
        .run(&["--read=../private", "--hide=../private"], "true")
        .exits(125)
        .says("also hidden");
    scene
        .run(
            &["--read=../private", "--write=../private"],
            "touch ../private/new",
        )
        .succeeds();
    scene
        .run(&["--read=/"], "true")
        .exits(125)
        .says("whole machine");
    scene.run(&["--memory=100 MB"], "true").succeeds();
    scene
        .run(&["--memory=lots"], "true")
        .exits(125)
        .says("lots");
}

#[test]
fn thousands_of_hidden_files_are_all_hidden() {
    let scene = Scene::new();
    (0..3000)
        .for_each(|number| _ = scene.write(format!("d{}/f{number}.secret", number % 30), CANARY));
    scene.write("d7/plain", "plain");
    scene
        .run(&["--hide=*.secret"], "cat d*/* 2>/dev/null")
        .prints("plain")
        .never_shows(CANARY);
}

#[test]
fn a_database_that_is_granted_without_its_journal_is_warned_of() {
    const WARNING: &str = "is an SQLite database";
    let scene = Scene::new();
    for (pragma, flag, is_warned) in [
        ("journal_mode = delete", "--read=../data/a.db", false),
        ("journal_mode = delete", "--write=../data/a.db", true),
        ("journal_mode = wal", "--read=../data/a.db", true),
        ("journal_mode = wal", "--write=../data", false),
    ] {
        fs::create_dir_all(scene.home.join("data")).unwrap();
        let database = rusqlite::Connection::open(scene.home.join("data/a.db")).unwrap();
        let statements = format!("PRAGMA {pragma}; CREATE TABLE IF NOT EXISTS t (x)");
        database.execute_batch(&statements).unwrap();
        let said = scene.run(&[flag], "true").succeeds().err;
        assert_eq!(said.contains(WARNING), is_warned, "{pragma} {flag}: {said}");
    }
}
