//! Recognising what may be a credential in a file of settings. It errs towards saying yes.

/// In a key, once case and punctuation are set aside.
const KEY_WORDS: &[&str] = &[
    "apikey",
    "accesskey",
    "privatekey",
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "credential",
    "authorization",
    "cookie",
];

/// Tables whose keys the user chooses, so that no name tells a credential from a setting.
const FREE_TABLES: &[&str] = &[
    "env",
    "environment",
    "headers",
    "httpheaders",
    "queryparams",
    "set",
];

const PREFIXES: &[&str] = &[
    "sk-",
    "sk_",
    "ghp_",
    "gho_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "xox",
    "hf_",
    "npm_",
    "pypi-",
    "AIza",
    "AKIA",
    "eyJ",
];
const PHRASES: &[&str] = &[
    "bearer ",
    "authorization:",
    "token=",
    "secret=",
    "password=",
    "pass=",
    "pwd=",
    "key=",
    "key:",
    "--token",
    "--password",
    "--api-key",
];

/// A run of letters and digits this long is no word, model name or date.
const MIN_RANDOM_BYTES: usize = 20;

fn plain(key: &str) -> String {
    key.chars()
        .filter(char::is_ascii_alphanumeric)
        .collect::<String>()
        .to_ascii_lowercase()
}

/// Whether text under `key`, or anywhere beneath it, is taken for a credential.
pub fn names_credential(key: &str) -> bool {
    let name = plain(key);
    // A project's path is a key too, and may hold any word.
    !key.contains('/')
        && (["key", "auth", "pass", "pwd"].contains(&&*name)
            || KEY_WORDS.iter().any(|word| name.contains(word)))
}

/// Whether the table under `key` is one whose keys the user chooses.
pub fn is_free_table(key: &str) -> bool {
    FREE_TABLES.contains(&&*plain(key))
}

/// Whether the value of a variable or a header is evidently a switch, a limit or a model's name.
pub fn is_plain_setting(key: &str, value: &str) -> bool {
    let is_number = value.len() <= 7 && value.bytes().all(|byte| byte.is_ascii_digit());
    let is_limit = is_number && (!names_credential(key) || key.ends_with("TOKENS"));
    is_limit
        || ["true", "false"].contains(&value)
        || (key.ends_with("MODEL") && !holds_credential(value))
}

/// Whether free text, such as a hook's command or a permission rule, seems to quote one.
pub fn holds_credential(text: &str) -> bool {
    let text = &without_nix_hashes(text);
    let lower = text.to_ascii_lowercase();
    let is_random = |run: &str| {
        run.len() >= MIN_RANDOM_BYTES
            && run.contains(|each: char| each.is_ascii_digit())
            && run.contains(|each: char| each.is_ascii_alphabetic())
    };
    let has_prefix =
        |word: &str| word.len() >= 12 && PREFIXES.iter().any(|prefix| word.starts_with(prefix));
    let has_login = |rest: &str| {
        rest.split(['/', ' '])
            .next()
            .is_some_and(|host| host.contains('@'))
    };
    PHRASES.iter().any(|phrase| lower.contains(phrase))
        || has_login_option(text)
        || text
            .split(|each: char| !each.is_ascii_hexdigit() && each != '-')
            .any(is_uuid)
        || text.split("://").skip(1).any(has_login)
        || text
            .split(|each: char| !each.is_ascii_alphanumeric())
            .any(is_random)
        || text
            .split(|each: char| !each.is_ascii_alphanumeric() && !"-_".contains(each))
            .any(has_prefix)
}

/// As in `curl -u me:secret`.
fn has_login_option(text: &str) -> bool {
    let words: Vec<&str> = text.split_whitespace().collect();
    words.windows(2).any(|pair| {
        ["-u", "--user"].contains(&pair[0]) && pair[1].contains(':') && !pair[1].ends_with(":*)")
    })
}

fn is_uuid(word: &str) -> bool {
    word.split('-').map(str::len).eq([8, 4, 4, 4, 12])
}

/// Under Nix, every program's path has a hash in it.
fn without_nix_hashes(text: &str) -> String {
    let mut pieces = text.split("/nix/store/");
    let first = pieces.next().into_iter();
    first
        .chain(pieces.map(|rest| rest.split_once('-').map_or(rest, |(_, name)| name)))
        .collect()
}
