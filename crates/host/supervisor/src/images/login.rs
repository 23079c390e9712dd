//! What a pull that the user asked for may reach, and the password that it may use.

use cofferdam_policy::net::{NetRule, Origin};
use cofferdam_policy::{
    ImageName, Injection, JsonSource, MAIN, Policy, Secret, SecretSource, Source, ValueError,
};
use cofferdam_state::HostEnv;

use crate::secrets::is_present;

pub const REFUSED: &str =
    "the registry refuses it; check its name, and whether it needs `docker login`";
const DOCKER_CONFIG: &str = "${DOCKER_CONFIG:-~/.docker}/config.json";

fn source() -> Source {
    Source::built_in("the image's name")
}

fn reading(origin: impl std::fmt::Display) -> Result<NetRule, ValueError> {
    format!("GET {origin}/**").parse()
}

/// A registry sends its clients on to other hosts, for tokens and for layers. One that is not public
/// needs a rule in the `user`'s own policy.
pub fn policy_for(name: &ImageName, user: &Policy) -> Policy {
    let mut policy = Policy {
        network: user.network.clone(),
        ..Policy::default()
    };
    let origins = name.origins();
    policy.network.named_registry = origins.first().map(|origin| origin.host.clone());
    let rules = origins.iter().map(reading).chain([reading("https://*")]);
    let rules = rules.flatten().map(|rule| source().gives(rule));
    let users = user
        .roles
        .get(MAIN)
        .into_iter()
        .flat_map(|main| main.grants.net.clone());
    policy.main().grants.net.extend(rules.chain(users));
    policy
}

/// The puller names the `realm`, and is not trusted to choose where a password goes.
fn gives_tokens_for(realm: &Origin, name: &ImageName, policy: &Policy) -> bool {
    let host = realm.host.to_string();
    let is_own_or_parent = |own: &Origin| {
        let parent = own.host.to_string();
        own.host.is_same(&realm.host)
            || parent.split_once('.').is_some_and(|(_, rest)| rest == host)
    };
    let mut named = policy.roles[MAIN]
        .ways_out()
        .filter(|rule| !rule.is_any_host());
    name.origins().iter().any(is_own_or_parent)
        || (name.is_on_docker_hub() && host == "auth.docker.io")
        || named.any(|rule| rule.covers_origin(realm))
}

/// `policy`, with Docker's stored password for the registry going to `realm`, which gives out its
/// tokens, or else to the registry itself.
pub fn with_password(
    policy: &Policy,
    name: &ImageName,
    realm: Option<&str>,
    host_env: &HostEnv,
) -> Result<Policy, ValueError> {
    let (mut policy, mut origins) = (policy.clone(), name.origins());
    let (mut has_new_rule, mut stranger) = (false, None);
    if let Some(realm) = realm {
        let (origin, _) = Origin::split_url(realm)?;
        let is_known = policy
            .main()
            .ways_out()
            .any(|rule| rule.covers_origin(&origin));
        if !is_known && origins.iter().any(|own| own.host.is_same(&origin.host)) {
            policy
                .main()
                .grants
                .net
                .push(source().gives(reading(&origin)?));
            has_new_rule = true;
        }
        stranger = (!gives_tokens_for(&origin, name, &policy)).then(|| origin.authority());
        origins = vec![origin];
    }
    origins.retain(|origin| !policy.network.is_exposed(origin));
    let keys = match name.is_on_docker_hub() {
        true => vec!["https://index.docker.io/v1/".into()],
        false => vec![name.registry(), format!("https://{}", name.registry())],
    };
    for key in keys {
        let from = SecretSource::Json(JsonSource {
            file: DOCKER_CONFIG.parse()?,
            pointer: format!("/auths/{}/auth", key.replace('/', "~1")),
            expires: None,
        });
        let injection = Injection::Header {
            name: "authorization".into(),
            template: "Basic {}".into(),
        };
        let secret = Secret::new(from, origins.clone(), injection);
        if is_present(&secret, host_env) {
            if let Some(host) = stranger {
                return Err(format!(
                    "the registry wants its password sent to {host}\n  to allow it: --net {host}"
                )
                .into());
            }
            policy
                .secrets
                .insert("registry".into(), source().gives(secret));
            policy
                .main()
                .grants
                .secrets
                .push(source().gives("registry".into()));
            return Ok(policy);
        }
    }
    has_new_rule.then_some(policy).ok_or(REFUSED.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_goes_only_to_a_host_of_its_registrys_or_one_that_the_user_names() {
        let user = Policy::parse("test", b"version = 1\nroles.main.net = ['sso.test']").unwrap();
        for (image, realm, expected) in [
            ("python", "https://auth.docker.io", true),
            ("hub.acme.test/tool", "https://hub.acme.test", true),
            ("hub.acme.test/tool", "https://acme.test", true),
            ("hub.acme.test/tool", "https://sso.test", true),
            ("hub.acme.test/tool", "https://other.acme.test", false),
            ("hub.acme.test/tool", "https://auth.docker.io", false),
            ("python", "https://evil.test", false),
        ] {
            let (name, realm) = (image.parse().unwrap(), Origin::split_url(realm).unwrap().0);
            let is_allowed = gives_tokens_for(&realm, &name, &policy_for(&name, &user));
            assert_eq!(is_allowed, expected, "{image} at {realm}");
        }
    }
}
