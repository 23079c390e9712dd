//! All of a server's templates: the operator's, which every key may use, and each key's own.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use cofferdam_policy::ImageName;
use cofferdam_protocol::service::{
    BuildInfo, BuildStatus, DEFAULT_TAG, Fault, ServiceError, TemplateInfo, split_tag,
};
use cofferdam_protocol::setup::SetupError;
use cofferdam_state::runs::now;

use crate::Server;
use crate::base::{Base, Bases};
use crate::keys::Key;
use crate::operator::Shared;
use crate::store::{Store, TEMPLATES, UPLOADS, random_id};
use crate::template::{Template, check_name, checked_tags};

/// A template's id, and its name if it has one.
type IdAndName = (String, Option<String>);

pub type Own = Rc<RefCell<Template>>;

pub struct Templates {
    shared: RefCell<BTreeMap<String, Shared>>,
    own: RefCell<BTreeMap<String, Own>>,
    began: u64,
}

fn not_found(name: &str) -> ServiceError {
    Fault::NoTemplate.because(format!("template '{name}' not found"))
}

impl Templates {
    pub fn new(shared: BTreeMap<String, Shared>) -> Self {
        Self {
            shared: RefCell::new(shared),
            own: RefCell::default(),
            began: now(),
        }
    }

    pub fn load(&self, store: &Store, bases: &Bases) -> Result<(), SetupError> {
        for (id, mut template) in store.load::<Template>(TEMPLATES)? {
            template.reopen(bases)?;
            self.own
                .borrow_mut()
                .insert(id, Rc::new(RefCell::new(template)));
        }
        Ok(())
    }

    pub fn shared_names(&self) -> Vec<String> {
        self.shared.borrow().keys().cloned().collect()
    }

    /// Each once.
    pub fn shared_bases(&self) -> Vec<Rc<Base>> {
        let shared = self.shared.borrow();
        let by_id = shared
            .values()
            .map(|each| (&each.base.id, each.base.clone()));
        BTreeMap::from_iter(by_id).into_values().collect()
    }

    pub fn shared_with_image(&self, name: &ImageName) -> Option<Rc<Base>> {
        let shared = self.shared.borrow();
        shared
            .values()
            .find(|each| each.image.as_ref() == Some(name))
            .map(|each| each.base.clone())
    }

    /// Lets go of the operator's images, but for those that paused sandboxes still have.
    pub fn forget_shared(&self) {
        self.shared.take();
    }

    /// The template of `key` that has this id or name, whatever tag follows that.
    pub fn own(&self, key: &Key, name: &str) -> Result<Own, ServiceError> {
        let name = split_tag(name).0;
        let is_it = |each: &&Own| {
            let Template { owner, info, .. } = &*each.borrow();
            *owner == key.name && info.is_called(name)
        };
        match self.own.borrow().values().find(is_it) {
            Some(template) => Ok(template.clone()),
            None if self.shared.borrow().contains_key(name) => {
                Err(Fault::Forbidden.because(format!("the template '{name}' is the operator's")))
            }
            None => Err(not_found(name)),
        }
    }

    /// The same, or else a new one.
    pub fn own_or_new(&self, key: &Key, name: Option<&str>) -> Result<Own, ServiceError> {
        name.into_iter().try_for_each(check_name)?;
        match name.map(|name| self.own(key, name)) {
            Some(Err(ServiceError {
                fault: Fault::NoTemplate,
                ..
            }))
            | None => {}
            Some(found) => return found,
        }
        Ok(self.add(&key.name, random_id::<20>(), name))
    }

    /// The one with this id, which is added if there is none. It may be another tenant's.
    pub fn add(&self, owner: &str, id: String, name: Option<&str>) -> Own {
        let template = Template::new(owner, &id, name);
        let mut own = self.own.borrow_mut();
        own.entry(id)
            .or_insert(Rc::new(RefCell::new(template)))
            .clone()
    }

    pub fn remove(&self, store: &Store, id: &str) -> Result<(), SetupError> {
        store.forget(TEMPLATES, id)?;
        self.own.borrow_mut().remove(id);
        store.remove_later(store.top.join(UPLOADS).join(id));
        Ok(())
    }

    /// Those that `owner` may start from.
    pub fn bases_of(&self, owner: &str) -> Vec<Rc<Base>> {
        let mut bases = self.shared_bases();
        for template in self.own.borrow().values().map(|each| each.borrow()) {
            if template.owner == owner {
                bases.extend(template.bases.values().cloned());
            }
        }
        bases
    }

