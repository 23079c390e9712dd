//! Names that mean the same on every machine: secrets, and files that the host will run.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::Concealment;

const SECRET_NAMES: &[&str] = &[
    ".aws",
    ".azure",
    ".env",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".netrc",
    ".password-store",
    ".pgpass",
    ".pypirc",
    ".ssh",
    ".vault-token",
    "id_dsa",
    "id_ecdsa",
    "id_ecdsa_sk",
    "id_ed25519",
    "id_ed25519_sk",
    "id_rsa",
];

/// Secret only in that directory.
const SECRET_PLACES: &[(&str, &str)] = &[
    (".cargo", "credentials"),
    (".cargo", "credentials.toml"),
    (".claude", ".credentials.json"),
    (".codex", "auth.json"),
    (".config", "chromium"),
    (".config", "gcloud"),
    (".config", "gh"),
    (".config", "google-chrome"),
    (".docker", "config.json"),
    (".gem", "credentials"),
    (".gemini", "oauth_creds.json"),
    (".gradle", "gradle.properties"),
    (".m2", "settings.xml"),
    (".mozilla", "firefox"),
    (".terraform.d", "credentials.tfrc.json"),
    ("git", "credentials"),
    ("huggingface", "token"),
    ("opencode", "auth.json"),
    ("share", "keyrings"),
];

/// Secret in the user's home. A project's own files of these names are ordinary settings.
const SECRETS_AT_HOME: &[&str] = &[".bash_history", ".npmrc", ".yarnrc.yml", ".zsh_history"];

const KEY_ENDINGS: &[&str] = &[".key", ".p12", ".pfx", ".ppk", "key.pem"];
const TEMPLATE_ENDINGS: &[&str] = &[".dist", ".example", ".sample", ".template"];
const FIXTURE_DIRECTORIES: &[&str] = &["__tests__", "fixtures", "spec", "test", "testdata", "tests"];
const DEPENDENCY_DIRECTORIES: &[&str] = &["node_modules", "registry", "site-packages"];

const HOST_RUN_NAMES: &[&str] = &[
    ".bash_aliases",
    ".bash_login",
    ".bash_logout",
    ".bash_profile",
    ".bashrc",
    ".claude",
    ".claude.json",
    ".codex",
    ".cursor",
    ".devcontainer",
    ".dir-locals.el",
    ".emacs",
    ".emacs.d",
    ".envrc",
    ".exrc",
    ".gdbinit",
    ".gemini",
    ".gitconfig",
    ".githooks",
    ".husky",
    ".idea",
    ".lefthook.yml",
    ".mcp.json",
    ".nvim.lua",
    ".opencode",
    ".pre-commit-config.yaml",
    ".profile",
    ".tmux.conf",
    ".vim",
    ".vimrc",
    ".vscode",
    ".xinitrc",
    ".xprofile",
    ".zed",
    ".zlogin",
    ".zlogout",
    ".zprofile",
    ".zshenv",
    ".zshrc",
    "cofferdam.toml",
    "lefthook.yml",
    "opencode.json",
];

/// Run by the host only in that directory.
const HOST_RUN_PLACES: &[(&str, &str)] = &[
    (".cargo", "bin"),
    (".cargo", "env"),
    (".config", "Code"),
    (".config", "autostart"),
    (".config", "direnv"),
    (".config", "environment.d"),
    (".config", "fish"),
    (".config", "git"),
    (".config", "nvim"),
    (".config", "opencode"),
    (".config", "systemd"),
    (".local", "bin"),
];

/// The entries of a git directory that say what git runs, or where it looks to find out.
pub const GIT_CONTROLS: &[&str] = &["commondir", "config", "config.worktree", "gitdir", "hooks"];

fn name_of(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_bytes()
}

fn is_one_of(name: &[u8], names: &[&str]) -> bool {
    names.iter().any(|known| known.as_bytes() == name)
}

fn ends_with_one_of(name: &[u8], endings: &[&str]) -> bool {
    endings.iter().any(|ending| name.ends_with(ending.as_bytes()))
}

fn is_at_one_of(path: &Path, name: &[u8], places: &[(&str, &str)]) -> bool {
    let is_in = |directory: &str| path.parent().is_some_and(|parent| name_of(parent) == directory.as_bytes());
    places.iter().any(|(directory, known)| known.as_bytes() == name && is_in(directory))
}

fn is_beneath_one_of(path: &Path, grant: &Path, directories: &[&str]) -> bool {
    let within_grant = path.strip_prefix(grant).unwrap_or(path);
    within_grant.iter().any(|name| is_one_of(name.as_bytes(), directories))
}

/// Whether `path`, which lies in `grant`, is a well-known secret.
pub fn secret(path: &Path, is_directory: bool, grant: &Path, home: &Path) -> Option<Concealment> {
    let name = name_of(path);
    // A directory called `.env` is a Python environment.
    let is_environment = name == b".env" || name.starts_with(b".env.");
    if is_environment {
        return (!is_directory && !ends_with_one_of(name, TEMPLATE_ENDINGS)).then_some(Concealment::ByName);
    }
    if is_one_of(name, SECRET_NAMES) {
        return Some(Concealment::ByName);
    }
    let is_real_key = !is_directory
        && ends_with_one_of(name, KEY_ENDINGS)
        && !is_beneath_one_of(path, grant, FIXTURE_DIRECTORIES)
        && !is_beneath_one_of(path, grant, DEPENDENCY_DIRECTORIES);
    let is_at_home = is_one_of(name, SECRETS_AT_HOME) && path.parent() == Some(home);
    (is_real_key || is_at_home || is_at_one_of(path, name, SECRET_PLACES)).then_some(Concealment::ByPlace)
}

/// Whether a shell, an editor or an agent on the host takes commands from `path`, which lies in
/// `grant`. Copies that packages ship by accident do not count: nobody opens those directories.
pub fn is_run_by_host(path: &Path, grant: &Path) -> bool {
    let name = name_of(path);
    (is_one_of(name, HOST_RUN_NAMES) || is_at_one_of(path, name, HOST_RUN_PLACES))
        && !is_beneath_one_of(path, grant, DEPENDENCY_DIRECTORIES)
}
