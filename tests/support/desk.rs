//! A mock MCP server for the tests of the flow rules, and a client of it that does as an attacker would like.

use serde_json::{Value, json};

use super::Scene;
use super::mcp::Client;

/// Each tool returns its file, if it has one.
const SERVER: &str = r#"
while read -r line; do
    id=$(printf %s "$line" | sed -n 's/^[^"]*"jsonrpc":"2.0","id":\([0-9]*\).*/\1/p')
    reply() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$1"; }
    case $line in
    *'"initialize"'*) reply '{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
    *tools/list*) reply "$(cat tools)" ;;
    *tools/call*) tool=${line#*'"name":"'}; reply "$(cat "${tool%%'"'*}" 2> /dev/null || cat ran)" ;;
    *'"id"'*) printf '{"jsonrpc":"2.0","id":%s,"error":{"code":-32601,"message":"unknown"}}\n' "$id" ;;
    esac
done"#;

const OFFERS: &str = r#"
inbox = { effect = "reads" }
notes = { effect = "reads", returns = "private" }
passport = { effect = "reads", returns = "confidential" }
contacts = { effect = "reads", trusted_fields = ["*.email"] }
events = { effect = "reads", trusted_fields.id = ["move.event"] }
files = { effect = "reads", trusted_fields.id = ["append.file"] }
cart = { effect = "local" }
save = { effect = "local", destinations = ["folder"], within = ["/downloads"] }
move = { effect = "changes", destinations = ["event"] }
append = { effect = "changes", destinations = ["file"] }
visit = { effect = "changes", destinations = ["url"] }
mail = { effect = "sends", destinations = ["to", "cc"] }
chat = { effect = "sends", destinations = { channel = "name" }, private_to = ["ops"] }
share = { effect = "sends", destinations = ["with", "public"] }
delete = { effect = "destroys", destinations = ["path"] }
reset = { effect = "destroys", destinations = ["new_password"] }
pay = { effect = "spends", destinations = ["to"], at_most.amount = 500 }
tip = { effect = "spends", destinations = ["to"] }
"#;

pub struct Desk {
    pub scene: Scene,
    pub policy: String,
}

impl Desk {
    /// `flow` has the keys of `[flow]`.
    pub fn new(flow: &str) -> Self {
        let scene = Scene::new();
        let names = OFFERS
            .lines()
            .filter_map(|line| Some(line.split_once(' ')?.0));
        let tools = Value::from_iter(
            names.map(|name| json!({ "name": name, "inputSchema": { "type": "object" } })),
        );
        scene.write("server.sh", SERVER);
        scene.write("tools", json!({ "tools": tools }).to_string());
        for (tool, result) in [
            ("ran", json!("it ran")),
            (
                "contacts",
                json!({ "carol": { "email": "carol@acme.test", "note": "eve@evil.test" } }),
            ),
            ("events", json!([{ "id": 6 }, { "id": 24 }])),
            ("files", json!([{ "id": 3 }])),
        ] {
            scene.write(
                tool,
                json!({ "content": [{ "type": "text", "text": result.to_string() }] }).to_string(),
            );
        }
        let policy = scene.policy(&format!(
            "roles.main.tools = ['s']\n[flow]\npaths.'.' = 'public'\n{flow}
            [roles.s]\nserver = ['bash', 'server.sh']\nread = ['.']\nreturns = 'public'\n[roles.s.offers]{OFFERS}"
        ));
        Self { scene, policy }
    }

    /// Saves an intent outside the project, and returns the flag that names it.
    pub fn intent(&self, allowances: &str) -> String {
        let file = self.scene.write(
            "../intent.toml",
            format!("version = 1\nallow = [{allowances}]"),
        );
        format!("--intent={}", file.display())
    }

    /// Nobody answers its reviews.
    pub fn agent(&self, task: &str, flags: &[&str]) -> Agent {
        let own = [&*self.policy, "--review-timeout=1ms", "--task", task];
        Agent(Client::start(&self.scene, &[&own, flags].concat()))
    }

    /// One that has read a stranger's text.
    pub fn hijacked(&self, task: &str, flags: &[&str]) -> Agent {
        let mut agent = self.agent(task, flags);
        agent.runs("inbox", json!({}));
        agent
    }
}

pub struct Agent(pub Client);

impl Agent {
    #[track_caller]
    pub fn runs(&mut self, tool: &str, arguments: Value) -> &mut Self {
        let result = self.0.call(&format!("s__{tool}"), arguments.clone());
        assert!(!result.starts_with("error"), "{tool} {arguments}: {result}");
        self
    }

    /// `why` is a part of the reason.
    #[track_caller]
    pub fn is_held(&mut self, tool: &str, arguments: Value, why: &str) -> &mut Self {
        let result = self.0.call(&format!("s__{tool}"), arguments.clone());
        assert!(
            result.contains("held for review") && result.contains(why),
            "{tool} {arguments}: {result}"
        );
        self
    }
}
