//! Switching, rebasing and worktrees leave whole trees, or the run says what stayed behind.

use crate::git::repository;
use crate::require;
use crate::support::guard::await_mask;
use crate::support::processes::Process;
use crate::support::{Finish, Scene, eventually};

/// `theirs` changes, adds and removes a file in `directory`, and `main` has a commit of its own.
fn diverged(directory: &str) -> Scene {
    let scene = repository();
    scene.outside(&format!(
        "mkdir {directory}; cd {directory}; echo 1 > changed; echo 1 > removed; git add .; git commit -qm settings
         git switch -qc theirs; echo 2 > changed; echo 2 > added; git rm -q removed; git add .; git commit -qm theirs
         git switch -q main; echo mine > ../mine; git add ..; git commit -qm mine"
    ));
    scene
}

#[test]
fn a_rebase_crosses_protected_settings_and_the_hosts_copy_waits() {
    require!("git");
    for directory in [".vscode", ".idea", ".claude"] {
        let (scene, show) = (
            diverged(directory),
            format!("git status -s; cd {directory}; grep . added changed removed -s; true"),
        );
        let control = diverged(directory).outside(&format!("git rebase -q theirs; {show}"));
        scene
            .run(&[], &format!("git rebase -q theirs && {show}"))
            .gives(control.trim())
            .says("changes apply")
            .never_shows("warning");
        assert_eq!(
            scene.outside(&format!("cd {directory}; grep -r . | sort")),
            "changed:1\nremoved:1\n"
        );
        scene.run(&[], &show).gives(control.trim());
        scene.changes(&["apply"]).succeeds();
        assert_eq!(scene.outside(&show), control);
    }
}

#[test]
fn nothing_waits_once_both_sides_agree_again() {
    require!("git");
    let scene = diverged(".vscode");
    scene
        .run(&[], "git switch -q theirs")
        .says(".vscode/changed");
    scene
        .run(&[], "git switch -q main")
        .succeeds()
        .never_shows("cofferdam");
    scene
        .run(&[], "git switch -q theirs")
        .says(".vscode/changed");
    scene.outside("git restore .vscode; rm .vscode/removed");
    scene
        .run(&[], "git status -s")
        .gives("")
        .never_shows("cofferdam");
    scene.changes(&["list", "--all"]).gives("");
}

#[test]
fn the_users_own_edit_to_such_a_file_is_seen_inside_and_never_lost() {
    require!("git");
    let scene = diverged(".vscode");
    let run = scene.paused(
        &["--timeout=2m"],
        "cat .vscode/changed .vscode/new 2> /dev/null >&2",
        "until [ -e .vscode/new ]; do sleep .05; done; cat .vscode/changed .vscode/new; echo inside > .vscode/removed",
    );
    scene.outside("echo saved > saved; mv saved .vscode/changed; echo new > .vscode/new");
    run.resume()
        .succeeds()
        .prints("saved\nnew")
        .never_shows("warning");
    scene.write(".vscode/removed", "outside");
    scene
        .run(&[], "cat .vscode/removed")
        .gives("outside")
        .says("you have changed .vscode/removed too");
    scene
        .changes(&["apply"])
        .fails_with("refused .vscode/removed");
    assert_eq!(scene.read(".vscode/removed"), "outside");
}

#[test]
fn a_single_protected_file_is_named_with_a_flag_that_works() {
    require!("git");
    let scene = repository();
    scene.outside("echo 1 > .envrc; git add .; git commit -qm one; git branch other; echo 2 > .envrc; git commit -qam two");
    let flag = format!("--write {}", scene.project.join(".envrc").display());
    scene
        .run(&[], "git switch -q other 2> /dev/null; true")
        .says("could not change: .envrc")
        .says(&flag);
    scene.outside("git switch -qf main");
    scene
        .run(
            &["--write=.envrc"],
            "git switch -q other && git status -s && cat .envrc",
        )
        .gives("1");

    let run = scene.paused(
        &[],
        "",
        "echo 3 > .envrc; git commit -qam three; echo 44 > .envrc",
    );
    scene.types("allow --write .envrc").succeeds();
    run.resume().succeeds().never_shows("could not change");
    assert_eq!(scene.read(".envrc"), "44\n");
}

