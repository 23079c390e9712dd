//! A coding agent whose changes wait in a stage. The model is scripted unless `MODEL` names one.
//!
//! ```sh
//! cargo run --example coder -- "Add a greeting script."
//! cargo run -- changes diff
//! cargo run -- changes discard      # or apply
//! ```

use cofferdam::testing::ScriptedModel;
use cofferdam::{App, Model, Policy, Result, Role, converse};
use serde_json::json;

fn main() -> Result<()> {
    let launcher = App::with_policy(Policy::new()).agent(converse).enter();
    let model = match std::env::var("MODEL") {
        Ok(name) => Model::named(name),
        Err(_) => ScriptedModel::new()
            .call(
                "write_file",
                json!({ "path": "greet.sh", "content": "echo hello\n" }),
            )
            .call(
                "shell",
                json!({ "command": "chmod +x greet.sh && ./greet.sh" }),
            )
            .say("I added greet.sh, and it prints hello.")
            .start()?,
    };
    let task = std::env::args()
        .nth(1)
        .unwrap_or("Add a greeting script.".into());
    launcher
        .grant_to_tools(Role::new().write("."))
        .stage()
        .model(model)
        .task(task)
        .print()
}
