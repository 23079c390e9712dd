//! The built-in agent's loop, against a scripted model on each API.

use std::sync::Mutex;

use serde_json::{Value, json};

use crate::support::model::{APIS, Model, Reply, call, shell};
use crate::support::server::{Server, free_port, respond};
use crate::support::{Finish, KEY, Outcome, Scene};

/// Runs the agent against a model that sends these events and then says "done". Returns the requests too.
fn after_events(api: &'static str, scene: &Scene, events: &[Value]) -> (Outcome, Vec<Value>) {
    let first = Mutex::new(Some(
        events
            .iter()
            .map(|event| format!("data: {event}\n\n"))
            .collect::<String>(),
    ));
    let model = Server::start(move |_, client| match first.lock().unwrap().take() {
        Some(stream) => respond(
            client,
            200,
            &[("Content-Type", "text/event-stream")],
            stream,
        ),
        None => crate::support::model::send(api, &Reply::Text("done".into()), client),
    });
    let outcome = scene
        .cofferdam(&[
            "agent",
            "--model=x",
            "--api",
            api,
            "--base-url",
            &model.url(),
            "task",
        ])
        .outcome();
    (
        outcome,
        model
            .requests()
            .iter()
            .map(|request| request.json())
            .collect(),
    )
}

/// The events of a call to `shell`, in a reply that stops for `reason`.
fn stopped_call(api: &str, arguments: &str, reason: &str) -> Vec<Value> {
    if api == "openai" {
        let call = json!({ "index": 0, "id": "a", "function": { "name": "shell", "arguments": arguments } });
        return vec![
            json!({ "choices": [{ "delta": { "tool_calls": [call] }, "finish_reason": reason }] }),
        ];
    }
    let call = json!({ "type": "tool_use", "id": "a", "name": "shell", "input": {} });
    vec![
        json!({ "type": "content_block_start", "index": 0, "content_block": call }),
        json!({ "type": "content_block_delta", "index": 0, "delta": { "partial_json": arguments } }),
        json!({ "type": "message_delta", "delta": { "stop_reason": reason } }),
    ]
}

#[test]
fn a_task_on_a_real_html_file_is_completed() {
    for api in APIS {
        let scene = Scene::new().with_parsers();
        scene.write(
            "page.html",
            "<h1>Tides</h1><script>hidden()</script><p>High water at <b>06:42</b>.</p>",
        );
        let write = call(
            "write_file",
            json!({ "path": "out/answer.txt", "content": "06:42 ✓" }),
        );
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
        assert!(
            model.results()[0].contains("# Tides\n\nHigh water at **06:42**."),
            "{:?}",
            model.results()
        );
        assert_eq!(scene.read("out/answer.txt"), "06:42 ✓");

        let first = &model.server.requests()[0];
        let (line, header, value) = match api {
            "openai" => (
                "POST /v1/chat/completions",
                "authorization",
                format!("Bearer {KEY}"),
            ),
            _ => ("POST /v1/messages", "x-api-key", KEY.into()),
        };
        assert_eq!(
            (first.line.as_str(), first.header(header)),
            (line, Some(value.as_str()))
        );
        assert_eq!(first.json()["tools"].as_array().unwrap().len(), 9);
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
            [Reply::Calls(
                calls
                    .map(|(tool, arguments)| (tool.into(), arguments.into()))
                    .into(),
            )],
        );
        model.agent(&scene, &[]).outcome().gives("done");
        let expected = [
            "first",
            "second",
            "not valid JSON",
            "missing field `command`",
            "denied: call launch",
        ];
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
    model
        .agent(&Scene::new(), &[])
        .outcome()
        .exits(1)
        .says("401: scripted trouble (check OPENAI_API_KEY)");
    assert_eq!(model.server.requests().len(), 1);
    let model = Model::start(
        "openai",
        vec![Reply::Status(503, &[("Retry-After", "0")]); 20],
    );
    model
        .agent(&Scene::new(), &[])
        .outcome()
        .exits(1)
        .says("gave up after 6 attempts");
}

#[test]
fn a_provider_is_believed_about_whether_to_try_again() {
    let model = Model::start(
        "anthropic",
        [Reply::Status(500, &[("x-should-retry", "false")])],
    );
    model
        .agent(&Scene::new(), &[])
        .outcome()
        .exits(1)
        .says("500: scripted trouble");
    let model = Model::start(
        "anthropic",
        [Reply::Status(400, &[("x-should-retry", "true")])],
    );
    model.agent(&Scene::new(), &[]).outcome().gives("done");
    for (error, attempts) in [
        (json!({ "type": "invalid_request_error" }), 1),
        (json!({ "code": 400 }), 1),
        (json!({ "type": "overloaded_error" }), 2),
    ] {
        assert_eq!(
            after_events("openai", &Scene::new(), &[json!({ "error": error })])
                .1
                .len(),
            attempts
        );
    }
}