#[test]
fn a_switch_from_a_subdirectory_names_the_files_that_stayed() {
    require!("git");
    for flags in [&[][..], &["--stage"]] {
        let scene = diverged("library");
        let in_sub = |flags: &[&str], script| {
            scene
                .confined(flags, script)
                .current_dir(scene.project.join("sub"))
                .outcome()
        };
        scene.outside("echo edited > mine");
        in_sub(flags, "git commit -qam edited")
            .succeeds()
            .never_shows("could not change");
        in_sub(
            flags,
            "git reset -q --hard theirs 2> /dev/null; git switch -qf theirs 2> /dev/null; true",
        );
        scene.outside("git switch -qf main; git clean -qfd");
        in_sub(flags, "git checkout -qf theirs 2> /dev/null; true")
            .says("library/added, library/changed")
            .says("library/removed")
            .says("--write");
        scene.outside("git switch -qf main; git clean -qfd");
        in_sub(&["--write=.."], "git switch -q theirs && git status -s")
            .gives("")
            .never_shows("could not change");
    }
}

#[test]
fn a_merge_or_a_rebase_that_stops_halfway_is_explained() {
    require!("git");
    for verb in ["merge", "rebase"] {
        let scene = diverged("library");
        let in_sub = |flags: &[&str]| {
            scene
                .confined(flags, &format!("git {verb} -q theirs"))
                .current_dir(scene.project.join("sub"))
                .outcome()
        };
        in_sub(&[])
            .fails_with("git could not change ")
            .says("start at the top of the repository");
        scene.outside("git rebase --abort; git switch -qf main; git clean -qfd");
        in_sub(&["--write=.."]).succeeds();
    }
}

#[test]
fn what_waits_outlasts_a_kill_and_another_run_but_stays_with_its_branch() {
    require!("git");
    let scene = diverged(".claude");
    let mut killed = scene.paused(&[], "git remote add kept https://kept.test/a", ":");
    eventually("the remote is staged", || {
        let staged = "find ~/.local/state/cofferdam/stages -path '*/git-settings/*/file'; true";
        !scene.outside(staged).is_empty()
    });
    let processes = Process::of(killed.0.id()).descendants();
    killed.0.kill().and_then(|()| killed.0.wait()).unwrap();
    eventually("its end", || !processes.iter().any(Process::is_alive));
    scene.run(&[], "git remote").gives("kept");
    scene.changes(&["discard"]).succeeds();

    let other = scene.paused(&[], ":", ":");
    scene.run(&[], "echo allow > .claude/local").succeeds();
    other.resume().succeeds();
    scene.outside("git switch -qc another");
    scene
        .run(&[], "cat .claude/local; git switch -q theirs")
        .gives("allow")
        .says("git commit -a");
    scene.changes(&["discard"]).succeeds();
    scene.outside("git switch -qf main; git switch -qc more; echo new > .claude/new; git add .; git commit -qm more; git switch -q main");
    scene.run(&[], "git switch -q more").says(".claude/new");
    scene.outside("git switch -q main");
    scene
        .run(&[], "git status -s")
        .gives("")
        .says("another branch");
}

#[test]
fn a_worktree_can_be_added_used_and_removed_by_a_later_run() {
    require!("git");
    for place in [".claude/worktrees/topic", "trees/topic"] {
        let scene = diverged(".claude");
        let work = format!(
            "git worktree add -q {place} && cd {place} && echo work > file && git add file && git commit -qm work"
        );
        scene.run(&[], &work).succeeds().never_shows("cofferdam");
        assert_eq!(
            scene.outside(&format!("git -C {place} status -s; cat {place}/file")),
            "work\n"
        );
        scene
            .run(
                &[],
                &format!("git worktree remove {place} && git worktree list | wc -l"),
            )
            .gives("1")
            .never_shows("cofferdam");
        assert!(!scene.has(place) && !scene.has(".git/worktrees/topic"));
    }
}

