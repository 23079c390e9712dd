//! Copying a tenant's template from node to node.
//!
//! Both ends need the tenant's key. What arrives is as untrusted as a build of that tenant's, has the
//! same limits, and is used for nobody else.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cofferdam_files::private_directory;
use cofferdam_ipc::Fd;
use cofferdam_policy::MAIN;
use cofferdam_policy::units::show_size;
use cofferdam_protocol::cluster::{BaseManifest, Manifest, WantedTree};
use cofferdam_protocol::copier::CopierTask;
use cofferdam_protocol::image::{self, ImageFacts};
use cofferdam_protocol::service::{BuildStatus, Fault, MAX_JSON_BYTES, ServiceError, TemplateInfo};
use cofferdam_protocol::setup::{SetupError, Step, failure};
use cofferdam_protocol::worker::Answer;
use cofferdam_state::images::Image;
use serde_json::json;
use tokio::task::spawn_local;

use crate::base::{Base, BaseRecord, Bases};
use crate::keys::Key;
use crate::snapshots::MAX_VARIABLES_BYTES;
use crate::store::random_id;
use crate::template::{check_name, checked_tags};
use crate::{Server, copier};

const STEP: &str = "copy the template";

/// By its path, the digest of each tree that has been asked for. Those trees never change.
#[derive(Default)]
pub struct Digests(RefCell<HashMap<PathBuf, String>>);

impl Digests {
    async fn of(&self, tree: PathBuf) -> Result<String, SetupError> {
        if let Some(known) = self.0.borrow().get(&tree) {
            return Ok(known.clone());
        }
        let packed = copier::run(STEP, &tree, CopierTask::Pack(None), u64::MAX).await?;
        let digest = packed
            .digest
            .ok_or_else(|| failure(STEP, "the copier gave no digest"))?;
        let mut known = self.0.borrow_mut();
        known.retain(|tree, _| tree.exists());
        known.insert(tree, digest.clone());
        Ok(digest)
    }

    fn is(&self, tree: &Path, digest: &str) -> bool {
        self.0
            .borrow()
            .get(tree)
            .is_some_and(|known| known == digest)
    }
}

/// The node that has the template.
impl Server {
    pub async fn manifest(&self, key: &Key, name: &str) -> Result<Manifest, ServiceError> {
        let _turn = key.sending.lock().await;
        let own = self.templates.own(key, name)?;
        let (mut info, held) = (own.borrow().info.clone(), own.borrow().bases.clone());
        info.builds
            .retain(|build| build.status == BuildStatus::Ready);
        let mut manifest = Manifest {
            info,
            ..Manifest::default()
        };
        for (build, base) in held {
            let BaseRecord {
                role,
                defaults,
                start,
                size,
                ..
            } = base.record.clone();
            let mut described = BaseManifest {
                role,
                image: None,
                layer: None,
                defaults,
                start,
                size,
            };
            if let Some(image) = &base.image {
                described.image = Some((self.digests.of(image.root()).await?, image.facts.clone()));
            }
            if let Some(layer) = base.layer() {
                described.layer = Some(self.digests.of(layer).await?);
            }
            manifest.bases.insert(build, described);
        }
        Ok(manifest)
    }

    /// A stream of the tree that has this digest in the template's manifest.
    pub fn send_tree(
        &self,
        key: &'static Key,
        name: &str,
        digest: &str,
    ) -> Result<Fd, ServiceError> {
        let bases = self.templates.own(key, name)?.borrow().bases.clone();
        let found = bases.into_values().find_map(|base| {
            let mut trees = base
                .image
                .as_ref()
                .map(Image::root)
                .into_iter()
                .chain(base.layer());
            Some((trees.find(|tree| self.digests.is(tree, digest))?, base))
        });
        let (tree, base) =
            found.ok_or_else(|| Fault::NotFound.because("the template has changed meanwhile"))?;
        let in_hand = key.in_hand.count()?;
        let (near, far) = UnixStream::pair().step(STEP)?;
        spawn_local(async move {
            // If it fails, the stream ends early, and the other node says so.
            _ = copier::run(
                STEP,
                &tree,
                CopierTask::Pack(Some(Fd(far.into()))),
                u64::MAX,
            )
            .await;
            drop((base, in_hand));
        });
        Ok(Fd(near.into()))
    }
}

/// One copy, as it arrives.
struct Arrival<'a> {
    server: &'a Server,
    key: &'a Key,
    /// Where the front is told which trees to fetch.
    front: Answer<WantedTree>,
}

/// The node that takes a copy.
impl Server {
    /// Does nothing if this node's version is as late.
    pub async fn copy_template(
        &self,
        key: &Key,
        manifest: Manifest,
        front: Answer<WantedTree>,
    ) -> Result<(), ServiceError> {
        let Manifest { info, bases } = manifest;
        if self.node.is_none() {
            return Err(Fault::Forbidden.because("the server is in no cluster"));
        }
        self.check_copy(key, &info)?;
        let _turn = key.receiving.lock().await;
        let known = || {
            let mut known = self.versions(key, None);
            known.retain(|each| each.is_version_of(&info));
            known
        };
        let is_news = || known().iter().all(|each| each.changed < info.changed);
        if !is_news() {
            return Ok(());
        }
        let arrival = Arrival {
            server: self,
            key,
            front,
        };
        let bases = arrival.bases(&info, bases).await?;
        // It may have been changed or removed here meanwhile.
        if !is_news() {
            return Ok(());
        }
        for old in known().iter().filter(|old| !old.is_removed) {
            if info.is_removed || old.id != info.id {
                self.templates.remove(&self.store, &old.id)?;
            }
        }
        if info.is_removed {
            return Ok(self.removals.add(&self.store, &key.name, &info)?);
        }
        let own = self.templates.add(&key.name, info.id.clone(), None);
        let mut template = own.borrow_mut();
        if template.owner != key.name {
            return Err(Fault::Conflict.because("the template's id is taken"));
        }
        let fields = json!({ "template": info.id, "key": key.name, "node": info.changed_on });
        template.replace(info, bases);
        template.save(&self.store)?;
        self.log.info("copied", fields);
        Ok(())
    }

