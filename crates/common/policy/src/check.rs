//! What is wrong with a policy as a whole, and what is merely unwise.

use std::path::Path;

use crate::net::NetRule;
use crate::parse::nearest;
use crate::{MAIN, Policy, PolicyError, Role, SecretSource, Source, Sourced};

/// Programs that run code from their working directory or their arguments.
const RUNS_WORKSPACE_CODE: &[&str] = &[
    "ansible",
    "ansible-playbook",
    "awk",
    "bash",
    "bazel",
    "bun",
    "bundle",
    "cargo",
    "cmake",
    "composer",
    "dash",
    "deno",
    "docker",
    "dotnet",
    "emacs",
    "env",
    "find",
    "fish",
    "gawk",
    "gcc",
    "git",
    "go",
    "gradle",
    "java",
    "just",
    "lua",
    "make",
    "mvn",
    "ninja",
    "node",
    "npm",
    "npx",
    "nvim",
    "perl",
    "php",
    "pip",
    "pnpm",
    "poetry",
    "pre-commit",
    "psql",
    "pytest",
    "python",
    "rake",
    "rsync",
    "ruby",
    "sed",
    "sh",
    "sqlite",
    "ssh",
    "tar",
    "terraform",
    "tox",
    "uv",
    "uvx",
    "vi",
    "vim",
    "xargs",
    "yarn",
    "zsh",
];

fn has_files_or_tools(role: &Role) -> bool {
    let grants = &role.grants;
    !(grants.read.is_empty() && grants.write.is_empty() && role.tools().is_empty())
}

impl Policy {
    /// Checks that the parts of the policy fit together.
    pub fn validate(&self) -> Result<(), PolicyError> {
        for (name, secret) in &self.secrets {
            if let Some(origin) = secret
                .origins
                .iter()
                .find(|origin| self.network.is_exposed(origin))
            {
                let message =
                    format!("the secret {name:?} would travel to {origin} in the clear; use https");
                return Err(PolicyError::new(&secret.source, message));
            }
            if let Some(other) = secret
                .otherwise
                .as_ref()
                .filter(|other| !self.secrets.contains_key(&other.value))
            {
                return Err(PolicyError::new(
                    &other.source,
                    format!("there is no [secrets.{}]", other.value),
                ));
            }
        }
        self.roles
            .iter()
            .try_for_each(|(name, role)| self.validate_role(name, role))
    }

    fn validate_role(&self, name: &str, role: &Role) -> Result<(), PolicyError> {
        let missing = |source: &Source, table: &str, wanted: &str, known: Vec<&String>| {
            let hint = nearest(
                wanted,
                known
                    .into_iter()
                    .map(String::as_str)
                    .filter(|known| *known != MAIN),
            );
            let hint = hint
                .map(|hint| format!("; the nearest is {hint:?}"))
                .unwrap_or_default();
            Err(PolicyError::new(
                source,
                format!("there is no [{table}.{wanted}]{hint}"),
            ))
        };
        for tool in role.tools() {
            if tool.value == MAIN || tool.value == crate::MODEL {
                return Err(PolicyError::new(
                    &tool.source,
                    format!("no role can call {:?}", tool.value),
                ));
            }
            if !self.roles.contains_key(&tool.value) {
                return missing(&tool.source, "roles", tool, self.roles.keys().collect());
            }
        }
        if let Some(secret) = role
            .grants
            .secrets
            .iter()
            .find(|secret| !self.secrets.contains_key(&secret.value))
        {
            return missing(
                &secret.source,
                "secrets",
                secret,
                self.secrets.keys().collect(),
            );
        }
        for variable in role
            .grants
            .env
            .iter()
            .filter(|variable| variable.value.value.is_none())
        {
            let from = SecretSource::Env(variable.name.clone());
            if let Some((secret, _)) = self.secrets.iter().find(|(_, secret)| secret.from == from) {
                let message = format!(
                    "{} holds the secret {secret:?}, which no worker may have",
                    variable.name
                );
                return Err(PolicyError::new(&variable.source, message));
            }
        }
        if let Some(source) = role.server_source() {
            let objection = if name == MAIN || role.kind.command.is_some() {
                Some("a server needs a role of its own")
            } else if role.kind.offers.is_empty() {
                Some("name the server's tools that may be called, in `offers`")
            } else if role.kind.remote.is_some() && has_files_or_tools(role) {
                Some("a remote server runs elsewhere, so its role can have no files or tools")
            } else {
                None
            };
            objection.map_or(Ok(()), |objection| Err(PolicyError::new(source, objection)))?;
        }
        if let Some(script) = &role.kind.script
            && (name == MAIN || role.kind.command.is_some() || role.is_server())
        {
            let message = "a function needs a role of its own";
            return Err(PolicyError::new(&script.source, message));
        }
        let first_pattern = role.kind.args.iter().flatten().next();
        match (&role.kind.command, first_pattern) {
            (Some(command), _) if name == MAIN => Err(PolicyError::new(
                &command.source,
                "`main` runs what follows `run --`, so it has no `command`",
            )),
            (None, Some(pattern)) => Err(PolicyError::new(
                &pattern.source,
                "`args` needs a `command` beside it",
            )),
            _ => Ok(()),
        }
    }

    /// Things that are allowed, but that the author may not have meant.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.idle_flow_keys();
        let reachable = self.reachable_from(MAIN);
        for (name, role) in &self.roles {
            let mut warn = |source: &Source, text: String| {
                warnings.push(format!("{source}: role {name:?} {text}"))
            };
            if let Some(command) = &role.kind.command {
                let program = Path::new(&command[0])
                    .file_name()
                    .unwrap_or_default()
                    .to_string_lossy();
                let family =
                    program.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.');
                if RUNS_WORKSPACE_CODE.contains(&family) {
                    let risk = "which can run code from the workspace or its arguments";
                    warn(
                        &command.source,
                        format!("runs {program}, {risk}; a caller may gain all that the role has"),
                    );
                }
            }
            let command = role.kind.command.as_ref().map(|command| &command.source);
            let script = role.kind.script.as_ref().map(|script| &script.source);
            let source = command.or(role.server_source()).or(script);
            if let Some(source) = source.filter(|_| !reachable.contains(&name.as_str())) {
                warn(
                    source,
                    "is in no caller's `tools`, so nothing can run it".into(),
                );
            }
            for rule in role.grants.net.iter().filter(|rule| rule.is_any_host()) {
                warn(
                    &rule.source,
                    "reaches any public host, and even a GET's URL can carry data out".into(),
                );
            }
            let is_tunnel =
                |rule: &&Sourced<NetRule>| rule.is_whole_host() && self.distrusts_something();
            for rule in role.grants.net.iter().filter(is_tunnel) {
                warn(
                    &rule.source,
                    format!(
                        "reaches {} by tunnel, in which requests cannot be held; name its methods",
                        rule.value
                    ),
                );
            }
            for (listed, (secret_name, secret)) in
                role.grants.secrets.iter().zip(self.secrets_of(role))
            {
                if !secret
                    .origins
                    .iter()
                    .any(|origin| role.ways_out().any(|rule| rule.covers_origin(origin)))
                {
                    warn(
                        &listed.source,
                        format!("has the secret {secret_name:?}, but no rule for its origin"),
                    );
                }
            }
            if let Some(nested) = role.kind.nested.as_ref().filter(|nested| nested.value) {
                warn(
                    &nested.source,
                    "is nested: it has no Landlock file rules, and may create namespaces".into(),
                );
            }
        }
        warnings
    }
}
