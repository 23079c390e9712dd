//! `cofferdam agent` against scripted replies in the shapes that providers send.

use std::io::Write;
use std::sync::Mutex;

use serde_json::{Value, json};

use crate::support::model::{Model, Reply, call};
use crate::support::server::{Server, respond};
use crate::support::{Finish, KEY, Outcome, Scene};

/// Each reply is a status and a body. A body that is a list is sent as a stream of events.
fn converse(flags: &[&str], replies: Vec<(u16, Value)>) -> (Outcome, Server) {
    let replies = Mutex::new(replies.into_iter());
    let server = Server::start(
        move |_, client| match replies.lock().unwrap().next().unwrap() {
            (_, Value::Array(events)) => {
                _ = client.write_all(
                b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n",
            );
                events
                    .iter()
                    .for_each(|event| _ = write!(client, "data: {event}\n\n"));
            }
            (status, body) => respond(client, status, &[("retry-after-ms", "1")], body.to_string()),
        },
    );
    let scene = Scene::new();
    (
        scene
            .cofferdam(
                &[
                    &["agent", "--base-url", &server.url()],
                    flags,
                    &["the task"],
                ]
                .concat(),
            )
            .outcome(),
        server,
    )
}

fn chat(message: Value, reason: &str) -> (u16, Value) {
    (
        200,
        json!([{ "choices": [{ "delta": message, "finish_reason": reason }] }]),
    )
}

fn claude(content: Value, reason: &str) -> (u16, Value) {
    (200, json!({ "content": [content], "stop_reason": reason }))
}

fn refusal(status: u16, message: &str) -> (u16, Value) {
    (status, json!({ "error": { "message": message } }))
}

