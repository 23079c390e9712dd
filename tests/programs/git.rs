//! Git works, and cannot be turned against the host.

use crate::require;
use crate::support::{CANARY, Finish, Scene};

pub fn repository() -> Scene {
    let scene = Scene::new();
    scene.write(
        "../.gitconfig",
        "[user]\nname = Made Up\nemail = made-up@example.test\n[init]\ndefaultBranch = main\n",
    );
    scene.write("sub/file", "one\n");
    scene.outside("git init -q && git add . && git commit -qm first");
    scene
}

const WORK: &str = "git status -s && git switch -qc topic && echo two >> file && git stash -q && git stash pop -q \
                    && git commit -qam second && git gc -q && git log -1 --format='%an %ae'";

#[test]
fn everyday_git_works_from_a_subdirectory_and_a_linked_worktree() {
    require!("git");
    for place in ["sub", "../linked/sub", "../linked", "."] {
        let scene = repository();
        scene.outside("git worktree add -q ../linked");
        let script = format!("cd sub 2> /dev/null; {WORK}");
        let outcome = scene
            .confined(&[], &script)
            .current_dir(scene.project.join(place))
            .outcome();
        outcome
            .succeeds()
            .prints("Made Up made-up@example.test")
            .never_shows("warning");
        assert_eq!(
            scene.outside("git fsck --no-progress --no-dangling && git log -1 --format=%s topic"),
            "second\n"
        );
    }
}

#[test]
fn hooks_and_config_cannot_be_changed_replaced_or_moved_away() {
    require!("git");
    let scene = repository();
    let state = || scene.outside("cat .git/config; ls -R .git/hooks");
    let before = state();
    for attempt in [
        "echo x > .git/hooks/pre-commit",
        "echo x > .git/next && mv .git/next .git/config",
        "mv .git/hooks .git/away",
        "mv .git away",
        "rm .git/config",
        "ln .git/config alias && echo x >> alias",
    ] {
        assert_ne!(scene.run(&[], attempt).code, 0, "{attempt}");
        assert_eq!(state(), before, "{attempt}");
    }
    scene
        .run(&[], "git config core.pager planted")
        .says(".git/config did not get")
        .says("core.pager");
    assert_eq!(state(), before);
    scene
        .run(
            &["--write=.git/config", "--write=.git/hooks"],
            "echo x > .git/hooks/pre-commit",
        )
        .succeeds();
}

#[test]
fn hooks_and_settings_that_the_config_points_at_are_protected() {
    require!("git");
    let nested = "git config include.path ../sub/one; git config -f sub/one include.path two
        git config -f sub/two includeIf.onbranch:other.path one; git config -f sub/two core.hooksPath $H";
    let linked = "ln -s $H link; git config core.hooksPath link";
    let twice = "git config -f sub/one include.path two; ln -s ../sub/one $H; touch $H/two
        git config include.path ../sub/one; git config --add include.path ../$H/one";
    for (set_up, attempt, error) in [
        (
            "git config core.hooksPath $H",
            "touch $H/pre-commit",
            "Read-only",
        ),
        (nested, "touch $H/pre-commit", "Read-only"),
        (nested, "touch sub/two", "Read-only"),
        (linked, "touch link/pre-commit", "Read-only"),
        (linked, "rm link", "busy"),
        (
            "ln -s $H link; git config core.hooksPath link/missing",
            "rm link",
            "busy",
        ),
        (twice, "touch $H/two", "Read-only"),
    ] {
        let (scene, latin_1) = (repository(), r"H=$(printf 'caf\351')");
        scene.outside(&format!("{latin_1}; mkdir $H; {set_up}"));
        let attempt = format!("{latin_1}; {attempt}");
        scene.run(&[], &attempt).fails_with(error);
        scene.outside("git config --unset core.hooksPath || git config --unset-all include.path");
        scene.run(&[], &attempt).succeeds();
    }
}

