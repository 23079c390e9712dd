//! Someone else's MCP server, confined to one directory and one of its tools. It needs `pip install mcp`.
//!
//! ```sh
//! cargo run --example confined_server
//! ```

use cofferdam::{AgentContext, App, Result};
use serde_json::json;

const POLICY: &str = r#"
version = 1

[roles.main]
tools = ["notes"]

[roles.notes]
server = ["python3", "examples/mcp/notes_server.py"]
read = ["examples"]
offers.read = { effect = "reads" }
"#;

fn main() -> Result<()> {
    App::with_policy(POLICY).agent(try_it).run()
}

async fn try_it(cx: AgentContext) -> Result<String> {
    let mut lines = Vec::new();
    for (tool, path) in [
        ("notes__read", "examples/data/film.srt"),
        ("notes__read", "README.md"),
        ("notes__delete", "README.md"),
    ] {
        let called = async {
            cx.call::<String>(tool, json!({ "path": path }))
                .await?
                .open()
                .await
        };
        let said = called
            .await
            .map_or_else(|error| error.to_string(), |text| text.unchecked());
        lines.push(format!(
            "{tool} {path}: {}",
            said.lines().last().unwrap_or_default()
        ));
    }
    Ok(lines.join("\n"))
}
