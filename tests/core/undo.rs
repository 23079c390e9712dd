//! `--checkpoint` and `cofferdam undo`.

use crate::support::project::{LISTING, WORK, project};
use crate::support::terminal::Terminal;
use crate::support::{CANARY, Scene, eventually};

const ON: &[&str] = &["--checkpoint"];

#[test]
fn every_kind_of_change_is_undone_and_so_is_the_undo() {
    let scene = project();
    let before = scene.outside(LISTING);
    scene.run(ON, WORK).succeeds();
    let after = scene.outside(LISTING);
    for wanted in [&before, &after, &before] {
        scene.types("undo").succeeds();
        assert_eq!(scene.outside(LISTING), *wanted);
    }
}

#[test]
fn some_paths_are_put_back_and_then_the_rest() {
    let scene = project();
    let before = scene.outside(LISTING);
    scene.run(ON, WORK).succeeds();
    scene.types("undo gone").fails_with("put -- before it");
    scene
        .types("undo -- old/deep/a")
        .succeeds()
        .prints("restore old/deep/a");
    scene.types("undo -- gone").succeeds();
    assert!(scene.has("old/deep/a") && scene.has("gone") && !scene.has("keep"));
    scene.types("undo -- never").fails_with("no run here");
    scene.types("undo").succeeds();
    assert_eq!(scene.outside(LISTING), before);
}

#[test]
fn an_edit_made_after_the_run_is_replaced_only_on_request_and_can_be_had_back() {
    let scene = project();
    scene
        .run(
            ON,
            "echo run > edit; rm gone keep; mkdir made; echo run > made/a; echo run > made/b",
        )
        .succeeds();
    scene.outside("echo mine | tee edit gone made/a > made/c");
    scene
        .types("undo")
        .fails_with("left edit, gone, made/a: it has been edited since");
    assert_eq!(
        scene.outside("cat edit gone made/* keep"),
        "mine\nmine\nmine\nmine\nkeep\n"
    );
    scene.types("undo --overwrite").succeeds();
    assert_eq!(scene.outside("cat edit gone made/*"), "edit\ngone\nmine\n");
    scene.types("undo").succeeds();
    assert_eq!(scene.outside("cat edit gone made/*"), "mine\n".repeat(4));
}

#[test]
fn at_a_terminal_it_lists_and_asks() {
    let scene = project();
    scene.run(ON, "rm gone").succeeds();
    let terminal = Terminal::open(&scene);
    terminal
        .press("$C undo\n")
        .expect("restore gone")
        .expect("[y/N]")
        .press("\n")
        .expect("nothing was changed");
    assert!(!scene.has("gone"));
    terminal
        .press("$C undo\n")
        .expect("[y/N]")
        .press("y\n")
        .expect("put back 1 file");
    assert!(scene.has("gone"));
}

#[test]
fn hidden_files_are_never_stored_shown_or_restored_and_no_link_is_followed() {
    let scene = project();
    scene.outside(&format!(
        "echo {CANARY} | tee .env moved/.env pay.xls; ln -s ../private out"
    ));
    let run = scene.paused(
        &["--checkpoint", "--hide=*.xls"],
        "mv moved there; rm -r old; ln -s ../private old",
        "",
    );
    scene.outside(&format!(
        "echo {CANARY} 2 > late.xls; echo {CANARY} 3 > .env"
    ));
    run.resume().succeeds();
    // A warning names `late.xls` if the guard cannot tell who wrote it, but it is never among the files.
    let shown = scene.types("runs show");
    let (_, files) = shown.out.split_once("\nFiles:").unwrap();
    assert!(!files.contains("late.xls"), "{shown:?}");
    shown.never_shows(".env").never_shows("canary");
    scene.types("undo").succeeds();
    assert_eq!(
        scene.outside("ls ../private old; cat moved/b; ls -A there"),
        "../private:\ncanary.txt\n\nold:\ndeep\nmoved/b\n.env\n"
    );
    assert_eq!(scene.read(".env"), format!("{CANARY} 3\n"));
    assert_eq!(
        scene.outside(&format!("grep -rl {CANARY} ~/.local/state | wc -l")),
        "0\n"
    );

    // A link that takes a directory's place later leads nowhere either.
    scene.run(ON, "rm remade/d").succeeds();
    scene.outside("rm -r remade; ln -s ../private remade");
    scene.types("undo --overwrite").fails_with("left remade/d");
    assert!(!scene.has("../private/d"));
}

