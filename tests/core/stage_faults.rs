//! `changes apply` when something is refused, damaged or very large.

use crate::require;
use crate::support::{Finish, Scene};

const STAGES: &str = "~/.local/state/cofferdam/stages";

#[test]
fn content_that_was_renamed_to_a_refused_file_stays_on_the_host() {
    for script in [
        "mv draft final",
        "mv draft final; echo new > draft",
        "mv draft final; echo more >> final; echo new > draft",
        "mv draft final; mkdir draft; touch draft/a",
        "mv draft final; ln -s final draft",
    ] {
        let scene = Scene::new();
        scene.outside("echo the only copy > draft; echo old > final");
        scene
            .run(&["--stage"], &format!("{script}; echo x > other"))
            .succeeds();
        scene.outside("echo mine >> final");
        scene
            .changes(&["apply"])
            .fails_with("refused draft: it may have been renamed");
        scene.changes(&["discard"]).succeeds();
        assert_eq!(
            scene.outside("cat draft final other; ls -A | wc -l"),
            "the only copy\nold\nmine\nx\n3\n",
            "{script}"
        );
    }
}

#[test]
fn a_directory_that_the_host_removed_is_a_conflict_that_overwriting_settles() {
    let scene = Scene::new();
    scene.outside("mkdir -p a/b; echo x > moved");
    scene.run(&["--stage"], "mv moved a/b").succeeds();
    scene.outside("rm -r a");
    scene.changes(&["apply"]).fails_with("refused a/b/moved");
    assert_eq!(scene.outside("ls -A"), "moved\n");
    scene.changes(&["apply", "--overwrite"]).succeeds();
    assert_eq!(scene.outside("find . -type f"), "./a/b/moved\n");
}

#[test]
fn the_mode_that_the_host_gave_a_directory_stands() {
    let scene = Scene::new();
    scene.outside("mkdir kept both");
    scene
        .run(
            &["--stage"],
            "mkdir made; touch made/a kept/a; chmod 775 both",
        )
        .succeeds();
    scene.outside("mkdir made; chmod 700 made kept both");
    scene
        .changes(&["apply"])
        .fails_with("refused both/: it has changed");
    assert_eq!(
        scene.outside("stat -c %a made kept both; ls made/a kept/a"),
        "700\n700\n700\nkept/a\nmade/a\n"
    );
}

#[test]
fn what_a_replaced_file_loses_is_said() {
    let scene = Scene::new();
    scene.outside("echo a | tee linked special; ln linked ../other; chmod 4755 special");
    scene
        .run(&["--stage"], "echo b | tee linked special")
        .succeeds();
    scene
        .changes(&["apply"])
        .succeeds()
        .says("linked: its other hard links")
        .says("special: it loses its set-ID bit");
}

#[test]
fn a_failure_at_the_last_moment_takes_back_the_rest_of_its_repository() {
    let scene = Scene::new();
    scene.outside(
        "mkdir -p .git/refs was-dir; echo old | tee .git/index .git/refs/main file was-dir/a",
    );
    scene
        .run(
            &["--stage"],
            "echo new | tee .git/index .git/refs/main file added; rm -r was-dir; echo x > was-dir",
        )
        .succeeds();
    scene.write("was-dir/mine", "");
    scene
        .changes(&["apply"])
        .fails_with("a repository is applied whole");
    assert_eq!(
        scene.outside("cat .git/index .git/refs/main file was-dir/a; find . -type f | wc -l"),
        "old\nold\nold\nold\n5\n"
    );
    scene.outside("rm was-dir/mine");
    scene.changes(&["apply"]).succeeds();
}

