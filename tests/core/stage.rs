//! `--stage`, and `cofferdam changes`.

use std::time::{Duration, Instant};

use crate::support::project::{LISTING, WORK, project};
use crate::support::{CANARY, Finish, Scene, eventually};

#[test]
fn staged_changes_leave_the_host_alone_until_they_are_applied_and_then_match_a_plain_run() {
    let (scene, plain) = (project(), project());
    let before = scene.outside(LISTING);
    let inside = scene
        .run(&["--stage"], &format!("{WORK}; {LISTING}"))
        .succeeds()
        .says("cofferdam changes apply")
        .out;
    assert_eq!(scene.outside(LISTING), before);
    scene
        .changes(&["list"])
        .prints("changed edit\n")
        .prints("removed old/deep/a\n")
        .prints("changed run  (mode 644 to 755)")
        .prints("removed remade/e")
        .never_shows("remade/d");
    scene
        .changes(&["diff"])
        .prints("+++ b/edit\n@@ -1 +1,2 @@\n edit\n+more\n")
        .prints("-gone\n")
        .prints("(binary: 0 bytes, and then 3)");
    scene.changes(&["apply"]).succeeds();
    plain.outside(WORK);
    assert_eq!(
        [scene.outside(LISTING), inside],
        [plain.outside(LISTING), plain.outside(LISTING)]
    );
    scene.changes(&["apply"]).fails_with("nothing is staged");
}

#[test]
fn a_discarded_or_empty_stage_leaves_nothing() {
    let scene = project();
    let before = scene.outside(LISTING);
    scene
        .run(
            &["--stage"],
            &format!("{WORK}; mkdir shut; touch shut/f; chmod 0 shut/f shut"),
        )
        .succeeds();
    scene.changes(&["list"]).prints("added   shut/f");
    scene.changes(&["discard"]).succeeds();
    scene
        .run(&["--stage"], "touch edit")
        .says("nothing is staged");
    assert_eq!(
        (
            scene.outside(LISTING),
            scene.outside("ls ~/.local/state/cofferdam/stages")
        ),
        (before, String::new())
    );
}

#[test]
fn a_file_that_changed_meanwhile_is_refused_and_the_rest_is_applied() {
    let scene = project();
    scene
        .run(
            &["--stage"],
            "echo staged | tee edit run added fresh; rm -r gone old",
        )
        .succeeds();
    scene.outside("echo mine | tee edit gone added old/extra; rm run");
    scene.changes(&["list"]).prints("changed edit  (CONFLICT");
    let refused = scene.changes(&["apply"]).exits(1);
    ["edit", "gone", "added", "run", "old/"]
        .iter()
        .fold(refused, |outcome, name| {
            outcome.says(&format!("refused {name}: "))
        });
    assert_eq!(
        scene.outside("cat edit gone added old/extra fresh; ls run 2>/dev/null; true"),
        "mine\nmine\nmine\nmine\nstaged\n"
    );
    scene
        .changes(&["apply", "--overwrite"])
        .fails_with("refused old/: it holds files");
    assert_eq!(
        (scene.read("edit"), scene.read("old/extra")),
        ("staged\n".into(), "mine\n".into())
    );
}

#[test]
fn apply_follows_no_planted_link_and_flags_what_the_host_would_run() {
    let scene = project();
    scene.outside("ln -s ../private out");
    let script = "rm out; mkdir out; echo x | tee out/canary.txt moved/canary.txt .envrc; ln -s /etc/passwd leak; cp /bin/true suid; chmod 4755 suid; echo > \"$(printf 'a\\033b')\"";
    scene
        .run(&["--stage"], script)
        .succeeds()
        .says(".envrc is staged, and the host may take commands from it");
    scene.outside("rm -r moved; ln -s ../private moved");
    scene
        .changes(&["diff"])
        .prints("leak  (a link)  (WARNING: it is a link out")
        .prints("+/etc/passwd")
        .never_shows("root:")
        .never_shows("\x1b")
        .never_shows(CANARY);
    scene
        .changes(&["apply", "--overwrite"])
        .fails_with("refused moved/canary.txt: its directory")
        .says("warning: .envrc");
    assert_eq!(
        (scene.read(&scene.canary), scene.read("out/canary.txt")),
        (CANARY.into(), "x\n".into())
    );
    assert_eq!(scene.outside("stat -c %a suid"), "755\n");
}

#[test]
fn hidden_and_protected_files_are_so_in_a_stage_too() {
    let scene = Scene::new();
    scene.write(".env", CANARY);
    scene.write("sub/.envrc", "mine");
    let script = "cat .env; rm .env; echo x > sub/.envrc; rm -r sub; echo x > other";
    scene.run(&["--stage"], script).never_shows(CANARY);
    scene.changes(&["list"]).gives("added   other");
}

