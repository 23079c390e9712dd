//! A parser of your own, for subtitles. Its source is in `crates/parsers/example`.
//!
//! ```sh
//! cargo run --example custom_parser
//! ```

use cofferdam::{AgentContext, App, Result};
use serde_json::json;

const POLICY: &str = r#"
version = 1
parsers.srt = "examples/data/subtitles.wasm"
roles.main.tools = ["read_document"]
roles.read_document.read = ["examples/data"]
"#;

fn main() -> Result<()> {
    App::with_policy(POLICY).agent(read).run()
}

async fn read(cx: AgentContext) -> Result<String> {
    let table = cx
        .call::<String>("read_document", json!({ "path": "examples/data/film.srt" }))
        .await?;
    Ok(table.open().await?.unchecked())
}
