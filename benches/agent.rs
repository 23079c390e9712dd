//! An agent that times its own requests, from inside.

use std::time::{Duration, Instant};

use cofferdam::{AgentContext, App, Result, ToolContext};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::milliseconds;
use crate::support::Scene;

pub const POLICY: &str = r#"
version = 1
flow.private_to = ["*@acme.test"]
roles.main.tools = ["nothing", "kept", "send", "stay"]
roles.nothing = { effect = "reads" }
roles.stay = { effect = "reads" }
roles.kept = { effect = "reads", lifetime = "run" }
roles.send = { effect = "sends", destinations = ["to"], lifetime = "run" }
"#;

#[derive(Serialize, Deserialize)]
pub enum Work {
    /// Calls one after another, by an untrusted agent.
    Calls {
        tool: String,
        count: u32,
        pause: Duration,
    },
    /// Requests that the broker answers by itself.
    RoundTrips(u32),
    /// Workers that all run at once. They are kept for `stay`, once the last has started.
    Crowd { count: u32, stay: Duration },
}

pub fn app() -> App {
    let nothing = async |_, _: Value| Ok(());
    let stay = async |cx: ToolContext, _: Value| {
        cx.emit(()).await?;
        std::future::pending::<Result<()>>().await
    };
    let app = App::with_policy(POLICY)
        .tool("nothing", nothing)
        .tool("kept", nothing)
        .tool("send", nothing);
    app.tool("stay", stay).agent(work)
}

impl Work {
    pub fn calls(tool: &str, count: u32) -> Self {
        Self::Calls {
            tool: tool.into(),
            count,
            pause: Duration::ZERO,
        }
    }

    /// The milliseconds that each request took, or that the crowd took to start.
    pub fn run(&self) -> Vec<f64> {
        let (log, task) = (Scene::new(), format!("{} bob@acme.test", json!(self)));
        app()
            .enter()
            .quiet()
            .audit(log.project.join("log"))
            .task(task)
            .run()
            .unwrap()
    }
}

async fn work(cx: AgentContext) -> Result<Vec<f64>> {
    let mail = json!({ "to": "bob@acme.test", "body": "See you at six. ".repeat(20) });
    let mut times = Vec::new();
    match serde_json::from_str(cx.task().trim_end_matches("bob@acme.test"))? {
        Work::Calls { tool, count, pause } => {
            cx.call::<()>(&tool, &mail).await?.open().await?;
            for _ in 0..count {
                if !pause.is_zero() {
                    sleep(pause).await;
                }
                let start = Instant::now();
                cx.call::<()>(&tool, &mail).await?;
                times.push(milliseconds(start));
            }
        }
        Work::RoundTrips(count) => {
            let value = cx.call::<()>("nothing", &mail).await?;
            for _ in 0..count {
                let start = Instant::now();
                value.open().await?;
                times.push(milliseconds(start));
            }
        }
        Work::Crowd { count, stay } => {
            let start = Instant::now();
            let one = async |_| {
                let mut stream = cx.stream::<()>("stay", &mail).await?;
                stream.next().await.map(|_| stream)
            };
            let _crowd = try_join_all((0..count).map(one)).await?;
            times.push(milliseconds(start));
            sleep(stay).await;
        }
    }
    Ok(times)
}
