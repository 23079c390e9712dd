//! Ways of calling: at once, cancelled, streamed, with state, and through a sub-agent.

use std::cell::Cell;
use std::time::Duration;

use cofferdam::testing::ScriptedModel;
use cofferdam::{AgentContext, App, Error, Policy, Result, Role, ToolContext, Verdict};
use futures_util::future::try_join_all;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::support::Scene;

pub const TOOLS: [&str; 4] = ["double", "count", "numbers", "linger"];

const POLICY: &str = r#"
[roles.main]
tools = ["double", "count", "numbers", "linger", "inbox", "send"]
[roles]
double = { effect = "reads", returns = "trusted" }
count = { effect = "reads", returns = "trusted" }
numbers = { effect = "reads", returns = "public" }
linger = { effect = "reads" }
inbox = { effect = "reads", returns = "public" }
send = { effect = "sends", destinations = ["to"], returns = "public" }
"#;

pub fn register(app: App) -> App {
    let calls = Cell::new(0);
    let count = async move |_: ToolContext, how: Value| {
        if how == "crash" {
            std::process::abort();
        }
        calls.set(calls.get() + 1);
        Ok(calls.get())
    };
    app.tool("double", async |_, number: u32| Ok(number * 2))
        .tool("count", count)
        .tool("numbers", numbers)
        .tool("linger", linger)
        .sub_agent("helper", helper)
}

async fn numbers(cx: ToolContext, count: u32) -> Result<()> {
    for number in 0..count {
        cx.emit(number).await?;
    }
    Err(Error::new("that is all"))
}

/// Holds a lock on `path` for as long as its worker lives.
async fn linger(cx: ToolContext, (path, stays): (String, bool)) -> Result<()> {
    let file = std::fs::File::open(path)?;
    file.lock()?;
    cx.emit(()).await?;
    if stays {
        std::future::pending().await
    } else {
        Ok(())
    }
}

async fn get<T: DeserializeOwned>(
    cx: &AgentContext,
    tool: &str,
    arguments: impl serde::Serialize,
) -> Result<T> {
    Ok(cx
        .call::<T>(tool, arguments)
        .await?
        .open()
        .await?
        .unchecked())
}

fn said<T: serde::Serialize>(result: Result<T>) -> Value {
    result.map_or_else(|error| json!(error.to_string()), |value| json!(value))
}

async fn mail(cx: &AgentContext) -> Value {
    json!(
        cx.call::<Value>("send", json!({ "to": "dan@x.test" }))
            .await
            .is_ok()
    )
}

async fn helper(cx: AgentContext) -> Result<Value> {
    match cx.task() {
        "read" => Ok(json!([
            get::<Value>(&cx, "inbox", ()).await?["id"],
            said(get::<u32>(&cx, "double", 1).await)
        ])),
        _ => Ok(mail(&cx).await),
    }
}

pub async fn scenario(cx: &AgentContext, name: &str) -> Result<Value> {
    Ok(match name {
        "many" => {
            json!(try_join_all((0..200).map(|number| get::<u32>(cx, "double", number))).await?)
        }
        "state" => {
            let mut counts = Vec::new();
            for how in ["", "", "crash", ""] {
                counts.push(said(get::<u32>(cx, "count", how).await));
            }
            json!(counts)
        }
        "memory" => {
            let page = cx.call::<Value>("inbox", ()).await?;
            let before = cx
                .call::<u32>("count", "")
                .await?
                .open_trusted()
                .await
                .is_ok();
            cx.call::<u32>("count", page).await?;
            json!([
                before,
                cx.call::<u32>("count", "")
                    .await?
                    .open_trusted()
                    .await
                    .is_ok()
            ])
        }
        "stream" => {
            let (mut numbers, mut seen) = (cx.stream::<u32>("numbers", 3000).await?, Vec::new());
            let end = loop {
                match numbers.next().await {
                    Ok(Some(number)) => seen.push(number.unchecked()),
                    end => break said(end),
                }
            };
            json!([seen == (0..3000).collect::<Vec<_>>(), end, mail(cx).await])
        }
        "cancel" => {
            let path = cx.task().split_once(": ").unwrap_or_default().1;
            let mut first = cx.stream::<()>("linger", (path, true)).await?;
            first.next().await?;
            let blocked = tokio::time::timeout(
                Duration::from_millis(200),
                get::<()>(cx, "linger", (path, false)),
            )
            .await;
            drop(first);
            json!([
                blocked.is_err(),
                get::<()>(cx, "linger", (path, false)).await.is_ok()
            ])
        }
        "delegate" => {
            let report = cx.delegate::<Value>("helper", "read", &["inbox"]).await?;
            let beyond = said(
                cx.delegate::<Value>("helper", "read", &["wipe"])
                    .await
                    .map(drop),
            );
            let while_trusted = mail(cx).await;
            let report = report.open().await?;
            json!([
                report,
                beyond,
                while_trusted,
                cx.delegate::<Value>("helper", "send", &["send"])
                    .await?
                    .open()
                    .await?
            ])
        }
        other => return Err(Error::new(format!("there is no agent {other}"))),
    })
}

