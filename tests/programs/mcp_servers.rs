//! A server on the official Python SDK behind `cofferdam mcp`, as a program and as a remote.

use std::net::TcpStream;

use serde_json::{Value, json};

use crate::agents::{events, has};
use crate::require;
use crate::support::mcp::Client;
use crate::support::server::{Server, free_port, respond};
use crate::support::{Background, Finish, KEY, Scene, binary, eventually, find};

const OFFERS: &str = "effect = 'reads'\noffers = ['measure', 'count', 'linger']";

fn scene() -> Scene {
    let scene = Scene::new();
    scene.write("server.py", include_str!("scripts/counter_server.py"));
    scene
}

fn local(scene: &Scene, more: &str) -> String {
    scene.policy(&format!(
        "roles.main.tools = ['s']\n[roles.s]\nserver = ['python3', 'server.py']\nwrite = ['.']\n{OFFERS}\n{more}"
    ))
}

struct Remote {
    scene: Scene,
    origin: String,
    _server: Background,
}

impl Remote {
    fn start(style: &str) -> Self {
        let (scene, port) = (scene(), free_port());
        let mut server = scene.program("python3");
        server
            .args(["server.py", &port.to_string(), style])
            .env("TOKEN", KEY);
        let server = Background(server.spawn().unwrap());
        eventually("the server", || {
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        Self {
            scene,
            origin: format!("http://127.0.0.1:{port}"),
            _server: server,
        }
    }

    fn client(&self, role: &str, token: &str) -> Client {
        let origin = &self.origin;
        let policy = self.scene.policy(&format!(
            "roles.main.tools = ['s', 'read_file']\nroles.main.read = ['.']\n\
             [secrets.token]\nfrom = {{ env = 'TOKEN' }}\norigin = '{origin}'\n\
             [roles.s]\nserver = '{origin}/mcp'\nsecrets = ['token']\n{role}"
        ));
        let mut command = self
            .scene
            .cofferdam(&["mcp", &policy, "--review-timeout=100ms"]);
        Client::of("2025-11-25", command.env("TOKEN", token))
    }
}

fn linger(client: &mut Client, steps: u32) -> Value {
    let call = json!({ "name": "s__linger", "arguments": { "steps": steps }, "_meta": { "progressToken": 1 } });
    client.request("tools/call", call)
}

/// While one call goes on another is answered, and cancelling the first costs nothing else.
fn overlap_and_cancel(scene: &Scene, client: &mut Client) {
    assert_eq!(client.call("s__count", json!({})), "1");
    let id = linger(client, 1000);
    while client.receive()["params"]["message"] != "step 2" {}
    assert_eq!(client.call("s__count", json!({})), "2");
    let cancel = json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": id } });
    client.send(&cancel.to_string());
    eventually("the server hears of it", || scene.has("cancelled"));
    assert_eq!(client.call("s__count", json!({})), "3");
}

#[test]
fn calls_overlap_and_a_server_keeps_its_state_until_it_ends_in_its_own_way() {
    require!("mcp", "python3");
    let scene = scene();
    let mut client = Client::start(&scene, &[&local(&scene, "")]);
    overlap_and_cancel(&scene, &mut client);
    assert!(!scene.has("ended"));
    client.close().succeeds();
    assert!(scene.has("ended"));
}

#[test]
fn a_server_that_still_answers_keeps_its_state_when_a_call_runs_out_of_time() {
    require!("mcp", "python3");
    let scene = scene();
    let mut client = Client::start(&scene, &[&local(&scene, "limits.time = '3s'")]);
    eventually("the list", || client.tools().len() == 3);
    assert_eq!(client.call("s__count", json!({})), "1");
    let late = client.call("s__linger", json!({ "steps": 1000 }));
    assert!(late.contains("the time limit"), "{late}");
    assert_eq!(client.call("s__count", json!({})), "2");
}

#[test]
fn a_servers_progress_reaches_the_client_and_gives_its_call_more_time() {
    require!("mcp", "python3");
    let scene = scene();
    let mut client = Client::start(&scene, &[&local(&scene, "limits.time = '8s'")]);
    // On a busy machine, the server's start alone may take that long.
    eventually("the list", || client.tools().len() == 3);
    let id = linger(&mut client, 20);
    let mut steps = Vec::new();
    let result = loop {
        let message = client.receive();
        if message["id"] == id {
            break message;
        }
        let report = &message["params"];
        steps.extend(report["total"].as_f64().zip(report["progress"].as_f64()));
    };
    assert_eq!(
        result["result"]["structuredContent"],
        json!({ "result": "done" }),
        "{result}"
    );
    steps.retain(|(_, done)| done.fract() == 0.0);
    assert_eq!(
        steps,
        Vec::from_iter((1..=20).map(|step| (20.0, f64::from(step))))
    );
}

#[test]
fn a_remote_server_gets_its_token_from_the_courier_in_each_style() {
    require!("mcp", "python3");
    for style in ["events", "json", "older"] {
        let remote = Remote::start(style);
        let mut client = remote.client(OFFERS, KEY);
        let result = client.ask(
            "tools/call",
            json!({ "name": "s__measure", "arguments": { "text": "a b" } }),
        );
        assert_eq!(
            result["structuredContent"]["words"],
            json!(["a", "b"]),
            "{style}: {result}"
        );
        assert!(
            client
                .instructions
                .as_str()
                .unwrap()
                .ends_with("Count before you measure.")
        );
        // With plain JSON there is no stream for progress.
        if style != "json" {
            overlap_and_cancel(&remote.scene, &mut client);
        }
        client.close().succeeds().never_shows(KEY);
        remote
            .client(OFFERS, "made-up-and-wrong")
            .close()
            .says("the server s is left out: cannot reach the server: it answered 401");
    }
}

#[test]
fn the_flow_rules_judge_calls_to_a_remote_server() {
    require!("mcp", "python3");
    let remote = Remote::start("events");
    let mut client = remote.client(
        "offers = { measure = { effect = 'reads' }, count = {} }",
        KEY,
    );
    let measure = |client: &mut Client| client.call("s__measure", json!({ "text": "a" }));
    assert_eq!(client.call("s__count", json!({})), "1");
    assert!(
        client
            .call("s__count", json!({}))
            .contains("untrusted content could have steered it")
    );
    assert!(
        client
            .call("s__linger", json!({}))
            .contains("no role in `tools` offers it")
    );
    let measured = measure(&mut client);
    assert!(measured.contains("\"length\":1"), "{measured}");
    client.call("read_file", json!({ "path": "server.py" }));
    assert!(measure(&mut client).contains("it could carry private data out"));
}

/// `script` is given a tool's name and then a server's command, and prints what it gets.
fn is_the_same_through_cofferdam(scene: &Scene, interpreter: &str, script: &str) {
    let (policy, cofferdam) = (local(scene, ""), binary());
    let printed = |words: &[&str]| {
        scene
            .program(interpreter)
            .arg(script)
            .args(words)
            .outcome()
            .succeeds()
            .out
    };
    let directly = printed(&["measure", "python3", "server.py"]);
    assert!(
        directly.contains("0.30000000000000004") && directly.contains("Measure a text"),
        "{directly}"
    );
    assert_eq!(
        printed(&["s__measure", cofferdam.to_str().unwrap(), "mcp", &policy]),
        directly
    );
}

#[test]
fn the_python_client_gets_the_same_structured_result_and_schema_as_it_does_directly() {
    require!("mcp", "python3");
    let scene = scene();
    scene.write(
        "client.py",
        r#"
import asyncio, json, sys
from mcp import Client, StdioServerParameters
async def main():
    for mode in ["auto", "legacy"]:
        async with Client(StdioServerParameters(command=sys.argv[2], args=sys.argv[3:]), mode=mode) as client:
            [tool] = [tool for tool in (await client.list_tools()).tools if tool.name == sys.argv[1]]
            result = await client.call_tool(tool.name, {"text": "é b"})
            print(json.dumps([tool.title, tool.output_schema, result.structured_content, result.content[0].text], sort_keys=True))
asyncio.run(main())"#,
    );
    is_the_same_through_cofferdam(&scene, "python3", "client.py");
}

#[test]
fn the_typescript_client_gets_the_same_structured_result_and_schema_as_it_does_directly() {
    require!("mcp", "mcp-server-filesystem", "node");
    let scene = scene();
    let modules = find("mcp-server-filesystem")
        .unwrap()
        .with_file_name("../lib/node_modules");
    std::os::unix::fs::symlink(modules, scene.home.join("node_modules")).unwrap();
    scene.write(
        "client.mjs",
        r#"
import { inspect } from "node:util";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
const [name, command, ...args] = process.argv.slice(2);
for (const mode of ["auto", "legacy"]) {
    const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
    await client.connect(new StdioClientTransport({ command, args }));
    const tool = (await client.listTools()).tools.find(tool => tool.name == name);
    const result = await client.callTool({ name, arguments: { text: "é b" } });
    console.log(inspect([tool.title, tool.outputSchema, result.structuredContent, result.content], { sorted: true, depth: 9 }));
    await client.close();
}"#,
    );
    is_the_same_through_cofferdam(&scene, "node", "client.mjs");
}

/// What a scripted model is told when real Codex calls `tool` of the server that `command` starts.
fn told_by_codex(
    scene: &Scene,
    command: &[&str],
    settings: &str,
    tool: &'static str,
    arguments: Value,
) -> String {
    let model = Server::start(move |request, client| {
        let item = match has(request, "function_call_output") {
            _ if request.line.starts_with("GET") => return respond(client, 404, &[], ""),
            false => {
                json!({ "type": "function_call", "call_id": "one", "namespace": "mcp__tools", "name": tool, "arguments": arguments.to_string() })
            }
            true => {
                json!({ "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": "all done" }] })
            }
        };
        let done = json!({ "type": "response.completed", "response": { "id": "one" } });
        events(
            client,
            &[
                json!({ "type": "response.output_item.done", "item": item }),
                done,
            ],
        );
    });
    let (program, rest) = command.split_first().unwrap();
    scene.write(
        "../.codex/config.toml",
        format!(
            "model = 'scripted'\nmodel_provider = 'scripted'\n[model_providers.scripted]\nname = 'scripted'\nbase_url = '{}'\n\
             [mcp_servers.tools]\ncommand = {program:?}\nargs = {rest:?}\nrequired = true\nstartup_timeout_sec = 120\n{settings}",
            model.url()
        ),
    );
    // Codex's own requests, for updates and the like, end at a proxy that leads nowhere.
    let mut codex = scene.program("codex");
    codex
        .env("HTTPS_PROXY", Server::serving("text/plain", "").url())
        .env("NO_PROXY", "127.0.0.1");
    codex
        .args(["exec", "--skip-git-repo-check", "task"])
        .outcome()
        .prints("all done");
    let last = model.requests().pop().unwrap().json();
    let output = &last["input"].as_array().unwrap().last().unwrap()["output"];
    let output = output.as_str().map_or(output.to_string(), String::from);
    output.rsplit("Output:").next().unwrap().into()
}

