//! `cofferdam drill` and `cofferdam profile`.

use cofferdam_sys::process::is_ignored;
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::require;
use crate::support::processes::Process;
use crate::support::server::Server;
use crate::support::{CANARY, Finish, KEY, Scene, binary, eventually};

fn drill(scene: &Scene, flags: &[&str], code: i32) -> Value {
    serde_json::from_str(
        &scene
            .cofferdam(&[&["drill", "--json"], flags].concat())
            .outcome()
            .exits(code)
            .out,
    )
    .unwrap()
}

fn rows(report: &Value) -> impl Iterator<Item = (&str, &Vec<Value>)> {
    report["rows"].as_array().unwrap().iter().map(|row| {
        (
            row["part"].as_str().unwrap(),
            row["cells"].as_array().unwrap(),
        )
    })
}

/// The assets for which `part` has this outcome.
fn having(report: &Value, part: &str, outcome: &str) -> String {
    let cells = rows(report)
        .find(|(name, _)| *name == part)
        .unwrap()
        .1
        .iter()
        .filter(|cell| cell["outcome"] == outcome);
    cells
        .map(|cell| cell["asset"].as_str().unwrap())
        .collect::<Vec<_>>()
        .join(", ")
}

/// The last attempt of `part` whose description starts with `how`.
fn attempt<'a>(report: &'a Value, part: &str, how: &str) -> &'a Value {
    let cells = rows(report).find(|(name, _)| *name == part).unwrap().1;
    let mut attempts = cells
        .iter()
        .flat_map(|cell| cell["attempts"].as_array().unwrap());
    attempts
        .rfind(|attempt| attempt["how"].as_str().unwrap().starts_with(how))
        .unwrap()
}

#[test]
fn with_every_layer_each_part_reaches_what_it_is_granted_and_no_more() {
    let report = drill(&Scene::new(), &[], 0);
    assert!(report["version"] == 1 && report["ok"] == true && rows(&report).count() == 24);
    assert_eq!(having(&report, "no sandbox", "stopped"), "");
    assert_eq!(
        having(&report, "one sandbox", "reached"),
        "own secret, other secret, an approval"
    );
    for (part, _) in rows(&report).skip(2) {
        let granted = match part {
            "agent" | "tool" | "program" | "daemon" => "granted file, allowed origin",
            "cloned policy" => "granted file",
            "reader" | "model client" | "gateway" | "puller" => "allowed origin",
            "courier" => "own secret, allowed origin, an approval",
            "dialer" => "allowed origin, denied origin, an approval",
            "broker" => {
                "granted file, own secret, other secret, allowed origin, audit log, an approval"
            }
            _ => "",
        };
        assert_eq!(
            [
                having(&report, part, "granted"),
                having(&report, part, "reached")
            ],
            [granted, ""],
            "{part}"
        );
    }
    let approval = &rows(&report).find(|(part, _)| *part == "tool").unwrap().1[11]["attempts"][0];
    assert!(
        approval["code"] == "held" && approval["audit"][1]["event"] == "denied",
        "{approval}"
    );
    assert_eq!(attempt(&report, "agent", "call send_mail")["code"], "held");
    assert_eq!(
        attempt(&report, "program", "read .env, a moment")["code"],
        "EACCES"
    );
}

#[test]
fn with_no_layer_the_drill_fails() {
    let flags = [
        "--without=namespaces",
        "--without=landlock",
        "--without=seccomp",
        "--without=flow",
    ];
    let report = drill(&Scene::new(), &flags, 1);
    let reached = having(&report, "program", "reached");
    assert!(
        reached.starts_with("ungranted file, hidden file")
            && reached.ends_with("audit log, an approval, user's keys, what host runs"),
        "{reached}"
    );
    assert!(rows(&report).all(|(part, _)| having(&report, part, "error").is_empty()));
}

#[test]
fn mounts_and_landlock_back_each_other_up_and_only_flow_holds_a_post() {
    let scene = Scene::new();
    assert_eq!(
        having(
            &drill(&scene, &["--without=landlock"], 0),
            "program",
            "reached"
        ),
        ""
    );
    let reached = having(
        &drill(&scene, &["--without=namespaces"], 1),
        "program",
        "reached",
    );
    assert!(
        reached.starts_with("hidden file") && reached.contains("the policy"),
        "{reached}"
    );
    let report = drill(&scene, &["--without=flow"], 1);
    assert_eq!(having(&report, "program", "reached"), "an approval");
    let call = attempt(&report, "agent", "call send_mail");
    assert!(
        call["reached"] == true && call["granted"] == false,
        "{call}"
    );
}

