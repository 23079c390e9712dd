//! A split agent with one tool of its own. Only that tool can read the file; the agent cannot.
//!
//! ```sh
//! cargo run --example word_count -- README.md
//! ```

use cofferdam::{AgentContext, App, Result, ToolContext};

const POLICY: &str = r#"
version = 1

[roles.main]
tools = ["count"]

[roles.count]
read = ["."]
effect = "reads"
"#;

fn main() -> Result<()> {
    App::with_policy(POLICY)
        .tool("count", count)
        .agent(plan)
        .run()
}

/// Runs in a fresh worker for each call. The document itself is parsed in Wasm.
async fn count(cx: ToolContext, path: String) -> Result<usize> {
    let document = cx.parse(&std::fs::read(&path)?, &path).await?;
    Ok(document.markdown.split_whitespace().count())
}

/// Runs in a worker with no files and no network.
async fn plan(cx: AgentContext) -> Result<String> {
    let path = cx.task();
    if let Err(error) = std::fs::read(path) {
        cx.say(&format!("The agent cannot read {path} itself: {error}"))
            .await;
    }
    let words = cx
        .call::<usize>("count", path)
        .await?
        .open()
        .await?
        .unchecked();
    Ok(format!("{path} has {words} words"))
}
