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

/// `policy`, with Docker's stored password for the registry going to `realm`, which gives out its
/// tokens, or else to the registry itself.
pub fn with_password(
    policy: &Policy,
    name: &ImageName,
    realm: Option<&str>,
    host_env: &HostEnv,
) -> Result<Policy, ValueError> {
    let (mut policy, mut origins) = (policy.clone(), name.origins());
    let mut has_new_rule = false;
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
