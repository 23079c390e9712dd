//! The flags that `run` and `agent` share.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use cofferdam::Launcher;
use cofferdam::internal::{Prepared, choose_layers};
use cofferdam_policy::units::{parse_duration, parse_size};
use cofferdam_policy::{Limits, OsPath, Role, Source, Sourced, Variable};
use cofferdam_supervisor::Task;
use cofferdam_supervisor::load::load;

#[derive(Args, Default)]
#[command(next_help_heading = "Grants")]
pub struct Grants {
    /// A policy file or a preset, in place of ./cofferdam.toml; several add up
    #[arg(long, value_name = "FILE|PRESET")]
    pub policy: Vec<PathBuf>,
    /// Let it read this file or directory
    #[arg(long, value_name = "PATH")]
    pub read: Vec<PathBuf>,
    /// Let it read and change this file or directory
    #[arg(long, value_name = "PATH")]
    pub write: Vec<PathBuf>,
    /// Hide the files that match, even inside a grant
    #[arg(long, value_name = "GLOB")]
    pub hide: Vec<String>,
    /// Let it reach HOST, *.HOST, HOST:PORT, or only "METHOD URL"
    #[arg(long, value_name = "RULE")]
    pub net: Vec<String>,
    /// Pass on an environment variable, or set one
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<OsString>,
    /// Let this machine reach a server inside, at 127.0.0.1:PORT
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    pub publish: Vec<u16>,
    /// Keep its writes aside, for `cofferdam changes` to show and apply
    #[arg(long)]
    pub stage: bool,
    /// Deny a held action that has had no answer for this long [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub review_timeout: Option<Duration>,
    /// End it after this long, such as 90s or 2h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// Limit its memory, such as 4GiB
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub memory: Option<u64>,
    /// Add the audit log to this file, and not to the state directory
    #[arg(long, value_name = "FILE")]
    pub audit: Option<PathBuf>,
    /// Go on if the machine lacks a layer, and list what is lost
    #[arg(long)]
    pub allow_degraded: bool,
}

impl Grants {
    /// Reads the policy. The other flags are in [`Self::role`], for the caller to add.
    pub fn prepare(&self, task: Task) -> Result<Prepared, String> {
        let (surroundings, layers) = (crate::surroundings()?, choose_layers(self.allow_degraded)?);
        let mut loaded = load(&self.policy, &surroundings, layers)?;
        loaded.policy.flow.review_timeout = self.review_timeout.or(loaded.policy.flow.review_timeout);
        Ok(Prepared { task, loaded, surroundings, layers, audit: self.audit.clone() })
    }

    /// `launcher`, with the flags that are not about the policy.
    pub fn launcher(&self, launcher: &Launcher) -> Launcher {
        if self.stage { launcher.clone().stage() } else { launcher.clone() }
    }

    /// What the flags grant.
    pub fn role(&self) -> Result<Role, String> {
        let path = |path: &PathBuf| Ok(OsPath::from(path));
        let shown = |path: &PathBuf| path.display().to_string();
        // A value may be one that the user would not want in a message.
        let name = |variable: &OsString| variable.to_string_lossy().split('=').take(1).collect();
        Ok(Role {
            read: each("read", &self.read, shown, path)?,
            write: each("write", &self.write, shown, path)?,
            hide: each("hide", &self.hide, Clone::clone, |glob| glob.parse())?,
            net: each("net", &self.net, Clone::clone, |rule| rule.parse())?,
            env: each("env", &self.env, name, |variable| Variable::parse(variable))?,
            publish: each("publish", &self.publish, ToString::to_string, |port| Ok(*port))?,
            limits: Limits { memory: self.memory, time: self.timeout, ..Limits::default() },
            ..Role::default()
        })
    }
}

fn each<T, U>(
    flag: &str,
    values: &[T],
    show: impl Fn(&T) -> String,
    read: impl Fn(&T) -> Result<U, String>,
) -> Result<Vec<Sourced<U>>, String> {
    let one = |value| {
        let source = Source::Flag(format!("--{flag} {}", cofferdam_policy::shell_word(&show(value))));
        read(value).map_err(|why| format!("{source}: {why}")).map(|value| source.gives(value))
    };
    values.iter().map(one).collect()
}
