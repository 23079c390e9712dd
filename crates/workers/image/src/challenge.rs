//! A registry's `WWW-Authenticate` header.

use url::Url;

/// Where to get a token for pulling `repository`. Nothing, if the registry gives no tokens.
pub fn token_url(header: &str, repository: &str) -> Option<Url> {
    let (scheme, mut rest) = header.trim().split_once(' ')?;
    let (mut realm, mut service) = (None, None);
    while let Some((name, after)) = rest.split_once('=') {
        let (value, after) = match after.trim_start().strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => after.split_once(',').unwrap_or((after, "")),
        };
        match name.trim_matches([',', ' ']).to_ascii_lowercase().as_str() {
            "realm" => realm = Some(value.trim()),
            "service" => service = Some(value.trim()),
            _ => {}
        }
        rest = after;
    }
    let mut url = Url::parse(realm.filter(|_| scheme.eq_ignore_ascii_case("bearer"))?).ok()?;
    if !["http", "https"].contains(&url.scheme()) {
        return None;
    }
    // Whatever the registry asks for, the token is good for no more than this.
    let scope = format!("repository:{repository}:pull");
    let pairs = service.map(|service| ("service", service)).into_iter();
    url.query_pairs_mut()
        .extend_pairs(pairs.chain([("scope", &*scope)]));
    Some(url)
}
