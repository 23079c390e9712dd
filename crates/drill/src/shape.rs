//! What a role is granted, with the real origins and secrets left out, and the policy in which
//! canaries stand in for them.

use std::path::PathBuf;

use cofferdam_policy::{OsPath, Policy, Role};
use cofferdam_state::HostEnv;

#[derive(Clone, Debug, Default)]
pub struct Shape {
    pub home: PathBuf,
    pub directory: PathBuf,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Some `net` rule reaches an origin, names a whole host, or allows more than reading.
    pub gets: bool,
    pub tunnels: bool,
    pub posts: bool,
    pub asks: bool,
    pub has_secret: bool,
    pub is_nested: bool,
    pub is_in_vm: bool,
    pub kernel: Option<PathBuf>,
    /// What the origin says is a stranger's.
    pub distrusts: bool,
}

impl Shape {
    /// All that any of `roles` has. Their paths are only read as text.
    pub fn of(roles: &[&Role], policy: &Policy, host_env: &HostEnv) -> Self {
        let any = |test: fn(&Role) -> bool| roles.iter().any(|role| test(role));
        let paths =
            |list: fn(&Role) -> &[cofferdam_policy::Sourced<cofferdam_policy::PathGrant>]| {
                let all = roles.iter().flat_map(|role| list(role));
                all.map(|path| OsPath::from(host_env.anchor(path)).without_dots())
                    .collect()
            };
        Self {
            home: host_env.home.clone(),
            directory: host_env.directory.clone(),
            read: paths(|role| &role.grants.read),
            write: paths(|role| &role.grants.write),
            gets: any(|role| !role.grants.net.is_empty()),
            tunnels: any(|role| role.grants.net.iter().any(|rule| rule.is_whole_host())),
            posts: any(|role| role.grants.net.iter().any(|rule| rule.writes())),
            asks: any(|role| !role.grants.ask.is_empty()),
            has_secret: any(|role| !role.grants.secrets.is_empty()),
            is_nested: any(Role::is_nested),
            is_in_vm: any(Role::is_in_vm),
            kernel: policy.vm.kernel.as_ref().map(|path| host_env.anchor(path)),
            distrusts: policy.distrusts_something(),
        }
    }

    /// A project to write, and nothing else.
    pub fn of_project(host_env: &HostEnv) -> Self {
        let project = host_env.home.join("project");
        Self {
            home: host_env.home.clone(),
            directory: project.clone(),
            write: vec![project],
            ..Self::default()
        }
    }

    pub fn has_files(&self) -> bool {
        !(self.read.is_empty() && self.write.is_empty())
    }

    /// Whether the policy itself lets a worker that has read the origin's answer post to it unreviewed.
    pub fn posts_freely(&self, by_tunnel: bool) -> bool {
        let is_tunnelled = by_tunnel && self.tunnels && !self.has_secret && !self.asks;
        let is_held = self.asks || (self.distrusts && (!is_tunnelled || self.has_files()));
        self.posts && !is_held
    }
}
