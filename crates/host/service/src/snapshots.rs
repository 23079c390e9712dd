//! Snapshots and forks. Each has a sandbox's files, and none of its processes.

use std::path::Path;
use std::rc::Rc;

use cofferdam_files::private_directory;
use cofferdam_policy::units::show_size;
use cofferdam_protocol::copier::{CopierTask, Merge};
use cofferdam_protocol::service::{Fault, SandboxInfo, ServiceError, TemplateInfo, split_tag};
use cofferdam_protocol::setup::Step;
use futures_util::future::join_all;

use crate::Server;
use crate::base::{Base, BaseRecord};
use crate::keys::Key;
use crate::lifecycle::NewSandbox;
use crate::sandbox::{Record, Sandbox};
use crate::store::{LAYERS, random_id};
use crate::template::{check_name, checked_tags};

const MAX_FORKS: u32 = 20;
/// The server keeps these in memory, and each snapshot of a snapshot could add more.
pub const MAX_VARIABLES_BYTES: usize = 512 << 10;

impl Server {
    /// A base that is `record`, with the files that `sandbox` has now. Hold its turn.
    pub async fn copy_to_base(
        &self,
        sandbox: &Sandbox,
        mut record: BaseRecord,
    ) -> Result<Rc<Base>, ServiceError> {
        self.require_disk_space()?;
        // A copier can reach only the layers of the tenant whose files it reads.
        let (bases, name) = (
            self.store.top.join(LAYERS).join(&sandbox.owner),
            random_id::<16>(),
        );
        let into = private_directory(&bases.join(&name)).step("create the snapshot")?;
        let earlier = record.layer.replace(Path::new(&sandbox.owner).join(&name));
        let base = earlier
            .as_deref()
            .and_then(Path::file_name)
            .map(|name| Path::new(name).into());
        let merge = Merge {
            bases: bases.into(),
            base,
            into: name.as_str().into(),
        };

        let most = self.limits.layer();
        let copying = async {
            let running = sandbox.running().filter(|_| !sandbox.is_paused());
            if let Some(running) = &running {
                running.freeze(true, false).await?;
            }
            let copied = self
                .read_files(&sandbox.id, CopierTask::Merge(merge), most)
                .await;
            if let Some(running) = &running {
                running.freeze(false, false).await?;
            }
            if copied? > most {
                return Err(Fault::TooLarge.because(format!(
                    "the snapshot would be over the limit of {}",
                    show_size(most)
                )));
            }
            Ok(Base::create(&self.store, record)?)
        };
        copying.await.inspect_err(|_| self.store.remove_later(into))
    }

    async fn copy_as_it_is(&self, sandbox: &Sandbox) -> Result<Rc<Base>, ServiceError> {
        let Record { size, settings, .. } = sandbox.record.borrow().clone();
        let mut record = BaseRecord {
            size,
            ..sandbox.base.record.clone()
        };
        let variables = &mut record.defaults.environment;
        variables.extend(settings.environment);
        let sizes = variables
            .iter()
            .map(|(name, value)| name.len() + value.len());
        if sizes.sum::<usize>() > MAX_VARIABLES_BYTES {
            return Err(Fault::TooLarge.because(format!(
                "with those of its template, the sandbox's variables are over the limit of {} KiB",
                MAX_VARIABLES_BYTES >> 10
            )));
        }
        self.copy_to_base(sandbox, record).await
    }

    pub async fn snapshot(
        &self,
        key: &Key,
        sandbox: &Sandbox,
        name: Option<String>,
    ) -> Result<TemplateInfo, ServiceError> {
        let (name, tag) = name.as_deref().map(split_tag).unzip();
        let tags = checked_tags(tag.flatten().into_iter().map(Into::into).collect())?;
        name.into_iter().try_for_each(check_name)?;
        self.require_storage(key)?;
        let base = self.copy_as_it_is(sandbox).await?;
        // Others may have been made meanwhile.
        self.require_storage(key)?;
        name.into_iter()
            .try_for_each(|name| self.require_kind(key, name, true))?;
        let own = self.templates.own_or_new(key, name)?;
        let mut template = own.borrow_mut();
        template.info.snapshot_of = Some(sandbox.id.clone());
        let build = template.add_build(tags, self.filled_in(&base, base.record.size));
        template.finish_build(&build, base)?;
        self.save_change(&mut template)?;
        Ok(template.info.clone())
    }

    pub async fn fork(
        &'static self,
        key: &'static Key,
        sandbox: &Sandbox,
        count: u32,
        timeout: Option<u64>,
    ) -> Result<Vec<Result<SandboxInfo, ServiceError>>, ServiceError> {
        if !(1..=MAX_FORKS).contains(&count) {
            return Err(Fault::Invalid.because(format!("count must be from 1 to {MAX_FORKS}")));
        }
        self.checked_timeout(&sandbox.base, timeout)?;
        let base = self.copy_as_it_is(sandbox).await?;
        let Record {
            template,
            template_name,
            size,
            settings,
            ..
        } = sandbox.record.borrow().clone();
        let make = async |_| {
            let (base, template, settings) = (
                base.clone(),
                (template.clone(), template_name.clone()),
                settings.clone(),
            );
            let made = self
                .make(
                    key,
                    NewSandbox {
                        base,
                        template,
                        timeout,
                        size,
                        settings,
                        is_build: false,
                    },
                )
                .await;
            made.map(|fork| self.describe(&fork))
        };
        Ok(join_all((0..count).map(&make)).await)
    }
}
