//! What a role needs from this machine, on top of its grants, in order to run programs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cofferdam_files::resolve;
use cofferdam_policy::{MAIN, Role};
use cofferdam_protocol::confinement::{Content, Entry, Listening};
use cofferdam_protocol::inside::{OWN, PROGRAMS};
use cofferdam_protocol::setup::{SetupError, Step, failure};
use cofferdam_settings::tools;

use super::git::GitFiles;
use super::own_root::OwnRoot;
use super::{RoleFacts, Scanner, base, network, ssh};
use crate::entry;

/// Who root is inside a nested role. Root without capabilities may not map itself any further.
const NESTED_ROOT: u32 = 65533;

#[derive(Default)]
pub struct ProgramFacts {
    pub search_path: OsString,
    /// The user's settings for tools, and what lets toolchain managers find their toolchains.
    pub variables: Vec<(String, OsString)>,
    pub has_ssh_agent: bool,
    /// The harmless devices that this machine has.
    pub devices: Vec<PathBuf>,
    pub identity: (u32, u32),
    pub listening: Option<Listening>,
    /// The settings of git and ssh, and stand-ins for the hidden files that it tracks.
    pub for_git: Vec<Entry>,
    /// What takes the place of some read-only mounts, and keeps the changes from the host.
    pub editable: Vec<Entry>,
    /// Files such as `/etc/passwd`, for wherever no grant shows the real one.
    pub defaults: Vec<Entry>,
    /// `/dev`, `/proc` and `/sys`.
    pub from_kernel: Vec<Entry>,
    /// The command roles that it may call, and this executable, which their stubs run.
    pub stubs: Option<(Vec<String>, PathBuf)>,
    /// It is an agent, whose SDK runs that executable too.
    pub opens_sessions: bool,
    pub own_root: Option<OwnRoot>,
    pub host_name: String,
}

impl Scanner<'_> {
    pub fn programs(&mut self, name: &str, facts: &RoleFacts) -> Result<ProgramFacts, SetupError> {
        let (host_env, role) = (self.host_env, &self.policy.roles[name]);
        let granted: Vec<&Path> = facts
            .rules
            .grants
            .iter()
            .map(|grant| &*grant.path)
            .collect();
        let commands: Vec<String> = self.command_roles(role).map(String::from).collect();
        let mut search_path = self.search_path(role, &granted);
        if !commands.is_empty() {
            search_path.insert(0, PROGRAMS.into());
        }
        let mut found = ProgramFacts {
            search_path: std::env::join_paths(search_path).unwrap_or_default(),
            variables: self
                .base(name)
                .variables
                .iter()
                .map(|(name, value)| (name.to_string(), value.clone()))
                .collect(),
            opens_sessions: name == MAIN && self.policy.has_script_tools(),
            has_ssh_agent: !role.grants.ssh_access.is_empty(),
            devices: base::DEVICES
                .iter()
                .map(PathBuf::from)
                .filter(|path| path.exists())
                .collect(),
            ..ProgramFacts::default()
        };
        // Those that only say which version to run are no settings of the user's to withhold.
        let is_listed = |name: &str| {
            tools()
                .values()
                .any(|tool| tool.variables.iter().any(|listed| listed == name))
        };
        let variables = self
            .tool_settings()?
            .variables
            .iter()
            .filter(|(name, _)| role.has_tool_settings() || is_listed(name));
        found.variables.extend(variables.cloned());
        if found.has_ssh_agent && (role.is_in_vm() || !self.layers.namespaces) {
            return Err(failure(
                format_args!("let role {name:?} use your ssh-agent"),
                "that works neither in a virtual machine nor without user namespaces",
            ));
        }
        let calls_roles = found.opens_sessions || !commands.is_empty();
        if !self.layers.namespaces {
            if calls_roles {
                return Err(failure(
                    format_args!("run role {name:?} degraded"),
                    "command roles and a confined agent's tools need user namespaces",
                ));
            }
            return Ok(found);
        }

        found.for_git = self.entries_for_git(role, facts)?;
        found.for_git.extend(ssh::entries(&role.grants.ssh_access));
        if calls_roles {
            let executable = resolve(Path::new("/proc/self/exe")).step("find this executable")?;
            found.stubs = Some((commands, executable.path));
        }
        found.own_root = self.root_of(name).map(OwnRoot::find).transpose()?;
        found.host_name = network::host_name();
        let has_image = found.own_root.is_some();
        let identity = if has_image {
            (0, 0)
        } else {
            cofferdam_sys::privilege::identity()
        };
        found.identity = match identity {
            (0, _) if role.is_nested() => (NESTED_ROOT, NESTED_ROOT),
            identity => identity,
        };
        if !has_image {
            let path = found.search_path.to_string_lossy();
            found.defaults = base::stand_ins(host_env, role, found.identity, &path);
        }
        if role.has_network() {
            let listening = network::listening(
                self.policy,
                name,
                role,
                host_env,
                !self.settings.authorities.is_empty(),
            )?;
            // A mount over an image's list would keep its package manager from updating that.
            if listening.is_inspected && !has_image {
                found.defaults.extend(network::trust_redirects(host_env));
            }
            found.listening = Some(listening);
        }
        found.from_kernel = base::kernel_entries().collect();
        Ok(found)
    }

    fn entries_for_git(
        &self,
        role: &Role,
        RoleFacts { rules, masks, .. }: &RoleFacts,
    ) -> Result<Vec<Entry>, SetupError> {
        let mut git = GitFiles::new(&self.user_git, role, Path::new(OWN));
        let in_own_grants = masks
            .hidden
            .iter()
            .filter(|path| rules.grant_over(path).is_some_and(|grant| !grant.is_base()));
        let stand_ins = git.disguise(&in_own_grants.cloned().collect::<Vec<_>>(), self.layers)?;
        let file = |(name, bytes, executable): (String, Vec<u8>, bool)| {
            entry(
                Path::new(OWN).join(name),
                Content::File {
                    bytes: bytes.into(),
                    executable,
                },
            )
        };
        let stand_ins = stand_ins
            .into_iter()
            .map(|(path, content)| entry(path, content));
        Ok(stand_ins.chain(git.into_files().map(file)).collect())
    }

    fn command_roles<'a>(&'a self, role: &'a Role) -> impl Iterator<Item = &'a str> {
        let is_command = |tool: &&str| {
            self.policy
                .roles
                .get(*tool)
                .is_some_and(|role| role.kind.command.is_some())
        };
        role.tools()
            .iter()
            .map(|tool| tool.as_str())
            .filter(is_command)
    }
}
