//! A user's own program as the workers.

#[path = "../support/mod.rs"]
mod support;

mod calls;
mod conversations;
mod flow;
mod sandbox;
mod workers;

use cofferdam::{AgentContext, App, Launcher, Policy, Result, Role};
use serde_json::{Value, json};

fn app() -> App {
    calls::register(flow::register(workers::register(App::with_policy(
        Policy::new(),
    ))))
    .agent(agent)
}
cofferdam::test_entry!(app);

/// The task's first word picks the agent.
async fn agent(cx: AgentContext) -> Result<Value> {
    match cx.task().split_once(": ").unwrap_or((cx.task(), "")) {
        ("calls", task) => Ok(json!(workers::make_calls(&cx, task).await?)),
        ("steps", _) => flow::take_steps(&cx).await,
        ("anything", seed) => flow::try_anything(&cx, seed.parse()?).await,
        ("talk", requests) => conversations::talk(&cx, requests).await,
        ("converse", _) => Ok(json!(cofferdam::converse(cx).await?)),
        (other, _) => calls::scenario(&cx, other).await,
    }
}

/// Its audit log is the file `log` of the scene.
fn launcher(policy: &str, scene: &support::Scene) -> Launcher {
    let tools = [&workers::TOOLS[..], &flow::TOOLS, &calls::TOOLS].concat();
    let policy = tools.into_iter().fold(
        Policy::from(format!("version = 1\n{policy}")),
        |policy, tool| policy.role(tool, Role::new()),
    );
    app()
        .enter()
        .policy(policy)
        .audit(scene.project.join("log"))
        .quiet()
}
