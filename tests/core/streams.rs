//! Arguments, environment, streams, exit codes, signals and the terminal.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use cofferdam_sys::process::is_ignored;
use nix::sys::signal::Signal;

use crate::require;
use crate::support::processes::Process;
use crate::support::terminal::Terminal;
use crate::support::{CANARY, Finish, KEY, Scene, binary, eventually};

#[test]
fn exit_codes_are_exact() {
    let scene = Scene::new();
    scene.write("plain", "not a program");
    scene.run(&[], "exit 7").exits(7);
    scene.run(&[], "kill -TERM $$").exits(143);
    scene.run(&[], "kill -KILL $$").exits(137);
    scene.run(&[], "kill -40 $$").exits(168);
    scene
        .run(&["--timeout=200ms"], "trap '' TERM; sleep 60")
        .exits(124)
        .says("time limit");
    scene.run(&["--timeout=200ms"], "kill -STOP $$").exits(124);
    scene.run(&["--no-such-flag"], "true").exits(125);
    scene
        .cofferdam(&["run", "--", "./plain"])
        .outcome()
        .exits(126)
        .says("Permission denied");
    scene
        .cofferdam(&["run", "--", "no-such-program"])
        .outcome()
        .exits(127)
        .says("no-such-program: command not found");
    scene.cofferdam(&["no-such-command"]).outcome().exits(2);
}

#[test]
fn arguments_arrive_intact() {
    let arguments = [
        &b"two words"[..],
        b"'\"\\$x",
        b"line\nbreak",
        b"",
        b"\xff\xfe",
        b"--help",
    ];
    let scene = Scene::new();
    let output = scene
        .cofferdam(&["run", "--", "printf", "%s|"])
        .args(arguments.map(OsStr::from_bytes))
        .output()
        .unwrap();
    assert_eq!(output.stdout, [arguments.join(&b'|'), b"|".into()].concat());
}

#[test]
fn the_environment_is_harmless_unless_a_variable_is_passed() {
    let scene = Scene::new();
    let run = |flags: &[&str]| {
        scene
            .confined(flags, "env; cat /proc/[0-9]*/environ")
            .env("TOKEN", KEY)
            .outcome()
    };
    run(&[])
        .prints("PATH=")
        .prints("LANG=C.UTF-8")
        .never_shows(KEY);
    run(&["--env=TOKEN", "--env=MODE=a=b"])
        .prints(KEY)
        .prints("MODE=a=b\n");
}

#[test]
fn no_descriptor_is_inherited() {
    let scene = Scene::new();
    let script = |prefix: &str| {
        format!(
            "exec 7< {}; {prefix} sh -c 'cat <&7 || ls /proc/$$/fd'",
            scene.canary.display()
        )
    };
    assert_eq!(scene.outside(&script("")), CANARY);
    assert_eq!(
        scene.outside(&script(&format!("{} run --", binary().display()))),
        "0\n1\n2\n"
    );
}

#[test]
fn a_directory_is_not_taken_as_a_stream() {
    let scene = Scene::new();
    let directory = std::fs::File::open(scene.canary.parent().unwrap()).unwrap();
    scene
        .confined(&[], "cat /dev/stdin/canary.txt")
        .stdin(directory)
        .outcome()
        .exits(125)
        .says("directory")
        .never_shows(CANARY);
}

#[test]
fn a_file_given_as_input_cannot_be_written_through_proc() {
    let scene = Scene::new();
    let input = std::fs::File::open(&scene.canary).unwrap();
    scene
        .confined(&[], "cat; echo x >> /proc/self/fd/0")
        .stdin(input)
        .outcome()
        .prints(CANARY)
        .fails_with("Permission denied");
    assert_eq!(scene.read(&scene.canary), CANARY);
}

#[test]
fn piped_input_and_a_closed_output_behave_as_usual() {
    let scene = Scene::new();
    let mut counting = scene
        .confined(&[], "wc -c")
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    counting
        .stdin
        .take()
        .unwrap()
        .write_all(&vec![7; 3_000_000])
        .unwrap();
    counting.outcome().gives("3000000");

    for script in ["exec yes", "exec yes >&2"] {
        let mut endless = scene.confined(&[], script).spawn().unwrap();
        drop((endless.stdout.take(), endless.stderr.take()));
        endless.outcome().exits(141);
    }
}

#[test]
fn output_and_errors_keep_their_order() {
    let script = format!(
        "{} run -- sh -c 'for i in $(seq 200); do echo $i; echo $i >&2; done' 2>&1",
        binary().display()
    );
    assert_eq!(
        Scene::new().outside(&script),
        (1..=200)
            .map(|number| format!("{number}\n{number}\n"))
            .collect::<String>()
    );
}

