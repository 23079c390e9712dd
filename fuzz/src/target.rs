//! Where the server's front sends a request. The input is a method, a target and headers, a line each.

use cofferdam_api::target::Target;
use cofferdam_protocol::daemon::ENVD_PORT;
use http::{HeaderMap, HeaderName, Method, Uri};

fn request(text: &str) -> Option<(Method, Uri, HeaderMap)> {
    let mut lines = text.lines();
    let (method, uri) = (lines.next()?.parse().ok()?, lines.next()?.parse().ok()?);
    let header = |line: &str| {
        let (name, value) = line.split_once(": ")?;
        Some((name.parse::<HeaderName>().ok()?, value.parse().ok()?))
    };
    Some((method, uri, lines.filter_map(header).collect()))
}

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    let Some((method, uri, mut headers)) = request(&String::from_utf8_lossy(bytes)) else {
        return;
    };
    let Ok(Some(target)) = Target::of(&method, &uri, &headers) else {
        return;
    };
    assert_ne!(target.port, 0);
    let is_transfer = target.port == ENVD_PORT && uri.path() == "/files";
    match &target.sandbox {
        Some(id) => assert!(
            id.chars().all(|each| each.is_ascii_alphanumeric()),
            "{id:?}"
        ),
        None => assert!(is_transfer, "only a signed URL may leave out its sandbox"),
    }
    if let Some(signed) = &target.proof.signed {
        assert!(is_transfer, "a signature opens more than a file");
        assert_eq!(method, if signed.writes { "POST" } else { "GET" });
    }
    if target.has_own_origin {
        // A page from one sandbox can set headers, and must not so be given another's answers.
        headers.insert("e2b-sandbox-id", "other".try_into().unwrap());
        headers.insert("e2b-sandbox-port", 7.into());
        let again = Target::of(&method, &uri, &headers).unwrap().unwrap();
        assert_eq!((again.sandbox, again.port), (target.sandbox, target.port));
    }
}

/// Each way to name a sandbox.
pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "POST\n/process.Process/Start\nE2b-Sandbox-Id: abc1\nX-Access-Token: t",
        "GET\n/a?b\nE2b-Sandbox-Id: abc1\nE2b-Sandbox-Port: 8000\nE2b-Traffic-Access-Token: t",
        "GET\n/files?path=a&signature=v1_a\nHost: 49983-abcdefghij0123456789.a.test:8700",
        "PUT\nhttp://80-ABCDEFGHIJ0123456789.a.test/files?signature=x",
        "POST\n/files?path=%2Fa%3Ab&username=user&signature=v1_a&signature_expiration=17",
        "GET\n/v2/sandboxes\nHost: api.a.test",
    ];
    seeds.map(Vec::from).into()
}
