//! A run does to the shell around it what the bare command does. `env` stands for no sandbox.

use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use cofferdam_sys::process::is_ignored;
use nix::sys::signal::Signal;

use crate::require;
use crate::support::processes::Process;
use crate::support::terminal::Terminal;
use crate::support::{Finish, Scene, eventually};

const WRAPPERS: [&str; 2] = ["env", "$C run --"];

#[test]
fn ctrl_c_stops_a_script_whether_or_not_the_command_has_changed_its_terminal() {
    require!(!is_ignored(Signal::SIGINT) => "signals that are not ignored");
    let scene = Scene::new();
    let terminal = Terminal::open(&scene);
    for (wrapper, first) in WRAPPERS
        .map(|each| [(each, "true"), (each, "stty -ixon")])
        .concat()
    {
        let step = format!("{wrapper} sh -c '{first}; echo begun; exec sleep 60'");
        scene.write(
            "loop.sh",
            format!("for i in 1 2; do {step}; touch went-on; done"),
        );
        terminal.press("bash loop.sh\n").expect("begun");
        terminal.interrupt_sleep().expect("ready> ");
        terminal.press("echo code $?\n").expect("code 130");
        assert!(!scene.has("went-on"), "{wrapper}, after {first}");
    }
}

#[test]
fn a_run_dies_of_an_interrupt_only_if_the_user_sent_it_and_the_command_died_of_it() {
    require!(!is_ignored(Signal::SIGINT) => "signals that are not ignored");
    let interrupted = |script: &str| {
        let scene = Scene::new();
        let script = format!("{script}; touch started; while :; do sleep 0.02; done");
        let mut run = scene.confined(&[], &script).spawn().unwrap();
        eventually("the start", || scene.has("started"));
        Process::of(run.id()).signal(Signal::SIGINT);
        run.wait().unwrap()
    };
    assert_eq!(interrupted("true").signal(), Some(Signal::SIGINT as i32));
    assert_eq!(interrupted("trap 'exit 130' INT").code(), Some(130));
    Scene::new().run(&[], "kill -INT $$").exits(130);
}

#[test]
fn lines_that_the_command_does_not_read_reach_the_shell() {
    let scene = Scene::new();
    let terminal = Terminal::open(&scene);
    for wrapper in WRAPPERS {
        terminal
            .press(&format!("{wrapper} sleep 0.3\necho pas$((1))ted\n"))
            .expect("pas1ted");
        let script = "echo be$((1))gun; read word; echo got-$word; sleep 0.3";
        terminal
            .press(&format!("{wrapper} sh -c '{script}'\n"))
            .expect("be1gun\r\n")
            .press("one\necho ty$((1))ped\n")
            .expect("got-one")
            .expect("ty1ped");
    }
}

#[test]
fn a_line_is_shown_once_and_reaches_a_command_however_that_waits() {
    let scene = Scene::new();
    let terminal = Terminal::open(&scene);
    for (reading, keys, shown) in [
        ("read word", "one\n", "one\r\ngot-one"),
        ("read -t 60 word", "one\n", "one\r\ngot-one"),
        ("word=$(cat < /dev/tty)", "one\x04\x04", "onegot-one"),
        (
            "until read -t 0; do sleep 0.1; done; read word",
            "one\n",
            "",
        ),
    ] {
        let script = format!("printf as$((1))k:; {reading}; echo got-$word");
        terminal
            .press(&format!("$C run -- bash -c '{script}'\n"))
            .expect("as1k");
        terminal.press(keys);
        if shown.is_empty() {
            // It is never seen to wait, so it takes an empty line. The run has first to see the other.
            std::thread::sleep(std::time::Duration::from_secs(2));
            terminal.press("\n").expect("got-one");
        } else {
            terminal.expect(&format!(":{shown}"));
        }
        terminal.expect("ready> ");
    }
}

#[test]
fn a_password_is_not_shown() {
    let scene = Scene::new();
    Terminal::open(&scene)
        .press("$C run -- bash -c 'read -s -p as$((1))k: word; echo got-${#word}'\n")
        .expect("as1k")
        .press("secret\r")
        .expect(":got-6");
}

#[test]
fn a_line_typed_before_a_prompt_that_discards_it_reaches_nobody() {
    require!("python3");
    let scene = Scene::new();
    let script = "import getpass, os, time\nprint('begun')\n\
                  while not os.path.exists('typed'): time.sleep(0.02)\n\
                  print('got-' + getpass.getpass('ask:'))";
    scene.write("prompt.py", script);
    let terminal = Terminal::open(&scene);
    for wrapper in WRAPPERS {
        terminal
            .press(&format!("rm -f typed; {wrapper} python3 prompt.py\n"))
            .expect("begun")
            .press("early\n")
            .expect("early");
        scene.write("typed", "");
        terminal.expect("ask:").press("late\n").expect("got-late");
    }
}

#[test]
fn lines_reach_the_shell_again_once_the_command_has_restored_its_terminal() {
    let scene = Scene::new();
    let script =
        "read -s -p as$((1))k: word; echo be$((1))gun; until [ -e stop ]; do sleep .05; done";
    let terminal = Terminal::open(&scene);
    terminal
        .press(&format!("$C run -- bash -c '{script}'\n"))
        .expect("as1k")
        .press("secret\r")
        .expect("be1gun");
    eventually("the terminal takes lines", || {
        !terminal.stty(&scene, &["-a"]).contains("-icanon")
    });
    terminal.press("echo ty$((1))ped\n").expect("ped");
    scene.write("stop", "");
    terminal.expect("ty1ped");
}

#[test]
fn output_that_cannot_be_written_fails_the_run() {
    let scene = Scene::new();
    let to = |path: &str, flags: &[&str]| {
        let file = File::create(scene.project.join(path)).unwrap();
        let mut run = scene.confined(flags, "echo result");
        run.stdout(file.try_clone().unwrap()).stderr(file).outcome()
    };
    to("/dev/full", &[]).exits(125);
    assert_eq!(
        scene.audited("warned")[0]["text"],
        "some of the output of role \"main\" was lost: No space left on device"
    );
    to("log", &[]).succeeds();
    assert_eq!(scene.read("log"), "result\n");
}

#[test]
fn a_time_limit_or_a_signal_ends_a_run_whose_reader_has_stalled() {
    let scene = Scene::new();
    let start = |flags: &[&str]| {
        let mut run = scene.confined(flags, "exec yes >&2");
        run.stdout(Stdio::null()).spawn().unwrap()
    };
    let code = |mut run: std::process::Child| {
        eventually("the end", || run.try_wait().unwrap().is_some());
        run.wait().unwrap().code()
    };
    assert_eq!(code(start(&["--timeout=1s"])), Some(124));

    let run = start(&[]);
    let writer = Process::of(run.id()).wait_for("yes");
    eventually("the stall", || writer.status("State").starts_with('S'));
    Process::of(run.id()).signal(Signal::SIGTERM);
    assert_eq!(code(run), Some(143));
}

#[test]
fn a_reader_that_is_only_late_gets_everything() {
    let scene = Scene::new();
    let script = "head -c 100000 /dev/zero >&2; touch written";
    let run = scene.confined(&[], script).spawn().unwrap();
    eventually("the command's end", || scene.has("written"));
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!(run.outcome().succeeds().err.len(), 100_000);
}
