//! Finding, trusting, checking and questioning policies, and reading the audit log.

use crate::support::{CANARY, Finish, Scene};

const WIDE: &str =
    "version = 1\n[roles.main]\nwrite = ['.']\nread = ['~/private']\nhide = ['notes']\n";

#[test]
fn a_found_policy_only_narrows_until_it_is_trusted_and_again_once_it_changes() {
    let scene = Scene::new();
    scene.write("cofferdam.toml", WIDE);
    scene.write("notes", "narrowed");
    let script = "cat notes ~/private/canary.txt";
    scene
        .run(&[], script)
        .says("is not trusted")
        .says("cofferdam.toml:4")
        .never_shows(CANARY)
        .never_shows("narrowed");
    scene
        .run(&["--policy=cofferdam.toml"], script)
        .prints(CANARY);

    scene.cofferdam(&["policy", "trust"]).outcome().succeeds();
    scene.run(&[], script).prints(CANARY).never_shows("trusted");
    scene.write("cofferdam.toml", format!("{WIDE}# changed"));
    scene
        .run(&[], script)
        .says("has changed")
        .never_shows(CANARY);
}

#[test]
fn a_found_policy_cannot_run_a_secrets_command() {
    let scene = Scene::new();
    let mark = scene.home.join("ran");
    let secret = format!(
        "[secrets.s]\nfrom = {{ command = ['touch', '{}'] }}\norigin = 'https://a.test'\nheader = 'X: {{}}'",
        mark.display()
    );
    scene.write(
        "cofferdam.toml",
        format!("version = 1\n{secret}\n[roles.main]\nnet = ['a.test']\nsecrets = ['s']"),
    );
    scene.run(&[], "true").succeeds();
    assert!(!mark.exists());
    scene
        .run(&["--policy=cofferdam.toml"], "true")
        .says("it is empty");
    assert!(mark.exists());
}

#[test]
fn a_bad_policy_shows_its_line_and_starts_nothing() {
    let scene = Scene::new();
    let policy = scene.policy("[roles.main]\nwirte = ['.']");
    scene
        .run(&[&policy], "echo ran")
        .exits(125)
        .says("policy.toml:3")
        .says("wirte = ['.']")
        .says("`write`")
        .never_shows("ran\n");
    scene
        .cofferdam(&["policy", "check", &policy])
        .outcome()
        .exits(1)
        .says("policy.toml:3");
    scene
        .run(&["--policy=rsut"], "true")
        .exits(125)
        .says("\"rust\"");
}

#[test]
fn a_policy_reads_the_same_however_it_was_saved() {
    let scene = Scene::new();
    let windows = format!("\u{feff}{}", WIDE.replace('\n', "\r\n"));
    for bytes in [
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        WIDE.replace('\n', "\r").into(),
    ] {
        scene.write("saved.toml", bytes);
        scene
            .run(&["--policy=saved.toml"], "cat ~/private/canary.txt")
            .gives(CANARY);
    }
}

#[test]
fn an_empty_policy_grants_nothing_and_read_only_grants_no_change() {
    let scene = Scene::new();
    scene.write("file", "text");
    scene
        .run(&[&scene.policy("")], "cat file")
        .fails_with("No such file");
    scene
        .run(&["--policy=read-only"], "cat file; touch new")
        .prints("text")
        .fails_with("Read-only")
        .says("--write");
}

#[test]
fn every_preset_checks_and_runs() {
    let scene = Scene::new();
    for (name, _) in cofferdam_policy::PRESETS {
        scene
            .cofferdam(&["policy", "check", name])
            .outcome()
            .succeeds();
        // It needs an ssh-agent, so the second suite runs it.
        if *name == "git-sign" {
            continue;
        }
        let mut command = scene.confined(&["--policy", name], "echo ran");
        let keys = [
            "ANTHROPIC_API_KEY",
            "OPENAI_API_KEY",
            "GEMINI_API_KEY",
            "GITHUB_TOKEN",
        ];
        command
            .envs(keys.map(|key| (key, crate::support::KEY)))
            .outcome()
            .gives("ran");
    }
}

#[test]
fn explain_names_the_deciding_line() {
    let scene = Scene::new();
    let policy = scene.policy(
        "[roles.main]\nread = ['.']\nhide = ['*.pem']\nnet = ['a.test', 'GET https://b.test/docs/**']",
    );
    scene.write("key.pem", "");
    for (question, verdict, detail) in [
        ("read ./file", "allowed", "policy.toml:3"),
        ("write ./file", "denied", "--write"),
        ("read key.pem", "denied", "policy.toml:4"),
        ("read /etc/passwd", "allowed", "by "),
        ("reach a.test", "allowed", "policy.toml:5"),
        ("reach a.test:22", "denied", "--net a.test:22"),
        ("https://b.test/docs/x", "allowed", "policy.toml:5"),
        ("POST https://b.test/docs/x", "denied", "POST"),
    ] {
        let answer = scene
            .cofferdam(&["policy", "explain", &policy])
            .args(question.split(' '))
            .outcome()
            .succeeds()
            .prints(detail);
        assert!(answer.out.starts_with(verdict), "{question}: {answer:?}");
    }
}

