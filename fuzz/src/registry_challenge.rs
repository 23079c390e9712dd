//! A registry's `WWW-Authenticate` header.

use cofferdam_image::challenge::token_url;

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Some(url) = token_url(&text, "a/b") {
        assert!(["http", "https"].contains(&url.scheme()));
        let last = url.query_pairs().last().unwrap();
        assert_eq!(last, ("scope".into(), "repository:a/b:pull".into()));
    }

    // Whatever is in quotation marks is a value, and cannot bring a realm of its own.
    let value = text.replace('"', "");
    let header = format!(r#"Bearer realm="https://a.test/token", service="{value}""#);
    let url = token_url(&header, "a/b").unwrap();
    assert_eq!((url.host_str(), url.path()), (Some("a.test"), "/token"));
    let pairs = Vec::from_iter(url.query_pairs());
    assert_eq!((pairs.len(), &*pairs[0].1), (2, value.trim()));
}

/// Challenges as registries spell them.
pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        r#"Bearer realm="https://b.test/token",service="b.test",scope="repository:x:pull,push""#,
        "bearer service=b, REALM=http://127.0.0.1:1/t?a=b",
        r#"Basic realm="Registry""#,
    ];
    seeds.map(Vec::from).into()
}
