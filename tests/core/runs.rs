//! `cofferdam runs` and `cofferdam clean`.

use serde_json::json;

use crate::support::server::Server;
use crate::support::{CANARY, Finish, Scene};

#[test]
fn a_run_is_shown_with_its_hosts_denials_and_files() {
    let (scene, server) = (Scene::new(), Server::serving("text/plain", ""));
    scene.outside(&format!(
        "echo a > edit; echo b > gone; echo {CANARY} > .env"
    ));
    let script = scene.client(&server, "http GET $S /; http GET $S /; getent hosts other.test; echo more >> edit; rm gone; echo c > new; exit 4");
    scene
        .run(&["--checkpoint", "--net", &server.address()], script)
        .exits(4)
        .says("cofferdam undo");
    scene
        .confined(&[], "getent hosts elsewhere.test")
        .current_dir(scene.home.join("private"))
        .outcome();

    scene
        .types("runs show")
        .prints("exited with code 4")
        .prints(&format!("{}  (2 times)", server.address()))
        .prints("look up other.test")
        .prints("changed edit\n  removed gone\n  added   new\n");
    let shown = scene.json("runs show --json");
    assert_eq!(
        (&shown["exit_code"], &shown["files"][1]["change"]),
        (&json!(4), &json!("removed"))
    );
    let [here, all] = ["runs --json", "runs --all --json"].map(|command| scene.json(command));
    assert_eq!(
        (
            here.as_array().unwrap().len(),
            &all[1],
            &here[0]["directory"]
        ),
        (1, &here[0], &json!(scene.project))
    );
    for command in ["audit show", "policy suggest"] {
        scene
            .types(command)
            .prints("other.test")
            .never_shows("elsewhere.test");
    }
}

#[test]
fn runs_that_share_a_log_are_told_apart_and_a_killed_one_is_called_so() {
    let scene = Scene::new();
    let mut first = scene.paused(&["--audit=../log"], "getent hosts first.test", "");
    scene.run(&["--audit=../log"], "getent hosts second.test");
    let id = scene.json("ps --json")[0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    scene
        .types(&format!("runs show {id}"))
        .prints("running for")
        .prints("look up first.test")
        .never_shows("second.test");
    first.0.kill().unwrap();
    first.0.wait().unwrap();
    assert_eq!(scene.json("runs --json")[1]["state"], "killed");
    scene
        .types("runs show")
        .prints("look up second.test")
        .never_shows("first.test");
}

#[test]
fn a_workers_text_stays_text_in_the_page_and_the_terminal() {
    let scene = Scene::new();
    scene.write("work.sh", r#"printf '</pre><script>1</script>\033[2J\n' > "$(printf '<img src=x>\033[1m"')"; ln -s '"><b>' link"#);
    scene
        .run(&["--checkpoint"], "sh work.sh # <script>")
        .succeeds();
    scene
        .types("runs show")
        .prints("<img src=x>")
        .never_shows("\x1b");
    std::os::unix::fs::symlink(&scene.canary, scene.project.join("page.html")).unwrap();
    scene.types("runs show --html page.html").succeeds();
    let page = scene.read("page.html");
    assert!(page.contains("+&lt;/pre&gt;&lt;script&gt;1") && page.contains("default-src 'none'"));
    assert!(
        !["<script", "<img", "\x1b", "\"><b>"]
            .iter()
            .any(|markup| page.contains(markup))
    );
    assert_eq!(scene.read(&scene.canary), CANARY);
}

#[test]
fn a_staged_runs_files_are_named_even_after_the_stage_is_gone() {
    let scene = Scene::new();
    scene.run(&["--stage"], "echo a > made").succeeds();
    scene
        .types("runs show")
        .prints("added   made")
        .prints("changes apply");
    scene.changes(&["discard"]).succeeds();
    scene
        .types("runs show")
        .prints("added   made")
        .prints("applied or discarded");
}

#[test]
fn clean_removes_what_is_old_but_no_live_run_no_stage_and_no_home_in_use() {
    let scene = Scene::new();
    let kept = scene.policy("extends = 'default'\nroles.main.home = 'kept'");
    scene.outside("mkdir ~/gone; echo made-up content > a");
    scene
        .confined(&[&kept], "echo > ~/.state")
        .current_dir(scene.home.join("gone"))
        .outcome()
        .succeeds();
    scene
        .run(&[&kept, "--checkpoint"], "echo mine > ~/.state; rm a")
        .succeeds();
    scene.run(&["--stage"], "echo staged > b").succeeds();
    scene.outside("rmdir ~/gone");
    let live = scene.paused(&["--checkpoint"], "echo c > c", "");
    let stored = || {
        scene.outside("cd ~/.local/state/cofferdam; grep -rl 'made-up content' checkpoints-1 | wc -l; ls homes | wc -l; ls audit | wc -l")
    };

    scene
        .types("clean --older-than 0 --dry-run")
        .prints("would remove 3 audit logs");
    assert_eq!(stored(), "1\n2\n4\n");
    scene
        .types("clean")
        .gives("removed 1 HOME, of ~/gone, which is gone");
    scene
        .types("clean --older-than 0")
        .succeeds()
        .says("kept the stage");
    assert_eq!(stored(), "0\n1\n1\n");
    live.resume().succeeds();
    scene.types("undo").succeeds();
    scene.changes(&["apply"]).succeeds();
    scene
        .run(&[&kept], "cat b ~/.state; ls")
        .gives("staged\nmine\nb");
}

#[test]
fn completion_offers_presets_and_runs() {
    let scene = Scene::new();
    scene.run(&[], "true").succeeds();
    std::fs::create_dir(scene.home.join("bin")).unwrap();
    std::os::unix::fs::symlink(crate::support::binary(), scene.home.join("bin/cofferdam")).unwrap();
    let complete = |words: &str| {
        let script = format!(
            "source <(cofferdam completions bash); COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _cofferdam cofferdam \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo ${{COMPREPLY[*]}}"
        );
        scene.program("bash").args(["-c", &script]).outcome()
    };
    complete("cofferdam run --policy cl").gives("claude-code");
    complete("cofferdam undo ''").prints(scene.json("runs --json")[0]["id"].as_str().unwrap());
}
