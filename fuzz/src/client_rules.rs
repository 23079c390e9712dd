//! A client's network rules, under an operator's policy.
//!
//! The input is a URL and then rules, a line each: `+` allows, `-` denies, and `HOST NAME` sets a header.

use std::sync::LazyLock;

use cofferdam_policy::net::Origin;
use cofferdam_policy::{ClientRules, MAIN, Policy, SecretSource};

const OPERATORS: &str = r#"version = 1
secrets.key = { from = { env = "KEY" }, origin = "https://a.test", header = "K: {}" }
[roles.main]
net = ["a.test", "GET *.b.test/open/**", "c.test:8080", "127.0.0.1:81"]
ask = ["POST a.test/**"]
secrets = ["key"]
"#;

static CEILING: LazyLock<Policy> =
    LazyLock::new(|| Policy::parse("policy", OPERATORS.as_bytes()).unwrap());

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (mut lines, mut rules) = (text.lines(), ClientRules::default());
    let Some(Ok((origin, target))) = lines.next().map(Origin::split_url) else {
        return;
    };
    for line in lines {
        match (line.split_at_checked(1), line.split_once(' ')) {
            (Some(("+", entry)), _) => rules.allowed.push(entry.into()),
            (Some(("-", entry)), _) => rules.denied.push(entry.into()),
            (_, Some((host, name))) => rules.headers.push((host.into(), name.into())),
            _ => {}
        }
    }
    let Ok(narrowed) = CEILING.narrowed_by_client(&rules) else {
        return;
    };

    for method in ["GET", "POST"] {
        let [before, after] = [&*CEILING, &narrowed]
            .map(|policy| policy.decide_request(MAIN, method, &origin, target));
        if let Ok(after) = after {
            let before = before.expect("the client has allowed more");
            assert!(
                after.needs_review || !before.needs_review,
                "a review is gone"
            );
        }
    }
    let [could, can] = [&*CEILING, &narrowed].map(|policy| {
        policy
            .decide_connection(MAIN, &origin.host, origin.port)
            .is_ok()
    });
    assert!(could || !can, "the client has opened a port");

    assert_eq!(narrowed.secrets["key"], CEILING.secrets["key"]);
    for (_, secret) in narrowed.secrets.iter().filter(|(name, _)| *name != "key") {
        assert_eq!(secret.from, SecretSource::Client);
        for origin in &secret.origins {
            assert_ne!(origin.host.to_string(), "a.test", "it meets the operator's");
        }
    }
}

/// Each kind of rule, with requests in and near the ceiling.
pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "https://a.test/x\n+a.test\n-0.0.0.0/0",
        "https://x.b.test/open/1\n+*.test\n-::/0\nx.b.test Authorization",
        "https://b.test/shut\n+*.x.b.test\n+0.0.0.0/0\n-0.0.0.0/0",
        "http://c.test:8080/\n+c.test\n-127.0.0.0/8\nc.test k",
        "http://127.0.0.1:82/\n+127.0.0.1/32\n-0.0.0.0/0",
        "https://a.test/\nA.test. K",
    ];
    seeds.map(Vec::from).into()
}
