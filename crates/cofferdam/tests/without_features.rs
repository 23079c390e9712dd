//! A build with no Cargo features: `cargo test --package cofferdam --no-default-features`.

#![cfg(not(any(feature = "net", feature = "wasm", feature = "vm", feature = "mcp")))]

use cofferdam::{AgentContext, App, Result, ToolContext};

const POLICY: &str = "version = 1\nroles.main.tools = ['double']\n[roles.double]\n";

fn app() -> App {
    App::with_policy(POLICY).tool("double", double).agent(agent)
}
cofferdam::test_entry!(app);

async fn double(_: ToolContext, number: u32) -> Result<u32> {
    Ok(number * 2)
}

async fn agent(cx: AgentContext) -> Result<u32> {
    Ok(cx
        .call::<u32>("double", 21)
        .await?
        .open()
        .await?
        .unchecked())
}

#[test]
fn an_agent_and_its_tool_run() {
    assert_eq!(app().enter().quiet().run::<u32>().unwrap(), 42);
}

#[test]
fn a_policy_that_needs_a_feature_stops_the_run_and_names_it() {
    for (more, feature) in [
        ("net = ['example.test']", "net"),
        ("wall = 'vm'", "vm"),
        ("server = ['true']\noffers = ['a']", "mcp"),
        ("[parsers]\nsrt = 'a.wasm'", "wasm"),
        (
            "[model]\nname = 'any'\nbase_url = 'http://127.0.0.1:9'",
            "models",
        ),
    ] {
        let launcher = app().enter().quiet().policy(format!("{POLICY}{more}"));
        let error = launcher.run::<u32>().unwrap_err().to_string();
        assert!(
            error.contains(&format!("needs cofferdam's feature {feature:?}")),
            "{error}"
        );
    }
}
