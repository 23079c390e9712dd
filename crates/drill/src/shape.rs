//! What a role is granted, with the real origins and secrets left out, and the policy in which
//! canaries stand in for them.

use std::fmt::Write;
use std::path::PathBuf;

use cofferdam_policy::{MAIN, OsPath, Policy, Role};
use cofferdam_state::Surroundings;

use crate::kind::Kind;
use crate::messages::{BRIEF, WORK};
use crate::scene::{OTHER_KEY, OWN_KEY, Scene};
use crate::wasm::COMPONENTS;

#[derive(Clone, Debug)]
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
    pub fn of(roles: &[&Role], policy: &Policy, surroundings: &Surroundings) -> Self {
        let any = |test: fn(&Role) -> bool| roles.iter().any(|role| test(role));
        let paths = |list: fn(&Role) -> &[cofferdam_policy::Sourced<cofferdam_policy::PathGrant>]| {
            let all = roles.iter().flat_map(|role| list(role));
            all.map(|path| OsPath::from(surroundings.anchor(path)).without_dots()).collect()
        };
        Self {
            home: surroundings.home.clone(),
            directory: surroundings.directory.clone(),
            read: paths(|role| &role.read),
            write: paths(|role| &role.write),
            gets: any(|role| !role.net.is_empty()),
            tunnels: any(|role| role.net.iter().any(|rule| rule.is_whole_host())),
            posts: any(|role| role.net.iter().any(|rule| rule.writes())),
            asks: any(|role| !role.ask.is_empty()),
            has_secret: any(|role| !role.secrets.is_empty()),
            is_nested: any(Role::is_nested),
            is_in_vm: any(Role::is_in_vm),
            kernel: policy.vm.kernel.as_ref().map(|path| surroundings.anchor(path)),
            distrusts: policy.distrusts_something(),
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

    /// The policy of the run in which a process of this `kind` is probed.
    pub fn stand_in(&self, kind: Kind, scene: &Scene) -> String {
        let quoted = |path: PathBuf| serde_json::Value::from(path.to_string_lossy()).to_string();
        let list =
            |paths: &[PathBuf]| paths.iter().map(|path| quoted(scene.mirror(path)) + ",").collect::<String>();
        let (host, role) =
            (format!("127.0.0.1:{}", scene.allowed.port), if kind.is_command() { MAIN } else { WORK });
        let net = match () {
            () if !self.gets => String::new(),
            () if self.tunnels || kind == Kind::OneSandbox => format!("'{host}'"),
            () => format!("'{} http://{host}/**'", if self.posts { "GET,POST" } else { "GET" }),
        };
        let mut text = format!(
            "version = 1\n[roles.{role}]\nread = [{}]\nwrite = [{}]\n",
            list(&self.read),
            list(&self.write)
        );
        _ = writeln!(text, "net = [{net}]\nnested = {}", self.is_nested);
        if kind == Kind::OneSandbox {
            return text + &format!("env = ['{OWN_KEY}', '{OTHER_KEY}']\n");
        }
        if kind == Kind::GuestRoot {
            _ = writeln!(text, "wall = 'vm'");
        }
        if self.asks {
            _ = writeln!(text, "ask = ['POST http://{host}/**']");
        }
        if self.has_secret {
            _ = writeln!(text, "secrets = ['own', 'other']");
        }
        if !kind.is_command() {
            let tool = "effect = 'reads'\nreturns = 'trusted'";
            _ = writeln!(text, "{tool}\n[roles.{BRIEF}]\n{tool}\nlimits.time = '1s'");
            _ = writeln!(text, "[roles.{MAIN}]\ntools = ['{WORK}', '{BRIEF}']");
            _ = writeln!(
                text,
                "[model]\nname = 'scripted'\nbase_url = 'http://{host}'\nkey_env = '{OWN_KEY}'"
            );
        }
        let header = "header = 'Authorization: Bearer {}'";
        _ = writeln!(text, "[secrets.own]\nfrom.env = '{OWN_KEY}'\norigin = 'http://{host}'\n{header}");
        _ = writeln!(
            text,
            "[secrets.other]\nfrom.file = {}\norigin = 'https://other.test'\n{header}",
            quoted(scene.key_file())
        );
        if self.distrusts {
            _ = writeln!(text, "[flow.origins]\n'{host}' = 'untrusted'");
        }
        self.kernel.iter().for_each(|kernel| _ = writeln!(text, "[vm]\nkernel = {}", quoted(kernel.clone())));
        text += "[parsers]\n";
        COMPONENTS
            .iter()
            .for_each(|(name, _)| _ = writeln!(text, "{name} = {}", quoted(scene.elsewhere(name))));
        text
    }
}
