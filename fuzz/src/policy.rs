//! Any `cofferdam.toml`, as a cloned repository could supply it. The input is the file.

use std::path::Path;
use std::sync::LazyLock;

use cofferdam_ipc::channel;
use cofferdam_policy::{
    Grants, Home, Kind, Limits, MAIN, OsPath, PRESETS, Policy, PolicyError, Role, UntrustedPolicy,
    decode_text,
};
use cofferdam_protocol::helper::Finding;

const NAME: &str = "cofferdam.toml";
const DIRECTORY: &str = "/home/project";
const CEILING: Limits = Limits {
    memory: Some(1 << 30),
    processes: Some(512),
    scratch: Some(1 << 30),
    time: None,
    output: None,
};

static DEFAULT: LazyLock<Policy> = LazyLock::new(|| Policy::preset("default").unwrap());

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    let parsed = Policy::parse(NAME, bytes);
    let Ok(text) = decode_text(bytes) else {
        return assert!(parsed.is_err());
    };
    match &parsed {
        Ok(policy) => {
            _ = (policy.validate(), policy.warnings());
            check_narrowing(policy, bytes);
        }
        Err(error) => check_error(error, &text),
    }
    if str::from_utf8(bytes).is_ok_and(|original| original == text) && !text.starts_with('\u{feff}')
    {
        let units = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let resaved: Vec<u8> = units.encode_utf16().flat_map(u16::to_be_bytes).collect();
        assert_eq!(
            Policy::parse(NAME, &resaved),
            parsed,
            "saving it as UTF-16 with CRLF changed it"
        );
    }

    let (helper, supervisor) = channel::<Finding, ()>().unwrap();
    let parsed = UntrustedPolicy::parse(NAME, bytes, Default::default());
    helper
        .offer(&Finding::Policy(Box::new(parsed.clone())))
        .unwrap();
    let Ok(Finding::Policy(received)) = supervisor.receive() else {
        panic!("the helper cannot send it")
    };
    assert_eq!(*received, parsed, "it changed on its way from the helper");
}

fn check_error(error: &PolicyError, text: &str) {
    let message = error.to_string();
    let line = message
        .strip_prefix(NAME)
        .and_then(|rest| rest.split(':').nth(1)?.parse::<usize>().ok());
    let lines = 1..=text.split('\n').count();
    assert!(
        line.is_some_and(|line| lines.contains(&line)),
        "it names no line of the file: {message}"
    );
}

fn is_inside(path: &Path) -> bool {
    let whole = OsPath::from(path).anchored(Path::new(DIRECTORY), Path::new("/home"));
    OsPath::from(whole).without_dots().starts_with(DIRECTORY)
}

