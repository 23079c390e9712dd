//! The flags that `run` and `agent` share.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use cofferdam::{Launcher, Policy, Role};
use cofferdam_policy::net::Published;
use cofferdam_policy::units::{parse_duration, parse_size};

#[derive(Args)]
#[command(next_help_heading = "Grants")]
pub struct Grants {
    /// A policy file or a preset, in place of the project's cofferdam.toml; several add up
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
    /// Let this machine reach a server inside, at 127.0.0.1:PORT or at another port
    #[arg(long, value_name = "[HOST_PORT:]PORT")]
    pub publish: Vec<Published>,
    /// Keep its writes aside, for `cofferdam changes` to show and apply
    #[arg(long)]
    pub stage: bool,
    /// Go on in this directory's last stage
    #[arg(long = "continue", requires = "stage")]
    pub continues: bool,
    /// Store the files that it may write, so that `cofferdam undo` can put them back
    #[arg(long, overrides_with = "no_checkpoint")]
    pub checkpoint: bool,
    /// Do not, even if the policy asks for it
    #[arg(long)]
    pub no_checkpoint: bool,
    /// Ask you about each host that no rule names, in place of denying it
    #[arg(long)]
    pub ask: bool,
    /// Give it a kernel of its own, in a virtual machine
    #[arg(long)]
    pub vm: bool,
    /// The same, with this kernel and not the newest that is installed
    #[arg(long, value_name = "FILE")]
    pub vm_kernel: Option<PathBuf>,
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
    /// `launcher`, with the policy and the settings. The grants themselves are in [`Self::role`].
    pub fn launcher(&self, launcher: &Launcher) -> Launcher {
        let named = self.policy.iter().fold(Policy::new(), Policy::file);
        let mut launcher = launcher.clone().policy(if self.policy.is_empty() {
            Policy::found()
        } else {
            named
        });
        launcher = launcher.adjust(|request, options| {
            (request.is_users, request.asks_for_hosts) = (true, self.ask);
            request.checkpoint = (self.checkpoint || self.no_checkpoint).then_some(self.checkpoint);
            options.continues_stage = self.continues;
        });
        launcher = self.audit.iter().fold(launcher, Launcher::audit);
        launcher = self
            .review_timeout
            .into_iter()
            .fold(launcher, Launcher::review_timeout);
        launcher = self.vm_kernel.iter().fold(launcher, Launcher::vm_kernel);
        launcher = if self.stage {
            launcher.stage()
        } else {
            launcher
        };
        if self.allow_degraded {
            launcher.allow_degraded()
        } else {
            launcher
        }
    }

    /// What the flags grant.
    pub fn role(&self) -> Role {
        let mut role = self.read.iter().fold(Role::from_flags(), Role::read);
        role = self.write.iter().fold(role, Role::write);
        role = self.hide.iter().map(String::as_str).fold(role, Role::hide);
        role = self.net.iter().map(String::as_str).fold(role, Role::net);
        role = self.env.iter().fold(role, Role::env);
        role = self.publish.iter().fold(role, |role, port| {
            role.publish_at(port.on_host, port.inside)
        });
        role = if self.vm || self.vm_kernel.is_some() {
            role.vm()
        } else {
            role
        };
        role = self.memory.into_iter().fold(role, Role::memory);
        self.timeout.into_iter().fold(role, Role::timeout)
    }
}
