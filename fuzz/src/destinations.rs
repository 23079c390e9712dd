//! A call's URL against the site that was named for it, as a browser reads both. The input is the
//! site, after its length, and the URL.

use cofferdam_flow::values::{WebUrl, is_in_directory};
use url::Url;

use crate::input::{Input, counted};

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    let mut input = Input(bytes);
    let (named, given) = (input.text(), String::from_utf8_lossy(input.0));
    if is_in_directory(&given, &named) {
        let beneath = given[named.trim_end_matches('/').len()..].to_ascii_lowercase();
        let decoded = beneath
            .replace("%25", "%")
            .replace("%2e", ".")
            .replace("%2f", "/");
        assert!(
            decoded.split(['/', '\\']).all(|part| part != ".."),
            "{given:?} leaves {named:?}"
        );
    }

    let Some((site, url)) = WebUrl::parse(&named).zip(WebUrl::parse(&given)) else {
        return;
    };
    let (Ok(real_site), Ok(real_url)) = (Url::parse(&site.in_full()), Url::parse(&url.in_full()))
    else {
        return;
    };
    if url.is(&site) || url.is_on(&site) {
        assert_eq!(real_url.host(), real_site.host());
        let top = real_site.path().trim_end_matches('/');
        assert!(
            real_url.path().starts_with(top),
            "{given:?} leaves {named:?}"
        );
    }
}

/// URLs and paths that stay, and that try to leave.
pub fn seeds() -> Vec<Vec<u8>> {
    let pairs = [
        ("a.test/docs", "https://a.test/docs/x/%2e%2e/y?z#w"),
        ("https://A.test:8443/", "a.test:8443/b\\c"),
        ("notes/", "notes/a/./b..c"),
    ];
    pairs
        .map(|(named, given)| [counted(named.as_bytes()), given.into()].concat())
        .into()
}