#[test]
fn a_stage_cannot_be_used_while_its_run_goes_on_and_outlives_a_killed_one() {
    let scene = project();
    let mut run = scene
        .confined(&["--stage"], "echo x > edit; echo written; sleep 100")
        .spawn()
        .unwrap();
    std::io::Read::read_exact(run.stdout.as_mut().unwrap(), &mut [0; 7]).unwrap();
    scene
        .changes(&["apply"])
        .fails_with("its run is still going");
    run.kill().unwrap();
    run.wait().unwrap();
    eventually("it can be applied", || scene.changes(&["apply"]).code == 0);
    assert_eq!(scene.read("edit"), "x\n");
}

#[test]
fn an_agents_tools_share_one_stage_and_its_mark_waits_for_apply() {
    use crate::support::model::{Model, call, shell};
    let scene = Scene::new();
    let write = |content| {
        call(
            "write_file",
            serde_json::json!({ "path": "a", "content": content }),
        )
    };
    let model = Model::start(
        "openai",
        [write("one"), shell("cat a"), write("two"), shell("cat a")],
    );
    model.agent(&scene, &["--stage"]).outcome().succeeds();
    assert_eq!(
        (&*model.results()[1], &*model.results()[3], scene.has("a")),
        ("one", "two", false)
    );
    scene.review(&["marks"]).never_shows("/home/project: ");
    scene.changes(&["apply"]).succeeds();
    scene.review(&["marks"]).prints("/home/project: untrusted");
}

#[test]
fn what_cannot_be_staged_is_refused_before_anything_runs() {
    let scene = Scene::new();
    scene
        .run(
            &["--stage", "--write", scene.canary.to_str().unwrap()],
            "true",
        )
        .exits(125)
        .says("only a directory can be staged");
    scene
        .run(
            &["--stage", "--write", scene.home.to_str().unwrap()],
            "true",
        )
        .exits(125)
        .says("the stage itself would be inside it");
}

#[test]
fn apply_can_be_killed_at_any_point_and_nothing_is_lost() {
    let many =
        |word: &str| format!("for n in $(seq 150); do yes {word} | head -2000 > many-$n; done");
    let staged = || {
        let scene = project();
        scene.outside(&many("old"));
        let expected = scene
            .run(&["--stage"], &format!("{WORK}; {}; {LISTING}", many("new")))
            .succeeds()
            .out;
        (scene, expected)
    };
    let (mut random, mut interrupted) = (fastrand::Rng::with_seed(6), 0);
    for _ in 0..3 {
        let (scene, expected) = staged();
        let is_new = |number| scene.read(format!("many-{number}")) == "new\n".repeat(2000);
        for _ in 0..6 {
            let mut apply = scene.cofferdam(&["changes", "apply"]).spawn().unwrap();
            // Wait for it to be under way, however slow the machine, and then for a random moment.
            let next = (1..=150)
                .filter(|number| !is_new(*number))
                .min_by_key(|number| number.to_string());
            while next.is_some_and(|next| !is_new(next)) && apply.try_wait().unwrap().is_none() {}
            let until = Instant::now() + Duration::from_micros(random.u64(..8000));
            while Instant::now() < until {}
            _ = apply.kill();
            interrupted += usize::from(apply.wait().unwrap().code().is_none());
            assert!((1..=150).all(|number| is_new(number)
                || scene.read(format!("many-{number}")) == "old\n".repeat(2000)));
        }
        let last = scene.changes(&["apply"]);
        assert!(
            last.code == 0 || last.err.contains("nothing is staged"),
            "{last:?}"
        );
        assert_eq!(scene.outside(LISTING), expected);
    }
    assert!(interrupted > 0);
}

#[test]
fn a_link_is_flagged_if_it_may_lead_out_through_another_or_stand_for_protected_places() {
    let scene = Scene::new();
    scene
        .run(
            &["--stage"],
            "mkdir a; ln -s .. a/top; ln -s top/.. a/out; ln -s a .config",
        )
        .succeeds();
    scene
        .changes(&["diff"])
        .prints("a/out  (a link)  (WARNING: it is a link out")
        .prints(".config  (a link)  (WARNING: the host may take commands")
        .prints("a/top  (a link)\n");
}

#[test]
fn a_renamed_file_is_not_removed_if_its_new_name_is_refused() {
    let scene = project();
    scene.run(&["--stage"], "mv keep taken").succeeds();
    scene.write("taken", "mine");
    scene
        .changes(&["apply"])
        .fails_with("refused keep: it may have been renamed");
    assert_eq!(
        (scene.read("keep"), scene.read("taken")),
        ("keep\n".into(), "mine".into())
    );
}

#[test]
fn a_diff_shows_a_change_of_line_endings() {
    let scene = Scene::new();
    scene.write("unix", "a\n");
    scene.write("windows", "b\r\n");
    let script = r"printf 'a\r\n' > unix; printf 'c\r\n' > windows; printf d > unfinished";
    scene.run(&["--stage"], script).succeeds();
    scene
        .changes(&["diff"])
        .prints("# -a\n# +a\\r\n")
        .prints("-b\r\n+c\r\n")
        .prints("+d\n\\ No newline at end of file\n");
}