#[test]
fn a_damaged_stage_blocks_nothing_and_can_be_discarded() {
    for damage in [
        ": > version",
        "rm version",
        "rm directory",
        "truncate -s 3 0/base",
        "rm -r 0/upper",
    ] {
        let scene = Scene::new();
        scene.write("a", "");
        scene.run(&["--stage"], "echo x > a").succeeds();
        let id = scene.outside(&format!("cd {STAGES}/*; {damage}; basename $PWD"));
        scene.run(&["--stage"], "touch b").succeeds();
        scene.changes(&["apply"]).succeeds();
        scene
            .changes(&["apply", id.trim()])
            .fails_with("changes discard")
            .never_shows("later Cofferdam");
        scene.changes(&["discard", id.trim()]).succeeds();
        assert_eq!(
            (scene.outside(&format!("ls {STAGES}")), scene.has("b")),
            (String::new(), true),
            "{damage}"
        );
    }
}

#[test]
fn more_stages_than_descriptors_block_nothing() {
    let scene = Scene::new();
    scene.run(&["--stage"], "touch a").succeeds();
    scene.outside(&format!(
        "cd {STAGES}; first=$(ls); chmod -R u+rwx .; for n in $(seq 100); do cp -a $first old$n; done"
    ));
    scene.outside(&format!(
        "ulimit -n 40; {} changes apply",
        crate::support::binary().display()
    ));
    assert!(scene.has("a"));
}

#[test]
fn a_tree_deeper_than_path_max_is_staged_applied_guarded_and_removed() {
    let descend = "n=$(printf %0200d 0); for i in $(seq 30); do mkdir -p $n; cd -P $n; done";
    let bash = |flags: &[&str], scene: &Scene, script: &str| {
        scene
            .cofferdam(
                &[
                    &["run"],
                    flags,
                    &["--", "bash", "-c", &format!("{descend}; {script}")],
                ]
                .concat(),
            )
            .outcome()
    };
    let scene = Scene::new();
    bash(&["--stage"], &scene, "echo discarded > file").succeeds();
    scene.changes(&["discard"]).succeeds();
    bash(
        &["--stage"],
        &scene,
        "echo plain > file; echo secret > .env",
    )
    .succeeds();
    scene.changes(&["apply"]).succeeds();
    bash(&[], &scene, "cat .env file")
        .prints("plain")
        .never_shows("secret");
    bash(&[], &scene, "ls file").succeeds();
    scene.outside("find . -name .env -delete");
    scene.run(&["--stage"], "rm -r 0*").succeeds();
    scene.changes(&["apply"]).succeeds();
    assert_eq!(
        scene.outside(&format!("ls -A . {STAGES} | grep -c . ")),
        "2\n"
    );
}

#[test]
fn a_stage_takes_room_for_its_change_and_not_for_the_tree() {
    let scene = Scene::new();
    scene.outside("seq 3000 | xargs touch");
    scene.run(&["--stage"], "echo x > 1; truncate -s 8G sparse; head -c 1000000 /dev/zero > a; for n in $(seq 50); do ln a a$n; done").succeeds();
    assert_eq!(
        scene.outside(&format!(
            "tr '\\0' '\\n' < $(echo {STAGES}/*/0/base) | wc -l"
        )),
        "2\n"
    );
    scene.changes(&["apply"]).succeeds();
    let kibibytes: u64 = scene.outside("du -sk . | cut -f1").trim().parse().unwrap();
    assert!(kibibytes < 5000, "{kibibytes}");
    assert_eq!(scene.outside("stat -c %s sparse"), "8589934592\n");
}

#[test]
fn new_hooks_that_the_config_names_are_flagged() {
    let scene = Scene::new();
    scene.write(".git/config", "[core]\nhooksPath = tools/hooks\n");
    scene
        .run(
            &["--stage"],
            "mkdir -p tools/hooks; touch tools/other tools/hooks/pre-commit",
        )
        .says("pre-commit is staged, and the host may");
    scene
        .changes(&["list"])
        .prints("tools/hooks/pre-commit  (WARNING")
        .prints("tools/other\n");
}

