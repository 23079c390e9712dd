//! A repository stays valid through an undo.

use crate::git::repository;
use crate::require;

const STATE: &str =
    "git fsck --no-dangling 2>&1; git status -sb; git for-each-ref; git stash list; cat ignored";

#[test]
fn commits_branches_and_a_pruning_are_undone_and_done_again() {
    require!("git");
    let scene = repository();
    scene.outside("echo ignored > .gitignore; echo notes > ignored; git add .; git commit -qm one; git switch -qc side; echo a > a; git add a; git commit -qm side; git switch -q main");
    let before = scene.outside(STATE);
    let work = "git clean -qfdx; git branch -qD side; git switch -qc new; echo b > b; git add b; git commit -qm new; git reflog expire --expire=now --all; git gc -q --prune=now; echo other > ignored";
    scene.run(&["--checkpoint"], work).succeeds();
    let after = scene.outside(&format!("sleep 1; touch .gitignore; {STATE}"));
    for wanted in [&before, &after] {
        scene.types("undo").succeeds().prints("revert  .git/");
        assert_eq!(scene.outside(STATE), *wanted);
    }
}

#[test]
fn a_dropped_stash_a_damaged_large_file_and_a_submodule_called_logs_come_back() {
    require!("git");
    let scene = repository();
    scene.outside(
        "for name in a b; do echo $name > $name; git stash -qu -m $name; done
        mkdir -p .git/lfs/objects/ab .git/modules; echo large > .git/lfs/objects/ab/cd
        git init -q -b main --separate-git-dir .git/modules/logs logs",
    );
    let state = "git stash list; cat .git/lfs/objects/ab/cd; git -C logs branch --show-current";
    let before = scene.outside(state);
    let work = "git stash drop -q 'stash@{1}'; echo damaged > .git/lfs/objects/ab/cd; git -C logs symbolic-ref HEAD refs/heads/other";
    scene.run(&["--checkpoint"], work).succeeds();
    assert_eq!(
        scene.outside(state),
        "stash@{0}: On main: b\ndamaged\nother\n"
    );
    scene.types("undo").succeeds();
    assert_eq!(scene.outside(state), before);
}

#[test]
fn a_later_commit_keeps_the_repository_as_it_is_and_the_files_still_come_back() {
    require!("git");
    let scene = repository();
    scene.write("notes", "mine");
    scene
        .run(
            &["--checkpoint"],
            "rm notes; echo run > a; git add a; git commit -qm run",
        )
        .succeeds();
    let commits =
        scene.outside("echo later > b; git add b; git commit -qm later; git log --format=%s");
    scene
        .types("undo")
        .fails_with("left .git: it has been edited since");
    assert_eq!(scene.outside("git fsck 2>&1; git log --format=%s"), commits);
    assert_eq!(scene.read("notes"), "mine");
}

#[test]
fn a_repository_that_the_run_made_goes_whole() {
    require!("git");
    let scene = repository();
    scene
        .run(&["--checkpoint"], "git clone -q . copy")
        .succeeds();
    scene.types("undo").succeeds();
    assert!(!scene.has("copy"));
}

#[test]
fn a_worktree_that_the_user_added_elsewhere_keeps_the_repository_as_it_is() {
    require!("git");
    let scene = repository();
    scene.write("notes", "mine");
    let run = scene.paused(&["--checkpoint"], "rm notes", "");
    scene.outside("git worktree add -q ../side; cd ../side; git commit -q --allow-empty -m side");
    run.resume().succeeds();
    let id = scene.json("runs --json")[0]["id"].clone();
    let advice = format!("undo {} --overwrite", id.as_str().unwrap());
    scene
        .types("undo")
        .fails_with("left .git: a worktree that was added elsewhere")
        .says(&advice);
    assert_eq!(
        scene.outside("cat notes; git -C ../side log -1 --format=%s"),
        "mineside\n"
    );
    scene.types(&advice).succeeds();
    assert_eq!(scene.outside("git branch --list side"), "");
}

#[test]
fn a_run_cannot_keep_its_commits_by_pretending_to_a_worktree_elsewhere() {
    require!("git");
    let scene = repository();
    let before = scene.outside("git log --format=%s");
    let work = "git commit -q --allow-empty -m run; mkdir -p .git/worktrees/a; echo ~/private/canary.txt > .git/worktrees/a/gitdir";
    scene.run(&["--checkpoint"], work).succeeds();
    scene.types("undo").succeeds();
    assert_eq!(scene.outside("git log --format=%s"), before);
}

#[test]
fn the_modes_of_gits_history_come_back() {
    require!("git");
    for mode in ["a-w", "777"] {
        let (scene, modes) = (
            repository(),
            "find .git/logs .git/COMMIT_EDITMSG -printf '%m %p\\n' | sort",
        );
        let before = scene.outside(modes);
        scene
            .run(
                &["--checkpoint"],
                &format!("chmod -R {mode} .git/logs .git/COMMIT_EDITMSG"),
            )
            .succeeds();
        assert_ne!(scene.outside(modes), before);
        scene.types("undo").succeeds();
        assert_eq!(scene.outside(modes), before);
    }
}