    fn check_copy(&self, key: &Key, info: &TemplateInfo) -> Result<(), ServiceError> {
        [&info.id, &info.changed_on]
            .into_iter()
            .chain(&info.name)
            .try_for_each(|name| check_name(name))?;
        for build in &info.builds {
            check_name(&build.id)?;
            checked_tags(build.tags.clone())?;
        }
        let is_in_the_way = |old: &TemplateInfo| {
            old.is_version_of(info)
                && (old.is_shared || (old.snapshot_of.is_some() && !info.is_removed))
        };
        if info.is_shared
            || info.snapshot_of.is_some()
            || info.ready_builds().count() != info.builds.len()
        {
            Err(Fault::Invalid.because("only a tenant's finished builds are copied"))
        } else if self.all_templates(key).iter().any(is_in_the_way) {
            Err(Fault::Conflict
                .because("this node has a snapshot, or a template of the operator's, of that name"))
        } else {
            Ok(())
        }
    }
}

impl Arrival<'_> {
    /// One for each build of `info`. A build never changes, so one that is here already is kept.
    async fn bases(
        &self,
        info: &TemplateInfo,
        mut described: BTreeMap<String, BaseManifest>,
    ) -> Result<Bases, ServiceError> {
        let own = self.server.templates.own(self.key, &info.id);
        let had = own
            .map(|own| own.borrow().bases.clone())
            .unwrap_or_default();
        self.server.require_storage_for(
            self.key,
            info.builds
                .len()
                .max(usize::from(!info.is_removed))
                .saturating_sub(had.len()),
        )?;
        let mut bases = Bases::new();
        for build in &info.builds {
            let base = match (had.get(&build.id), described.remove(&build.id)) {
                (Some(base), _) => base.clone(),
                (None, Some(described)) => self.base(described, &bases).await?,
                (None, None) => return Err(Fault::Invalid.because("a build has no files")),
            };
            bases.insert(build.id.clone(), base);
        }
        Ok(bases)
    }

    async fn base(
        &self,
        described: BaseManifest,
        arrived: &Bases,
    ) -> Result<Rc<Base>, ServiceError> {
        let BaseManifest {
            role,
            image,
            layer,
            defaults,
            start,
            size,
        } = described;
        let store = &self.server.store;
        let is_alike = |shared: &Rc<Base>| {
            shared.record.role == role && (image.is_some() || shared.image.is_none())
        };
        let may_be_pulled = role == MAIN && image.is_some();
        if !(may_be_pulled || self.server.templates.shared_bases().iter().any(is_alike)) {
            return Err(Fault::Forbidden.because(
                "this node's operator offers no template that it could have been built on",
            ));
        } else if json!((&defaults, &start)).to_string().len()
            > MAX_VARIABLES_BYTES + MAX_JSON_BYTES
        {
            return Err(Fault::TooLarge.because(
                "the template's variables and commands are longer than a build's can be",
            ));
        }
        let image = match image {
            Some((digest, facts)) => Some(self.image(digest, facts, arrived).await?),
            None => None,
        };
        let record = BaseRecord {
            role,
            image: image.as_ref().map(|image| image.id.clone()),
            layer: layer
                .as_ref()
                .map(|_| Path::new(&self.key.name).join(random_id::<16>())),
            defaults,
            start,
            size,
        };
        // From here on, dropping it removes its layer.
        let base = Base::create(store, record)?;
        if let Some((digest, tree)) = layer.zip(base.layer()) {
            self.fetch(digest, &tree, self.server.limits.layer())
                .await?;
        }
        Ok(base)
    }

    /// Another tenant's copy is never taken, since nothing here shows that it is what its facts say.
    async fn image(
        &self,
        digest: String,
        facts: ImageFacts,
        arrived: &Bases,
    ) -> Result<Image, ServiceError> {
        let (images, usable) = (
            &self.server.store.images,
            self.server.templates.bases_of(&self.key.name),
        );
        let mut at_hand = usable
            .iter()
            .chain(arrived.values())
            .filter_map(|base| base.image.as_ref());
        if let Some(same) = at_hand.find(|image| image.facts.digest == facts.digest) {
            return Ok(images.open(&same.id).step(STEP)?);
        }
        let mut image = images.begin().step(STEP)?;
        if let Err(error) = self.fetch(digest, &image.root(), image::MAX_BYTES).await {
            self.server.store.remove_later(image.directory().into());
            return Err(error);
        }
        image.finish(facts).step(STEP)?;
        Ok(image)
    }

    async fn fetch(&self, digest: String, tree: &Path, most: u64) -> Result<(), ServiceError> {
        self.server.require_disk_space()?;
        private_directory(tree).step(STEP)?;
        let (near, far) = UnixStream::pair().step(STEP)?;
        let wanted = WantedTree {
            digest: digest.clone(),
            to: Fd(near.into()),
        };
        self.front.offer(&wanted).step(STEP)?;
        // The stream ends only once every copy of this end is closed.
        drop(wanted);
        let task = CopierTask::Unpack {
            from: Fd(far.into()),
            digest,
        };
        match copier::run(STEP, tree, task, most).await?.bytes > most {
            true => Err(Fault::TooLarge.because(format!(
                "the template is over this node's limit of {}",
                show_size(most)
            ))),
            false => Ok(()),
        }
    }
}