#[test]
fn settings_that_are_planted_in_a_worktree_are_named() {
    require!("git");
    let scene = diverged(".claude");
    let plant = "echo planted > .claude/worktrees/topic/.claude/changed";
    scene
        .run(
            &[],
            &format!("git worktree add -q .claude/worktrees/topic && {plant}"),
        )
        .says("topic/.claude appeared");
    scene
        .run(&[], &format!("{plant}2"))
        .says("topic/.claude appeared");
}

#[test]
fn a_forged_worktree_unprotects_nothing_of_the_users() {
    require!("git");
    let scene = repository();
    scene.write("web/.envrc", "");
    let forge = "echo \"gitdir: $PWD/.git\" > sub/.git; echo $PWD/sub/.git > .git/gitdir
                 git worktree add -q real; mv real/.git web; echo $PWD/web/.git > .git/worktrees/real/gitdir";
    scene.run(&[], forge).says(".git/gitdir appeared");
    for file in [".git/hooks/pre-commit", "web/.envrc"] {
        scene
            .run(&[], &format!("echo planted > {file}"))
            .fails_with("Read-only");
    }
}

#[test]
fn flags_hold_for_the_directory_of_worktrees() {
    require!("git");
    let scene = repository();
    scene.write(".claude/worktrees/a/file", "mine");
    let script = "cat .claude/worktrees/a/file && touch .claude/worktrees/a/new";
    scene
        .run(&["--hide=.claude/worktrees"], script)
        .never_shows("mine");
    scene
        .run(&["--read=.claude/worktrees"], script)
        .fails_with("Read-only");
    scene.run(&[], script).gives("mine");
}

#[test]
fn an_agents_answer_not_to_ask_again_lasts_inside_but_not_on_the_host() {
    require!("git");
    let scene = diverged(".claude");
    scene
        .run(
            &[],
            "echo allow > .claude/next && mv .claude/next .claude/settings.local.json",
        )
        .succeeds();
    scene
        .run(&[], "cat .claude/settings.local.json")
        .gives("allow");
    assert!(!scene.has(".claude/settings.local.json") && !scene.has(".claude/worktrees"));
}

#[test]
fn pruning_leaves_whole_every_worktree_that_the_run_cannot_see() {
    require!("git");
    let scene = repository();
    let add = |name: &str| {
        scene.outside(&format!(
            "git worktree add -q ../{name}; echo staged > ../{name}/new; git -C ../{name} add new"
        ))
    };
    add("before");
    scene.outside(
        "git worktree add -q gone; rm -r gone; touch -d '4 months ago' .git/worktrees/*/index",
    );
    let run = scene.paused(
        &[],
        ":",
        "git worktree prune; git -c gc.pruneExpire=now -c gc.worktreePruneExpire=now gc -q",
    );
    add("during");
    await_mask(&run, &scene, ".git/worktrees/during");
    run.resume();
    for name in ["before", "during"] {
        assert_eq!(
            scene.outside(&format!("cd ../{name}; git status -s; git show :new")),
            "A  new\nstaged\n"
        );
    }
}

#[test]
fn a_git_directory_that_lies_elsewhere_is_named_with_a_flag_that_works() {
    require!("git");
    let scene = repository();
    scene.outside("git init -q --separate-git-dir ~/elsewhere.git");
    let git = scene.home.join("elsewhere.git").display().to_string();
    scene
        .run(&[], "git log")
        .fails_with(&format!("--write {git}"));
    scene
        .run(
            &["--write", &git],
            "git commit -q --allow-empty -m two && git config pull.ff only",
        )
        .succeeds()
        .never_shows("cofferdam");
}
