//! One template or snapshot, which are alike: a name, and builds that tags point to.

use std::collections::BTreeMap;
use std::rc::Rc;

use cofferdam_protocol::service::{
    Answered, BuildInfo, BuildStatus, DEFAULT_TAG, Fault, Reply, ServiceError, Size, TemplateInfo,
};
use cofferdam_protocol::setup::{SetupError, failure};
use cofferdam_state::runs::now;
use serde::{Deserialize, Serialize};

use crate::base::{Base, Bases};
use crate::store::{Store, TEMPLATES, random_hex};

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

impl Template {
    pub fn new(owner: &str, id: &str, name: Option<&str>) -> Self {
        Self {
            owner: owner.into(),
            info: TemplateInfo {
                id: id.into(),
                name: name.map(Into::into),
                created: now(),
                ..TemplateInfo::default()
            },
            base_ids: BTreeMap::new(),
            bases: Bases::new(),
            sizes: BTreeMap::new(),
            logs: BTreeMap::new(),
        }
    }

    /// Makes one that was stored fit for use: finds its bases, and fails the builds that were under way.
    pub fn reopen(&mut self, bases: &Bases) -> Result<(), SetupError> {
        for (build, base) in &self.base_ids {
            let lost = || {
                failure(
                    format_args!("open the template {}", self.info.id),
                    "the files of a build are missing",
                )
            };
            self.bases
                .insert(build.clone(), bases.get(base).ok_or_else(lost)?.clone());
        }
        for build in self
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
        Ok(())
    }

    /// The ready build that has this tag or id.
    pub fn find(&self, tag: Option<&str>) -> Result<&BuildInfo, ServiceError> {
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
    pub fn move_tags(&mut self, tags: &[String], to: Option<&str>) {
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

pub fn check_name(name: &str) -> Result<(), ServiceError> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    match (1..=128).contains(&name.len()) && !name.starts_with('.') && name.bytes().all(is_plain) {
        true => Ok(()),
        false => Err(Fault::Invalid.because(format!(
            "Invalid name or tag {name:?}: it has up to 128 letters, digits and `_-.`"
        ))),
    }
}