fn run(more: &str, task: &str) -> Value {
    let scene = Scene::new();
    let policy = POLICY.replace("count = { ", &format!("count = {{ {more}"));
    crate::launcher(&policy, &scene)
        .reviewer(|_| Verdict::Deny)
        .task(task)
        .run()
        .unwrap()
}

#[test]
fn two_hundred_calls_at_once_all_finish() {
    assert_eq!(
        run("", "many"),
        json!((0..200).map(|number| number * 2).collect::<Vec<_>>())
    );
}

#[test]
fn a_tool_keeps_its_state_only_if_its_lifetime_is_the_run_and_starts_afresh_after_a_crash() {
    let [fresh, kept] = ["", "lifetime = 'run', "].map(|lifetime| run(lifetime, "state"));
    assert_eq!([&fresh[1], &kept[0], &kept[1], &kept[3]], [1, 1, 2, 1]);
    assert!(
        kept[2].as_str().unwrap().contains("killed by signal"),
        "{kept}"
    );
}

#[test]
fn a_kept_worker_keeps_its_label_too() {
    assert_eq!(
        [run("", "memory"), run("lifetime = 'run', ", "memory")],
        [json!([true, true]), json!([true, false])]
    );
}

#[test]
fn a_stream_is_in_order_ends_with_the_tools_error_and_taints_its_reader() {
    assert_eq!(run("", "stream"), json!([true, "that is all", false]));
}

#[test]
fn a_call_that_is_dropped_or_timed_out_loses_its_worker() {
    let scene = Scene::new();
    let policy = POLICY.replace(
        "linger = { ",
        &format!("linger = {{ read = [{:?}], ", scene.canary),
    );
    let answer: Value = crate::launcher(&policy, &scene)
        .task(format!("cancel: {}", scene.canary.display()))
        .run()
        .unwrap();
    assert_eq!(answer, json!([true, true]));
}

#[test]
fn a_sub_agent_has_some_of_its_parents_tools_and_all_of_its_label() {
    let answer = run("", "delegate");
    assert_eq!(answer[0][0], "mail-00042");
    assert!(
        answer[0][1]
            .as_str()
            .unwrap()
            .contains("this sub-agent was not given it"),
        "{answer}"
    );
    assert!(
        answer[1].as_str().unwrap().starts_with("denied: call wipe"),
        "{answer}"
    );
    assert_eq!([&answer[2], &answer[3]], [true, false]);
}

#[test]
fn a_scripted_model_drives_the_built_in_loop_and_is_told_of_bad_arguments() {
    let scene = Scene::new();
    let script = ScriptedModel::new()
        .call("double", json!({ "value": 21 }))
        .call("double", json!({ "value": "x" }))
        .say("Done.");
    let answer: String = crate::launcher(POLICY, &scene)
        .model(script.start().unwrap())
        .task("converse: twice 21")
        .run()
        .unwrap();
    assert_eq!((&*answer, &*script.results()[0]), ("Done.", "42"));
    assert!(
        script.results()[1].starts_with("error: the arguments are not valid")
            && script.has_seen("twice 21")
    );
}

#[test]
fn a_tool_with_no_role_a_role_with_no_tool_and_a_bad_rule_in_code_are_named_at_the_start() {
    let failure = |policy: Policy| {
        crate::app()
            .enter()
            .policy(policy)
            .run::<Value>()
            .unwrap_err()
            .to_string()
    };
    let unmatched = failure(Policy::new().role("doubel", Role::new()));
    assert!(
        unmatched.contains("the tool \"double\" has no role")
            && unmatched.contains("the role \"doubel\" has no tool"),
        "{unmatched}"
    );
    let (role, line) = (Role::new().net("a.test/x?y"), line!());
    let bad = failure(Policy::new().role("double", role));
    assert!(
        bad.contains(&format!(
            "calls.rs:{line}: \"a.test/x?y\" is not a network rule"
        )),
        "{bad}"
    );
}
