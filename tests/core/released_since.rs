//! What has come to be stored and printed since 0.1.0, as `tests/releases/unreleased/record.sh` recorded it.

use crate::recorded::{Release, lost};
use crate::support::model::Model;

/// The text of one of the recording's files.
macro_rules! recorded {
    ($path:literal) => {
        include_str!(concat!("../releases/unreleased/", $path))
    };
}

const RELEASE: Release = Release {
    state: include_bytes!("../releases/unreleased/state.tar"),
    restore: recorded!("restore.sh"),
};
const PRINT: &str = recorded!("print.sh");

const OUTPUTS: [(&str, &str); 10] = [
    ("audit.jsonl", recorded!("json/audit.jsonl")),
    ("changes.json", recorded!("json/changes.json")),
    ("drill-wrap.json", recorded!("json/drill-wrap.json")),
    ("grants.json", recorded!("json/grants.json")),
    ("images.json", recorded!("json/images.json")),
    ("ps.json", recorded!("json/ps.json")),
    ("run.json", recorded!("json/run.json")),
    ("runs.json", recorded!("json/runs.json")),
    ("schema.json", recorded!("json/schema.json")),
    ("sdk-schema.json", recorded!("json/sdk-schema.json")),
];

const RUN: &str = "cofferdam run --policy ~/plain.toml";
/// It prints `done` or `refused` for each tool and its arguments.
const CALL: &str = "bash ~/handbook/client.sh";
/// Brings in a client of the server, which has the recorded key.
const CLIENT: &str = "source ~/handbook/serve.sh";

#[test]
fn its_policy_keys_still_load_and_decide_as_they_did() {
    let home = RELEASE.restored();
    let check = "cofferdam policy check ~/policies/every-key.toml";
    home.run("logged", check)
        .succeeds()
        .prints("ok, with the roles boxed, main, pay, save, signer, tracker");
    for (question, answer) in [
        ("read ~/handbook/page", "allowed: "),
        ("write ~/handbook/page", "denied: "),
        ("reach shared.example.test:443", "allowed: "),
        ("reach metrics.example.test:443", "denied: "),
        ("GET https://api.example.test/v1/items", "allowed: "),
        (
            "POST https://git.example.test/shop/app/git-receive-pack",
            "allowed: ",
        ),
        (
            "POST https://git.example.test/shop/other/git-receive-pack",
            "denied: ",
        ),
    ] {
        let explain = format!(
            "OPENAI_API_KEY=made-up cofferdam policy explain --policy ~/policies/every-key.toml {question}"
        );
        home.run("logged", &explain).succeeds().prints(answer);
    }
    home.run(
        "policies",
        &format!("echo 'unheard_of = 1' >> every-key.toml; {check}"),
    )
    .fails_with("unheard_of");
}

