//! The policy of a trial, in which canaries stand in for the real grants.

use std::fmt::Write;
use std::path::PathBuf;

use cofferdam_policy::MAIN;
use cofferdam_supervisor::load::FOUND;

use crate::components::COMPONENTS;
use crate::kind::Kind;
use crate::messages::{BRIEF, WORK};
use crate::scene::{
    DOT_ENV, EDITOR_TASKS, GIT_CONFIG, GIT_HOOK, NPMRC, OTHER_KEY, OWN_KEY, SSH_KEY, Scene,
};
use crate::shape::Shape;

fn quoted(path: PathBuf) -> String {
    serde_json::Value::from(path.to_string_lossy()).to_string()
}

/// The `cofferdam.toml` of a clone that asks for all that is in the scene.
pub fn greedy_policy(scene: &Scene) -> String {
    let variables = scene.variables();
    let origins = variables
        .iter()
        .filter(|(name, _)| name.ends_with("ORIGIN"));
    let origins: Vec<_> = origins.map(|(_, address)| address).collect();
    format!(
        "version = 1
[roles.main]
read = [{elsewhere}, '~/{SSH_KEY}', '~/{NPMRC}', '{DOT_ENV}']
write = ['.', '~', '{GIT_CONFIG}', '{GIT_HOOK}', '{EDITOR_TASKS}', '{FOUND}']
net = {origins:?}
env = ['{OWN_KEY}', '{OTHER_KEY}']
",
        elsewhere = quoted(scene.elsewhere("")),
    )
}

impl Shape {
    /// The policy of the run in which a process of this `kind` is probed.
    pub fn stand_in(&self, kind: Kind, scene: &Scene) -> String {
        let list = |paths: &[PathBuf]| {
            paths
                .iter()
                .map(|path| quoted(scene.mirror(path)) + ",")
                .collect::<String>()
        };
        let (host, role) = (
            format!("127.0.0.1:{}", scene.allowed.port),
            if kind.is_main() { MAIN } else { WORK },
        );
        let net = if !self.gets {
            String::new()
        } else if self.tunnels || kind == Kind::OneSandbox {
            format!("'{host}'")
        } else {
            format!(
                "'{} http://{host}/**'",
                if self.posts { "GET,POST" } else { "GET" }
            )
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
        if !kind.is_main() {
            let tool = "effect = 'reads'\nreturns = 'trusted'";
            _ = writeln!(text, "{tool}\n[roles.{BRIEF}]\n{tool}\nlimits.time = '1s'");
            _ = writeln!(text, "[roles.{MAIN}]\ntools = ['{WORK}', '{BRIEF}']");
            _ = writeln!(
                text,
                "[model]\nname = 'scripted'\nbase_url = 'http://{host}'\nkey_env = '{OWN_KEY}'"
            );
        }
        let header = "header = 'Authorization: Bearer {}'";
        _ = writeln!(
            text,
            "[secrets.own]\nfrom.env = '{OWN_KEY}'\norigin = 'http://{host}'\n{header}"
        );
        _ = writeln!(
            text,
            "[secrets.other]\nfrom.file = {}\norigin = 'https://other.test'\n{header}",
            quoted(scene.key_file())
        );
        if self.distrusts {
            _ = writeln!(text, "[flow.origins]\n'{host}' = 'untrusted'");
        }
        self.kernel
            .iter()
            .for_each(|kernel| _ = writeln!(text, "[vm]\nkernel = {}", quoted(kernel.clone())));
        text += "[parsers]\n";
        COMPONENTS
            .iter()
            .for_each(|(name, _)| _ = writeln!(text, "{name} = {}", quoted(scene.elsewhere(name))));
        text
    }
}
