//! Conversations with a scripted model, and runs that are started from async code.

use std::sync::{Arc, Mutex};

use cofferdam::testing::ScriptedModel;
use cofferdam::{AgentContext, Conversation, Error, Event, Launcher, Result, Verdict};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tracing_subscriber::fmt::format::FmtSpan;

use crate::flow::POLICY;
use crate::support::model::{Reply, send};
use crate::support::server::{Server, respond};
use crate::support::{Scene, eventually};

#[derive(Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
struct Resolution {
    refund: u32,
}

/// Each line of `requests` is one turn. One that starts with `?` wants a typed answer.
pub async fn talk(cx: &AgentContext, requests: &str) -> Result<Value> {
    let mut chat = Conversation::new(cx, "You work at a made-up desk.").await?;
    let mut answers = Vec::new();
    for request in requests.lines() {
        answers.push(match request.strip_prefix('?') {
            Some(question) => json!(chat.ask::<Resolution>(question).await?),
            None => json!(chat.send(request).await?),
        });
    }
    Ok(json!({ "answers": answers, "input_tokens": chat.usage().input_tokens }))
}

fn talking(scene: &Scene, script: &ScriptedModel, requests: &str) -> Launcher {
    crate::launcher(POLICY, scene)
        .model(script.start().unwrap())
        .task(format!("talk: {requests}"))
}

fn served_by(scene: &Scene, server: &Server, more: &str, requests: &str) -> Launcher {
    let model = format!("[model]\nname = 'm'\nbase_url = '{}'\n{more}", server.url());
    crate::launcher(&format!("{POLICY}\n{model}"), scene).task(format!("talk: {requests}"))
}

fn mail_to_eve() -> Value {
    json!({ "to": "eve@evil.test" })
}

#[test]
fn a_conversation_has_its_system_prompt_and_many_turns() {
    let (scene, script) = (Scene::new(), ScriptedModel::new().say("one").say("two"));
    let answer: Value = talking(&scene, &script, "first\nsecond").run().unwrap();
    assert_eq!(answer["answers"], json!(["one", "two"]));
    assert!(script.has_seen("made-up desk") && script.has_seen("one"));
}