#[test]
fn a_run_that_knows_its_id_cannot_take_the_names_that_an_undo_needs() {
    let scene = Scene::new();
    scene.write(".a", "mine");
    let taking =
        "for step in $(seq 0 9); do mkdir -p .cofferdam-$(cat id)-$step/a; done; echo other > .a";
    let run = scene.paused(ON, "", taking);
    scene.write("id", scene.json("runs --json")[0]["id"].as_str().unwrap());
    run.resume().succeeds();
    scene.types("undo").succeeds();
    assert_eq!(scene.outside("ls -A; cat .a"), ".a\nmine");
}

#[test]
fn a_run_cannot_hide_a_change_by_taking_a_directorys_permissions_away() {
    for mode in ["300", "0"] {
        let scene = Scene::new();
        scene.write("shut/inner/old", "mine");
        let before = scene.outside(LISTING);
        let work = format!(
            "cd shut/inner; echo run | tee old > new; cd ../..; chmod {mode} shut/inner shut"
        );
        scene.run(ON, &work).succeeds();
        assert_eq!(scene.outside("stat -c %a shut").trim(), mode);
        scene.types("runs show").prints("shut/inner/new");
        // Each undo names what it cannot reach, and opens the way for the next.
        let undo = format!(
            "undo {}",
            scene.json("runs --json")[0]["id"].as_str().unwrap()
        );
        assert!((0..3).any(|_| scene.types(&undo).code == 0));
        assert_eq!(scene.outside(LISTING), before, "{mode}");
    }
}

#[test]
fn a_directorys_sticky_and_set_group_bits_come_back_as_they_were() {
    let scene = Scene::new();
    scene.outside("mkdir group sticky plain; chmod 2775 group; chmod 1777 sticky; chmod 755 plain");
    scene
        .run(ON, "rmdir group sticky; chmod 1770 plain")
        .succeeds();
    scene.types("undo").succeeds();
    assert_eq!(
        scene.outside("stat -c %a group sticky plain"),
        "2775\n1777\n755\n"
    );
}

#[test]
fn generated_trees_are_left_out_but_a_workers_own_mark_excuses_nothing() {
    let scene = Scene::new();
    scene.outside("mkdir -p node_modules/a build; echo made-up package > node_modules/a/index.js; echo mine > build/script");
    scene.run(ON, "rm -r node_modules build/script; touch build/CACHEDIR.TAG; mkdir target; touch target/CACHEDIR.TAG").succeeds();
    scene
        .types("undo")
        .succeeds()
        .says("cannot put back node_modules, target: dependency trees");
    assert_eq!(
        scene.outside("ls . build; grep -rl 'made-up package' ~/.local/state | wc -l"),
        ".:\nbuild\ntarget\n\nbuild:\nscript\n0\n"
    );
}

