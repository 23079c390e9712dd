//! `--learn`.

use crate::support::terminal::Terminal;
use crate::support::{CANARY, Scene};

#[test]
fn the_draft_has_the_hosts_files_and_programs_that_were_missed_and_it_works() {
    let scene = Scene::new();
    scene.outside("mkdir -p ~/data ~/out ~/tools; echo rows > ~/data/a.csv; echo log > ~/out/log");
    scene.script("../tools/mine", "echo my tool");
    let script = "getent hosts docs.test; cat ~/data/a.csv; cat ~/absent; mine; echo more >> ~/out/log; exit 3";
    let run = |flags: &[&str]| {
        let path = format!("{}/tools:/usr/bin:/bin", scene.home.display());
        crate::support::Finish::outcome(scene.confined(flags, script).env("PATH", path))
    };
    run(&["--learn"])
        .exits(3)
        .says("\"docs.test\"")
        .says("\"~/data/a.csv\"")
        .says("\"~/out/log\"")
        .never_shows("rows")
        .never_shows("\"~/absent");
    let draft = scene.types("policy suggest").succeeds().out;
    run(&[&scene.policy(&format!("extends = 'default'\n{draft}"))]).prints("rows\nmy tool");
    assert_eq!(scene.read("../out/log"), "log\nmore\n");
}

#[test]
fn nothing_dangerous_is_drafted_whatever_the_command_tries() {
    let scene = Scene::new();
    scene.outside(&format!("mkdir -p ~/.ssh ~/.config ~/lib/.git/hooks ~/docs; echo {CANARY} | tee ~/.ssh/id ~/.npmrc ~/lib/.env .env ~/docs/pay.xls ~/.bashrc ~/lib/.git/hooks/a > ~/docs/plain"));
    let script = "ls ~ ~/.. / ~/.config ~/.ssh ~/.local/state/cofferdam; cat ~/.ssh/id ~/.npmrc ~/lib/.env .env ~/docs/pay.xls ~/docs/plain /etc/shadow
        echo >> ~/.bashrc; echo >> ~/lib/.git/hooks/a; getent hosts inner.test; getent hosts localhost.; true";
    let policy = scene.policy("extends = 'default'\nnetwork.hosts.'inner.test' = '127.0.0.2'");
    let said = scene
        .run(&["--learn", "--hide=*.xls", &policy], script)
        .succeeds()
        .err;
    let drafted: Vec<_> = said
        .lines()
        .filter(|line| line.ends_with("\","))
        .map(str::trim)
        .collect();
    assert_eq!(drafted, ["\"~/docs/plain\","], "{said}");
}

#[test]
fn a_traced_command_can_be_stopped_continued_and_interrupted() {
    let scene = Scene::new();
    let terminal = Terminal::open(&scene);
    terminal
        .press("$C run --learn -- sh -c 'echo $((6*7)); read a; echo got $a; sleep 100'\n")
        .expect("42");
    terminal
        .press("\x1a")
        .expect("Stopped")
        .press("fg\n")
        .expect("sleep 100")
        .press("line\n")
        .expect("got line");
    terminal
        .interrupt_sleep()
        .expect("ready> ")
        .press("echo code $?\n")
        .expect("code 130");
}