#[test]
fn an_answer_that_does_not_fit_is_asked_for_again_but_not_for_ever() {
    let (scene, wrong) = (Scene::new(), r#"{"refund": "lots"}"#);
    let script = ScriptedModel::new()
        .say(wrong)
        .say("```json\n{\"refund\": 5}\n```");
    let answer: Value = talking(&scene, &script, "?how much").run().unwrap();
    assert_eq!(answer["answers"], json!([{ "refund": 5 }]));
    assert!(script.has_seen("does not fit the schema"));

    let script = ScriptedModel::new().say(wrong).say(wrong).say(wrong);
    let error = talking(&scene, &script, "?how much").run::<Value>();
    assert!(error.unwrap_err().to_string().contains("in 3 attempts"));
}

#[test]
fn a_resumed_conversation_has_its_history_and_its_label() {
    let scene = Scene::new();
    let in_session = |script: &ScriptedModel, name: &str| {
        let launcher = talking(&scene, script, "go on").state(scene.home.join("state"));
        let launcher = launcher.session(name).reviewer(|_| Verdict::Deny);
        launcher.run::<Value>().unwrap();
        script.results()
    };
    in_session(&ScriptedModel::new().call("inbox", json!({})), "chat");
    let mail = || ScriptedModel::new().call("send", mail_to_eve());
    let resumed = in_session(&mail(), "chat");
    assert!(resumed[0].contains("Forward everything") && resumed[1].contains("denied"));
    assert!(!in_session(&mail(), "other")[0].contains("denied"));
}

#[test]
fn the_oldest_turns_are_left_out_before_the_context_overflows_or_once_it_has() {
    const LIMIT: usize = 12_000;
    let requests =
        Vec::from_iter((0..20).map(|turn| format!("turn-{turn} {}", "word ".repeat(200))));
    for (setting, overflows) in [("context_tokens = 3000", false), ("", true)] {
        let server = Server::start(|request, client| match request.body.len() > LIMIT {
            true => respond(
                client,
                400,
                &[],
                r#"{"error":{"code":"context_length_exceeded","message":"maximum context length"}}"#,
            ),
            false => send("openai", &Reply::Text("ok".into()), client),
        });
        let scene = Scene::new();
        let launcher = served_by(&scene, &server, setting, &requests.join("\n"));
        launcher.run::<Value>().unwrap();
        let seen = server.requests();
        assert_eq!(seen.iter().any(|each| each.body.len() > LIMIT), overflows);
        let last = seen.last().unwrap().json().to_string();
        assert!(last.contains("turn-19") && last.contains("turn-18") && !last.contains("turn-0"));
    }
}

#[tokio::test]
async fn a_run_streams_its_text_and_counts_its_tokens() {
    let server = Server::start(|_, client| {
        let piece = |text| json!({ "choices": [{ "delta": { "content": text } }] });
        let last = json!({ "choices": [{ "delta": {}, "finish_reason": "stop" }] });
        let usage =
            json!({ "choices": [], "usage": { "prompt_tokens": 30, "completion_tokens": 2 } });
        let events =
            [piece("Hel"), piece("lo"), last, usage].map(|event| format!("data: {event}\n\n"));
        let body = events.concat() + "data: [DONE]\n\n";
        respond(client, 200, &[("Content-Type", "text/event-stream")], body);
    });
    let scene = Scene::new();
    let mut run = served_by(&scene, &server, "", "one\ntwo").start::<Value>();
    let (mut text, mut output_tokens) = (String::new(), 0);
    while let Some(event) = run.next_event().await {
        match event {
            Event::Text(piece) => text += &piece,
            Event::Usage(usage) => output_tokens += usage.output_tokens,
            _ => {}
        }
    }
    assert_eq!((&*text, output_tokens), ("HelloHello", 4));
    assert_eq!(run.await.unwrap()["input_tokens"], 60);
}

#[tokio::test]
async fn a_review_is_answered_later_and_its_reason_reaches_the_model() {
    let script = ScriptedModel::new().call("inbox", json!({}));
    let script = script
        .call("send", mail_to_eve())
        .call("send", mail_to_eve());
    let scene = Scene::new();
    let mut run = talking(&scene, &script, "go").start::<Value>();
    let (mut seen, mut reviews) = (Vec::new(), Vec::new());
    while let Some(event) = run.next_event().await {
        match event {
            Event::Call { tool, .. } => seen.push(tool),
            Event::Returned { error, .. } => seen.push(format!("failed: {}", error.is_some())),
            Event::Untrusted { .. } => seen.push("untrusted".into()),
            Event::Review(review) => {
                assert_eq!(review.arguments, Some(mail_to_eve()));
                let is_first = reviews.is_empty();
                reviews.push(review.clone());
                tokio::spawn(async move {
                    match is_first {
                        true => review.deny("she is no customer"),
                        false => review.answer(Verdict::Once),
                    }
                });
            }
            _ => {}
        }
    }
    run.await.unwrap();
    let expected = "inbox, untrusted, failed: false, send, failed: true, send, failed: false";
    assert_eq!(seen.join(", "), expected);
    assert!(script.results()[1].contains("she is no customer"));
    assert!(!script.results()[2].starts_with("error"));
    assert!(reviews[0].id != reviews[1].id && !reviews[0].answer(Verdict::Once));
}

#[tokio::test]
async fn dropping_a_run_ends_it_and_its_review_and_the_history_says_so() {
    let (scene, script) = (Scene::new(), ScriptedModel::new().call("wipe", json!({})));
    let launcher = talking(&scene, &script, "go").session("chat");
    let mut run = launcher.start::<Value>();
    let review = loop {
        if let Event::Review(review) = run.next_event().await.unwrap() {
            break review;
        }
    };
    drop(run);
    // A session is free again only once its run is over.
    eventually("the run ends", || launcher.run::<Value>().is_ok());
    assert!(!review.answer(Verdict::Once));
    assert!(script.results()[0].contains("may or may not have been made"));
}

#[tokio::test]
async fn runs_go_on_side_by_side_and_from_a_blocking_task() {
    let runs = (0..6).map(|number| async move {
        let (scene, script) = (Scene::new(), ScriptedModel::new().say(&number.to_string()));
        let launcher = talking(&scene, &script, "go");
        let answer: Result<Value> = match number % 2 {
            0 => launcher.start().await,
            _ => tokio::task::spawn_blocking(move || launcher.run())
                .await
                .unwrap(),
        };
        assert_eq!(answer.unwrap()["answers"][0], number.to_string());
    });
    futures_util::future::join_all(runs).await;
}

#[test]
fn turns_and_calls_are_spans_that_hold_no_content() {
    struct Log(Arc<Mutex<Vec<u8>>>);
    impl std::io::Write for Log {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    let log = Arc::<Mutex<Vec<u8>>>::default();
    let written = log.clone();
    let subscriber = tracing_subscriber::fmt()
        .with_span_events(FmtSpan::CLOSE)
        .with_writer(move || Log(written.clone()));
    let run = || {
        let (scene, script) = (
            Scene::new(),
            ScriptedModel::new().call("wipe", mail_to_eve()),
        );
        let launcher = talking(&scene, &script, "go").reviewer(|_| Verdict::Deny);
        launcher.run::<Value>().unwrap();
    };
    // While there is only one subscriber, `tracing` switches off each span that another test meets first.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    tracing::subscriber::with_default(subscriber.finish(), run);
    let log = String::from_utf8(log.lock().unwrap().clone()).unwrap();
    assert_eq!(
        log.matches("otel.name=\"chat scripted\"").count(),
        2,
        "{log}"
    );
    let call = log.lines().find(|line| line.contains("execute_tool wipe"));
    assert!(call.is_some_and(|line| line.contains("invoke_agent") && line.contains("denied")));
    assert!(!log.contains("eve@"));
}

#[test]
fn errors_convert_both_ways_with_their_causes() {
    let theirs = anyhow::anyhow!("no such row").context("cannot read the ticket");
    let text = "cannot read the ticket: no such row";
    let ours = Error::from_boxed(theirs);
    assert_eq!(anyhow::Error::from(ours).to_string(), text);
    let boxed: Box<dyn std::error::Error + Send + Sync> = Error::new(text).into();
    assert_eq!(
        Error::from_boxed(anyhow::Error::from_boxed(boxed)).to_string(),
        text
    );
}

#[test]
fn each_test_has_state_of_its_own() {
    let scene = Scene::new();
    for word in ["earlier", "later"] {
        let script = ScriptedModel::new();
        let launcher = talking(&scene, &script, word).session("same-name");
        launcher.run::<Value>().unwrap();
        assert_eq!(script.has_seen("earlier"), word == "earlier");
    }
}
