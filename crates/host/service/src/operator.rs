//! The operator's templates: each role of the policy, and each `--template`.

use std::collections::BTreeMap;
use std::rc::Rc;

use cofferdam_policy::{ImageName, MAIN, Policy};
use cofferdam_protocol::setup::failure;
use cofferdam_supervisor::images::{Fetcher, on_console};
use cofferdam_supervisor::{Executable, Resolved, RunError, users_settings};

use crate::base::{Base, BaseRecord};
use crate::store::Store;
use crate::template::check_name;

/// What E2B's SDKs ask for when they are given no template.
pub const USUAL_NAMES: [&str; 2] = ["base", "code-interpreter-v1"];

/// One of the operator's templates.
pub struct Shared {
    pub base: Rc<Base>,
    pub image: Option<ImageName>,
}

pub struct Offered {
    pub roles: BTreeMap<String, Policy>,
    pub templates: BTreeMap<String, Shared>,
}

/// Pulls each image that is not stored yet. The server itself listens on `port`, and may have a `domain`.
pub fn offer(
    resolved: &Resolved,
    executable: &Executable,
    flags: &[(String, ImageName)],
    (port, domain): (u16, Option<&str>),
    store: &Rc<Store>,
) -> Result<Offered, RunError> {
    let Resolved {
        loaded,
        host_env,
        layers,
    } = resolved;
    let (policy, mut roles) = (&loaded.policy, BTreeMap::new());
    let image_of = |role: &str| {
        policy.roles[role]
            .kind
            .image
            .as_ref()
            .map(|image| image.value.clone())
    };
    let mut wanted = BTreeMap::from_iter(USUAL_NAMES.map(|name| (name, (MAIN, image_of(MAIN)))));
    for name in policy.roles.keys() {
        let mut template = policy.for_template(name)?;
        template.network.servers_port = Some(port);
        template.network.servers_domain = domain
            .and_then(|domain| domain.split(':').next())
            .map(str::to_ascii_lowercase);
        if name != MAIN {
            users_settings::expand(&mut template, host_env, *layers)?;
            wanted.insert(name, (name, image_of(name)));
        }
        roles.insert(name.clone(), template);
    }
    for (name, image) in flags {
        let role = wanted.get(name.as_str()).map_or(MAIN, |(role, _)| role);
        wanted.insert(name, (role, Some(image.clone())));
    }

    let fetcher = Fetcher {
        host_env,
        layers: *layers,
        executable,
        show: on_console(),
    };
    let mut templates = BTreeMap::<String, Shared>::new();
    for (name, (role, image)) in wanted {
        check_name(name)
            .map_err(|why| failure(format_args!("offer the template {name:?}"), why))?;
        // Templates that are alike share their prepared sandboxes.
        let alike = templates
            .values()
            .find(|other| other.base.record.role == role && other.image == image);
        let base = match alike {
            Some(other) => other.base.clone(),
            None => {
                let stored = image
                    .as_ref()
                    .map(|name| fetcher.find_or_pull(name, policy))
                    .transpose()?;
                let image = stored.as_ref().map(|image| image.id.clone());
                Base::create(
                    store,
                    BaseRecord {
                        role: role.into(),
                        image,
                        ..BaseRecord::default()
                    },
                )?
            }
        };
        templates.insert(name.into(), Shared { base, image });
    }
    Ok(Offered { roles, templates })
}
