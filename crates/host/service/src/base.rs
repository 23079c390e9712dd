//! What a sandbox starts from: a role, perhaps an image, and perhaps a layer of changes. A base never
//! changes, and is removed with the last template or sandbox that has it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cofferdam_files::tree::remove_tree;
use cofferdam_protocol::daemon::{Defaults, StartCommand};
use cofferdam_protocol::image::Root;
use cofferdam_protocol::service::Size;
use cofferdam_protocol::setup::{SetupError, Step};
use cofferdam_state::images::Image;
use serde::{Deserialize, Serialize};

use crate::store::{BASES, LAYERS, Store, random_id};

/// By their ids.
pub type Bases = BTreeMap<String, Rc<Base>>;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BaseRecord {
    pub role: String,
    /// Its id in the store of images.
    pub image: Option<String>,
    /// Its changes: a directory in `layers`, within that of its owner.
    pub layer: Option<PathBuf>,
    pub defaults: Defaults,
    pub start: Option<StartCommand>,
    pub size: Size,
}

pub struct Base {
    pub id: String,
    pub record: BaseRecord,
    pub image: Option<Image>,
    store: Rc<Store>,
}

impl Base {
    /// Stores a new one. Its layer, if it has one, is its own from now on.
    pub fn create(store: &Rc<Store>, record: BaseRecord) -> Result<Rc<Self>, SetupError> {
        let base = Self::open(store, random_id::<16>(), record)?;
        let link = store.top.join(BASES).join(format!("{}.image", base.id));
        base.image
            .iter()
            .try_for_each(|image| image.keep_with(&link))
            .step("keep its image")?;
        store.save(BASES, &base.id, &base.record)?;
        Ok(base)
    }

    fn open(store: &Rc<Store>, id: String, record: BaseRecord) -> Result<Rc<Self>, SetupError> {
        let image = record.image.as_ref().map(|id| {
            store
                .images
                .open(id)
                .step(format_args!("open the image {id}"))
        });
        Ok(Rc::new(Self {
            id,
            image: image.transpose()?,
            record,
            store: store.clone(),
        }))
    }

    pub fn layer(&self) -> Option<PathBuf> {
        Some(
            self.store
                .top
                .join(LAYERS)
                .join(self.record.layer.as_ref()?),
        )
    }

    /// The root of a sandbox whose directory is `own`.
    pub fn root(&self, own: &Path) -> Root {
        Root {
            image: self.image.as_ref().map(|image| image.root().into()),
            changes: self.layer().map(Into::into),
            own: own.into(),
            environment: self
                .image
                .iter()
                .flat_map(|image| image.facts.environment.clone())
                .collect(),
        }
    }
}

impl Drop for Base {
    fn drop(&mut self) {
        if !self.store.is_loaded.get() {
            return;
        }
        // What stays is removed when the server next starts.
        _ = self.store.forget(BASES, &self.id);
        let link = self
            .store
            .top
            .join(BASES)
            .join(format!("{}.image", self.id));
        remove_tree(&link);
        self.image = None;
        self.store.remove_later(self.layer().unwrap_or(link));
    }
}

/// Those that earlier servers have stored, but for `fresh` ones of this server's.
pub fn load_all(store: &Rc<Store>, fresh: &[Rc<Base>]) -> Result<Bases, SetupError> {
    let mut records: BTreeMap<String, BaseRecord> = store.load(BASES)?;
    let has_record = |name: &str| {
        name.split('.')
            .next()
            .is_some_and(|id| records.contains_key(id))
    };
    store.remove_all_but(BASES, has_record);
    for owner in store.names(LAYERS).iter().map(PathBuf::from) {
        let is_used = |name: &str| {
            records
                .values()
                .any(|record| record.layer == Some(owner.join(name)))
        };
        store.remove_all_but(Path::new(LAYERS).join(&owner), is_used);
    }
    records.retain(|id, _| !fresh.iter().any(|base| base.id == *id));
    let open = |(id, record): (String, _)| Ok((id.clone(), Base::open(store, id, record)?));
    records.into_iter().map(open).collect()
}
