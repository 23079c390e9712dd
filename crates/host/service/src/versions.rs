//! Which version of a template each node has. The latest change wins, and a removal is a change.

use std::cell::RefCell;
use std::collections::BTreeMap;

use cofferdam_protocol::service::{Fault, ServiceError, TemplateInfo, split_tag};
use cofferdam_protocol::setup::SetupError;
use cofferdam_state::runs::now;
use serde::{Deserialize, Serialize};

use crate::Server;
use crate::keys::Key;
use crate::store::{REMOVED, Store, random_id};
use crate::template::Template;

/// Beyond this, a tenant's oldest are forgotten.
const MAX_REMOVALS: usize = 1000;

/// A template that was removed. It is stored as it is.
#[derive(Serialize, Deserialize)]
struct Removal {
    owner: String,
    info: TemplateInfo,
}

/// By the names of their records.
#[derive(Default)]
pub struct Removals(RefCell<BTreeMap<String, Removal>>);

impl Removals {
    pub fn load(&self, store: &Store) -> Result<(), SetupError> {
        self.0.replace(store.load(REMOVED)?);
        Ok(())
    }

    fn of(&self, owner: &str) -> Vec<TemplateInfo> {
        let all = self.0.borrow();
        let own = all.values().filter(|each| each.owner == owner);
        own.map(|each| each.info.clone()).collect()
    }

    /// `info` says what was removed, and when.
    pub fn add(&self, store: &Store, owner: &str, info: &TemplateInfo) -> Result<(), SetupError> {
        let removal = Removal {
            owner: owner.into(),
            info: TemplateInfo {
                id: info.id.clone(),
                name: info.name.clone(),
                changed: info.changed,
                changed_on: info.changed_on.clone(),
                is_removed: true,
                ..TemplateInfo::default()
            },
        };
        let (mut all, record) = (self.0.borrow_mut(), random_id::<16>());
        store.save(REMOVED, &record, &removal)?;
        all.insert(record, removal);
        let own = all.iter().filter(|(_, each)| each.owner == owner);
        if own.clone().count() > MAX_REMOVALS
            && let Some((oldest, _)) = own.min_by_key(|(_, each)| each.info.changed)
        {
            let oldest = oldest.clone();
            store.forget(REMOVED, &oldest)?;
            all.remove(&oldest);
        }
        Ok(())
    }
}

impl Server {
    /// All that `key` can use or has removed, or only what has this name or id.
    pub fn versions(&self, key: &Key, name: Option<&str>) -> Vec<TemplateInfo> {
        let mut all = self.all_templates(key);
        all.extend(self.removals.of(&key.name));
        all.retain(|info| name.is_none_or(|name| info.is_called(split_tag(name).0)));
        all
    }

    /// Makes `info` later than any version that is known here, even if another node's clock is ahead.
    pub fn mark_changed(&self, owner: &str, info: &mut TemplateInfo) {
        let removals = self.removals.of(owner);
        let known = removals.iter().filter(|each| each.is_version_of(info));
        let latest = known.map(|each| each.changed).fold(info.changed, u64::max);
        info.changed = now().max(latest.saturating_add(1));
        info.changed_on = self.store.node.clone();
    }

    pub fn save_change(&self, template: &mut Template) -> Result<(), SetupError> {
        self.mark_changed(&template.owner, &mut template.info);
        template.save(&self.store)
    }

    /// In a cluster, a template is copied and a snapshot is not, so one name cannot be both.
    pub fn require_kind(
        &self,
        key: &Key,
        name: &str,
        is_snapshot: bool,
    ) -> Result<(), ServiceError> {
        let own = self
            .templates
            .own(key, name)
            .ok()
            .filter(|_| self.node.is_some());
        match own.is_some_and(|own| own.borrow().info.snapshot_of.is_some() != is_snapshot) {
            true => Err(Fault::Conflict.because(format!(
                "in a cluster, a snapshot and a template cannot share the name '{name}'"
            ))),
            false => Ok(()),
        }
    }

    /// Sandboxes that were made from it go on.
    pub fn remove_template(&self, key: &Key, name: &str) -> Result<(), ServiceError> {
        let mut info = self.templates.own(key, name)?.borrow().info.clone();
        if self.node.is_some() {
            self.mark_changed(&key.name, &mut info);
            self.removals.add(&self.store, &key.name, &info)?;
        }
        Ok(self.templates.remove(&self.store, &info.id)?)
    }
}