#[test]
fn a_file_of_another_group_can_be_changed_and_keeps_its_group() {
    let own = nix::unistd::getegid();
    let groups = nix::unistd::getgroups()
        .unwrap()
        .into_iter()
        .chain(crate::support::is_root().then(|| 1.into()));
    let other = groups.into_iter().find(|group| *group != own);
    crate::require!(other.is_some() => "a second group for this user");
    let (scene, other) = (Scene::new(), other.unwrap());
    scene.outside(&format!(
        "mkdir src; echo a | tee top src/f src/same src/gone; chgrp -R {other} src top; chmod g+s src"
    ));
    scene
        .run(
            &["--stage"],
            "echo b >> top && echo b >> src/f && touch src/new && rm src/gone",
        )
        .succeeds();
    scene.outside("echo mine > src/same");
    scene
        .changes(&["list"])
        .gives("changed src/f\nremoved src/gone\nadded   src/new\nchanged top");
    scene.changes(&["apply"]).succeeds();
    assert_eq!(
        scene.outside("stat -c %g top src/f src/new | uniq; cat top src/same"),
        format!("{other}\na\nb\nmine\n")
    );
}

fn repository() -> Scene {
    let scene = Scene::new();
    scene.write(
        "../.gitconfig",
        "[user]\nname = A\nemail = a@example.test\n",
    );
    scene.outside(
        "git init -qb main; echo 1 > a; echo 1 > b; git add .; git commit -qm one; git branch other",
    );
    scene
}

#[test]
fn a_tag_that_the_host_wrote_and_packed_is_not_shadowed() {
    require!("git");
    let scene = repository();
    scene.run(&["--stage"], "git tag v1").succeeds();
    scene.outside("git tag -a v1 -m release; git pack-refs --all");
    scene
        .changes(&["apply"])
        .fails_with("refused .git/refs/tags/v1");
    assert_eq!(scene.outside("git cat-file -t v1"), "tag\n");
}

#[test]
fn a_branch_that_the_host_has_checked_out_since_is_not_removed() {
    require!("git");
    for checkout in ["git switch -q other", "git worktree add -q ../linked other"] {
        let scene = repository();
        scene.run(&["--stage"], "git branch -D other").succeeds();
        scene.outside(checkout);
        scene.changes(&["apply"]).fails_with("has been checked out");
        assert_eq!(scene.outside("git log --format=%s other"), "one\n");
    }
}

#[test]
fn an_index_that_the_host_only_refreshed_is_no_conflict_and_one_that_it_added_to_is() {
    require!("git");
    let commit = |scene: &Scene| {
        scene
            .run(
                &["--stage"],
                "echo 2 > a; git commit -qam two; touch .git/index.lock",
            )
            .succeeds()
    };
    let scene = repository();
    commit(&scene);
    scene.outside("touch -d 2001-01-01 b; git status");
    scene.changes(&["apply"]).succeeds();
    assert_eq!(
        scene.outside("git add .; git status --short; git log --format=%s"),
        "two\none\n"
    );

    let scene = repository();
    commit(&scene);
    scene.outside("echo 3 > b; git add b");
    scene.changes(&["apply"]).fails_with("refused .git/index");
    scene.outside("git commit -qm mine; git pack-refs --all");
    let mine = scene.outside("git rev-parse HEAD");
    scene
        .changes(&["apply", "--overwrite"])
        .says(&format!("which was at {}", mine.trim()));
}

#[test]
fn a_refreshed_index_is_no_conflict_for_a_run_in_a_subdirectory() {
    require!("git");
    let scene = repository();
    scene.write("sub/c", "3");
    let mut run = scene.confined(&["--stage"], "git add c; git commit -qm two");
    run.current_dir(scene.project.join("sub"))
        .outcome()
        .succeeds();
    scene.outside("touch -d 2001-01-01 b; git status");
    let mut apply = scene.cofferdam(&["changes", "apply"]);
    apply
        .current_dir(scene.project.join("sub"))
        .outcome()
        .succeeds();
    assert_eq!(
        scene.outside("git status --short; git log --format=%s"),
        "two\none\n"
    );
}
