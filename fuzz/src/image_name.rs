//! The name of an image, which a client of the server can choose.

use cofferdam_policy::ImageName;
use url::Url;

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    let Ok(name) = String::from_utf8_lossy(bytes).parse::<ImageName>() else {
        return;
    };
    let again = name.to_string().parse();
    assert_eq!(again.as_ref(), Ok(&name), "its spelling is another image's");
    for origin in name.origins() {
        let path = format!("/v2/{}/manifests/{}", name.repository(), name.version());
        let Ok(url) = Url::parse(&format!("{origin}{path}")) else {
            continue;
        };
        assert_eq!(
            (url.path(), url.query(), url.username()),
            (&*path, None, ""),
            "it asks for something else"
        );
        let is_local = match url.host().unwrap() {
            url::Host::Domain(name) => name.rsplit('.').next() == Some("localhost"),
            url::Host::Ipv4(address) => address.is_loopback(),
            url::Host::Ipv6(address) => address.to_canonical().is_loopback(),
        };
        assert!(origin.secure || is_local, "it is pulled without TLS");
    }
}

/// Names with each optional part.
pub fn seeds() -> Vec<Vec<u8>> {
    let pinned = format!("a.test:8443/a/b:1@sha256:{}", "0f".repeat(32));
    let too_long_with_a_tag = "a/".repeat(254) + "a";
    let seeds = [
        "python",
        "me/tool:V1.2-x_y",
        "docker.io/library/a.b/c",
        "index.docker.io/localhost/a",
        "INDEX.docker.io./a",
        "docker./a/b",
        "localhost:5000/a:1",
        "[::1]:5000/a",
        "127.0.0.1/a",
        &pinned,
        &too_long_with_a_tag,
    ];
    seeds.map(Vec::from).into()
}
