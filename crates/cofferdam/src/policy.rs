//! A policy that is put together in code.

use std::ffi::OsStr;
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cofferdam_policy::{Source, Sourced, ValueError, Variable, shell_word};
use cofferdam_supervisor::load::PolicyPart;
use serde::{Deserialize, Serialize};

/// What each role may do: files, presets, TOML text and roles, added together. Nothing is read or checked until it is run, so building one in a worker is harmless.
///
/// ```
/// use cofferdam::{Policy, Role};
///
/// let policy = Policy::new()
///     .role("main", Role::new().tool("fetch"))
///     .role("fetch", Role::new().net("GET https://docs.example.com/**"));
/// ```
///
/// Its serde form passes it between processes of one build. To store a policy, use a policy file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[must_use]
pub struct Policy(Vec<PolicyPart>);

impl Policy {
    /// One that grants nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// What the `cofferdam` command uses when none is named: `./cofferdam.toml` as far as it is
    /// trusted, or else the default, which grants `main` the working directory.
    pub fn found() -> Self {
        Self(vec![PolicyPart::Found])
    }

    /// Adds the policy in a file, or the preset of that name.
    pub fn file(self, path: impl Into<PathBuf>) -> Self {
        self.with(PolicyPart::File(path.into().into()))
    }

    /// Adds a whole policy, written in TOML.
    pub fn toml(self, text: impl Into<String>) -> Self {
        self.with(PolicyPart::Text(text.into()))
    }

    /// Adds to the role `name`.
    pub fn role(self, name: impl Into<String>, role: Role) -> Self {
        self.with(PolicyPart::Role(name.into(), Box::new(role.finish())))
    }

    fn with(mut self, part: PolicyPart) -> Self {
        self.0.push(part);
        self
    }

    pub(crate) fn into_parts(self) -> Vec<PolicyPart> {
        self.0
    }
}

/// TOML text.
impl From<&str> for Policy {
    fn from(text: &str) -> Self {
        Self::new().toml(text)
    }
}

/// TOML text.
impl From<String> for Policy {
    fn from(text: String) -> Self {
        Self::new().toml(text)
    }
}

/// The grants of one role. Each method adds to the policy key of its name. A mistake is reported,
/// with its line of source, when the policy is run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[must_use]
pub struct Role {
    granted: cofferdam_policy::Role,
    mistake: Option<ValueError>,
    is_from_flags: bool,
}

impl Role {
    /// One that grants nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// The same, for grants that a user typed. Messages call them `--read PATH` and so on.
    pub fn from_flags() -> Self {
        Self {
            is_from_flags: true,
            ..Self::default()
        }
    }

    #[track_caller]
    fn add<T>(
        mut self,
        key: &str,
        shown: &str,
        value: Result<T, ValueError>,
        list: fn(&mut cofferdam_policy::Role) -> &mut Vec<Sourced<T>>,
    ) -> Self {
        let source = match self.is_from_flags {
            true => Source::Flag(format!("--{key} {}", shell_word(shown))),
            false => Source::Line(
                Location::caller().file().into(),
                Location::caller().line() as usize,
            ),
        };
        match value {
            Ok(value) => list(&mut self.granted).push(source.gives(value)),
            Err(why) => {
                _ = self
                    .mistake
                    .get_or_insert(format!("{source}: {why}").into())
            }
        }
        self
    }

    /// Lets it read a file or a directory.
    #[track_caller]
    pub fn read(self, path: impl AsRef<Path>) -> Self {
        self.add(
            "read",
            &path.as_ref().to_string_lossy(),
            Ok(cofferdam_policy::OsPath::from(path.as_ref()).into()),
            |role| &mut role.grants.read,
        )
    }

    /// Lets it read and change a file or a directory.
    #[track_caller]
    pub fn write(self, path: impl AsRef<Path>) -> Self {
        self.add(
            "write",
            &path.as_ref().to_string_lossy(),
            Ok(cofferdam_policy::OsPath::from(path.as_ref()).into()),
            |role| &mut role.grants.write,
        )
    }

    /// Hides the files that match `glob`, even inside a grant.
    #[track_caller]
    pub fn hide(self, glob: &str) -> Self {
        self.add("hide", glob, glob.parse(), |role| &mut role.grants.hide)
    }

    /// Lets it reach a host, or make the requests that match a rule such as `GET https://example.com/**`.
    #[track_caller]
    pub fn net(self, rule: &str) -> Self {
        self.add("net", rule, rule.parse(), |role| &mut role.grants.net)
    }

    /// Passes on the variable `NAME`, or sets `NAME=VALUE`.
    #[track_caller]
    pub fn env(self, variable: impl AsRef<OsStr>) -> Self {
        // A value may be one that the user would not want in a message.
        let name: String = variable
            .as_ref()
            .to_string_lossy()
            .split('=')
            .take(1)
            .collect();
        self.add("env", &name, Variable::parse(variable.as_ref()), |role| {
            &mut role.grants.env
        })
    }

    /// Lets this machine reach a server inside, at `127.0.0.1:port`.
    #[track_caller]
    pub fn publish(self, port: u16) -> Self {
        self.publish_at(port, port)
    }

    /// Lets this machine reach a server that listens on `port` inside, at `127.0.0.1:host_port`.
    #[track_caller]
    pub fn publish_at(self, host_port: u16, port: u16) -> Self {
        let published = cofferdam_policy::net::Published {
            on_host: host_port,
            inside: port,
        };
        self.add("publish", &published.to_string(), Ok(published), |role| {
            &mut role.grants.publish
        })
    }

    /// Lets it call the tool, the command or the server that has the role `name`.
    #[track_caller]
    pub fn tool(self, name: &str) -> Self {
        self.add("tool", name, Ok(name.into()), |role| {
            role.grants.tools.get_or_insert_default()
        })
    }

    /// Ends each of its workers after this long.
    pub fn timeout(mut self, time: Duration) -> Self {
        self.granted.limits.time = Some(time);
        self
    }

    /// Limits each of its workers' memory to this many bytes.
    pub fn memory(mut self, bytes: u64) -> Self {
        self.granted.limits.memory = Some(bytes);
        self
    }

    /// Runs each of its workers in a virtual machine.
    pub fn vm(mut self) -> Self {
        self.granted.kind.vm = Some(Source::built_in("--vm").gives(true));
        self
    }

    /// Adds any other keys, written as they would be under `[roles.NAME]`: `effect = "reads"`.
    #[track_caller]
    pub fn toml(mut self, keys: &str) -> Self {
        let text = format!("version = 1\n[roles.main]\n{keys}");
        match cofferdam_policy::Policy::parse(
            &format!("the keys at {}", Location::caller()),
            text.as_bytes(),
        ) {
            Ok(mut policy) => self.granted.extend(std::mem::take(policy.main())),
            Err(error) => _ = self.mistake.get_or_insert(error.to_string().into()),
        }
        self
    }

    /// The role, or its first mistake.
    #[doc(hidden)]
    pub fn finish(self) -> Result<cofferdam_policy::Role, ValueError> {
        self.mistake.map_or(Ok(self.granted), Err)
    }
}
