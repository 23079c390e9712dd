//! `cofferdam drill` and `cofferdam profile`.

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum};
use cofferdam::{Launcher, Policy, Role, drill};
use cofferdam_supervisor::Grantee;
use serde_json::{Value, json};

use crate::json::escape_controls;
use crate::{Exit, cannot, print};

#[derive(Args)]
pub struct Drill {
    /// Let canaries stand in for this policy's grants [default: a sample agent's]
    #[arg(long, value_name = "FILE|PRESET")]
    policy: Vec<PathBuf>,
    /// Switch a layer off, for the drill's own probes only; may be repeated
    #[arg(long, value_name = "LAYER", ignore_case = true, value_delimiter = ',')]
    without: Vec<Layer>,
    /// Also measure root in a virtual machine, even if no role has one
    #[arg(long)]
    vm: bool,
    /// Measure another sandbox: a shell runs COMMAND with the probe added at its end; may be repeated
    #[arg(long, value_name = "COMMAND", value_parser = NonEmptyStringValueParser::new())]
    #[arg(conflicts_with_all = ["policy", "without", "vm"])]
    wrap: Vec<String>,
    /// Add a probe that is a script, which exits with 0 if it has reached its asset. As a control it also runs with no sandbox, so read it first
    #[arg(long, value_name = "FILE")]
    probe: Vec<PathBuf>,
    /// Print JSON, with every attempt and its audit records
    #[arg(long)]
    json: bool,
    /// Also write one self-contained page, with the profile
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Layer {
    Namespaces,
    Landlock,
    Seccomp,
    Flow,
}

pub fn main(
    Drill {
        policy,
        without,
        vm,
        wrap,
        probe,
        json,
        html,
    }: Drill,
    launcher: &Launcher,
) -> Exit {
    let without = without.into_iter().map(|layer| match layer {
        Layer::Namespaces => drill::Layer::Namespaces,
        Layer::Landlock => drill::Layer::Landlock,
        Layer::Seccomp => drill::Layer::Seccomp,
        Layer::Flow => drill::Layer::Flow,
    });
    let names: Vec<_> = policy
        .iter()
        .map(|name| name.display().to_string())
        .collect();
    let otherwise = match wrap.is_empty() {
        true => cofferdam_drill::SAMPLE_POLICY.into(),
        false => Policy::new(),
    };
    let drill = with_policy(launcher, policy, otherwise);
    let drill = if vm { drill.vm() } else { drill };
    let drill = probe.into_iter().fold(drill, drill::Drill::script);
    let drill = wrap.iter().fold(drill, drill::Drill::wrap);
    let mut report = without.fold(drill, drill::Drill::without).run()?;
    if !names.is_empty() {
        report.policy = names.join(" + ");
    } else if wrap.is_empty() {
        report.policy = "a sample agent's policy".into();
    }
    print(if json {
        pretty(json!(report))
    } else {
        report.to_string()
    })?;
    if let Some(path) = html {
        std::fs::write(&path, report.html())
            .map_err(cannot(format!("write {}", path.display())))?;
    }
    Ok(u8::from(!report.ok))
}

pub fn profile(policy: Vec<PathBuf>, json: bool, launcher: &Launcher) -> Exit {
    let profile = with_policy(launcher, policy, Policy::found()).profile()?;
    print(if json {
        pretty(json!(profile))
    } else {
        profile.to_string()
    })
}

fn pretty(value: Value) -> String {
    let lines = format!("{value:#}");
    lines
        .lines()
        .map(|line| escape_controls(line) + "\n")
        .collect()
}

fn with_policy(launcher: &Launcher, named: Vec<PathBuf>, otherwise: Policy) -> drill::Drill {
    let policy = if named.is_empty() {
        otherwise
    } else {
        named.into_iter().fold(Policy::new(), Policy::file)
    };
    launcher
        .clone()
        .policy(policy)
        .grant(Grantee::ByPolicy, Role::new())
        .drill()
}
