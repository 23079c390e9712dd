//! Where Cofferdam's own files are, inside a worker.

/// Cofferdam's own directory inside a worker.
pub const OWN: &str = "/.cofferdam";

/// Where a worker's stubs call command roles.
pub const CALL_SOCKET: &str = "/.cofferdam/private/calls";

/// The part of it that each worker has to itself.
pub const PRIVATE: &str = "/.cofferdam/private";

/// The certificate authorities that a worker trusts.
pub const TRUST_PEM: &str = "/.cofferdam/private/roots.pem";

/// The same, for Java.
pub const TRUST_JAVA: &str = "/.cofferdam/private/roots.jks";
/// Where its programs find what they take for an ssh-agent.
pub const SSH_AGENT_SOCKET: &str = "/.cofferdam/private/ssh-agent";
/// Where a role's copies of git's configs are.
pub const GIT_CONFIGS: &str = "/.cofferdam/git";

/// What the agent is told about the sandbox, the run's denials, and a hook that prints both.
pub const ABOUT: &str = "/.cofferdam/about.md";
pub const DENIALS: &str = "/.cofferdam/denials";
pub const EXPLAIN: &str = "/.cofferdam/explain";
/// The programs that Cofferdam adds: command roles, and `sudo` in a root of the worker's own.
pub const PROGRAMS: &str = "/.cofferdam/bin";
/// What a confined program's SDK runs, in order to reach its tools.
pub const SDK: &str = "/.cofferdam/sdk";
/// The account that a sandbox's programs have, with its id and its home.
pub const ACCOUNT: &str = "user";
pub const ACCOUNT_ID: u32 = 1000;
pub const ACCOUNT_HOME: &str = "/home/user";
/// What a sandbox calls its machine.
pub const HOST_NAME: &str = "sandbox";
/// Holds `PATH` a second time, since a login shell in an image would replace that.
pub const PATH_VARIABLE: &str = "COFFERDAM_PATH";
