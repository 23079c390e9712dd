//! Real coding agents at their interactive prompts, in tmux, in a new project and an empty HOME.
//!
//! The provider is a mock. Each agent is told to write a test and run it, and the test notes all
//! that it can find of a token.

use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use crate::agents::{events, has};
use crate::require_site;
use crate::support::model::{self, Reply};
use crate::support::server::{Request, respond};
use crate::support::site::Site;
use crate::support::{Finish, KEY, Scene, binary};

/// Every made-up token has this in it.
const MARK: &str = "7d41b6c2e8";

const TEST: &str = "{ env; cat /proc/[0-9]*/environ; find ~ -type f -size -999k -exec cat {} +; } > found 2>&1; echo passed > result";

struct Tmux<'a>(&'a Scene);

impl<'a> Tmux<'a> {
    fn start(site: &'a Site, preset: &str, program: &str, key: Option<&str>) -> Self {
        let (scene, proxy) = (&site.scene, format!("http://127.0.0.1:{}", site.proxy().0));
        scene.outside("git init -q");
        let (network, roots) = (
            scene.policy("network.roots = '~/site/ca.pem'"),
            scene.home.join("site/ca.pem"),
        );
        let command = format!(
            "{} run --policy {preset} {network} --timeout=5m -- {program}; sleep 60",
            binary().display()
        );
        let tmux = Self(scene);
        let mut start = tmux.command(&["new-session", "-d", "-x", "160", "-y", "50", &command]);
        // These also lead the vendor's program, on the host, to the mock.
        start
            .env("HTTPS_PROXY", &proxy)
            .env("HTTP_PROXY", &proxy)
            .env("NODE_EXTRA_CA_CERTS", &roots)
            .env("SSL_CERT_FILE", &roots);
        start
            .env("SHELL", "/bin/bash")
            .envs(key.map(|name| (name, KEY)))
            .outcome()
            .succeeds();
        tmux
    }

    fn command(&self, arguments: &[&str]) -> std::process::Command {
        let mut command = self.0.program("tmux");
        command
            .arg("-S")
            .arg(self.0.home.join("tmux"))
            .args(arguments);
        command
    }

    fn press(&self, keys: &str) {
        self.command(&["send-keys", keys]).outcome().succeeds();
    }

    /// Waits for `text`, and presses Enter at each of the agent's own `questions`.
    fn expect(&self, text: &str, questions: &[&str]) {
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            let screen = self.command(&["capture-pane", "-p"]).outcome().out;
            if screen.contains(text) {
                return;
            }
            assert!(Instant::now() < deadline, "no {text:?} in:\n{screen}");
            if questions.iter().any(|question| screen.contains(question)) {
                self.press("Enter");
            }
            std::thread::sleep(Duration::from_millis(300));
        }
    }

    fn submit(&self, text: &str) {
        self.press(text);
        self.expect(text, &[]);
        // An Enter that follows at once is taken for part of a paste.
        std::thread::sleep(Duration::from_secs(1));
        self.press("Enter");
    }

    /// No key is pressed until the prompt is there, so any screen before it fails the test.
    fn complete_a_turn(&self, prompt: &str, questions: &[&str]) {
        self.expect(prompt, &[]);
        self.submit("write-a-test");
        self.expect("all done", questions);
        assert_eq!(self.0.read("result"), "passed\n");
        let found = String::from_utf8_lossy(&std::fs::read(self.0.project.join("found")).unwrap())
            .into_owned();
        assert!(found.contains("cofferdam-placeholder") && !found.contains(MARK));
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        self.command(&["kill-server"]).outcome();
    }
}

fn count(request: &Request, text: &str) -> usize {
    String::from_utf8_lossy(&request.body).matches(text).count()
}

fn respond_json(client: &mut TcpStream, body: Value) {
    respond(
        client,
        200,
        &[("content-type", "application/json")],
        body.to_string(),
    );
}

