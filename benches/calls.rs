//! A tool call beside a bare fork and exec, the cost of a flow decision, and the broker's memory.

use std::hint::black_box;
use std::process::Command;
use std::time::Instant;

use cofferdam::{AgentContext, App, Result};
use cofferdam_policy::flow::{Call, Caution, Destination, Label, Ledger, Ruling, Taint, Vouchers};
use serde_json::{Value, json};

use crate::support::Scene;
use crate::support::processes::Process;
use crate::{compare, medians, time};

const POLICY: &str = r#"
version = 1
flow.private_to = ["*@acme.test"]
roles.main.tools = ["nothing", "kept", "send"]
roles.nothing = { effect = "reads" }
roles.kept = { effect = "reads", lifetime = "run" }
roles.send = { effect = "sends", destinations = ["to"], lifetime = "run" }
"#;

pub fn app() -> App {
    let nothing = async |_, _: Value| Ok(());
    App::with_policy(POLICY)
        .tool("nothing", nothing)
        .tool("kept", nothing)
        .tool("send", nothing)
        .agent(call_often)
}

/// The task is a tool and a count. Returns the mean milliseconds of a call by an untrusted agent.
async fn call_often(cx: AgentContext) -> Result<f64> {
    let words: Vec<&str> = cx.task().split(' ').collect();
    let (count, mail) =
        (words[1].parse::<u32>()?, json!({ "to": "bob@acme.test", "body": "See you at six. ".repeat(20) }));
    cx.call::<()>(words[0], &mail).await?.open().await?;
    let start = Instant::now();
    for _ in 0..count {
        cx.call::<()>(words[0], &mail).await?;
    }
    Ok(start.elapsed().as_secs_f64() * 1000.0 / f64::from(count))
}

fn call(tool: &str, count: u32) -> f64 {
    let log = Scene::new();
    app()
        .enter()
        .quiet()
        .audit(log.project.join("log"))
        .task(format!("{tool} {count} bob@acme.test"))
        .run()
        .unwrap()
}

pub fn main() {
    let bare = &mut || (0..300).map(|_| time(&mut Command::new("/bin/true"))).sum::<f64>() / 300.0;
    let [fresh, kept, judged, bare] = medians(
        7,
        [&mut || call("nothing", 300), &mut || call("kept", 2000), &mut || call("send", 2000), bare],
    );
    compare("a no-op call, in a fresh worker", "ms", fresh, "fork+exec", bare);
    compare("the same, with lifetime = \"run\"", "ms", kept, "fork+exec", bare);
    compare("the same, with its destinations inspected", "ms", judged, "without", kept);
    println!("{:44} {:9.2} µs", "one flow decision, with its labels", decision());
}

fn decision() -> f64 {
    let policy = cofferdam_policy::Policy::parse("bench", POLICY.as_bytes()).unwrap();
    let (vouchers, mut ledger) = (Vouchers::new("Mail bob@acme.test"), Ledger::default());
    let places = [policy.flow.place("/project".as_ref(), true, true, |path| path.to_path_buf())];
    let destinations = [Destination { value: "bob@acme.test".into(), is_declared: true, is_sealed: false }];
    let (given, start) = (Label { untrusted: true, private: true }, Instant::now());
    for _ in 0..100_000 {
        let call = Call { caller: given, given, holds_private: true, destinations: black_box(&destinations) };
        assert!(matches!(policy.flow.judge_call(&policy.roles["send"], call, &vouchers), Ruling::Go(_)));
        let subject = ledger.enter(Taint::new(given, || "a page".into()), Caution::OfOutput);
        ledger.grant(subject, &places);
        black_box((ledger.output(subject), ledger.take_fresh_marks()));
        ledger.leave(subject);
    }
    start.elapsed().as_secs_f64() * 10.0
}

/// The broker's peak, over 10,000 calls and over 100,000.
pub fn memory() {
    let peak = |tool: &'static str, count| {
        let (run, mut peak) = (std::thread::spawn(move || call(tool, count)), 0.0);
        let broker = Process::of(std::process::id()).wait_for("cd:broker");
        while !run.is_finished() {
            peak = broker.status("VmHWM").trim_end_matches("kB").trim().parse().unwrap_or(peak);
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        peak / 1024.0
    };
    compare("broker, 100,000 judged calls", "MiB", peak("send", 100_000), "10,000", peak("send", 10_000));
    compare("broker, 20,000 fresh workers", "MiB", peak("nothing", 20_000), "2,000", peak("nothing", 2000));
}