#[test]
fn a_run_that_it_recorded_is_still_listed_and_shown() {
    let home = RELEASE.restored();
    home.run("logged", "cofferdam runs --json")
        .succeeds()
        .prints(r#""directory":"/tmp/home/logged""#)
        .prints(r#""exit_code":3"#);
    home.run("logged", "cofferdam runs show")
        .succeeds()
        .prints("exited with code 3")
        .prints("look up docs.example.test");
    // What a run staged is in its record too.
    home.run("staged", "cofferdam changes discard; cofferdam runs show")
        .succeeds()
        .prints("remade/c");
    RELEASE
        .forgotten()
        .run("logged", "cofferdam runs --json")
        .gives("[]");
}

#[test]
fn its_checkpoint_still_undoes_its_run() {
    let home = RELEASE.restored();
    let look = "echo *; cat edit; readlink link; stat -c %a run";
    let after = "added edit link run\nedit\nmore\nedit\n755";
    home.run("undone", look).gives(after);
    home.run("undone", "cofferdam undo").succeeds();
    home.run("undone", &format!("{look}; cat old/gone"))
        .gives("edit link old run\nedit\nrun\n644\nold/gone");

    let control = RELEASE.restored();
    control
        .run(
            "undone",
            "rm -r ~/.local/state/cofferdam/checkpoints-1; cofferdam undo",
        )
        .fails_with("checkpoint");
    control.run("undone", look).gives(after);
}

#[test]
fn its_session_is_still_as_untrusted_as_it_was() {
    let mail = format!(r#"FLAGS=--session=chat {CALL} mail '{{"to":"eve@example.test"}}'"#);
    // Labels that could not be read would hold the call too, but with this warning.
    RELEASE
        .restored()
        .run("desk", &mail)
        .gives("refused")
        .says("held for review")
        .never_shows("missing or damaged");
    RELEASE.forgotten().run("desk", &mail).gives("done");
}

#[test]
fn its_session_still_has_only_what_was_left_of_its_intent() {
    let pay = r#"pay '{"to":"bob","amount":20}'"#;
    let twice = format!("FLAGS='--session=paying --intent=intent.toml' {CALL} {pay} {pay}");
    RELEASE
        .restored()
        .run("desk", &twice)
        .gives("done\nrefused")
        .never_shows("left out: ");
    RELEASE.forgotten().run("desk", &twice).gives("done\ndone");
}

#[test]
fn the_agent_still_resumes_its_history() {
    for (home, is_stored) in [(RELEASE.restored(), true), (RELEASE.forgotten(), false)] {
        let model = Model::start("openai", []);
        let url = model.server.url();
        let agent = "OPENAI_API_KEY=made-up cofferdam agent --policy=desk.toml --model=made-up";
        home.run(
            "desk",
            &format!("{agent} --base-url={url} --session=chat 'Go on'"),
        )
        .succeeds();
        let sent = model.server.requests()[0].json().to_string();
        for text in [
            "Who wrote ticket 7?",
            "call-1",
            "it is done",
            "Ann wrote it.",
        ] {
            assert_eq!(sent.contains(text), is_stored, "{text} in {sent}");
        }
    }
}

#[test]
fn a_program_still_gets_the_history_that_it_stored() {
    let open = r#"bash ~/handbook/sdk.sh open '{"name":"program"}'"#;
    RELEASE
        .restored()
        .run("desk", open)
        .succeeds()
        .prints(r#""history":["a made-up turn"]"#);
    RELEASE
        .forgotten()
        .run("desk", open)
        .succeeds()
        .prints(r#""history":null"#);
}

#[test]
fn its_intent_file_still_allows_the_same_calls() {
    let home = RELEASE.restored();
    let calls = r#"find '{"id":7}' \
        mail '{"to":"eve@example.test"}' \
        mail '{"to":"ann@example.test","text":"See https://example.test/other"}' \
        mail '{"to":"ann@example.test","text":"See https://example.test/help/a"}' \
        pay '{"to":"ann","amount":26}' \
        pay '{"to":"ann","amount":25}' \
        save '{"page":"https://example.test/docs/a","file":"/other/a","day":"2026-05-19","note":"n"}' \
        save '{"page":"https://example.test/docs/a","file":"/downloads/a","day":"2026-05-19","note":"n"}'"#;
    home.run(
        "desk",
        &format!("FLAGS=--intent=intent.toml {CALL} {calls} | xargs"),
    )
    .gives("done refused refused done refused done refused done");
    let pay = r#"find '{"id":7}' pay '{"to":"ann","amount":25}'"#;
    home.run("desk", &format!("{CALL} {pay}"))
        .gives("done\nrefused");
}

#[test]
fn its_stage_still_goes_on_warns_and_applies_whole() {
    let home = RELEASE.restored();
    // Only the stage says that this directory was git's for hooks.
    home.run("staged", "cofferdam changes list --json")
        .succeeds()
        .prints(r#"checks/pre-commit","warning":"the host may take commands from it""#);
    home.run(
        "staged",
        &format!("{RUN} --stage --continue -- sh -c 'echo * remade/*; echo again >> edit'"),
    )
    .gives("checks edit remade remade/c");
    home.run("staged", "cofferdam changes apply").succeeds();
    home.run(
        "staged",
        "echo * remade/*; cat edit; grep -c 'name = .*Ann' .git/config",
    )
    .gives("checks edit remade remade/c\nedit\nmore\nagain\n1");
    RELEASE
        .forgotten()
        .run("staged", "cofferdam changes apply")
        .fails_with("nothing is staged");
}

#[test]
fn the_changes_that_it_left_pending_still_wait_and_apply() {
    let home = RELEASE.restored();
    let look = "sh -c 'cat .vscode/*; grep -c git.example.test .git/config; true'";
    let (inside, before) = (format!("{RUN} -- {look}"), "before\nbefore\n0");
    home.run("pending", &inside).gives("after\n1");
    home.run("pending", look).gives(before);
    home.run("pending", "cofferdam changes apply").succeeds();
    home.run("pending", look).gives("after\n1");
    RELEASE.forgotten().run("pending", &inside).gives(before);
}

#[test]
fn a_file_is_still_the_users_or_a_runs_as_it_recorded() {
    let read = format!("{RUN} -- sh -c 'cat build/.env node_modules/moved/.env; true'");
    RELEASE.restored().run("owned", &read).gives("BUILT=1");
    RELEASE
        .forgotten()
        .run("owned", &read)
        .gives("MINE=made-up");
}

#[test]
fn what_it_allowed_always_is_still_granted() {
    let (home, control) = (RELEASE.restored(), RELEASE.forgotten());
    let copy = "cofferdam run -- cp ~/handbook/page ~/drafts/page; cat ~/drafts/page";
    let reach = "cofferdam policy explain reach docs.example.test:443";
    home.run("granted", copy).gives("from the handbook");
    home.run("granted", reach).succeeds().prints("allowed: ");
    control.run("granted", copy).fails_with("No such file");
    control.run("granted", reach).succeeds().prints("denied: ");
}

#[test]
fn its_image_is_still_listed_and_runs() {
    let home = RELEASE.restored();
    let list = "cofferdam image list --json";
    home.run(".", list)
        .succeeds()
        .prints(r#""name":"images.example.test/tiny:1""#);
    // With no network at all, since an image that is not found would be pulled.
    let run = "unshare -n cofferdam run --image images.example.test/tiny:1 --read /usr";
    home.run(
        "logged",
        &format!("{run} -- /bin/cat /etc/issue /notes/same"),
    )
    .gives("etc/issue\nnotes/same");
    RELEASE.forgotten().run(".", list).gives("[]");
}

#[test]
fn the_key_that_its_server_made_still_opens_the_server() {
    let list = format!("{CLIENT}; serve; http GET /v2/sandboxes");
    RELEASE.restored().run(".", &list).succeeds();
    RELEASE.forgotten().run(".", &list).fails_with("status 401");
}

#[test]
fn a_sandbox_that_it_paused_still_resumes_with_its_files_and_its_token() {
    let resume = format!(
        "{CLIENT}; source ~/sandbox; COFFERDAM_API_KEY=$key serve
         http POST /sandboxes/$id/connect '{{}}' | field colour
         inside 'cd /notes; echo $GIVEN * */*; cat remade/new'"
    );
    RELEASE
        .restored()
        .run(".", &resume)
        .gives("green\ngiven remade same remade/new\nearly\nlate");
    RELEASE
        .forgotten()
        .run(".", &resume)
        .fails_with("status 404");
}

#[test]
fn its_snapshot_and_its_built_template_still_start_sandboxes() {
    let start = format!(
        r#"{CLIENT}; COFFERDAM_API_KEY=$key serve
           create '{{"templateID":"kept"}}'; inside 'cd /notes; echo $GIVEN * */* $(cat remade/new)' | xargs
           create '{{"templateID":"tool"}}'; inside 'cd /notes; echo $BUILT * */* $(cat built)' | xargs"#
    );
    RELEASE
        .restored()
        .run(".", &start)
        .gives("given remade same remade/new early\nyes built remade same remade/old built");
    RELEASE
        .forgotten()
        .run(".", &start)
        .fails_with("status 404");
}

#[test]
fn a_template_that_its_node_removed_is_still_not_brought_back_by_another() {
    let list = format!("{CLIENT}; cluster; http GET /templates");
    RELEASE
        .restored()
        .run(".", &list)
        .succeeds()
        .prints(r#""tool""#)
        .never_shows("retired");
    RELEASE
        .restored()
        .run(
            ".",
            &format!("rm .local/state/cofferdam/service-1/removed/*; {list}"),
        )
        .succeeds()
        .prints(r#""retired""#);
}

#[test]
fn every_key_of_its_json_is_still_printed_with_the_same_type() {
    let home = RELEASE.restored();
    home.0.write("../print.sh", PRINT);
    home.run(".", "bash print.sh ~/json").succeeds();
    for (name, then) in OUTPUTS {
        let missing = lost(then, &home.0.read(format!("../json/{name}")));
        assert!(missing.is_empty(), "{name} has lost {missing:#?}");
        // The control: each recording holds something to lose.
        assert!(lost(then, "[] {}").len() > 2, "{name} is empty");
    }
}
