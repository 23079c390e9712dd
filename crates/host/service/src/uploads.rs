//! The archives that a client sends for a build's `COPY` steps.

use std::cell::RefCell;
use std::fs::File;
use std::path::PathBuf;

use cofferdam_files::private_directory;
use cofferdam_ipc::Fd;
use cofferdam_protocol::secret::SecretValue;
use cofferdam_protocol::service::{Answered, Fault, MAX_UPLOAD_BYTES, Reply, ServiceError};
use cofferdam_protocol::setup::Step;
use cofferdam_state::runs::now;

use crate::Server;
use crate::keys::{Key, is_same};
use crate::store::{UPLOADS, random_hex};
use crate::template::check_name;
use crate::templates::Own;

/// Of those that are offered, and also of those that have begun.
const MAX_PER_KEY: usize = 256;
const UPLOAD_MILLISECONDS: u64 = 3600 * 1000;
/// So that many small archives reach the limit too.
const MIN_COUNTED_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Uploads {
    offered: RefCell<Vec<Offered>>,
    begun: RefCell<Vec<Begun>>,
}

/// A URL to which an archive may be sent, once.
struct Offered {
    token: String,
    owner: &'static str,
    template: Own,
    path: PathBuf,
    expires: u64,
}

struct Begun {
    owner: &'static str,
    /// The front's own descriptor has a lock on it, which ends when the upload does.
    file: File,
    length: u64,
}

impl Server {
    pub fn upload_path(&self, template: &Own, hash: &str) -> Result<PathBuf, ServiceError> {
        check_name(hash)?;
        Ok(self
            .store
            .top
            .join(UPLOADS)
            .join(&template.borrow().info.id)
            .join(hash))
    }

    /// Returns the token for an upload's URL.
    pub fn offer_upload(
        &self,
        key: &'static Key,
        name: &str,
        hash: &str,
    ) -> Result<String, ServiceError> {
        let template = self.templates.own(key, name)?;
        let path = self.upload_path(&template, hash)?;
        let mut uploads = self.uploads.offered.borrow_mut();
        uploads.retain(|upload| upload.expires > now() && upload.path != path);
        if uploads
            .iter()
            .filter(|upload| upload.owner == key.name)
            .count()
            >= MAX_PER_KEY
        {
            return Err(Fault::Full.because(format!(
                "the key has reached its limit of {MAX_PER_KEY} uploads that have not begun"
            )));
        }
        // Another node can tell from it where to send the upload.
        let token = format!("{}-{}", self.store.node, random_hex::<32>());
        uploads.push(Offered {
            token: token.clone(),
            owner: &key.name,
            template,
            path,
            expires: now() + UPLOAD_MILLISECONDS,
        });
        Ok(token)
    }

    /// `length` is what the client says that it will send.
    pub fn open_upload(&self, token: &SecretValue, length: Option<u64>) -> Answered {
        let mut offered = self.uploads.offered.borrow_mut();
        let found = offered
            .extract_if(.., |upload| is_same(&upload.token, token.expose()))
            .next();
        let found =
            found.filter(|upload| upload.expires > now() && self.templates.has(&upload.template));
        let Offered { owner, path, .. } = found.ok_or_else(|| {
            Fault::Unauthorized.because("the upload's URL is wrong, used or expired")
        })?;
        self.require_disk_space()?;
        self.require_room_for_upload(owner)?;
        let create = || {
            private_directory(path.parent().unwrap_or(&path))?;
            let written = File::create(&path)?;
            written.try_lock_shared()?;
            Ok::<_, std::io::Error>((written, File::open(&path)?))
        };
        let (written, file) = create().step("store the upload")?;
        self.uploads.begun.borrow_mut().push(Begun {
            owner,
            file,
            length: length.unwrap_or(MAX_UPLOAD_BYTES).min(MAX_UPLOAD_BYTES),
        });
        Ok(Reply::File(Fd(written.into())))
    }

    /// An upload that is under way counts in full, even if its template has been removed.
    fn require_room_for_upload(&self, owner: &str) -> Result<(), ServiceError> {
        let mut begun = self.uploads.begun.borrow_mut();
        begun.retain(|upload| upload.file.try_lock().is_err());
        let under_way = || begun.iter().filter(|upload| upload.owner == owner);
        let stored = self
            .templates
            .ids_of(owner)
            .into_iter()
            .map(|id| self.store.top.join(UPLOADS).join(id))
            .flat_map(|directory| directory.read_dir().into_iter().flatten().flatten())
            .filter_map(|file| file.metadata().ok())
            .map(|file| file.len().max(MIN_COUNTED_BYTES));
        let bytes: u64 = stored.chain(under_way().map(|upload| upload.length)).sum();
        if bytes > self.limits.disk.max(MAX_UPLOAD_BYTES) || under_way().count() >= MAX_PER_KEY {
            return Err(Fault::Full.because(
                "the key's uploads have reached their limit on disk space; build or remove their templates",
            ));
        }
        Ok(())
    }
}
