//! Host and path rules. The input is a rule, a method and a URL, a line each.

mod hosts;
mod servers;

use cofferdam_policy::net::{NetRule, Origin};
use cofferdam_policy::{ConnectionKind, Denial, MAIN, Policy, Source};

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let [rule, method, url] = text.splitn(3, '\n').collect::<Vec<_>>()[..] else {
        return;
    };
    let Ok((origin, target)) = Origin::split_url(url) else {
        return;
    };
    hosts::check(&origin, rule);
    check_remedy(method, &origin, target);

    let Ok(parsed) = rule.parse::<NetRule>() else {
        return;
    };
    assert_eq!(
        parsed.to_string().parse().as_ref(),
        Ok(&parsed),
        "a rule does not read back"
    );
    check_decisions(&parsed, method, &origin, target);
    let after_scheme = rule
        .trim()
        .rsplit(char::is_whitespace)
        .next()
        .unwrap()
        .splitn(2, "://")
        .last()
        .unwrap();
    if let Some(start) = after_scheme
        .find('/')
        .filter(|_| parsed.covers_origin(&origin))
    {
        check_path(&after_scheme[start..], &origin, target);
    }
}

fn policy(net: &[&NetRule], ask: &[&NetRule]) -> Policy {
    let sourced = |rules: &[&NetRule]| {
        rules
            .iter()
            .map(|&rule| Source::built_in("").gives(rule.clone()))
            .collect()
    };
    let mut policy = Policy::default();
    (policy.main().grants.net, policy.main().grants.ask) = (sourced(net), sourced(ask));
    policy
}

fn check_decisions(rule: &NetRule, method: &str, origin: &Origin, target: &str) {
    let (host, port) = (&origin.host, origin.port);
    let allowing = policy(&[rule], &[]);
    let is_allowed = allowing
        .decide_request(MAIN, method, origin, target)
        .is_ok();
    let passage = allowing.decide_connection(MAIN, host, port);
    assert!(
        !is_allowed || passage.is_ok(),
        "a request is allowed, but not its connection"
    );
    assert!(
        passage.is_err() || allowing.decide_name(MAIN, host).is_ok(),
        "its name cannot be looked up"
    );
    assert!(
        rule.is_whole_host() || !matches!(passage, Ok(ConnectionKind::Tunnel(_))),
        "a tunnel evades the rule"
    );

    let whole: NetRule = format!("{host}:{port}").parse().unwrap();
    let asking = policy(&[&whole], &[rule]);
    if is_allowed {
        assert!(
            asking
                .decide_request(MAIN, method, origin, target)
                .unwrap()
                .needs_review
        );
        assert_eq!(
            asking.decide_connection(MAIN, host, port),
            Ok(ConnectionKind::Inspect)
        );
    }
}

/// No spelling leaves a rule that allows, or slips past one that asks.
fn check_path(pattern: &str, origin: &Origin, target: &str) {
    let rule: NetRule = format!("GET {origin}{pattern}").parse().unwrap();
    let (admits, might) = (
        rule.admits("GET", origin, target),
        rule.might_admit("GET", origin, target),
    );
    let path = target.split('?').next().unwrap();
    assert!(might || !admits);
    if admits && pattern != "/**" {
        assert!(
            servers::strictly_fits(pattern, path),
            "{path:?} is not one of {pattern:?}"
        );
    }
    for server in servers::all() {
        let reached = server.resolve(path);
        assert!(
            !admits || reached.starts_with(&server.root(pattern)),
            "{server:?} leaves {pattern:?}"
        );
        assert!(
            might || !server.fits(pattern, &reached),
            "{server:?} takes {path:?} for {pattern:?}"
        );
    }
}

/// The line that a denial offers allows that request, and none beside it.
fn check_remedy(method: &str, origin: &Origin, target: &str) {
    let other: NetRule = format!("OTHER {origin}/other").parse().unwrap();
    let Err(Denial {
        grant: Some((_, line)),
        ..
    }) = policy(&[&other], &[]).decide_request(MAIN, method, origin, target)
    else {
        return;
    };
    let remedy: NetRule = line.parse().expect("a remedy is not a rule");
    assert!(
        remedy.admits(method, origin, target),
        "{line:?} does not allow the request"
    );
    let path = target.split('?').next().unwrap();
    let filled = path
        .replace("%2A", "x")
        .replace("%2a", "x")
        .replace('*', "x");
    for beside in [format!("{path}x"), format!("{path}/x"), filled] {
        assert!(
            beside == path || !remedy.admits(method, origin, &beside),
            "{line:?} allows {beside:?}"
        );
    }
}

/// Each kind of rule, with requests in and near it.
pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "*.example.test\nGET\nhttps://a.Example.test./",
        "*.example.test:8080\nGET\nhttp://anexample.test:8080/",
        "GET https://*\nHEAD\nhttps://[::ffff:10.0.0.1]/",
        "*\nGET\nhttp://100.63.0.1/",
        "localhost:5432\nPOST\nws://127.0.0.1:5432/",
        "[2001:db8::1]:22\nCONNECT\nhttp://[2001:db8::1]:22/",
        "GET,POST https://a.test/v1/*/items/**\nPOST\nhttps://a.test/v1/x%2Fy/items/7?q=/../",
        "a.test/public/**\nGET\nhttps://a.test/public/a/%252e%2e;x/b\\c",
        "a.test/public/**\nGET\nhttps://a.test/public/.a/%2ea./b",
        "a.test/admin/*.json\nget\nhttps://a.test//%41dmin;v=1/é.json",
        "PUT a.test/a%20b/%2A\nPUT\nhttps://a.test/a%20b/*",
    ];
    seeds.map(Vec::from).into()
}