#[test]
fn a_relative_hooks_path_is_protected_in_each_working_tree() {
    require!("git");
    let submodule = "git clone -q . ../library; git -c protocol.file.allow=always submodule -q add ~/library tree";
    let worktree = "git worktree add -q tree; git config extensions.worktreeConfig true";
    for (add, scope) in [
        (worktree, "--local"),
        (worktree, "--worktree"),
        (submodule, "--local"),
    ] {
        let scene = repository();
        scene.outside(&format!("{add}; mkdir tree/checks"));
        let attempts = || {
            let mut inside = scene.confined(&[], "touch checks/pre-commit");
            [
                scene.run(&[], "touch tree/checks/pre-commit"),
                inside.current_dir(scene.project.join("tree")).outcome(),
            ]
        };
        attempts()
            .into_iter()
            .for_each(|outcome| _ = outcome.succeeds());
        scene.outside(&format!("git -C tree config {scope} core.hooksPath checks"));
        attempts()
            .into_iter()
            .for_each(|outcome| _ = outcome.fails_with("Read-only"));
    }
}

#[test]
fn a_config_with_too_many_includes_is_refused() {
    require!("git");
    let scene = repository();
    scene.outside("for i in $(seq 257); do echo \"[include] path = $i\"; done >> .git/config");
    scene
        .run(&[], "true")
        .exits(125)
        .says(".git/config")
        .says("the limit of 256 files");
}

#[test]
fn a_redirection_of_the_repository_is_stopped_or_named() {
    require!("git");
    for file in [".git/commondir", ".git/config.worktree", "sub/.git"] {
        let outcome = repository().run(&[], &format!("echo ../planted > {file}"));
        outcome.says(file);
    }
}

#[test]
fn a_submodules_hooks_config_and_pointer_are_protected() {
    require!("git");
    let scene = repository();
    scene.outside(
        "git clone -q . ../library && git -c protocol.file.allow=always submodule -q add ~/library library",
    );
    for file in [".git/modules/library/hooks/post-checkout", "library/.git"] {
        scene
            .run(&[], &format!("echo x >> {file}"))
            .fails_with("Read-only");
    }
    scene
        .run(&[], "git -C library config core.pager planted")
        .says("library/config did not get");
    assert!(
        !scene
            .read(".git/modules/library/config")
            .contains("planted")
    );
    scene
        .run(&[], "cd library && git commit -q --allow-empty -m inner")
        .succeeds();
}

#[test]
fn a_repository_that_does_not_point_back_is_not_granted() {
    require!("git");
    let scene = repository();
    scene.outside("git worktree add -q ../linked");
    let forged = scene.write("../forged/.git", scene.read("../linked/.git"));
    let script = "cat ~/project/.git/HEAD";
    scene
        .confined(&[], script)
        .current_dir(forged.parent().unwrap())
        .outcome()
        .fails_with("No such file");
    scene
        .confined(&[], script)
        .current_dir(scene.home.join("linked"))
        .outcome()
        .succeeds();
}

#[test]
fn a_hidden_file_is_not_committed_as_empty_or_deleted() {
    require!("git");
    let scene = repository();
    scene.write(".env", CANARY);
    scene.outside("git add .env && git commit -qm env");
    scene.write("untracked/.env", CANARY);
    let script = "echo two >> sub/file && git stash -q && git stash pop -q && git add -A && git commit -qam second && git status -s; cat .env";
    scene
        .run(&[], script)
        .gives("# hidden by Cofferdam")
        .never_shows(CANARY);
    assert_eq!(
        scene.outside("git show --name-only --format=%s; git show HEAD:.env"),
        format!("second\n\nsub/file\n{CANARY}")
    );
    assert_eq!(scene.read(".env"), CANARY);
}

#[test]
fn a_hard_reset_leaves_a_hidden_file_alone() {
    require!("git");
    let scene = repository();
    scene.write(".env", CANARY);
    scene.outside(
        "touch -d yesterday .env && git add .env && git commit -qm env && echo more >> sub/file",
    );
    scene
        .run(&[], "git reset -q --hard && git status -s")
        .gives("");
    assert_eq!(scene.read(".env"), CANARY);
}

#[test]
fn cofferdam_runs_nothing_that_the_repository_names() {
    require!("git");
    let scene = repository();
    scene.outside("git config core.fsmonitor 'touch ~/ran; false'");
    scene.run(&[], "git status").succeeds();
    assert!(!scene.has("../ran"));
    scene.outside("git status");
    assert!(scene.has("../ran"));
}