    pub fn ids_of(&self, owner: &str) -> Vec<String> {
        let own = self.own.borrow();
        own.iter()
            .filter(|(_, each)| each.borrow().owner == owner)
            .map(|(id, _)| id.clone())
            .collect()
    }

    pub fn has(&self, template: &Own) -> bool {
        // A copy from another node can bring back the id of one that was removed.
        let own = self.own.borrow();
        own.get(&template.borrow().info.id)
            .is_some_and(|kept| Rc::ptr_eq(kept, template))
    }

    /// How many builds `owner` has, counting one for a template with none.
    pub fn count(&self, owner: &str) -> usize {
        let count = |template: &Own| {
            let template = template.borrow();
            let builds =
                template.info.builds.iter().filter(|build| {
                    matches!(build.status, BuildStatus::Ready | BuildStatus::Building)
                });
            if template.owner == owner {
                builds.count().max(1)
            } else {
                0
            }
        };
        self.own.borrow().values().map(count).sum()
    }
}

impl Server {
    fn describe_shared(&self, name: &str, shared: &Shared) -> TemplateInfo {
        let (created, (processors, memory)) = (
            self.templates.began,
            self.filled_in(&shared.base, Default::default()),
        );
        let id = "00000000-0000-4000-8000-000000000000".into();
        let build = BuildInfo {
            id,
            status: BuildStatus::Ready,
            created,
            tags: vec![DEFAULT_TAG.into()],
            processors,
            memory,
        };
        TemplateInfo {
            id: name.into(),
            name: Some(name.into()),
            is_shared: true,
            created,
            builds: vec![build],
            ..TemplateInfo::default()
        }
    }

    pub fn all_templates(&self, key: &Key) -> Vec<TemplateInfo> {
        let (shared, own) = (self.templates.shared.borrow(), self.templates.own.borrow());
        let own = own
            .values()
            .map(|each| each.borrow())
            .filter(|each| each.owner == key.name);
        let shared = shared
            .iter()
            .map(|(name, shared)| self.describe_shared(name, shared));
        shared.chain(own.map(|each| each.info.clone())).collect()
    }

    pub fn describe_template(&self, key: &Key, name: &str) -> Result<TemplateInfo, ServiceError> {
        let (bare, tag) = split_tag(name);
        let info = match (
            self.templates.own(key, name),
            self.templates.shared.borrow().get(bare),
        ) {
            (Err(_), Some(shared)) => self.describe_shared(bare, shared),
            (own, _) => own?.borrow().info.clone(),
        };
        let has_tag = |tag: &str| {
            info.builds
                .iter()
                .any(|build| build.id == tag || build.tags.iter().any(|own| own == tag))
        };
        tag.is_none_or(has_tag)
            .then_some(info)
            .ok_or_else(|| not_found(name))
    }

    /// The id and the name of the template that `name` stands for, and the base of that build.
    pub fn use_template(
        &self,
        key: &Key,
        name: &str,
    ) -> Result<(IdAndName, Rc<Base>), ServiceError> {
        let (bare, tag) = split_tag(name);
        let own = self.templates.own(key, name);
        if own.is_err()
            && let Some(shared) = self.templates.shared.borrow().get(bare)
        {
            let found = ((bare.into(), Some(bare.into())), shared.base.clone());
            return matches!(tag, None | Some(DEFAULT_TAG))
                .then_some(found)
                .ok_or_else(|| not_found(name));
        }
        let own = own?;
        let mut template = own.borrow_mut();
        let base = template
            .bases
            .get(&template.find(tag)?.id)
            .ok_or_else(|| not_found(name))?
            .clone();
        (template.info.uses, template.info.last_used) = (template.info.uses + 1, Some(now()));
        Ok(((template.info.id.clone(), template.info.name.clone()), base))
    }

    /// Gives `tags` to the build that `name` stands for, and returns its id.
    pub fn tag(&self, key: &Key, name: &str, tags: Vec<String>) -> Result<String, ServiceError> {
        let (own, tags) = (self.templates.own(key, name)?, checked_tags(tags)?);
        let mut template = own.borrow_mut();
        let build = template.find(split_tag(name).1)?.clone();
        checked_tags([&*build.tags, &tags].concat())?;
        template.move_tags(&tags, Some(&build.id));
        self.save_change(&mut template)?;
        Ok(build.id)
    }

    pub fn untag(&self, key: &Key, name: &str, tags: &[String]) -> Result<(), ServiceError> {
        let own = self.templates.own(key, name)?;
        checked_tags(tags.into())?;
        let mut template = own.borrow_mut();
        template.move_tags(tags, None);
        Ok(self.save_change(&mut template)?)
    }
}