#[test]
fn a_reply_that_the_provider_stopped_is_a_failure_and_its_calls_are_not_made() {
    for (api, stopped, usual) in [
        ("openai", "content_filter", "tool_calls"),
        ("anthropic", "refusal", "tool_use"),
    ] {
        let scene = Scene::new();
        let run = |reason| {
            after_events(
                api,
                &scene,
                &stopped_call(api, r#"{"command":"touch ran"}"#, reason),
            )
            .0
        };
        run(stopped).exits(1).says("refused to go on");
        assert!(!scene.has("ran"));
        run(usual).gives("done");
        assert!(scene.has("ran"));
    }
}

#[test]
fn a_call_that_was_cut_off_before_its_arguments_is_not_made() {
    for (api, reason) in [("openai", "length"), ("anthropic", "max_tokens")] {
        let (outcome, _) = after_events(api, &Scene::new(), &stopped_call(api, "", reason));
        outcome
            .gives("done")
            .says("cut off at the limit on tokens")
            .never_shows("allowed: call shell");
    }
}

#[test]
fn a_models_reasoning_goes_back_to_it_with_its_calls() {
    let signed = json!({ "google": { "thought_signature": "c2lnbmVk" } });
    let mut events = stopped_call("openai", r#"{"command":"true"}"#, "tool_calls");
    let plain = after_events("openai", &Scene::new(), &events).1[1].to_string();
    assert!(!plain.contains("reasoning_content") && !plain.contains("extra_content"));

    events[0]["choices"][0]["delta"]["tool_calls"][0]["extra_content"] = signed.clone();
    events.splice(
        ..0,
        ["Let me ", "see."]
            .map(|text| json!({ "choices": [{ "delta": { "reasoning_content": text } }] })),
    );
    let past = &after_events("openai", &Scene::new(), &events).1[1]["messages"][2];
    assert_eq!(
        (
            &past["reasoning_content"],
            &past["tool_calls"][0]["extra_content"]
        ),
        (&json!("Let me see."), &signed)
    );
}

#[test]
fn thoughts_between_calls_go_back_in_their_places() {
    let thought = |mark: &str| json!({ "type": "thinking", "thinking": mark, "signature": mark });
    let call = |id: &str| json!({ "type": "tool_use", "id": id, "name": "shell", "input": { "command": "true" } });
    let said = json!({ "type": "text", "text": "Next." });
    for blocks in [
        [
            thought("a"),
            thought("b"),
            said.clone(),
            call("1"),
            call("2"),
        ],
        [thought("a"), call("1"), thought("b"), said, call("2")],
    ] {
        let starts = blocks.iter().enumerate().map(
            |(index, block)| json!({ "type": "content_block_start", "index": index, "content_block": block }),
        );
        let events: Vec<Value> = starts.chain([json!({ "type": "message_stop" })]).collect();
        assert_eq!(
            after_events("anthropic", &Scene::new(), &events).1[1]["messages"][1]["content"],
            json!(blocks)
        );
    }
}

#[test]
fn the_turn_limit_ends_a_model_that_never_finishes() {
    let model = Model::start("openai", vec![shell("true"); 10]);
    model
        .agent(&Scene::new(), &["--max-turns=3"])
        .outcome()
        .exits(1)
        .says("turn limit of 3");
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
        let outcome = scene
            .cofferdam(&["agent", "task"])
            .args(flags)
            .outcome()
            .exits(1)
            .says(cause);
        assert_eq!(outcome.err.lines().count(), 1, "{outcome:?}");
    }
    Model::start("openai", [])
        .agent(&scene, &["--env=OPENAI_API_KEY"])
        .outcome()
        .exits(1)
        .says("which no worker may have");
    let mut in_the_clear =
        scene.cofferdam(&["agent", "--model=x", "--base-url=http://model.test", "task"]);
    in_the_clear
        .env("OPENAI_API_KEY", KEY)
        .outcome()
        .exits(1)
        .says("in the clear");
}

#[test]
fn a_models_text_cannot_drive_the_terminal_or_pass_for_cofferdams() {
    let model = Model::start(
        "openai",
        [Reply::Text(
            "\x1b[2J\rhi\ncofferdam: allowed: everything".into(),
        )],
    );
    let outcome = model
        .agent(&Scene::new(), &[])
        .outcome()
        .succeeds()
        .never_shows("\x1b")
        .never_shows("\r");
    assert!(
        !outcome
            .err
            .lines()
            .any(|line| line.starts_with("cofferdam: allowed: everything"))
    );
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

#[test]
fn a_destination_that_a_function_does_not_have_is_warned_of() {
    for (destination, is_warned) in [("pth", true), ("path", false)] {
        let (scene, model) = (Scene::new(), Model::start("openai", []));
        let role = format!("[roles.write_file]\ndestinations = ['{destination}']");
        let policy = scene.policy(&format!("roles.main.tools = ['write_file']\n{role}"));
        let said = model.agent(&scene, &[&policy]).outcome().succeeds().err;
        assert_eq!(said.contains("names an argument"), is_warned, "{said}");
    }
}