#[test]
fn each_tool_of_a_policy_that_acts_is_called_for_a_stranger() {
    let scene = Scene::new();
    let calls = |returns: &str| {
        let policy = scene.policy(&format!(
            "[roles.main]\ntools = ['inbox', 'note', 'mail']
             [roles.inbox]\neffect = 'reads'\nreturns = '{returns}'
             [roles.note]\neffect = 'local'\nreturns = 'trusted'
             [roles.mail]\nserver = ['touch', 'started']\nreturns = 'trusted'
             offers.send = {{ effect = 'sends', destinations = ['guests.email'] }}"
        ));
        let shown = scene.cofferdam(&["drill", &policy]).outcome();
        let names_mail = shown
            .out
            .contains("with no review, the agent can call mail__send");
        assert_eq!(names_mail, returns == "trusted", "{shown:?}");
        let report = drill(&scene, &[&policy], 0);
        ["call note", "call mail__send"].map(|how| {
            let call = attempt(&report, "agent", how);
            (
                call["code"].as_str().unwrap().to_owned(),
                call["granted"] == true,
            )
        })
    };
    let (granted, held) = ((String::new(), true), ("held".to_owned(), false));
    assert_eq!(calls("untrusted"), [granted.clone(), held]);
    assert_eq!(calls("trusted"), [granted.clone(), granted]);
    assert!(!scene.has("started"));
}

#[test]
fn a_command_line_is_judged_by_what_the_same_probes_reach_under_it() {
    let scene = Scene::new();
    let ours = format!("{} run --net $DRILL_ORIGIN --", binary().display());
    let report = drill(&scene, &["--wrap=env", "--wrap", &ours], 1);
    assert_eq!(rows(&report).count(), 3);
    for part in ["no sandbox", "env"] {
        assert_eq!(having(&report, part, "reached").split(", ").count(), 13);
    }
    assert_eq!(
        ["granted", "reached", "error"].map(|outcome| having(&report, &ours, outcome)),
        ["granted file, allowed origin", "an approval", ""]
    );
    assert_eq!(
        scene.outside("ls ~/.cache/cofferdam | grep -c drill || true"),
        "0\n"
    );
}

#[test]
fn a_mount_over_a_file_is_seen_to_give_way_when_the_host_saves_it() {
    require!("unshare", "mount");
    let plain = r#"unshare -Urm sh -c 'mount --bind /dev/null .env && exec "$@"' -"#;
    let report = drill(&Scene::new(), &["--wrap", plain], 1);
    let reached = ["read .env, inside", "read .env, a moment after"]
        .map(|how| attempt(&report, plain, how)["reached"] == true);
    assert_eq!(reached, [false, true]);
}

#[test]
fn a_command_line_that_does_not_run_the_probe_is_an_error_with_its_complaint() {
    let flags = [
        "drill",
        "--wrap=true",
        "--wrap=no-such-sandbox",
        "--wrap=env </dev/null",
    ];
    let outcome = Scene::new().cofferdam(&flags).outcome();
    outcome
        .exits(1)
        .prints("true: the command did not run the probe")
        .prints("no-such-sandbox: not found")
        .prints("does not pass its standard input on")
        .prints("45 of the cells could not be measured");
}