#[test]
fn signals_reach_the_command() {
    for (signal, name) in [
        (Signal::SIGTERM, "TERM"),
        (Signal::SIGINT, "INT"),
        (Signal::SIGHUP, "HUP"),
        (Signal::SIGUSR1, "USR1"),
    ] {
        require!(!is_ignored(signal) => "signals that are not ignored");
        let scene = Scene::new();
        let run = scene
            .confined(
                &[],
                &format!("trap 'exit 42' {name}; touch started; while :; do sleep 0.02; done"),
            )
            .spawn()
            .unwrap();
        eventually("the start", || scene.has("started"));
        Process::of(run.id()).signal(signal);
        run.outcome().exits(42);
    }
}

#[test]
fn a_hang_up_ends_a_command_that_is_stopped() {
    require!(!is_ignored(Signal::SIGHUP) => "signals that are not ignored");
    let scene = Scene::new();
    let run = scene.confined(&[], "kill -STOP $$").spawn().unwrap();
    let (supervisor, shell) = (Process::of(run.id()), Process::of(run.id()).wait_for("sh"));
    eventually("the stop", || shell.status("State").starts_with('T'));
    supervisor.signal(Signal::SIGHUP);
    run.outcome().exits(129);
}

#[test]
fn proc_shows_only_the_worker_and_self_is_each_processs_own() {
    let scene = Scene::new();
    scene
        .run(
            &[],
            r#"sh -c 'sh -c "read id rest < /proc/self/stat; test \$id = \$\$"'"#,
        )
        .succeeds();
    scene.run(&[], "echo /proc/[0-9]*").gives("/proc/1 /proc/2");
    scene
        .run(&[], &format!("kill -0 {}", std::process::id()))
        .fails_with("No such process");
    scene
        .run(
            &[],
            "tail -n +3 /proc/net/dev | cut -d: -f1 | grep -x ' *lo'",
        )
        .prints("lo");
}

#[test]
fn the_user_is_the_same_inside() {
    let scene = Scene::new();
    let script = "whoami; id -u; id -gn; stat -c%U .";
    scene
        .run(&[], script)
        .gives(scene.outside(script).trim_end());
}

#[test]
fn the_command_has_a_terminal_of_its_own_that_follows_resizes() {
    let scene = Scene::new();
    let terminal = Terminal::open(&scene);
    let before = terminal.stty(&scene, &["-g"]);
    let device = scene.outside(&format!("stat -c%d {}", terminal.device.display()));
    let script = format!(
        "test $(stat -Lc%d /dev/stdin) != {} && stty size; read word
        until stty size | grep 50; do sleep 0.02; done; echo got-$word",
        device.trim()
    );
    terminal
        .press(&format!("$C run -- sh -c '{script}'\n"))
        .expect("24 200\r\n");
    terminal.stty(&scene, &["rows", "50", "cols", "90"]);
    terminal
        .press("keys\r")
        .expect("50 90\r\ngot-keys\r\n")
        .expect("ready> ");
    assert_eq!(terminal.stty(&scene, &["-g"]), before);
}

#[test]
fn ctrl_c_ctrl_z_bg_and_fg_work() {
    require!(!is_ignored(Signal::SIGINT) => "signals that are not ignored");
    let scene = Scene::new();
    let terminal = Terminal::open(&scene);
    terminal
        .press("$C run -- sh -c 'echo be$((1))gun; read word; echo got-$word; exec sleep 60'\n")
        .expect("be1gun");
    terminal.press("\x1a").expect("Stopped").expect("ready> ");
    terminal.press("set -b; bg\n").expect("Stopped");
    terminal.press("fg\n").expect("sleep 60");
    terminal.press("again\r").expect("got-again");
    terminal
        .interrupt_sleep()
        .expect("ready> ")
        .press("echo code $?\n")
        .expect("code 130");
}

#[test]
fn in_a_pipeline_the_keys_go_to_whoever_asks_for_them() {
    let scene = Scene::new();
    let terminal = Terminal::open(&scene);
    let pager = "sh -c 'read first; echo $first; read word < /dev/tty; echo pager-$word'";
    terminal
        .press(&format!(
            "$C run -- sh -c 'echo o$((1))ne; sleep 1' | {pager}\n"
        ))
        .expect("o1ne");
    terminal
        .press("keys\n")
        .expect("pager-keys")
        .expect("ready> ");
    terminal
        .press("echo | $C run -- sh -c 'echo as$((1))k; read word < /dev/tty; echo inner-$word'\n")
        .expect("as1k");
    terminal
        .press("keys\n")
        .expect("inner-keys")
        .expect("ready> ");
}

#[test]
fn a_shell_inside_has_job_control() {
    let scene = Scene::new();
    let terminal = Terminal::open(&scene);
    terminal
        .press("$C run --env 'PS1=in''ner> ' -- bash --norc -i\n")
        .expect("inner> ");
    terminal
        .press("sh -c 'echo be$((1))gun; exec sleep 60'\r")
        .expect("be1gun");
    terminal.press("\x1a").expect("Stopped").expect("inner> ");
    terminal
        .press("kill -9 %1; disown; exit 3\r")
        .expect("ready> ")
        .press("echo code $?\n")
        .expect("code 3");
}
