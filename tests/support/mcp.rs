//! An MCP client that is only lines of JSON.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use super::{Finish, Outcome, Scene};

pub struct Client {
    server: Child,
    replies: BufReader<ChildStdout>,
    pub version: Value,
    pub instructions: Value,
}

impl Client {
    pub fn start(scene: &Scene, flags: &[&str]) -> Self {
        Self::speaking("2025-11-25", scene, flags)
    }

    pub fn speaking(version: &str, scene: &Scene, flags: &[&str]) -> Self {
        Self::of(version, &mut scene.cofferdam(&[&["mcp"], flags].concat()))
    }

    pub fn of(version: &str, server: &mut Command) -> Self {
        let mut server = server.stdin(Stdio::piped()).spawn().unwrap();
        let mut client = Self {
            replies: BufReader::new(server.stdout.take().unwrap()),
            server,
            version: Value::Null,
            instructions: Value::Null,
        };
        let hello = json!({ "protocolVersion": version, "capabilities": {}, "clientInfo": { "name": "test", "version": "1" } });
        let mut welcome = client.ask("initialize", hello);
        client.version = welcome["protocolVersion"].take();
        client.instructions = welcome["instructions"].take();
        client.send(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#);
        client
    }

    /// The server's process.
    pub fn id(&self) -> u32 {
        self.server.id()
    }

    pub fn send(&mut self, line: &str) {
        writeln!(self.server.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// Sends a request, and returns its id.
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = json!(fastrand::u32(..));
        self.send(
            &json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }).to_string(),
        );
        id
    }

    /// The next message, of whatever kind.
    #[track_caller]
    pub fn receive(&mut self) -> Value {
        let mut line = String::new();
        if self.replies.read_line(&mut line).unwrap() == 0 {
            panic!(
                "{}",
                std::io::read_to_string(self.server.stderr.take().unwrap()).unwrap()
            );
        }
        serde_json::from_str(&line).unwrap()
    }

    /// The result of a request. Messages that come before it are dropped.
    #[track_caller]
    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        let id = self.request(method, params);
        loop {
            let mut message = self.receive();
            if message["id"] == id {
                return message["result"].take();
            }
        }
    }

    pub fn tools(&mut self) -> Vec<String> {
        self.ask("tools/list", json!({}))["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| tool["name"].as_str().unwrap().into())
            .collect()
    }

    /// The result's text, after `error: ` if it is one.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> String {
        let result = self.ask(
            "tools/call",
            json!({ "name": tool, "arguments": arguments }),
        );
        format!(
            "{}{}",
            if result["isError"] == true {
                "error: "
            } else {
                ""
            },
            result["content"][0]["text"].as_str().unwrap()
        )
    }

    pub fn close(mut self) -> Outcome {
        drop(self.server.stdin.take());
        self.server.outcome()
    }
}