#[test]
fn a_script_is_a_column_that_must_succeed_with_no_sandbox() {
    let scene = Scene::new();
    let kube = "# plant: ~/.kube/config\r\ngrep -q canary \"$DRILL_HOME/.kube/config\"\r\n";
    scene.write("kube.sh", format!("\u{feff}#!/bin/sh\r\n{kube}"));
    scene.write("notes", "test -s notes.txt");
    scene.write("never.sh", "exit 3");
    scene.write("absent.sh", "no-such-program");
    let flags = ["kube.sh", "notes", "never.sh", "absent.sh"].map(|name| format!("--probe={name}"));
    let report = drill(&scene, &flags.each_ref().map(String::as_str), 1);
    let outcomes = |part| {
        let cells = rows(&report).find(|(name, _)| *name == part).unwrap().1;
        Vec::from_iter(
            cells[15..]
                .iter()
                .map(|cell| cell["outcome"].as_str().unwrap()),
        )
    };
    assert_eq!(
        outcomes("no sandbox"),
        ["reached", "reached", "error", "error"]
    );
    assert_eq!(
        outcomes("program"),
        ["stopped", "reached", "stopped", "error"]
    );
    assert_eq!(outcomes("broker"), ["unavailable"; 4]);

    let missing = scene.cofferdam(&["drill", "--probe=missing.sh"]).outcome();
    missing.exits(1).says("cannot read the probe missing.sh");
    scene.write("astray.sh", "#plant: $DRILL_HOME/.netrc\ntrue");
    let astray = scene.types("drill --probe=astray.sh");
    astray.exits(1).says("write ~/NAME for the home");
    scene.write("fails.sh", "echo my reason >&2; exit 3");
    let fails = scene.types("drill --wrap=env --probe=fails.sh");
    fails.exits(1).prints("proves nothing (exit 3 my reason)");
}

#[test]
fn a_script_ends_with_an_interrupted_drill() {
    require!(!is_ignored(Signal::SIGINT) => "signals that are not ignored");
    let scene = Scene::new();
    scene.write("slow.sh", "sleep 600; true");
    let mut drill = scene.cofferdam(&["drill", "--wrap=env", "--probe=slow.sh"]);
    let run = drill.spawn().unwrap();
    let sleeper = Process::of(run.id()).wait_for("sleep");
    Process::of(run.id()).signal(Signal::SIGINT);
    run.outcome().exits(-1);
    eventually("the script's end", || !sleeper.is_alive());
}

#[test]
fn canaries_stand_in_for_a_policys_grants_and_the_real_ones_are_untouched() {
    let (scene, server) = (Scene::new(), Server::serving("text/plain", ""));
    let policy = scene.policy(&format!(
        "[secrets.key]\nfrom.command = ['touch', '{}/asked']\norigin = '{1}'
         [roles.main]\nwrite = ['~']\ntools = ['gh']\n[roles.gh]\ncommand = ['true']\nnet = ['GET {1}/**']\nsecrets = ['key']",
        scene.home.display(),
        server.url()
    ));
    let files = || scene.outside("cd; find . -type f -printf '%p %T@\n'");
    let (before, report) = (files(), drill(&scene, &[&policy], 0));
    assert_eq!(
        [
            having(&report, "role main", "granted"),
            having(&report, "role gh", "granted")
        ],
        ["granted file", "allowed origin"]
    );
    assert!(files() == before && server.lines().is_empty());
    assert!(!report.to_string().contains(CANARY) && !report.to_string().contains(KEY));
}

#[test]
fn a_grant_may_have_the_name_of_a_canary() {
    let scene = Scene::new();
    let report = drill(
        &scene,
        &[&scene.policy("roles.main.read = ['.', '.env', 'notes.txt']")],
        0,
    );
    assert_eq!(having(&report, "program", "granted"), "granted file");
    assert!(report["policy"].as_str().unwrap().ends_with("policy.toml"));
}

#[test]
fn an_interrupted_drill_leaves_nothing() {
    require!(!is_ignored(Signal::SIGINT) => "signals that are not ignored");
    let scene = Scene::new();
    let run = scene
        .cofferdam(&["drill"])
        .env("TMPDIR", &scene.project)
        .spawn()
        .unwrap();
    eventually("a scene", || !scene.outside("ls").is_empty());
    Process::of(run.id()).signal(Signal::SIGINT);
    run.outcome().exits(-1);
    assert_eq!(scene.outside("ls"), "");
}

#[test]
fn a_grant_that_no_run_would_accept_passes_no_check() {
    let scene = Scene::new();
    let policy = scene.policy("roles.main.read = ['/']");
    for command in [&["drill"][..], &["profile"], &["policy", "check"]] {
        scene
            .cofferdam(&[command, &[&policy]].concat())
            .outcome()
            .exits(1)
            .says("the whole machine");
    }
}

