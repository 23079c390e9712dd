//! Templates and snapshots, which are alike: a name, and builds that tags point to.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use cofferdam_policy::ImageName;
use cofferdam_protocol::service::{
    Answered, BuildInfo, BuildStatus, DEFAULT_TAG, Fault, Reply, ServiceError, Size, TemplateInfo,
    split_tag,
};
use cofferdam_protocol::setup::{SetupError, failure};
use cofferdam_state::runs::now;
use serde::{Deserialize, Serialize};

use crate::Server;
use crate::base::{Base, Bases};
use crate::keys::Key;
use crate::operator::Shared;
use crate::store::{Store, TEMPLATES, UPLOADS, random_hex, random_id};

/// A template's id, and its name if it has one.
type IdAndName = (String, Option<String>);

const MAX_TAGS: usize = 64;
/// Older builds that have failed, or never began, are forgotten.
const MAX_UNFINISHED: usize = 4;
/// A client's library asks again until it has had the whole log.
const MAX_LINES_PER_ANSWER: usize = 500;

/// One of a key's own. It is stored as it is.
#[derive(Serialize, Deserialize)]
pub struct Template {
    pub owner: String,
    pub info: TemplateInfo,
    /// By the id of each build that is ready, the id of its base.
    base_ids: BTreeMap<String, String>,
    #[serde(skip)]
    pub bases: Bases,
    /// What each build that waits has asked for.
    #[serde(skip)]
    pub sizes: BTreeMap<String, Size>,
    /// By the id of the build. Each line has its time.
    #[serde(skip)]
    pub logs: BTreeMap<String, Vec<(u64, String)>>,
}

pub type Own = Rc<RefCell<Template>>;

pub struct Templates {
    shared: RefCell<BTreeMap<String, Shared>>,
    own: RefCell<BTreeMap<String, Own>>,
    began: u64,
}

pub fn check_name(name: &str) -> Result<(), ServiceError> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    match (1..=128).contains(&name.len()) && !name.starts_with('.') && name.bytes().all(is_plain) {
        true => Ok(()),
        false => Err(Fault::Invalid.because(format!(
            "Invalid name or tag {name:?}: it has up to 128 letters, digits and `_-.`"
        ))),
    }
}

fn not_found(name: &str) -> ServiceError {
    Fault::NoTemplate.because(format!("template '{name}' not found"))
}

impl Template {
    /// The ready build that has this tag or id.
    fn find(&self, tag: Option<&str>) -> Result<&BuildInfo, ServiceError> {
        let tag = tag.unwrap_or(DEFAULT_TAG);
        let name = self.info.name.as_ref().unwrap_or(&self.info.id);
        let has_failed = |build: &BuildInfo| matches!(build.status, BuildStatus::Failed { .. });
        let cause = match self.info.builds.last().is_some_and(has_failed) {
            true => "; its last build has failed",
            false => "",
        };
        let missing = || {
            Fault::NoTemplate.because(format!("tag '{tag}' of template '{name}' not found{cause}"))
        };
        self.info.find_build(tag).ok_or_else(missing)
    }

    pub fn build(&mut self, id: &str) -> Result<&mut BuildInfo, ServiceError> {
        let build = self.info.builds.iter_mut().find(|build| build.id == id);
        build.ok_or_else(|| Fault::NotFound.because(format!("build '{id}' not found")))
    }

    /// Adds a build that waits, and returns its id, which is a UUID.
    pub fn add_build(&mut self, tags: Vec<String>, (processors, memory): (u32, u64)) -> String {
        let digits = random_hex::<16>();
        let id = format!(
            "{}-{}-4{}-8{}-{}",
            &digits[..8],
            &digits[8..12],
            &digits[13..16],
            &digits[17..20],
            &digits[20..]
        );
        let builds = &mut self.info.builds;
        builds.push(BuildInfo {
            id: id.clone(),
            status: BuildStatus::Waiting,
            created: now(),
            tags,
            processors,
            memory,
        });
        let is_unfinished = |build: &BuildInfo| {
            matches!(
                build.status,
                BuildStatus::Waiting | BuildStatus::Failed { .. }
            )
        };
        if builds.iter().filter(|build| is_unfinished(build)).count() > MAX_UNFINISHED {
            builds.extract_if(.., |build| is_unfinished(build)).next();
        }
        let is_kept = |id: &String| builds.iter().any(|build| build.id == *id);
        self.logs.retain(|id, _| is_kept(id));
        self.sizes.retain(|id, _| is_kept(id));
        id
    }

