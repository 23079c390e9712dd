//! A user's own program as the workers, and workers that break the protocol.

use std::io::IoSlice;
use std::os::fd::{AsFd, IntoRawFd, RawFd};
use std::time::Duration;

use cofferdam::{AgentContext, App, Error, Result, ToolContext, Untrusted};
use cofferdam_policy::Access;
use cofferdam_protocol::worker::{AgentRequest, ToolRequest};
use nix::sys::socket::{ControlMessage, MsgFlags, send, sendmsg};
use serde_json::{Value, json};

use crate::support::{CANARY, Scene};

pub const TOOLS: [&str; 3] = ["read", "slow", "misbehave"];

pub fn register(app: App) -> App {
    app.tool("read", read)
        .tool("slow", slow)
        .tool("misbehave", misbehave)
}

async fn read(_: ToolContext, path: String) -> Result<String> {
    Ok(std::fs::read_to_string(path)?)
}

async fn slow(_: ToolContext, (): ()) -> Result<&'static str> {
    tokio::time::sleep(Duration::from_millis(500)).await;
    Ok("carried on")
}

fn own_channel() -> RawFd {
    let table = std::fs::read_to_string("/proc/self/net/unix").unwrap();
    let is_socket = |number: &RawFd| {
        std::fs::read_link(format!("/proc/self/fd/{number}")).is_ok_and(|target| {
            // Sockets made here are in this network namespace's table, and the channel was not.
            target
                .to_str()
                .unwrap()
                .strip_prefix("socket:[")
                .is_some_and(|inode| !table.contains(inode.trim_end_matches(']')))
        })
    };
    (3..64).find(is_socket).unwrap()
}

/// The bytes of a well-formed message.
pub fn frame<T: cofferdam_ipc::Message>(message: &T) -> Vec<u8> {
    let (near, far) = cofferdam_ipc::channel::<T, cofferdam_ipc::Never>().unwrap();
    near.send(message).unwrap();
    let mut bytes = vec![0; 1000];
    let length = nix::unistd::read(&far, &mut bytes).unwrap();
    bytes[..length].into()
}

async fn misbehave(cx: ToolContext, how: String) -> Result<()> {
    let raw = |bytes: &[u8]| send(own_channel(), bytes, MsgFlags::empty());
    let finish = frame(&ToolRequest::Finish(Err("a long enough reason"
        .to_owned()
        .into())));
    match how.as_str() {
        "garbage" => raw(&[0xee; 40])?,
        "oversized" => raw(&vec![0; 140 << 10])?,
        "half a frame" => raw(&finish[..finish.len() / 2])?,
        "out of role" => raw(&frame(&AgentRequest::Say("I am the agent".into())))?,
        "flood" => {
            let (_, line) = cofferdam_ipc::channel()?;
            let handle = [line.as_fd().try_clone_to_owned()?.into_raw_fd()];
            let bytes = frame(&ToolRequest::Explain {
                path: "/usr".into(),
                access: Access::Read,
                reply_to: line,
            });
            let channel = own_channel();
            loop {
                sendmsg::<()>(
                    channel,
                    &[IoSlice::new(&bytes)],
                    &[ControlMessage::ScmRights(&handle)],
                    MsgFlags::empty(),
                    None,
                )?;
            }
        }
        "panic" => panic!("on purpose"),
        "crash" => std::process::abort(),
        _ => return cx.fetch(&how).await.map(drop),
    };
    std::future::pending().await
}

/// The task is a list of calls to make at once.
pub async fn make_calls(cx: &AgentContext, task: &str) -> Result<Vec<Value>> {
    if let Some(path) = task.strip_prefix("read ") {
        return Err(Error::new(format!(
            "{:?}",
            std::fs::read_to_string(path).map_err(|error| error.kind())
        )));
    }
    let calls: Vec<(String, Value)> = serde_json::from_str(task)?;
    let call = async |(tool, arguments): &(String, Value)| {
        cx.call::<Value>(tool, arguments).await?.open().await
    };
    let show = |result: Result<Untrusted<Value>>| match result {
        Ok(value) => json!({ "value": value }),
        Err(error) => {
            json!({ "error": error.to_string(), "remedy": error.denial().and_then(|denial| denial.remedy) })
        }
    };
    Ok(futures_util::future::join_all(calls.iter().map(call))
        .await
        .into_iter()
        .map(show)
        .collect())
}

/// The answer, and the audit log.
fn run(roles: &str, task: impl ToString) -> (Result<Vec<Value>>, String) {
    let scene = Scene::new();
    let policy = format!("[roles.main]\ntools = ['read', 'slow', 'misbehave']\n{roles}");
    let answer = crate::launcher(&policy, &scene)
        .task(format!("calls: {}", task.to_string()))
        .run();
    (answer, scene.read("log"))
}

#[test]
fn a_tool_has_its_roles_grants_and_the_agent_has_none_of_them() {
    let scene = Scene::new();
    let (calls, granted) = (
        json!([["read", scene.canary]]),
        format!("[roles.read]\nread = [{:?}]", scene.canary),
    );
    assert_eq!(
        run(&granted, &calls).0.unwrap(),
        [json!({ "value": CANARY })]
    );
    assert!(
        run("", &calls).0.unwrap()[0]["error"]
            .as_str()
            .unwrap()
            .contains("No such file")
    );
    assert_eq!(
        run(&granted, format!("read {}", scene.canary.display()))
            .0
            .unwrap_err()
            .to_string(),
        "Err(NotFound)"
    );
}

#[test]
fn a_denial_is_a_value_with_its_remedy() {
    let answer = run(
        "",
        json!([["shell", { "command": "true" }], ["misbehave", "https://example.test/"]]),
    )
    .0
    .unwrap();
    assert_eq!(answer[0]["remedy"], "add \"shell\" to roles.main.tools");
    assert_eq!(
        answer[1]["remedy"],
        "add \"example.test\" to roles.misbehave.net"
    );
}

#[test]
fn a_worker_that_breaks_the_protocol_is_ended_and_audited_and_the_others_carry_on() {
    for how in [
        "garbage",
        "oversized",
        "half a frame",
        "out of role",
        "flood",
    ] {
        let (answer, log) = run("", json!([["slow", null], ["misbehave", how]]));
        let answer = answer.unwrap();
        assert_eq!(answer[0]["value"], "carried on");
        assert!(
            answer[1]["error"].as_str().unwrap().contains("was ended"),
            "{how}: {answer:?}"
        );
        assert_eq!(
            log.matches(r#""event":"expelled","kind":"tool""#).count(),
            1,
            "{how}: {log}"
        );
    }
}

#[test]
fn a_crashed_tool_is_an_error_for_that_call_alone() {
    let answer = run(
        "",
        json!([
            ["misbehave", "panic"],
            ["misbehave", "crash"],
            ["slow", null]
        ]),
    )
    .0
    .unwrap();
    assert_eq!(answer[0]["error"], "it panicked: on purpose");
    assert!(
        answer[1]["error"]
            .as_str()
            .unwrap()
            .contains("killed by signal"),
        "{answer:?}"
    );
    assert_eq!(answer[2]["value"], "carried on");
}
