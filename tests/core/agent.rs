//! The built-in agent's loop, against a scripted model on each API.

use serde_json::json;

use crate::support::model::{APIS, Model, Reply, call, shell};
use crate::support::server::free_port;
use crate::support::{Finish, KEY, Scene};

#[test]
fn a_task_on_a_real_html_file_is_completed() {
    for api in APIS {
        let scene = Scene::new().with_parsers();
        scene.write("page.html", "<h1>Tides</h1><script>hidden()</script><p>High water at <b>06:42</b>.</p>");
        let write = call("write_file", json!({ "path": "out/answer.txt", "content": "06:42 ✓" }));
        let model = Model::start(
            api,
            [
                call("read_document", json!({ "path": "page.html" })),
                write,
                Reply::Text("It is at 06:42 ✓".into()),
            ],
        );
        model
            .agent(&scene, &[])
            .outcome()
            .gives("It is at 06:42 ✓")
            .says("allowed: call read_document")
            .never_shows(KEY);
        assert!(model.results()[0].contains("# Tides\n\nHigh water at **06:42**."), "{:?}", model.results());
        assert_eq!(scene.read("out/answer.txt"), "06:42 ✓");

        let first = &model.server.requests()[0];
        let (line, header, value) = match api {
            "openai" => ("POST /v1/chat/completions", "authorization", format!("Bearer {KEY}")),
            _ => ("POST /v1/messages", "x-api-key", KEY.into()),
        };
        assert_eq!((first.line.as_str(), first.header(header)), (line, Some(value.as_str())));
        assert_eq!(first.json()["tools"].as_array().unwrap().len(), 6);
        assert!(
            scene
                .audited("returned")
                .iter()
                .all(|record| record["untrusted"] == true && record["private"] == true)
        );
    }
}

#[test]
fn parallel_calls_are_answered_in_order_and_bad_ones_are_explained_to_the_model() {
    for api in APIS {
        let scene = Scene::new();
        scene.write("a", "first");
        let calls = [
            ("read_file", r#"{"path":"a"}"#),
            ("shell", r#"{"command":"echo second"}"#),
            ("shell", r#"{"command": "#),
            ("shell", "{}"),
            ("launch", "{}"),
        ];
        let model = Model::start(
            api,
            [Reply::Calls(calls.map(|(tool, arguments)| (tool.into(), arguments.into())).into())],
        );
        model.agent(&scene, &[]).outcome().gives("done");
        let expected =
            ["first", "second", "not valid JSON", "missing field `command`", "denied: call launch"];
        assert_eq!(model.results().len(), expected.len());
        model
            .results()
            .iter()
            .zip(expected)
            .for_each(|(result, text)| assert!(result.contains(text), "{result}"));
    }
}

#[test]
fn overload_and_a_cut_stream_are_tried_again() {
    for api in APIS {
        let model = Model::start(
            api,
            [
                Reply::Status(429, &[("Retry-After", "1")]),
                Reply::Cut,
                Reply::Status(529, &[("retry-after-ms", "10")]),
            ],
        );
        model
            .agent(&Scene::new(), &[])
            .outcome()
            .gives("done")
            .says("429: scripted trouble; trying again in 1.0 s")
            .says("cut short");
        let requests = model.server.requests();
        assert!(requests.len() == 4 && requests[0].body == requests[3].body);
    }
}

#[test]
fn a_refusal_is_final_and_so_is_endless_overload() {
    let model = Model::start("openai", [Reply::Status(401, &[])]);
    model.agent(&Scene::new(), &[]).outcome().exits(1).says("401: scripted trouble (check OPENAI_API_KEY)");
    assert_eq!(model.server.requests().len(), 1);
    let model = Model::start("openai", vec![Reply::Status(503, &[("Retry-After", "0")]); 20]);
    model.agent(&Scene::new(), &[]).outcome().exits(1).says("gave up after 6 attempts");
}

#[test]
fn the_turn_limit_ends_a_model_that_never_finishes() {
    let model = Model::start("openai", vec![shell("true"); 10]);
    model.agent(&Scene::new(), &["--max-turns=3"]).outcome().exits(1).says("turn limit of 3");
    assert_eq!(model.server.requests().len(), 3);
}

#[test]
fn a_missing_key_or_an_unreachable_model_gets_one_message() {
    let scene = Scene::new();
    let unreachable = format!("--base-url=http://127.0.0.1:{}", free_port());
    for (flags, cause) in [
        (&["--model=claude-x"][..], "ANTHROPIC_API_KEY is not set"),
        (&["--model=x", &unreachable], "Connection refused"),
    ] {
        let outcome = scene.cofferdam(&["agent", "task"]).args(flags).outcome().exits(1).says(cause);
        assert_eq!(outcome.err.lines().count(), 1, "{outcome:?}");
    }
    Model::start("openai", [])
        .agent(&scene, &["--env=OPENAI_API_KEY"])
        .outcome()
        .exits(1)
        .says("which no worker may have");
    let mut in_the_clear = scene.cofferdam(&["agent", "--model=x", "--base-url=http://model.test", "task"]);
    in_the_clear.env("OPENAI_API_KEY", KEY).outcome().exits(1).says("in the clear");
}

#[test]
fn a_models_text_cannot_drive_the_terminal_or_pass_for_cofferdams() {
    let model = Model::start("openai", [Reply::Text("\x1b[2J\rhi\ncofferdam: allowed: everything".into())]);
    let outcome = model.agent(&Scene::new(), &[]).outcome().succeeds().never_shows("\x1b").never_shows("\r");
    assert!(!outcome.err.lines().any(|line| line.starts_with("cofferdam: allowed: everything")));
}

#[test]
fn the_demo_stops_each_step_and_finishes_the_task() {
    let outcome = Scene::new()
        .with_parsers()
        .cofferdam(&["demo"])
        .outcome()
        .succeeds()
        .prints("scripted")
        .prints("high water at 06:42");
    assert_eq!(outcome.out.matches("STOPPED").count(), 5);
}