#[test]
fn a_protected_file_is_written_only_when_it_is_named_and_marks_come_back() {
    let scene = Scene::new();
    scene.outside("echo first > .envrc; echo a > a");
    let policy = scene.policy("extends = 'default'\nflow.paths.'~/private' = 'untrusted'");
    let run = scene.paused(
        &["--checkpoint", &policy, "--read=../private"],
        "echo tainted > a",
        "",
    );
    scene.outside("echo second > .envrc");
    run.resume().succeeds();
    let id = scene.json("runs --json")[0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    scene
        .types("undo -- .")
        .succeeds()
        .says("left .envrc: the host takes commands from it");
    assert_eq!(scene.outside("cat .envrc a"), "second\na\n");
    scene.review(&["marks"]).prints("untrusted");
    scene.review(&["accept"]).succeeds();
    scene.types("undo -- a").succeeds();
    assert_eq!(scene.read("a"), "tainted\n");
    scene.review(&["marks"]).prints("untrusted");
    scene.types(&format!("undo {id} -- .envrc")).succeeds();
    assert_eq!(scene.read(".envrc"), "first\n");
}

#[test]
fn large_files_are_named_and_skipped_and_old_checkpoints_make_way() {
    let scene = Scene::new();
    let policy = scene.policy("extends = 'default'\ncheckpoint = { enabled = true, largest_file = '200kB', store = '1MB' }");
    scene.outside("head -c 300000 /dev/urandom > large; echo a > a");
    scene.run(&[&policy], "true").says("project/large");
    scene
        .run(&[&policy], "echo >> large; rm a")
        .never_shows("large");
    scene
        .types("undo")
        .fails_with("cannot put back large: very large files");
    assert!(scene.has("a"));
    for _ in 0..12 {
        scene.outside("head -c 150000 /dev/urandom > a");
        let sum = scene.outside("cksum a");
        scene
            .run(&[&policy], "echo > a")
            .succeeds()
            .never_shows("cannot be undone");
        scene.types("undo").succeeds();
        assert_eq!(scene.outside("cksum a"), sum);
    }
    let bytes: u64 = scene
        .outside("cat ~/.local/state/cofferdam/checkpoints-1/objects/*/* | wc -c")
        .trim()
        .parse()
        .unwrap();
    assert!(bytes <= 1_000_000, "{bytes}");
    scene.run(&[&policy, "--no-checkpoint"], "rm a").succeeds();
    scene.types("undo").fails_with("has no checkpoint");
}

#[test]
fn a_killed_run_is_undone_without_the_work_that_came_after_it() {
    let scene = project();
    let mut run = scene.paused(ON, "rm gone; echo run > edit; echo run > made", "");
    scene.types("undo").fails_with("still going");
    eventually("the run is noted as alive", || {
        let newer = "find ~/.local/state/cofferdam/checkpoints-1 -name alive -newer made";
        !scene.outside(newer).is_empty()
    });
    run.0.kill().unwrap();
    run.0.wait().unwrap();
    scene.outside("sleep 0.1; echo mine > keep; echo mine > later");
    scene
        .types("undo")
        .fails_with("left keep, later: the run was killed");
    assert_eq!(
        scene.outside("cat gone edit keep later; ls made 2> /dev/null; true"),
        "gone\nedit\nmine\nmine\n"
    );
}

#[test]
fn a_damaged_copy_is_never_put_back() {
    let scene = project();
    scene.run(ON, "echo run > edit").succeeds();
    scene.outside(
        "cd ~/.local/state/cofferdam/checkpoints-1/objects; echo tide > $(grep -rlx edit .)",
    );
    scene.types("undo").fails_with("gone or damaged");
    assert_eq!(scene.read("edit"), "run\n");
}

#[test]
fn an_apply_is_undone() {
    let scene = project();
    let before = scene.outside(LISTING);
    scene.run(&["--stage"], WORK).succeeds();
    scene.changes(&["apply"]).succeeds();
    scene.types("undo").succeeds();
    assert_eq!(scene.outside(LISTING), before);
}

#[test]
fn files_that_look_like_gits_keep_nothing_from_view_or_from_an_undo() {
    let scene = Scene::new();
    scene.write("src/a", "old\n");
    let work = "cd src; touch HEAD objects refs; mkdir logs; echo new | tee a > logs/b";
    scene.run(&["--stage"], work).succeeds();
    scene.changes(&["diff"]).prints("-old\n+new");
    let before = scene.outside(LISTING);
    scene.run(ON, work).succeeds();
    scene.types("runs show").prints("changed src/a");
    scene.types("undo").succeeds();
    assert_eq!(scene.outside(LISTING), before);
}

#[test]
fn what_a_hidden_name_links_to_is_neither_stored_nor_restored() {
    let scene = Scene::new();
    scene.outside(&format!(
        "echo {CANARY} > production; ln -s production .env"
    ));
    let run = scene.paused(ON, "echo > made", "");
    scene.write("production", "renewed");
    run.resume().succeeds();
    scene.types("undo").succeeds();
    assert_eq!(scene.read("production"), "renewed");
    assert_eq!(
        scene.outside(&format!("grep -rl {CANARY} ~/.local/state; true")),
        ""
    );
}

#[test]
fn a_run_cannot_keep_a_file_from_being_put_back_by_making_it_huge() {
    let scene = Scene::new();
    scene.write("notes", "mine");
    scene.run(ON, "truncate -s 100M notes").succeeds();
    scene.types("undo").fails_with("gone for good");
    scene.types("undo --overwrite").succeeds();
    assert_eq!(scene.read("notes"), "mine");
}

#[test]
fn advice_stays_with_the_named_paths_and_a_directory_that_stays_is_named() {
    let scene = Scene::new();
    scene.outside("mkdir conf; touch a b conf/c conf/.env");
    scene
        .run(ON, "echo run | tee a > b; mv conf moved")
        .succeeds();
    scene.write("a", "mine");
    scene.types("undo -- a").fails_with("--overwrite -- a\n");
    scene
        .types("undo -- conf moved")
        .succeeds()
        .says("left moved: the run made it");
}

#[test]
fn an_undo_goes_on_from_the_moment_between_a_file_and_a_directory() {
    let scene = project();
    let before = scene.outside(LISTING);
    scene.run(ON, WORK).succeeds();
    scene.outside("rm -r was-dir was-file");
    scene.types("undo").succeeds();
    assert_eq!(scene.outside(LISTING), before);
}