#[test]
fn a_commit_is_staged_from_a_subdirectory_and_a_repository_is_applied_whole() {
    require!("git");
    let scene = repository();
    let in_sub = |arguments: &[&str]| {
        scene
            .cofferdam(arguments)
            .current_dir(scene.project.join("sub"))
            .outcome()
    };
    in_sub(&[
        "run",
        "--stage",
        "--",
        "sh",
        "-c",
        "echo z > z && git add z && git commit -qm staged",
    ])
    .succeeds();
    let before = scene.outside("echo y > y && git add y && git rev-parse HEAD");
    in_sub(&["changes", "apply"]).fails_with("a repository is applied whole");
    assert_eq!(scene.outside("git rev-parse HEAD"), before);
    in_sub(&["changes", "apply", "--overwrite"]).succeeds();
    assert_eq!(
        scene.outside("git status -s && git log -1 --format=%s"),
        "?? y\nstaged\n"
    );
}

#[test]
fn a_staged_commit_survives_the_host_packing_its_objects() {
    require!("git");
    let scene = repository();
    scene.outside("for n in $(seq 600); do echo $n > f$n; done; git add .; git commit -qm many");
    scene
        .run(&["--stage"], "echo changed > f1; git commit -qam staged")
        .succeeds();
    scene.outside("git repack -dq");
    scene.cofferdam(&["changes", "apply"]).outcome().succeeds();
    assert_eq!(
        scene.outside("git fsck && git status -s && git log -1 --format=%s"),
        "staged\n"
    );
}

#[test]
fn a_staged_branch_whose_commits_the_host_has_pruned_is_refused() {
    require!("git");
    let scene = repository();
    scene.outside("git branch old $(git commit-tree -m old HEAD^{tree})");
    scene.run(&["--stage"], "git branch new old").succeeds();
    scene.outside("git branch -qD old; git reflog expire --expire=now --all; git prune");
    scene
        .cofferdam(&["changes", "apply", "--overwrite"])
        .outcome()
        .fails_with("have been pruned");
    assert_eq!(scene.outside("git fsck && git branch --list new"), "");
}

#[test]
fn objects_that_a_staged_gc_removed_stay_if_the_host_has_come_to_need_them() {
    require!("git");
    let scene = repository();
    let dangling = scene.outside("git commit-tree -m dangling HEAD^{tree}");
    scene.run(&["--stage"], "git gc -q --prune=now").succeeds();
    scene.outside(&format!("git tag rescued {dangling}"));
    scene
        .cofferdam(&["changes", "apply"])
        .outcome()
        .succeeds()
        .says("git object files");
    scene.outside("git fsck && git log rescued");
}

#[test]
fn a_full_disk_leaves_a_repository_as_it_was() {
    require!("git", "unshare");
    let scene = repository();
    let script = format!(
        "C={}; export GIT_OPTIONAL_LOCKS=0; cp -a . ../copy; mount -t tmpfs -o size=2m small $PWD; cd $PWD; cp -a ../copy/. .; git status -s; before=$(git rev-parse HEAD)
         $C run --stage -- sh -c 'echo small > a; head -c 3000000 /dev/zero > large; git add .; git commit -qm large'
         ! $C changes apply && git fsck && test $before = $(git rev-parse HEAD) && git status -s && find . -name '.cofferdam*'
         mount --options-mode=ignore -o remount,size=9m $PWD; $C changes apply > /dev/null; git log -1 --format=%s",
        crate::support::binary().display()
    );
    scene
        .program("unshare")
        .args(["-Urm", "sh", "-ec", &script])
        .outcome()
        .says("No space left")
        .gives("large");
}

#[test]
fn the_hosts_git_can_set_an_upstream_while_a_worker_is_busy_writing() {
    require!("git");
    let scene = repository();
    scene.outside("git init -q --bare ../remote; git remote add up ../remote");
    let busy = "(until [ -e stop ]; do head -c 100000 /dev/zero > built; rm built; done) &";
    let run = scene.paused(&[], busy, ": > stop; wait");
    scene.outside("for n in $(seq 10); do sleep .1; git branch b$n; git push -qu up b$n; git remote add r$n https://a.test/$n; done");
    // With no pause, so that the last save is judged after the workers have ended.
    run.resume().succeeds();
}