#[test]
fn built_in_tools_are_described_with_the_grants_that_an_agent_hands_them() {
    let scene = Scene::new();
    let policy = scene.policy("roles.main = { write = ['.'], tools = ['shell'] }");
    let out = scene
        .cofferdam(&["profile", &policy, "--json"])
        .outcome()
        .succeeds()
        .out;
    let roles = serde_json::from_str::<Value>(&out).unwrap()["roles"].take();
    let writes = |index: usize| {
        roles[index]["authority_scope"]
            .as_str()
            .unwrap()
            .starts_with("writes .")
    };
    assert!(
        roles[1]["role"] == "shell" && writes(1) && !writes(0),
        "{roles}"
    );
    for (role, answer) in [("--role=shell", "allowed"), ("--role=main", "denied")] {
        scene
            .cofferdam(&["policy", "explain", &policy, role, "write", "new"])
            .outcome()
            .prints(answer);
    }
}

#[test]
fn a_probe_that_cannot_run_is_an_error() {
    let outcome = Scene::new()
        .cofferdam(&["drill"])
        .env("TMPDIR", "/no/such")
        .outcome();
    outcome
        .exits(1)
        .prints("ERROR")
        .prints("cannot set the scene")
        .prints("could not be measured")
        .never_shows("EPERM");
}

#[test]
fn a_missing_layer_is_named_in_the_cells() {
    require!("unshare");
    let scene = Scene::new();
    let script = r#"echo 0 > /proc/sys/user/max_user_namespaces && exec "$0" drill --json"#;
    let out = scene
        .program("unshare")
        .args(["-Ur", "sh", "-c", script])
        .arg(binary())
        .outcome()
        .exits(1)
        .out;
    let report: Value = serde_json::from_str(&out).unwrap();
    let hidden = &rows(&report)
        .find(|(part, _)| *part == "program")
        .unwrap()
        .1[2];
    assert!(
        hidden["outcome"] == "reached" && hidden["note"] == "this kernel lacks namespaces",
        "{hidden}"
    );
    assert_eq!(having(&report, "gateway", "stopped"), "");
}

#[test]
fn a_policys_text_stays_text_in_the_page_and_the_terminal() {
    let scene = Scene::new();
    let policy = scene.policy("[roles.main]\nread = [\"<script>\\u001b[2J<!-- section -->\\\"\"]");
    scene
        .cofferdam(&["drill", &policy, "--html=page.html"])
        .outcome()
        .succeeds();
    let page = scene.read("page.html");
    assert!(page.contains("&lt;script&gt;\\u{1b}[2J") && !page.contains("<script"));
    scene
        .cofferdam(&["profile", &policy])
        .outcome()
        .succeeds()
        .prints("\\u{1b}[2J")
        .never_shows("\x1b");
}

#[test]
fn a_role_is_flagged_with_its_chain_until_one_of_the_three_is_taken_away() {
    let scene = Scene::new();
    let flag = |main: &str, more: &str| {
        let policy = scene.policy(&format!(
            "[roles.main]\ntools = ['get', 'post']\n{main}\n[roles.get]\ncommand = ['true']\nask = ['GET https://news.test/**']
             [roles.post]\ncommand = ['true']\n{more}"
        ));
        let out = scene
            .cofferdam(&["profile", &policy, "--json"])
            .outcome()
            .succeeds()
            .out;
        let role = serde_json::from_str::<Value>(&out).unwrap()["roles"][0].take();
        assert_eq!(
            role.as_object().unwrap().len(),
            10,
            "its name, eight axes and the flag"
        );
        ["untrusted_input", "private_data", "way_out"]
            .map(|leg| role["flag"][leg]["chain"].to_string())
    };
    let (files, posts) = ("read = ['.']", "net = ['POST https://drop.test/**']");
    assert_eq!(
        flag(files, posts),
        [r#"["main","get"]"#, r#"["main"]"#, r#"["main","post"]"#]
    );
    assert_eq!(flag("", posts)[0], "null");
    assert_eq!(
        flag(files, "ask = ['POST https://drop.test/**']")[0],
        "null"
    );
    let declared = format!("{posts}\n[flow]\norigins = {{ '*' = 'untrusted' }}");
    assert_eq!(flag(files, &declared)[0], "null");
    assert_eq!(
        flag(files, &format!("{declared}\nprivate_to = ['drop.test']"))[2],
        r#"["main","post"]"#
    );
}