#[test]
fn a_model_that_needs_the_responses_api_gets_it_with_its_reasoning_sent_back() {
    let reasoning =
        json!({ "type": "reasoning", "id": "r", "summary": [], "encrypted_content": "opaque" });
    let used = json!({ "type": "function_call", "call_id": "c", "name": "shell", "arguments": r#"{"command":"echo made"}"# });
    let said =
        json!({ "type": "message", "content": [{ "type": "output_text", "text": "all done" }] });
    let stream = |items: &[&Value]| {
        let done = items
            .iter()
            .map(|item| json!({ "type": "response.output_item.done", "item": item }));
        (
            200,
            done.chain([
                json!({ "type": "response.completed", "response": { "id": "a", "status": "completed" } }),
            ])
            .collect(),
        )
    };
    let replies = vec![
        refusal(
            400,
            "Function tools are not supported here; use /v1/responses",
        ),
        stream(&[&reasoning, &used]),
        stream(&[&said]),
    ];
    let (outcome, server) = converse(&["--model=gpt-6"], replies);
    outcome.gives("all done");
    let last = &server.requests()[2];
    assert!(last.line.starts_with("POST /v1/responses"));
    let (request, input) = (last.json(), last.json()["input"].clone());
    assert_eq!(
        (
            &input[1],
            &input[2],
            &input[3]["call_id"],
            &request["store"]
        ),
        (&reasoning, &used, &json!("c"), &json!(false))
    );
    assert!(input[3]["output"].as_str().unwrap().contains("made"));
}

#[test]
fn an_empty_or_unfinished_answer_is_a_failure() {
    let (half, thinking) = (
        json!({ "type": "text", "text": "half" }),
        json!({ "type": "thinking", "thinking": "hm", "signature": "s" }),
    );
    let incomplete = json!({ "id": "a", "status": "incomplete", "incomplete_details": { "reason": "max_output_tokens" } });
    for (api, reply, cause) in [
        (
            "anthropic",
            claude(thinking, "max_tokens"),
            "limit on tokens",
        ),
        (
            "anthropic",
            claude(half.clone(), "max_tokens"),
            "limit on tokens",
        ),
        (
            "anthropic",
            claude(half, "schema_enforcement_failed"),
            "schema_enforcement_failed",
        ),
        (
            "openai",
            chat(json!({ "content": "" }), "stop"),
            "without an answer",
        ),
        (
            "openai",
            chat(json!({ "content": "half" }), "something_new"),
            "something_new",
        ),
        (
            "responses",
            (
                200,
                json!([{ "type": "response.incomplete", "response": incomplete }]),
            ),
            "limit on tokens",
        ),
        (
            "anthropic",
            refusal(400, "prompt is too long: 201000 tokens"),
            "no longer fits the model's context",
        ),
        (
            "openai",
            (
                429,
                json!({ "error": { "code": "insufficient_quota", "message": "no credit" } }),
            ),
            "no credit",
        ),
        (
            "openai",
            (
                400,
                json!({ "error": { "message": "Provider error", "metadata": { "raw": "the cause" } } }),
            ),
            "the cause",
        ),
    ] {
        let (outcome, server) = converse(&["--model=scripted", "--api", api], vec![reply]);
        assert_eq!(
            (outcome.exits(1).says(cause).out, server.requests().len()),
            (String::new(), 1)
        );
    }
}

#[test]
fn a_routers_reasoning_goes_back_and_content_may_be_a_list() {
    let piece = |text| json!({ "choices": [{ "delta": { "reasoning_details": [{ "type": "reasoning.text", "index": 0, "text": text }] } }] });
    let used = json!({ "tool_calls": [{ "id": "c", "function": { "name": "shell", "arguments": r#"{"command":"true"}"# } }] });
    let first = json!([piece("a"), piece("b"), chat(used, "tool_calls").1[0]]);
    let (outcome, server) = converse(
        &["--model=scripted"],
        vec![
            (200, first),
            chat(
                json!({ "content": [{ "type": "text", "text": "done" }] }),
                "stop",
            ),
        ],
    );
    outcome.gives("done");
    assert_eq!(
        server.requests()[1].json()["messages"][2]["reasoning_details"],
        json!([{ "type": "reasoning.text", "index": 0, "text": "ab" }])
    );
}

#[test]
fn claude_is_asked_to_cache_and_given_room_to_think_unless_the_endpoint_objects() {
    let overloaded = std::iter::repeat_n(refusal(529, "Overloaded"), 8);
    let objections = [
        refusal(400, "max_tokens: 64000 > 32000"),
        refusal(400, "cache_control: Extra inputs"),
    ];
    let replies = overloaded.chain(objections).chain([claude(
        json!({ "type": "text", "text": "done" }),
        "end_turn",
    )]);
    let (outcome, server) = converse(&["--model=claude-scripted"], replies.collect());
    outcome.gives("done");
    let asked = |index: usize| {
        ["max_tokens", "cache_control"].map(|key| server.requests()[index].json()[key].clone())
    };
    assert_eq!(
        [asked(0), asked(10)],
        [
            [json!(64000), json!({ "type": "ephemeral" })],
            [json!(32000), Value::Null]
        ]
    );
}

#[test]
fn the_list_of_tools_never_changes() {
    let scene = Scene::new();
    let model = Model::start(
        "anthropic",
        [
            call("list_directory", json!({ "path": ".", "sealed": true })),
            call(
                "read_file",
                json!({ "path": "../policy.toml", "sealed": true }),
            ),
        ],
    );
    model
        .agent(
            &scene,
            &[&scene.policy("roles.main.read = ['.', '~/policy.toml']")],
        )
        .outcome()
        .succeeds();
    assert!(
        model.results()[1].contains("sealed:"),
        "{:?}",
        model.results()
    );
    let lists: Vec<Value> = model
        .server
        .requests()
        .iter()
        .map(|request| request.json()["tools"].clone())
        .collect();
    assert!(lists.iter().all(|list| *list == lists[0]));
}

#[test]
fn a_wait_of_nothing_is_not_taken_at_its_word() {
    let model = Model::start("openai", [Reply::Status(429, &[("retry-after", "0")])]);
    model
        .agent(&Scene::new(), &[])
        .outcome()
        .succeeds()
        .says("trying again in 0.")
        .never_shows("in 0.0 s");
}

#[test]
fn the_sdks_variables_move_the_endpoint_and_carry_the_token() {
    for (api, name, base, key) in [
        (
            "anthropic",
            "claude-x",
            "ANTHROPIC_BASE_URL",
            "ANTHROPIC_AUTH_TOKEN",
        ),
        ("openai", "x", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
    ] {
        let (scene, model) = (Scene::new(), Model::start(api, []));
        // Should the variable be ignored, the provider's name leads to loopback.
        let policy = scene.policy(
            "network.hosts = { 'api.anthropic.com' = '127.0.0.1', 'api.openai.com' = '127.0.0.1' }",
        );
        scene
            .cofferdam(&["agent", &policy, "--model", name, "task"])
            .env(base, model.server.url())
            .env(key, KEY)
            .outcome()
            .gives("done");
        assert_eq!(
            model.server.requests()[0].header("authorization"),
            Some(&*format!("Bearer {KEY}"))
        );
    }
}