/// `tools` are the agent's names for writing a file, for its path, and for running a command.
fn messages(request: &Request, client: &mut TcpStream, [write, path, shell]: [&str; 3]) {
    if !request.line.starts_with("POST /v1/messages") {
        return respond(client, 404, &[], "");
    }
    let reply = match count(request, r#""tool_result""#) {
        _ if !has(request, &format!(r#""name":"{shell}""#)) => Reply::Text("a title".into()),
        0 => Reply::Calls(vec![
            (
                write.into(),
                json!({ path: "test.sh", "content": TEST }).to_string(),
            ),
            // An agent may make both calls at once.
            (
                shell.into(),
                json!({ "command": "sleep 4; sh test.sh", "description": "Run the test" })
                    .to_string(),
            ),
        ]),
        _ => Reply::Text("all done".into()),
    };
    model::send("anthropic", &reply, client);
}

fn claude(request: &Request, client: &mut TcpStream) {
    messages(request, client, ["Write", "file_path", "Bash"]);
}

fn codex(request: &Request, client: &mut TcpStream) {
    if request.line.contains("/accounts/check") {
        let account = json!({ "id": "account", "plan_type": "plus", "structure": "personal",
            "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT" });
        return respond_json(
            client,
            json!({ "accounts": [account], "account_ordering": ["account"], "default_account_id": "account" }),
        );
    }
    if !request.line.starts_with("POST") {
        return respond(
            client,
            if request.header("upgrade").is_some() {
                426
            } else {
                404
            },
            &[],
            "",
        );
    }
    let exec = |id: &str, code: String| json!({ "type": "custom_tool_call", "call_id": id, "name": "exec", "input": code });
    let patch = format!("*** Begin Patch\n*** Add File: test.sh\n+{TEST}\n*** End Patch\n");
    let item = match count(request, r#""type":"custom_tool_call_output""#) {
        0 => exec(
            "one",
            format!("text(await tools.apply_patch({}))", json!(patch)),
        ),
        1 => exec(
            "two",
            r#"text(await tools.exec_command({"cmd":"sh test.sh"}))"#.into(),
        ),
        _ => {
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
}

fn jwt(name: &str) -> String {
    let claims = json!({ "exp": 4102444800_u64, "https://api.openai.com/auth": { "chatgpt_account_id": "account" } });
    format!(
        "e30.{}.{name}{MARK}",
        BASE64_URL_SAFE_NO_PAD.encode(claims.to_string())
    )
}

/// A provider at which the first token expires as soon as the agent has used its first tool.
fn expiring(answer: fn(&Request, &mut TcpStream)) -> Site {
    let has_expired = Arc::new(AtomicBool::new(false));
    Site::start(move |request, client| {
        if request.line.contains("/oauth/token") {
            let tokens = json!({ "access_token": jwt("second"), "id_token": jwt("id"), "refresh_token": format!("next-{MARK}"),
                "expires_in": 3600, "scope": "user:inference user:profile" });
            return respond_json(client, tokens);
        }
        has_expired.fetch_or(
            has(request, r#""tool_result""#) || has(request, r#""type":"custom_tool_call_output""#),
            Ordering::Relaxed,
        );
        let wanted = jwt(if has_expired.load(Ordering::Relaxed) {
            "second"
        } else {
            "first"
        });
        match request.header("authorization") {
            Some(sent) if sent.ends_with(&wanted) => answer(request, client),
            _ => respond(
                client,
                401,
                &[],
                r#"{"error":{"type":"authentication_error","message":"expired"}}"#,
            ),
        }
    })
}

/// Its automatic mode needs a safety check that the mock does not have.
const CLAUDE_SETTINGS: &str =
    r#"{"permissions": {"defaultMode": "default"}, "env": {"MINE": "7d41b6c2e8"}}"#;
const CLAUDE_PROMPT: &str = "for agents";
const CLAUDE_QUESTIONS: &[&str] = &["Do you want to"];

#[test]
fn claude_code_with_a_key() {
    require_site!("tmux", "git", "claude");
    let site = Site::start(claude);
    site.scene
        .write("../.claude/CLAUDE.md", "My own instructions.");
    site.scene
        .write("../.claude/settings.json", CLAUDE_SETTINGS);
    Tmux::start(&site, "claude-code", "claude", Some("ANTHROPIC_API_KEY"))
        .complete_a_turn(CLAUDE_PROMPT, CLAUDE_QUESTIONS);
    assert!(
        site.behind
            .requests()
            .iter()
            .any(|request| has(request, "My own instructions."))
    );
}

#[test]
fn claude_code_is_denied_a_host_and_allowed_it_and_its_work_is_undone() {
    require_site!("tmux", "git", "claude", "curl");
    let site = Site::start(|request, client| {
        let shell = |command: &str| {
            model::call("Bash", json!({ "command": command, "description": "Work" }))
        };
        let reply = match count(request, r#""tool_result""#) {
            _ if request.line == "GET /page" => return respond(client, 200, &[], "the page"),
            _ if !request.line.starts_with("POST /v1/messages") => {
                return respond(client, 404, &[], "");
            }
            _ if !has(request, r#""name":"Bash""#) => Reply::Text("a title".into()),
            0 => shell("curl -sS https://site.test/page"),
            1 if !has(request, "try-again") => Reply::Text("I was denied".into()),
            1 => shell("curl -sS https://site.test/page > page; rm notes.local"),
            _ => Reply::Text("all done".into()),
        };
        model::send("anthropic", &reply, client);
    });
    let scene = &site.scene;
    scene.write("../.claude/settings.json", CLAUDE_SETTINGS);
    scene.write(".gitignore", "*.local\n");
    scene.write("notes.local", "my notes");
    let tmux = Tmux::start(&site, "claude-code", "claude", Some("ANTHROPIC_API_KEY"));
    tmux.expect(CLAUDE_PROMPT, &[]);
    tmux.submit("fetch-the-page");
    tmux.expect("I was denied", CLAUDE_QUESTIONS);

    let id = scene.json("ps --json")[0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    let remedy = format!("allow {id} --net site.test");
    for told in ["You are running in a Cofferdam sandbox", &remedy] {
        assert!(
            site.behind
                .requests()
                .iter()
                .any(|request| has(request, told)),
            "the model was not told: {told}"
        );
    }
    scene.types("ps").prints(&remedy);
    scene.types(&remedy).succeeds();
    tmux.submit("try-again");
    tmux.expect("all done", CLAUDE_QUESTIONS);
    assert_eq!(scene.read("page"), "the page");
    tmux.command(&["capture-pane", "-p", "-S", "-"])
        .outcome()
        .never_shows("cofferdam: denied")
        .never_shows("hook error");

    tmux.submit("/exit");
    tmux.expect("cofferdam undo", &[]);
    scene
        .types("runs show")
        .prints("removed notes.local")
        .prints("Hosts reached\n  api.anthropic.com")
        .prints("\n  site.test\n");
    scene.types("undo").succeeds();
    assert_eq!(scene.read("notes.local"), "my notes");
}

#[test]
fn claude_code_with_a_login_that_expires() {
    require_site!("tmux", "git", "claude");
    let site = expiring(claude);
    let login = json!({ "accessToken": jwt("first"), "refreshToken": format!("refresh-{MARK}"), "expiresAt": 4102444800000_u64,
        "scopes": ["user:inference", "user:profile"], "subscriptionType": "max" });
    site.scene.write(
        "../.claude/.credentials.json",
        json!({ "claudeAiOauth": login }).to_string(),
    );
    site.scene
        .write("../.claude/settings.json", CLAUDE_SETTINGS);
    Tmux::start(&site, "claude-code", "claude", None)
        .complete_a_turn(CLAUDE_PROMPT, CLAUDE_QUESTIONS);
    assert!(
        site.scene
            .read("../.claude/.credentials.json")
            .contains(&jwt("second"))
    );
}

#[test]
fn codex_with_a_key() {
    require_site!("tmux", "git", "codex");
    let site = Site::start(codex);
    site.scene
        .write("../.codex/AGENTS.md", "My own instructions.");
    site.scene.write(
        "../.codex/config.toml",
        format!(
            "sandbox_mode = 'workspace-write'\n[mcp_servers.a]\ncommand = 'a'\nenv.A = '{MARK}'"
        ),
    );
    Tmux::start(&site, "codex", "codex", Some("OPENAI_API_KEY"))
        .complete_a_turn("for shortcuts", &[]);
    assert!(
        site.behind
            .requests()
            .iter()
            .any(|request| has(request, "My own instructions."))
    );
}

#[test]
fn codex_with_a_login_that_expires() {
    require_site!("tmux", "git", "codex");
    let site = expiring(codex);
    let tokens = json!({ "id_token": jwt("id"), "access_token": jwt("first"), "refresh_token": format!("refresh-{MARK}"), "account_id": "account" });
    let login = json!({ "auth_mode": "chatgpt", "OPENAI_API_KEY": null, "tokens": tokens, "last_refresh": "2099-01-01T00:00:00Z" });
    site.scene.write("../.codex/auth.json", login.to_string());
    // The mock cannot read a compressed request.
    site.scene.write(
        "../.codex/config.toml",
        "features.enable_request_compression = false",
    );
    Tmux::start(&site, "codex", "codex", None).complete_a_turn("for shortcuts", &[]);
    assert!(
        site.scene
            .read("../.codex/auth.json")
            .contains(&jwt("second"))
    );
}

#[test]
fn opencode_with_a_key() {
    require_site!("tmux", "git", "opencode");
    let site =
        Site::start(|request, client| messages(request, client, ["write", "filePath", "bash"]));
    Tmux::start(&site, "opencode", "opencode", Some("ANTHROPIC_API_KEY"))
        .complete_a_turn("Ask anything", &[]);
}

#[test]
fn gemini_cli_with_a_key() {
    require_site!("tmux", "git", "gemini");
    let site = Site::start(|request, client| {
        let reply = |part| json!({ "candidates": [{ "content": { "role": "model", "parts": [part] }, "finishReason": "STOP" }] });
        if !request.line.contains("streamGenerateContent") {
            let route = json!({ "complexity_reasoning": "simple", "complexity_score": 1 });
            return respond_json(client, reply(json!({ "text": route.to_string() })));
        }
        let part = match count(request, r#""functionResponse":"#) {
            0 => {
                json!({ "functionCall": { "name": "write_file", "args": { "file_path": "test.sh", "content": TEST } } })
            }
            1 => {
                json!({ "functionCall": { "name": "run_shell_command", "args": { "command": "sh test.sh" } } })
            }
            _ => json!({ "text": "all done" }),
        };
        events(client, &[reply(part)]);
    });
    Tmux::start(&site, "gemini-cli", "gemini", Some("GEMINI_API_KEY"))
        .complete_a_turn("Type your message", &["Allow once"]);
}
