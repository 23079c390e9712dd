//! A research agent that never reads its sources, so none of them can steer it. Readers do the
//! reading, and their notes go to the user still sealed.
//!
//! ```sh
//! cargo run --example research                       # two sample sources, and a scripted model
//! MODEL=claude-sonnet-5-6 cargo run --example research -- https://example.com/ paper.pdf
//! ```

use cofferdam::testing::ScriptedModel;
use cofferdam::{AgentContext, App, Model, Policy, Result, Role};
use serde_json::json;

const SAMPLES: &str = "examples/data/gauges.pdf\nexamples/data/bakery.html";

fn main() -> Result<()> {
    let launcher = App::with_policy(Policy::new()).agent(research).enter();
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let sources = if arguments.is_empty() {
        SAMPLES.into()
    } else {
        arguments.join("\n")
    };

    // Each tool gets the sources that the user named, and nothing else.
    let (urls, paths): (Vec<&str>, Vec<&str>) =
        sources.lines().partition(|source| source.contains("://"));
    let policy = Policy::new()
        .role("main", Role::new().tool("fetch").tool("read_document"))
        .role(
            "fetch",
            urls.iter()
                .fold(Role::new(), |role, url| role.net(&format!("GET {url}"))),
        )
        .role("read_document", paths.iter().fold(Role::new(), Role::read));
    let model = match std::env::var("MODEL") {
        Ok(name) => Model::named(name),
        Err(_) => ScriptedModel::new()
            .say("true")
            .say("The mean range is 4.7 m. (A scripted note.)")
            .say("false")
            .start()?,
    };
    launcher.policy(policy).model(model).task(sources).print()
}

async fn research(cx: AgentContext) -> Result<String> {
    let mut useful = Vec::new();
    for source in cx.task().lines() {
        let document = match source.contains("://") {
            true => cx.fetch(source).await?,
            false => cx.call("read_document", json!({ "path": source })).await?,
        };
        if document.choose::<bool>("Is this about tides?").await? {
            document
                .extract::<String>("What does it find, in one sentence?")
                .await?
                .show()
                .await?;
            useful.push(source);
        }
    }
    Ok(format!("About tides: {}", useful.join(", ")))
}