fn check_narrowing(policy: &Policy, bytes: &[u8]) {
    let (mut narrowed, left_out) = UntrustedPolicy::parse(NAME, bytes, Default::default())
        .unwrap()
        .narrowed(&DEFAULT, CEILING, |path| {
            is_inside(path).then(|| path.clone())
        });
    crate::reach::assert_no_wider(bytes, &DEFAULT, CEILING);

    // Whatever is not named here must be as in an empty policy, so a key that is added later is covered.
    let Role {
        grants,
        kind,
        limits,
        ..
    } = narrowed.main().clone();
    let Grants {
        read,
        write,
        hide,
        repository,
        home,
        names_files,
        tool_settings,
        ..
    } = grants;
    let grants = Grants {
        read,
        write,
        hide,
        repository,
        home,
        names_files,
        tool_settings,
        ..Grants::default()
    };
    let mut harmless = Policy::default();
    harmless.checkpoints.enabled = narrowed.checkpoints.enabled.clone();
    *harmless.main() = Role {
        grants,
        kind: Kind {
            vm: kind.vm,
            ..Kind::default()
        },
        limits,
        ..Role::default()
    };
    assert_eq!(
        narrowed, harmless,
        "it grants a kind of thing that the default does not"
    );

    let (main, asked) = (
        &narrowed.roles[MAIN],
        policy.clone().completed_by(DEFAULT.clone()),
    );
    assert!(
        main.grants
            .read
            .iter()
            .chain(&main.grants.write)
            .all(|path| is_inside(path)),
        "a path leads outside"
    );
    assert!(
        main.grants
            .home
            .as_ref()
            .is_none_or(|home| home.value <= Home::Caches),
        "more of HOME lasts"
    );
    let Limits {
        memory,
        processes,
        scratch,
        ..
    } = limits.or(CEILING);
    assert!(
        memory <= CEILING.memory && processes <= CEILING.processes && scratch <= CEILING.scratch
    );

    let wanted = &asked.roles[MAIN];
    assert_eq!(
        main.grants.hide, wanted.grants.hide,
        "something that it hides is shown"
    );
    let paths = |role: &Role| {
        [&role.grants.read, &role.grants.write]
            .map(|grants| Vec::from_iter(grants.iter().map(|grant| grant.path.clone())))
    };
    assert!(
        paths(main)[1]
            .iter()
            .all(|path| paths(wanted)[1].contains(path)),
        "it writes what it did not ask to"
    );
    let is_whole = (
        paths(main),
        &main.grants.net,
        &main.grants.env,
        &main.grants.home,
        main.limits,
    ) == (
        paths(wanted),
        &wanted.grants.net,
        &wanted.grants.env,
        &wanted.grants.home,
        wanted.limits,
    );
    assert!(
        is_whole || !left_out.is_empty(),
        "a grant was dropped without a word"
    );
}

const EVERY_KEY: &str = r#"version = 1
extends = ["rust"]
parsers = { srt = "srt.wasm" }
model = { name = "m", api = "openai", base_url = "http://localhost:8080/v1", key_env = "K", max_turns = 9 }
network = { hosts = { "db.test" = "10.0.0.5" }, roots = "ca.pem", proxy = "" }
secrets.key = { from = { command = ["a", "b"] }, origin = "https://a.test", header = "K: {}", refresh = "1h30m" }
[flow]
paths = { "$HOME/mail" = ["untrusted", "private"] }
origins = { "a.test" = "trusted" }
private_to = ["*@a.test", "https://a.test/**"]
choices = 4
review_timeout = 1.5
[roles.main]
tools = ["git", "notes"]
may_ask = { read = "~", net = "*.test" }
[roles.git]
command = "git"
args = ["log *", "status"]
ask = "POST a.test/**"
secrets = "key"
[roles.notes]
server = ["notes"]
lifetime = "run"
offers.add = { effect = "sends", destinations = "to", trusted_fields = "id", review = "always" }
"#;

const NARROWING: &str = r#"version = 1
[roles.main]
read = [".", "../other", "~/.ssh", "a/../.."]
write = ["target", "/tmp"]
borrow = "~/.cache"
hide = ["*.{pem,key}"]
home = "kept"
env = ["A", "B=c"]
net = "a.test"
publish = 3000
nested = true
limits = { memory = "1.5 GiB", processes = 512, time = "10m", output = 100, scratch = "1MB" }
"#;

const UNCOVERING: &str = r#"version = 1
[roles.main]
read = [".env", "keys/.ssh/id", "real", "src"]
write = [".", ".git/hooks", ".git/config", ".vscode/tasks.json", "keys/.ssh"]
hide = ["linked"]
"#;

/// The presets, a policy with every kind of key, and two that ask for too much.
pub fn seeds() -> Vec<Vec<u8>> {
    for text in [EVERY_KEY, NARROWING] {
        Policy::parse(NAME, text.as_bytes()).unwrap();
    }
    let texts = PRESETS
        .iter()
        .map(|(_, text)| *text)
        .chain([EVERY_KEY, NARROWING, UNCOVERING]);
    let wide = NARROWING
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    texts.map(Vec::from).chain([wide]).collect()
}
