//! A program that makes requests, and a user who reviews them from another terminal.

use serde_json::Value;

use super::server::Server;
use super::{Finish, Outcome, Scene, eventually};

/// Defines `http METHOD SERVER PATH [BODY]`, which prints the status. It needs only bash.
pub const CLIENT: &str = r#"http() {
    exec 3<>"/dev/tcp/${2/://}" && printf '%s %s HTTP/1.1\r\nHost: %s\r\nConnection: close\r\nContent-Length: %s\r\n\r\n%s' "$1" "$3" "$2" "${#4}" "$4" >&3
    read -r _ status _ <&3; echo "status ${status:-none}"; cat <&3 >/dev/null
} 2>/dev/null
"#;

impl Scene {
    /// Saves a script that can use [`CLIENT`], with `$S` the address of `server`.
    pub fn client(&self, server: &Server, script: &str) -> &'static str {
        self.write(
            "client.sh",
            format!("{CLIENT}S={}\n{script}", server.address()),
        );
        "exec bash client.sh"
    }

    pub fn review(&self, arguments: &[&str]) -> Outcome {
        self.cofferdam(&[&["review"], arguments].concat()).outcome()
    }

    pub fn listed(&self, state: &str) -> Vec<Value> {
        let all: Vec<Value> =
            serde_json::from_str(&self.review(&["list", "--json"]).succeeds().out).unwrap();
        all.into_iter()
            .filter(|entry| entry["state"] == state)
            .collect()
    }

    /// Waits for an action to be held, and returns its id.
    #[track_caller]
    pub fn held(&self) -> String {
        let mut waiting = Vec::new();
        eventually("an action is held", || {
            waiting = self.listed("waiting");
            !waiting.is_empty()
        });
        waiting[0]["id"].as_str().unwrap().into()
    }
}
