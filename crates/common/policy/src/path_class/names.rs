//! Names that mean the same on every machine: secrets, and files that the host will run.

pub const SECRET_NAMES: &[&str] = &[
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
pub const SECRET_PLACES: &[(&str, &str)] = &[
    (".cargo", "credentials"),
    (".cargo", "credentials.toml"),
    (".claude", ".credentials.json"),
    (".codex", ".credentials.json"),
    (".codex", "auth.json"),
    (".config", "chromium"),
    (".config", "gcloud"),
    (".config", "gh"),
    (".config", "google-chrome"),
    (".docker", "config.json"),
    (".gem", "credentials"),
    (".gemini", "a2a-oauth-tokens.json"),
    (".gemini", "gemini-credentials.json"),
    (".gemini", "mcp-oauth-tokens.json"),
    (".gemini", "oauth_creds.json"),
    (".gradle", "gradle.properties"),
    (".m2", "settings.xml"),
    (".mozilla", "firefox"),
    (".terraform.d", "credentials.tfrc.json"),
    ("git", "credentials"),
    ("huggingface", "token"),
    ("opencode", "auth.json"),
    ("opencode", "mcp-auth.json"),
    ("opencode", "opencode.db"),
    ("opencode", "opencode.db-shm"),
    ("opencode", "opencode.db-wal"),
    ("share", "keyrings"),
];

/// Secret in the user's home. A project's own files of these names are ordinary settings.
pub const SECRETS_AT_HOME: &[&str] = &[".bash_history", ".npmrc", ".yarnrc.yml", ".zsh_history"];

pub const KEY_ENDINGS: &[&str] = &[".key", ".p12", ".pfx", ".ppk", "key.pem"];
pub const TEMPLATE_ENDINGS: &[&str] = &[".dist", ".example", ".sample", ".template"];
pub const FIXTURE_DIRECTORIES: &[&str] =
    &["__tests__", "fixtures", "spec", "test", "testdata", "tests"];

pub const HOST_RUN_NAMES: &[&str] = &[
    ".agents",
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
    "opencode.jsonc",
];

/// Run by the host only in that directory.
pub const HOST_RUN_PLACES: &[(&str, &str)] = &[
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
