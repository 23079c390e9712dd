//! A user's own program as the workers.

#[path = "../support/mod.rs"]
mod support;

mod flow;
mod workers;

use cofferdam::{AgentContext, App, Error, Launcher, Result};
use serde_json::{Value, json};

fn app() -> App {
    flow::register(workers::register(App::with_policy("version = 1"))).agent(agent)
}
cofferdam::test_entry!(app);

/// The task's first word picks the agent.
async fn agent(cx: AgentContext) -> Result<Value> {
    match cx.task().split_once(": ").unwrap_or((cx.task(), "")) {
        ("calls", task) => Ok(json!(workers::make_calls(&cx, task).await?)),
        ("steps", _) => flow::take_steps(&cx).await,
        ("anything", seed) => flow::try_anything(&cx, seed.parse()?).await,
        (other, _) => Err(Error::new(format!("there is no agent {other}"))),
    }
}

/// Its audit log is the file `log` of the scene.
fn launcher(policy: &str, scene: &support::Scene) -> Launcher {
    app().enter().policy(format!("version = 1\n{policy}")).audit(scene.project.join("log"))
}