#[test]
fn check_warns_of_a_command_that_runs_the_workspaces_code() {
    let scene = Scene::new();
    let check = |program: &str| {
        let policy = scene.policy(&format!(
            "[roles.main]\ntools = ['x']\n[roles.x]\ncommand = ['{program}']"
        ));
        scene
            .cofferdam(&["policy", "check", &policy])
            .outcome()
            .succeeds()
    };
    check("make").says("can run code from the workspace");
    check("date").never_shows("warning");
}

#[test]
fn init_suits_the_project_offers_the_users_registries_and_overwrites_nothing() {
    let scene = Scene::new();
    scene.write("package.json", "{}");
    scene.write(
        "../.npmrc",
        "registry=https://me:made-up-password@npm.example.test:8443/all/\n",
    );
    scene
        .cofferdam(&["policy", "init"])
        .outcome()
        .succeeds()
        .prints("node");
    let written = scene.read("cofferdam.toml");
    assert!(
        written.contains("npm.example.test:8443/all/**") && !written.contains("made-up-password"),
        "{written}"
    );
    scene.run(&[], "true").succeeds().never_shows("warning");
    scene
        .cofferdam(&["policy", "init"])
        .outcome()
        .exits(1)
        .says("exists");
}

#[test]
fn a_denied_name_fails_at_once_and_becomes_a_suggestion_that_works() {
    let scene = Scene::new();
    scene
        .run(&[], "getent ahosts wanted.test")
        .exits(2)
        .says("to allow it: --net wanted.test");
    let suggestion = scene
        .cofferdam(&["policy", "suggest"])
        .outcome()
        .succeeds()
        .out;
    scene
        .run(&[&scene.policy(&suggestion)], "getent ahosts wanted.test")
        .succeeds()
        .prints("11.254.");
}

#[test]
fn verify_notices_a_changed_removed_or_missing_record() {
    let scene = Scene::new();
    (0..2).for_each(|_| {
        _ = scene
            .run(&["--audit=../log"], "getent hosts a.test; true")
            .succeeds()
    });
    scene
        .cofferdam(&["audit", "verify", "../log"])
        .outcome()
        .succeeds();
    for edit in ["2s/program/changed/", "2d", "$d"] {
        scene.outside(&format!("sed '{edit}' ../log > edited"));
        scene
            .cofferdam(&["audit", "verify", "edited"])
            .outcome()
            .exits(1);
    }
}

#[test]
fn the_schema_completions_and_manual_are_printed() {
    let scene = Scene::new();
    let schema = scene
        .cofferdam(&["policy", "schema"])
        .outcome()
        .succeeds()
        .out;
    assert!(
        serde_json::from_str::<serde_json::Value>(&schema).unwrap()["properties"]["roles"]
            .is_object()
    );
    for shell in ["bash", "zsh", "fish"] {
        scene
            .cofferdam(&["completions", shell])
            .outcome()
            .succeeds()
            .prints("allow-degraded");
    }
    scene
        .cofferdam(&["man"])
        .outcome()
        .succeeds()
        .prints("COFFERDAM POLICY EXPLAIN");
}

#[test]
fn verify_notices_a_changed_last_record_and_a_log_that_was_made_afresh() {
    let scene = Scene::new();
    let verify = |flags: &[&str]| {
        scene
            .cofferdam(&[&["audit", "verify", "../log"], flags].concat())
            .outcome()
    };
    scene.run(&["--audit=../log"], "true").succeeds();
    let head = format!(
        "--head={}",
        verify(&[])
            .succeeds()
            .out
            .rsplit(' ')
            .next()
            .unwrap()
            .trim()
    );
    verify(&[&head]).succeeds();
    scene.write("../log", scene.read("../log").replace("code 0", "code 1"));
    verify(&[]).fails_with("the chain is broken");

    scene.write("../log", "");
    scene.run(&["--audit=../log"], "true").succeeds();
    verify(&[]).succeeds();
    verify(&[&head]).fails_with("no run ends with the head");
}

#[test]
fn a_run_that_is_added_to_a_cut_log_can_be_read() {
    let scene = Scene::new();
    scene.write("../log", "{\"event\":\"beg");
    scene.run(&["--audit=../log"], "true").succeeds();
    scene
        .cofferdam(&["audit", "show", "../log"])
        .outcome()
        .prints("run sh -c true")
        .fails_with("log:1: ");
}

#[test]
fn a_working_directory_that_is_not_granted_is_pointed_out() {
    let scene = Scene::new();
    scene
        .run(&[&scene.policy("")], "true")
        .succeeds()
        .says("the working directory is not granted");
    scene.run(&[], "true").succeeds().never_shows("not granted");
}

#[test]
fn a_question_without_its_path_is_not_taken_for_a_host() {
    let explain = |words: &[&str]| {
        Scene::new()
            .cofferdam(&[&["policy", "explain"], words].concat())
            .outcome()
    };
    explain(&["read"]).exits(2).says("read PATH");
    explain(&["example"])
        .succeeds()
        .prints("connect to example:443");
}
