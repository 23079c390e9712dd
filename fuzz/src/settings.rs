//! The user's settings for a tool or an agent. The input chooses a format, and the rest is the file.

use cofferdam_inspect::helper::{settings, tool_settings};
use cofferdam_policy::SettingsFile;
use cofferdam_settings::Format;

const CANARY: &str = "made-up-Zq7xK9pW2mV4";

/// Each tool, a format of its files, a harmless start of one, and a line with a credential.
const TOOLS: [(&str, Format, &str, &str); 7] = [
    (
        "npm",
        Format::Npmrc,
        "registry=https://r.test/ ; a\n",
        "//r.test/:_authToken=@",
    ),
    (
        "pip",
        Format::Ini,
        "[global]\ntimeout = 5\n  6\n",
        "[install]\nindex-url=https://u:@@r.test/simple",
    ),
    (
        "gradle",
        Format::Properties,
        "org.gradle.caching: true\\\n b\n",
        "repoPassword=@",
    ),
    (
        "yarn",
        Format::Words,
        "registry \"https://r.test\"\n",
        "_authToken \"@\"",
    ),
    ("yarn", Format::Yaml, "nodeLinker: pnp\n", "npmAuthToken: @"),
    (
        "cargo",
        Format::Toml,
        "[build]\njobs = 2\n",
        "[registry]\ntoken = \"@\"",
    ),
    (
        "git",
        Format::Git,
        "[user]\nname = A\n",
        "[http]\nextraHeader = Authorization: Bearer @",
    ),
];

const AGENTS: [(&str, &str); 2] = [
    (
        "a.json",
        "{env: {A: 'x'}, hooks: [{b: 1}], apiKey: 'c'} // d",
    ),
    ("a.toml", "[a]\nargs = ['--token', 'x']\nb = 1.5"),
];

/// The credential comes first, since the lines before it could make it part of another setting.
fn check_tool(tool: &str, format: Format, credential: &str, rest: &[u8]) {
    let first = credential.replacen('@', CANARY, 1) + "\n\n";
    let Ok(filtered) = tool_settings::filter(tool, format, &[first.as_bytes(), rest].concat())
    else {
        return;
    };
    let is_copied = String::from_utf8_lossy(rest).contains(CANARY);
    assert!(
        is_copied || !format!("{filtered:?}").contains(CANARY),
        "{filtered:?}"
    );
}

fn check_agent(name: &str, bytes: &[u8]) {
    let file = SettingsFile {
        path: name.parse().unwrap(),
        keep: None,
        drop: Vec::new(),
        set: "{}".into(),
        append: "{}".into(),
        is_writable: false,
    };
    let once = settings::filter(&file, bytes, "/project").ok();
    if let Some(once) = once.filter(|once| !once.bytes.is_empty()) {
        let twice = settings::filter(&file, &once.bytes, "/project");
        assert_eq!(twice.expect("the result cannot be read").left_out, [""; 0]);
    }
}

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    let Some((choice, file)) = bytes.split_first() else {
        return;
    };
    let choice = usize::from(*choice) % (TOOLS.len() + AGENTS.len());
    match TOOLS.get(choice) {
        Some((tool, format, _, credential)) => check_tool(tool, *format, credential, file),
        None => check_agent(AGENTS[choice - TOOLS.len()].0, file),
    }
}

/// A file in each format.
pub fn seeds() -> Vec<Vec<u8>> {
    let files = TOOLS
        .iter()
        .map(|tool| tool.2)
        .chain(AGENTS.map(|agent| agent.1));
    let seed = |(choice, file): (u8, &str)| [&[choice], file.as_bytes()].concat();
    let oddly_spaced = seed((0, "registry=\x0c/é@b #c"));
    (0..).zip(files).map(seed).chain([oddly_spaced]).collect()
}
