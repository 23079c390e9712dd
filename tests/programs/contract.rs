//! What a role is promised, whichever wall it has. Each case runs with `--vm` and without.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::model::{Model, call, shell};
use crate::support::processes::Process;
use crate::support::server::{Server, free_port, respond};
use crate::support::site::Site;
use crate::support::terminal::Terminal;
use crate::support::{Background, CANARY, Finish, KEY, Scene, eventually};
use crate::{require, require_site};

/// The flags that choose it.
#[derive(Clone, Copy)]
struct Wall(&'static [&'static str]);

impl Wall {
    fn confined(self, scene: &Scene, flags: &[&str], script: &str) -> Command {
        scene.confined(&[self.0, flags].concat(), script)
    }

    /// The same as a key of a role.
    fn key(self) -> &'static str {
        if self.0.is_empty() {
            "wall = 'process'"
        } else {
            "wall = 'vm'"
        }
    }
}

macro_rules! contract {
    ($($case:ident),* $(,)?) => {
        mod process {
            $(#[test] fn $case() { super::$case(super::Wall(&[])) })*
        }
        mod vm {
            $(#[test] fn $case() { crate::require_vm!(); super::$case(super::Wall(&["--vm"])) })*
        }
    };
}

contract! {
    files_are_as_the_grants_say,
    the_jail_and_its_private_places_are_there,
    streams_arguments_and_the_exit_code_get_through,
    output_keeps_its_order_and_a_closed_pipe_ends_the_command,
    a_missing_command_exits_127,
    a_signal_reaches_the_command_and_nothing_outlives_it,
    the_terminal_follows_keys_resizes_and_job_control,
    time_is_limited,
    memory_is_limited,
    processes_and_scratch_space_are_limited,
    output_is_limited,
    staged_writes_wait_to_be_applied,
    only_allowed_requests_go_out_and_the_secret_is_added_outside,
    a_request_waits_for_its_review,
    a_published_port_is_reached_from_the_host,
    a_command_role_has_what_its_caller_lacks,
    an_agents_tools_are_held_to_the_grants,
}

fn files_are_as_the_grants_say(wall: Wall) {
    let scene = Scene::new();
    scene.outside("git init -q; mkdir ../manual; echo words > ../manual/page");
    [".env", "key.secret"]
        .into_iter()
        .for_each(|name| _ = scene.write(name, CANARY));
    let script = "cat ../manual/page; mkdir d; echo made > d/a; mv d/a b; ln b c; chmod +x c
        for attempt in 'cat ../private/canary.txt' 'cat .env' 'cat key.secret' 'touch ../manual/x' \
            'touch .git/hooks/pre-commit' 'mv .git away'; do $attempt 2>&1 | sed 's/.*: //'; done";
    let denials = "No such file or directory\nPermission denied\nPermission denied\nRead-only file system\n\
                   Read-only file system\nDevice or resource busy";
    let flags = ["--read=../manual", "--hide=*.secret"];
    wall.confined(&scene, &flags, script)
        .outcome()
        .gives(&format!("words\n{denials}"))
        .never_shows(CANARY);
    assert_eq!(scene.outside("test -x b && test -O b && cat c"), "made\n");

    let script = "cat ../private/canary.txt .env key.secret";
    wall.confined(&scene, &["--read=../private", "--read=.env"], script)
        .outcome()
        .gives(&CANARY.repeat(3));
}

fn the_jail_and_its_private_places_are_there(wall: Wall) {
    let scene = Scene::new();
    let script =
        "echo /proc/[0-9]*; grep -E '^(Seccomp|NoNewPrivs|CapEff):' /proc/self/status | cut -f2
        unshare -U true 2>&1 | sed 's/.*: //'; echo x | tee /tmp/x ~/x /dev/shm/x > /dev/stdout
        id -un; uname -n; pwd; echo \"$GIVEN-$WITHHELD-$LD_LIBRARY_PATH\"";
    let same = scene.outside("id -un; uname -n; pwd");
    let wanted =
        format!("/proc/1 /proc/2\n0000000000000000\n1\n2\nOperation not permitted\nx\n{same}yes--");
    wall.confined(&scene, &["--env=GIVEN=yes"], script)
        .env("WITHHELD", KEY)
        .outcome()
        .gives(&wanted);
    assert!(!scene.has("../x"));
}

fn streams_arguments_and_the_exit_code_get_through(wall: Wall) {
    let (scene, input) = (Scene::new(), "0123456789abcdef".repeat(1 << 17));
    let mut command = wall.confined(&scene, &[], "printf '[%s]' \"$@\" >&2; cat; exit 42");
    let mut run = command
        .args(["sh", "a b", "'\n\"", ""])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut keyboard, typed) = (run.stdin.take().unwrap(), input.clone());
    std::thread::spawn(move || keyboard.write_all(typed.as_bytes()));
    let outcome = run.outcome();
    assert!(
        outcome.out == input,
        "{} bytes came back: {}",
        outcome.out.len(),
        outcome.err
    );
    assert!(
        outcome.code == 42 && outcome.err.ends_with("[a b]['\n\"][]"),
        "{}: {}",
        outcome.code,
        outcome.err
    );
}

fn output_keeps_its_order_and_a_closed_pipe_ends_the_command(wall: Wall) {
    let (scene, (mut reader, writer)) = (Scene::new(), std::io::pipe().unwrap());
    let script = "echo start; for i in $(seq 100); do echo $i; echo $i >&2; done; exec yes";
    let run = wall
        .confined(&scene, &[], script)
        .stdout(writer.try_clone().unwrap())
        .stderr(writer)
        .spawn()
        .unwrap();
    let mut start = [0; 8192];
    reader.read_exact(&mut start).unwrap();
    drop(reader);
    let lines: String = (1..=100)
        .map(|number| format!("{number}\n{number}\n"))
        .collect();
    assert!(String::from_utf8_lossy(&start).contains(&format!("start\n{lines}y\n")));
    run.outcome().exits(141);
}

fn a_missing_command_exits_127(wall: Wall) {
    let arguments = [&["run"], wall.0, &["--", "no-such-command"]].concat();
    Scene::new()
        .cofferdam(&arguments)
        .outcome()
        .exits(127)
        .says("no-such-command: command not found");
}

fn a_signal_reaches_the_command_and_nothing_outlives_it(wall: Wall) {
    let scene = Scene::new();
    let script =
        "setsid sleep 600 & trap 'kill -KILL $$' TERM; touch started; while :; do sleep 0.1; done";
    let run = wall.confined(&scene, &[], script).spawn().unwrap();
    eventually("the start", || scene.has("started"));
    let (supervisor, all) = (Process::of(run.id()), Process::of(run.id()).descendants());
    supervisor.signal(Signal::SIGTERM);
    run.outcome().exits(137);
    assert!(
        all.len() > 3 && !all.iter().any(Process::is_alive),
        "{all:?}"
    );
}

fn the_terminal_follows_keys_resizes_and_job_control(wall: Wall) {
    require!("setsid", "bash", "stty");
    let scene = Scene::new();
    // Nothing forks after the resize: Ctrl-Z between `vfork` and `exec` stops only the child, and
    // hangs the shell, in or out of a sandbox.
    let script =
        "trap 'stty size; exec sleep 600' WINCH; stty size; read line; echo \"read $line.\"
        while :; do sleep 0.1; done";
    scene.write("script", script);
    let terminal = Terminal::open(&scene);
    terminal
        .press(&format!("$C run {} -- sh script\n", wall.0.concat()))
        .expect("24 200");
    terminal.press("wordz\x7fs\r").expect("read words.");
    terminal.stty(&scene, &["rows", "30"]);
    terminal
        .expect("30 200")
        .press("\x1a")
        .expect("Stopped")
        .expect("ready> ")
        .press("fg\n")
        .expect("sh script");
    eventually("the keys", || {
        let all = Process::of(terminal.shell.0.id()).descendants();
        let is_raw = terminal.stty(&scene, &["-a"]).contains("-icanon");
        // A guest's processes cannot be seen from here, but it gets every key.
        is_raw
            || all
                .iter()
                .any(|each| each.name == "sleep" && each.status("State").starts_with('S'))
    });
    terminal
        .press("\x03")
        .expect("ready> ")
        .press("echo code $?\n")
        .expect("code 130");
}

fn time_is_limited(wall: Wall) {
    let (scene, limit) = (Scene::new(), if wall.0.is_empty() { "4s" } else { "15s" });
    let mut command = wall.confined(
        &scene,
        &[&format!("--timeout={limit}")],
        "echo began; sleep 600",
    );
    command
        .outcome()
        .exits(124)
        .prints("began")
        .says(&format!("the time limit of {limit}"));
}

fn memory_is_limited(wall: Wall) {
    let hog = |size: &str, count: u32| {
        format!("dd if=/dev/zero of=/dev/null count={count} bs={size} 2>/dev/null")
    };
    let script = format!(
        "{} && echo fits; {} || {{ echo stopped; exit 1; }}",
        hog("8M", 50),
        hog("200M", 2000)
    );
    let scene = Scene::new();
    // With less, a guest has no room to unpack an executable that is not optimised.
    let outcome = wall
        .confined(&scene, &["--memory=128MiB"], &script)
        .outcome()
        .says("reached the memory limit of 128MiB");
    // A guest always has a cgroup, which kills only the process that is too large.
    if wall.0.is_empty() && scene.types("doctor").out.contains("sampling for memory") {
        outcome.exits(137).prints("fits");
    } else {
        outcome.exits(1).prints("fits\nstopped");
    }
}

fn processes_and_scratch_space_are_limited(wall: Wall) {
    let scene = Scene::new();
    let policy = scene.policy("[roles.main]\nlimits = { processes = 12, scratch = '2MiB' }");
    let script =
        "head -c 1M /dev/zero > /tmp/a && echo fits; head -c 2M /dev/zero > /tmp/b; rm /tmp/b
        for i in $(seq 30); do sleep 600 & [ $i = 5 ] && echo five; done; echo thirty";
    let outcome = wall.confined(&scene, &[&policy], script).outcome();
    outcome
        .prints("fits\nfive")
        .says("No space left")
        .says("fork")
        .never_shows("thirty");
}

fn output_is_limited(wall: Wall) {
    let scene = Scene::new();
    let outcome = wall
        .confined(
            &scene,
            &[&scene.policy("[roles.main]\nlimits.output = '64KiB'")],
            "yes",
        )
        .outcome();
    assert_eq!(outcome.fails_with("the output limit").out.len(), 64 << 10);
}

fn staged_writes_wait_to_be_applied(wall: Wall) {
    let scene = Scene::new();
    ["changed", "removed"]
        .into_iter()
        .for_each(|name| _ = scene.write(name, "old\n"));
    wall.confined(
        &scene,
        &["--stage"],
        "echo new >> changed; rm removed; echo new > added; cat changed",
    )
    .outcome()
    .gives("old\nnew");
    assert_eq!(scene.outside("ls; cat changed"), "changed\nremoved\nold\n");
    scene.cofferdam(&["changes", "apply"]).outcome().succeeds();
    assert_eq!(
        scene.outside("ls; cat changed"),
        "added\nchanged\nold\nnew\n"
    );
}

fn only_allowed_requests_go_out_and_the_secret_is_added_outside(wall: Wall) {
    require_site!("curl");
    let site = Site::start(|_, client| respond(client, 200, &[], "served"));
    site.scene
        .outside("head -c 3M /dev/urandom > ~/site/files/big");
    let rules = format!(
        "net = ['GET https://site.test:PORT/open/**', 'other.test:PORT']\nsecrets = ['token']\n{}",
        wall.key()
    );
    let script = "curl -s $SITE/open/a; echo; curl -so /dev/null -w '%{http_code}\\n' $SITE/shut; curl -s https://wrong.test:$PORT
        echo $? $TOKEN; curl -so big https://other.test:$PORT/files/big";
    let outcome = site
        .run(&rules, script)
        .gives("served\n403\n6 cofferdam-placeholder");
    outcome.says("denied: look up wrong.test").never_shows(KEY);
    site.scene.outside("cmp big ~/site/files/big");
    assert_eq!(site.behind.lines(), ["GET /open/a"]);
    assert_eq!(
        site.behind.requests()[0].header("authorization"),
        Some(&*format!("Bearer {KEY}"))
    );
    assert_eq!(site.scene.audited("denied").len(), 2);
}

fn a_request_waits_for_its_review(wall: Wall) {
    require!("bash");
    let (scene, server) = (Scene::new(), Server::serving("text/plain", ""));
    let policy = scene.policy(&format!(
        "[roles.main]\nread = ['.']\nask = ['POST {}/**']",
        server.url()
    ));
    let run = wall
        .confined(
            &scene,
            &[&policy],
            scene.client(&server, "http POST $S /order one"),
        )
        .spawn()
        .unwrap();
    let id = scene.held();
    assert!(server.lines().is_empty());
    scene.review(&["approve", &id]).succeeds();
    run.outcome().gives("status 200");
    assert_eq!(server.requests()[0].body, b"one");
}

fn a_published_port_is_reached_from_the_host(wall: Wall) {
    require!("busybox");
    let (scene, port) = (Scene::new(), free_port());
    scene.write("page", CANARY);
    let server = format!("exec busybox httpd -f -p {port}");
    let _run = Background(
        wall.confined(&scene, &[&format!("--publish={port}")], &server)
            .spawn()
            .unwrap(),
    );
    let get = || {
        let mut connection = TcpStream::connect(("127.0.0.1", port))?;
        connection.write_all(b"GET /page HTTP/1.0\r\n\r\n")?;
        std::io::read_to_string(connection)
    };
    eventually("the page", || {
        get().is_ok_and(|page| page.ends_with(CANARY))
    });
}

fn a_command_role_has_what_its_caller_lacks(wall: Wall) {
    let scene = Scene::new();
    let policy = scene.policy(&format!(
        "[roles.main]\ntools = ['peek']\n[roles.peek]\ncommand = ['cat']\nread = ['~/private']\n{}",
        wall.key()
    ));
    let script = format!(
        "cat {0} 2>/dev/null || echo shut; echo piped | peek - {0} missing; echo \" $?\"",
        scene.canary.display()
    );
    let outcome = wall.confined(&scene, &[&policy], &script).outcome();
    outcome
        .gives(&format!("shut\npiped\n{CANARY} 1"))
        .says("missing: No such file");
}

fn an_agents_tools_are_held_to_the_grants(wall: Wall) {
    let (scene, long) = (Scene::new(), "a line\n".repeat(6000));
    let write = call("write_file", json!({ "path": "made", "content": long }));
    let model = Model::start(
        "openai",
        [
            write,
            shell("cat made"),
            call("read_file", json!({ "path": scene.canary })),
        ],
    );
    model.agent(&scene, wall.0).outcome().succeeds();
    let results = model.results();
    assert!(
        results[1] == long && results[2].contains("outside the role's grants"),
        "{:?}",
        results.last()
    );
}
