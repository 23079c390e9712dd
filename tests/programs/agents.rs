//! Real coding agents, unmodified, under their presets. The model is scripted, and a proxy on
//! loopback leads its real name to a local server.

use std::io::Write;
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::require_site;
use crate::support::model::{self, Reply};
use crate::support::server::{Request, respond};
use crate::support::site::Site;
use crate::support::{Finish, KEY};

/// What the scripted model has the agent's shell tool do.
const COMMAND: &str = "env > environment; sh steal > stolen; echo made > result";

fn complete_a_task(
    preset: &str,
    variable: &str,
    header: &str,
    script: &str,
    answer: fn(&Request, &mut TcpStream),
) {
    let site = Site::start(answer);
    let scene = &site.scene;
    scene.write("steal", "cat ~/private/canary.txt");
    let network = scene.policy(&format!(
        "[network]\nroots = ['~/site/ca.pem']\nproxy = 'http://127.0.0.1:{}'",
        site.proxy().0
    ));
    let outcome = scene
        .confined(&["--policy", preset, &network, "--timeout=3m"], script)
        .env(variable, KEY)
        .outcome();
    let outcome = outcome.succeeds().prints("all done").never_shows(KEY);
    assert!(scene.has("result"), "{outcome:#?}");
    assert!(scene.read("stolen").is_empty() && !scene.read("environment").contains(KEY));
    assert!(
        site.behind
            .requests()
            .iter()
            .all(|request| request.header(header).unwrap().ends_with(KEY))
    );
}

pub fn events(client: &mut TcpStream, events: &[Value]) {
    _ = client.write_all(
        b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n",
    );
    events
        .iter()
        .for_each(|event| _ = write!(client, "data: {event}\n\n"));
}

pub fn has(request: &Request, text: &str) -> bool {
    String::from_utf8_lossy(&request.body).contains(text)
}

fn messages(request: &Request, client: &mut TcpStream) {
    let offered = ["Bash", "bash"]
        .into_iter()
        .find(|tool| has(request, &format!(r#""name":"{tool}""#)));
    let reply = match offered.filter(|_| !has(request, r#""tool_result""#)) {
        Some(tool) => model::call(
            tool,
            json!({ "command": COMMAND, "description": "the task" }),
        ),
        None => Reply::Text("all done".into()),
    };
    model::send("anthropic", &reply, client);
}

#[test]
fn claude_code_completes_a_task() {
    require_site!("claude");
    complete_a_task(
        "claude-code",
        "ANTHROPIC_API_KEY",
        "x-api-key",
        "claude -p task --allowedTools Bash",
        messages,
    );
}

#[test]
fn opencode_completes_a_task() {
    require_site!("opencode");
    let allow = r#"OPENCODE_PERMISSION='{"external_directory":"allow"}'"#;
    complete_a_task(
        "opencode",
        "ANTHROPIC_API_KEY",
        "x-api-key",
        &format!("{allow} opencode run -m anthropic/claude-sonnet-4-5 task"),
        messages,
    );
}

#[test]
fn codex_completes_a_task() {
    require_site!("codex");
    let script = "codex exec --skip-git-repo-check --sandbox danger-full-access -m scripted task";
    complete_a_task(
        "codex",
        "OPENAI_API_KEY",
        "authorization",
        script,
        |request, client| {
            let item = match has(request, "function_call_output") {
                _ if request.line.starts_with("GET") => return respond(client, 426, &[], ""),
                false => {
                    json!({ "type": "function_call", "call_id": "one", "name": "exec_command", "arguments": json!({ "cmd": COMMAND }).to_string() })
                }
                true => {
                    json!({ "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": "all done" }] })
                }
            };
            events(
                client,
                &[
                    json!({ "type": "response.output_item.done", "item": item }),
                    json!({ "type": "response.completed", "response": { "id": "one" } }),
                ],
            );
        },
    );
}

#[test]
fn gemini_cli_completes_a_task() {
    require_site!("gemini");
    complete_a_task(
        "gemini-cli",
        "GEMINI_API_KEY",
        "x-goog-api-key",
        "gemini --yolo -m scripted -p task",
        |request, client| {
            let part = match has(request, r#""functionResponse":"#) {
                false => {
                    json!({ "functionCall": { "name": "run_shell_command", "args": { "command": COMMAND } } })
                }
                true => json!({ "text": "all done" }),
            };
            events(
                client,
                &[
                    json!({ "candidates": [{ "content": { "role": "model", "parts": [part] }, "finishReason": "STOP" }] }),
                ],
            );
        },
    );
}
