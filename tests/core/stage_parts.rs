//! Going on in a stage, looking at a live one, and applying or discarding parts.

use crate::support::Scene;
use crate::support::project::{LISTING, WORK, project};

const CONTINUE: &[&str] = &["--stage", "--continue"];

#[test]
fn a_run_goes_on_in_the_last_stage_and_the_hosts_edits_stay_conflicts() {
    let scene = project();
    scene
        .run(
            CONTINUE,
            "echo one >> edit; echo one > made; echo one > keep; rm -r old",
        )
        .says("a new one");
    scene.outside("echo mine > keep; echo mine > old/later; echo mine > run");
    scene
        .run(CONTINUE, "echo two >> made; echo two >> run; cat made edit")
        .gives("one\ntwo\nedit\none");
    scene
        .changes(&["apply"])
        .fails_with("refused keep: it has changed");
    assert_eq!(
        scene.outside("cat keep old/later run made"),
        "mine\nmine\nmine\ntwo\none\ntwo\n"
    );
    assert_eq!(scene.changes(&["list", "--all"]).out.lines().count(), 1);
}

#[test]
fn a_stage_that_is_gone_on_in_keeps_its_labels() {
    let scene = Scene::new();
    let policy = scene.policy("roles.main.write = ['.']\nflow.paths.'~/private' = 'untrusted'");
    scene
        .run(&["--stage", &policy, "--read=../private"], "echo > made")
        .succeeds();
    scene
        .run(&["--stage", "--continue", &policy], "true")
        .says("untrusted from here on");
    scene.run(&[&policy], "true").never_shows("untrusted");
}

#[test]
fn a_live_stage_can_be_read_but_not_applied() {
    let scene = project();
    let run = scene.paused(&["--stage"], "echo more >> edit", "echo late >> keep");
    scene.changes(&["diff"]).prints("+more").says("still going");
    scene.changes(&["apply"]).fails_with("still going");
    scene.run(CONTINUE, "true").fails_with("still going");
    run.resume().succeeds();
    scene.changes(&["apply"]).gives("applied 2 of 2 changes");
}

#[test]
fn parts_are_applied_and_discarded_even_within_a_directory_that_was_removed() {
    let scene = project();
    scene
        .run(&["--stage"], &format!("{WORK}; chmod 755 new"))
        .succeeds();
    scene
        .types("changes apply -- edit new/empty gone")
        .succeeds()
        .prints("still staged");
    scene
        .types("changes apply -- absent")
        .fails_with("nothing is staged at");
    scene
        .types("changes discard -- old/deep/a remade/e kept keep")
        .succeeds();
    scene.outside("echo mine >> edit");
    assert_eq!(
        scene.outside("ls new; ls gone was-dir 2> /dev/null; true"),
        "empty\nwas-dir:\nc\n"
    );
    scene.changes(&["apply"]).succeeds();
    assert_eq!(
        scene.outside("cat edit old/deep/a remade/* keep was-dir; ls kept 2> /dev/null; true"),
        "edit\nmore\nmine\nold/deep/a\nremade/d\nremade/e\nkeep\nx\n"
    );
}

#[test]
fn the_diff_is_a_patch_that_git_applies() {
    crate::require!("git");
    let (scene, plain) = (project(), project());
    let start = r"printf 'a\r\n' > dos; printf 'a\n' > unix; printf '\0' > binary; touch empty; echo a > was-plain; git init -q";
    let work = format!(
        r#"{WORK}; chmod 755 new; rmdir new/empty; printf 'b\r\n' >> dos; printf 'a\r\n' > unix; seq 999 | gzip -n > binary; rm empty; touch 'none at all'
        printf '\033[2J\377\n' > "$(printf 'é\t"x')"; printf 'no end' > 'with space'; ln -sf edit was-plain"#
    );
    [&scene, &plain]
        .iter()
        .for_each(|each| _ = each.outside(start));
    let more = "mkdir -p node_modules/a; echo {} > node_modules/a/package.json; git add edit; printf '#!/bin/sh\n' > node_modules/a/.keep";
    scene
        .run(&["--stage"], &format!("{work}; {more}"))
        .succeeds();
    let patch = scene
        .changes(&["diff"])
        .prints("within  node_modules/  (files: 2 added)")
        .prints("within  .git/")
        .never_shows("\x1b")
        .out;
    scene.write("../patch", patch);
    scene.outside("git apply ../patch; rm -rf .git");
    plain.outside(&format!("{work}; rm -rf .git"));
    assert_eq!(scene.outside(LISTING), plain.outside(LISTING));
}

#[test]
fn what_the_host_would_run_is_shown_whole_even_in_a_tree_that_is_summed_up() {
    let scene = Scene::new();
    scene.outside("mkdir .vscode build; seq 20 > .vscode/tasks.json; echo mine > build/a");
    scene.run(&["--stage"], "echo 21 >> .vscode/tasks.json; mkdir -p sub/.git/hooks; echo planted > sub/.git/hooks/post-merge; touch build/CACHEDIR.TAG; echo theirs > build/a").succeeds();
    scene
        .changes(&["diff"])
        .prints("@@ -1,20 +1,21 @@\n 1\n")
        .prints("+planted")
        .prints("+theirs");
}

#[test]
fn a_diff_takes_paths() {
    let scene = Scene::new();
    scene
        .run(&["--stage"], "echo one > a; echo two > b")
        .succeeds();
    scene
        .changes(&["diff", "--", "a"])
        .prints("+one")
        .never_shows("+two");
}