    pub fn begin_build(&mut self, id: &str) -> Result<Size, ServiceError> {
        let size = self.sizes.remove(id);
        let build = self.build(id)?;
        let size = size.ok_or_else(|| {
            Fault::Conflict
                .because("the build has begun already, or is from before the server's start")
        })?;
        build.status = BuildStatus::Building;
        Ok(size)
    }

    pub fn finish_build(&mut self, id: &str, base: Rc<Base>) -> Result<(), ServiceError> {
        let build = self.build(id)?;
        build.status = BuildStatus::Ready;
        let tags = build.tags.clone();
        self.base_ids.insert(id.into(), base.id.clone());
        self.bases.insert(id.into(), base);
        self.move_tags(&tags, Some(id));
        Ok(())
    }

    /// Gives `tags` to the build `to`, or to none. A build that is left with no tag is dropped.
    fn move_tags(&mut self, tags: &[String], to: Option<&str>) {
        for build in self
            .info
            .builds
            .iter_mut()
            .filter(|build| build.status == BuildStatus::Ready)
        {
            build.tags.retain(|tag| !tags.contains(tag));
            if to == Some(&build.id) {
                build.tags.extend_from_slice(tags);
            }
        }
        self.info.builds.retain(|build| !build.tags.is_empty());
    }

    /// Takes another node's version, whose builds have these `bases`. Builds that go on here stay.
    pub fn replace(&mut self, mut info: TemplateInfo, bases: Bases) {
        let builds = std::mem::take(&mut self.info.builds).into_iter();
        info.builds
            .extend(builds.filter(|build| build.status != BuildStatus::Ready));
        (info.uses, info.last_used) = (self.info.uses, self.info.last_used);
        self.info = info;
        for (build, base) in bases {
            self.base_ids.insert(build.clone(), base.id.clone());
            self.bases.insert(build, base);
        }
    }

    /// Stores it, and only then lets go of the bases that it no longer has.
    pub fn save(&mut self, store: &Store) -> Result<(), SetupError> {
        let builds = &self.info.builds;
        self.base_ids
            .retain(|id, _| builds.iter().any(|build| build.id == *id));
        store.save(TEMPLATES, &self.info.id, self)?;
        self.bases.retain(|id, _| self.base_ids.contains_key(id));
        Ok(())
    }

    pub fn status(&self, id: &str, from: usize) -> Answered {
        let build = self.info.builds.iter().find(|build| build.id == id);
        let build =
            build.ok_or_else(|| Fault::NotFound.because(format!("build '{id}' not found")))?;
        let lines = self
            .logs
            .get(id)
            .into_iter()
            .flatten()
            .skip(from)
            .take(MAX_LINES_PER_ANSWER);
        Ok(Reply::BuildStatus(build.clone(), lines.cloned().collect()))
    }
}

/// `tags` with none twice, or the default if there is none.
pub fn checked_tags(mut tags: Vec<String>) -> Result<Vec<String>, ServiceError> {
    tags.extend(tags.is_empty().then(|| DEFAULT_TAG.into()));
    tags.sort();
    tags.dedup();
    tags.iter().try_for_each(|tag| check_name(tag))?;
    match tags.len() {
        ..=MAX_TAGS => Ok(tags),
        _ => Err(Fault::Invalid.because(format!("a build has a limit of {MAX_TAGS} tags"))),
    }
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
            for (build, base) in &template.base_ids {
                let lost = || {
                    failure(
                        format_args!("open the template {id}"),
                        "the files of a build are missing",
                    )
                };
                template
                    .bases
                    .insert(build.clone(), bases.get(base).ok_or_else(lost)?.clone());
            }
            for build in template
                .info
                .builds
                .iter_mut()
                .filter(|build| build.status == BuildStatus::Building)
            {
                build.status = BuildStatus::Failed {
                    step: "finalize".into(),
                    why: "the server stopped during the build".into(),
                };
            }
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
        let template = Template {
            owner: owner.into(),
            info: TemplateInfo {
                id: id.clone(),
                name: name.map(Into::into),
                created: now(),
                ..TemplateInfo::default()
            },
            base_ids: BTreeMap::new(),
            bases: Bases::new(),
            sizes: BTreeMap::new(),
            logs: BTreeMap::new(),
        };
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