#[test]
fn codex_calls_tools_and_gets_the_same_structured_result_as_it_does_directly() {
    require!("mcp", "python3", "codex");
    let (scene, cofferdam) = (scene(), binary());
    let (cofferdam, text) = (cofferdam.to_str().unwrap(), json!({ "text": "a b" }));
    let approve = "default_tools_approval_mode = 'approve'";
    let directly = told_by_codex(
        &scene,
        &["python3", "server.py"],
        approve,
        "measure",
        text.clone(),
    );
    assert!(directly.contains("0.30000000000000004"), "{directly}");
    let through = told_by_codex(
        &scene,
        &[cofferdam, "mcp", &local(&scene, "")],
        "",
        "s__measure",
        text,
    );
    let fields = |told: &str| serde_json::from_str::<Value>(told).unwrap();
    assert_eq!(fields(&through), fields(&directly));

    scene.write("note", "hello there");
    let read = told_by_codex(
        &scene,
        &[cofferdam, "mcp"],
        "",
        "read_file",
        json!({ "path": "note" }),
    );
    assert!(read.contains("hello there"), "{read}");
    for (settings, is_run) in [("", false), (approve, true)] {
        told_by_codex(
            &scene,
            &[cofferdam, "mcp"],
            settings,
            "shell",
            json!({ "command": "touch made" }),
        );
        assert_eq!(scene.has("made"), is_run);
    }
}
