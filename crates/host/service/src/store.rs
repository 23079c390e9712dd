//! What the server keeps on disk, in `service-1`. `docs/reference/service.md` describes the layout.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use cofferdam_files::tree::remove_tree;
use cofferdam_files::{private_directory, write_whole};
use cofferdam_protocol::setup::{SetupError, Step, failure};
use cofferdam_state::images::Images;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

const VERSION: u64 = 1;
/// The sandboxes of a server that was killed hold its lock until they have gone.
const LOCK_TIMEOUT: Duration = Duration::from_secs(15);
const ID_LETTERS: &[u8; 32] = b"abcdefghijkmnpqrstuvwxyz23456789";

pub const BASES: &str = "bases";
pub const LAYERS: &str = "layers";
pub const PAUSED: &str = "paused";
pub const REMOVED: &str = "removed";
pub const SANDBOXES: &str = "sandboxes";
pub const TEMPLATES: &str = "templates";
pub const UPLOADS: &str = "uploads";

pub struct Store {
    pub top: PathBuf,
    pub images: Images,
    pub lock: File,
    /// Starts the id of each sandbox that is made here.
    pub node: String,
    /// Until every record has been read, nobody knows what is still in use.
    pub is_loaded: Cell<bool>,
    removals: RefCell<Vec<JoinHandle<()>>>,
}

/// Bytes that nobody can guess.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    // Up to 256 bytes come whole, and the call can only be interrupted, before the kernel has a seed.
    while rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()) != Ok(N) {}
    bytes
}

pub fn random_hex<const N: usize>() -> String {
    random::<N>()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// Only lower-case letters and digits, since an id is a part of a host name.
pub fn random_id<const N: usize>() -> String {
    random::<N>()
        .iter()
        .map(|byte| char::from(ID_LETTERS[usize::from(byte % 32)]))
        .collect()
}

impl Store {
    pub fn open(state: &Path) -> Result<Self, SetupError> {
        let top = state.join("service-1");
        let step = format!("use {}", top.display());
        for name in [
            BASES, LAYERS, PAUSED, REMOVED, SANDBOXES, TEMPLATES, UPLOADS,
        ] {
            private_directory(&top.join(name)).step(&step)?;
        }
        let open = |name| {
            File::options()
                .create(true)
                .append(true)
                .open(top.join(name))
                .step(&step)
        };
        let (own, lock) = (open("server.lock")?, open("sandboxes.lock")?);
        let is_locked_within = |file: &File, time: Duration| {
            let deadline = Instant::now() + time;
            while file.try_lock().is_err() && Instant::now() < deadline {
                thread::sleep(Duration::from_millis(20));
            }
            file.try_lock().is_ok()
        };
        if !(is_locked_within(&own, Duration::from_secs(1))
            && is_locked_within(&lock, LOCK_TIMEOUT))
        {
            return Err(failure(
                step,
                "another server is using it; set XDG_STATE_HOME to give this one its own",
            ));
        }
        // It is held until this process ends.
        std::mem::forget(own);
        let mut store = Self {
            images: Images::within(state),
            top,
            lock,
            node: String::new(),
            is_loaded: Cell::new(false),
            removals: RefCell::default(),
        };
        store.node = store.text("node", random_id::<8>)?;
        store.remove_all_but(UPLOADS, |_| false);
        Ok(store)
    }

    /// The text of the file `name`, which is made if there is none.
    pub fn text(&self, name: &str, make: impl FnOnce() -> String) -> Result<String, SetupError> {
        let path = self.top.join(name);
        if !path.exists() {
            write_private(&path, make().as_bytes())
                .step(format_args!("write {}", path.display()))?;
        }
        Ok(fs::read_to_string(&path)
            .step(format_args!("read {}", path.display()))?
            .trim()
            .into())
    }

    pub fn record_path(&self, kind: &str, id: &str) -> PathBuf {
        self.top.join(kind).join(format!("{id}.json"))
    }

    pub fn save(&self, kind: &str, id: &str, record: &impl Serialize) -> Result<(), SetupError> {
        let write = || {
            let mut record = serde_json::to_value(record)?;
            record["version"] = VERSION.into();
            write_private(&self.record_path(kind, id), record.to_string().as_bytes())
        };
        write().step("store it")
    }

    pub fn forget(&self, kind: &str, id: &str) -> Result<(), SetupError> {
        match fs::remove_file(self.record_path(kind, id)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.step("remove its record"),
        }
    }

    /// Every record of a kind, by its id. One that cannot be read stops the server, or else what it
    /// refers to would be removed.
    pub fn load<T: DeserializeOwned>(&self, kind: &str) -> Result<BTreeMap<String, T>, SetupError> {
        let mut records = BTreeMap::new();
        for name in self.names(kind) {
            let Some(id) = name.strip_suffix(".json") else {
                continue;
            };
            let path = self.record_path(kind, id);
            let step = format!("read {}", path.display());
            let record: Value =
                serde_json::from_slice(&fs::read(&path).step(&step)?).step(&step)?;
            if record["version"] != VERSION {
                return Err(failure(
                    step,
                    format_args!("this Cofferdam reads version {VERSION}; upgrade it"),
                ));
            }
            records.insert(id.into(), serde_json::from_value(record).step(&step)?);
        }
        Ok(records)
    }

    pub fn names(&self, directory: impl AsRef<Path>) -> Vec<String> {
        let entries = self
            .top
            .join(directory)
            .read_dir()
            .into_iter()
            .flatten()
            .flatten();
        entries
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect()
    }

    pub fn remove_all_but(&self, directory: impl AsRef<Path>, is_kept: impl Fn(&str) -> bool) {
        let names = self
            .names(&directory)
            .into_iter()
            .filter(|name| !is_kept(name));
        names.for_each(|name| remove_tree(&self.top.join(&directory).join(name)));
    }

    /// Removes a tree, and then any image that nothing keeps any more, while the server goes on.
    pub fn remove_later(&self, path: PathBuf) {
        let images = self.images.clone();
        let remove = move || {
            remove_tree(&path);
            // What stays is removed by the next sweep.
            _ = images.sweep();
        };
        let mut removals = self.removals.borrow_mut();
        removals.retain(|removal| !removal.is_finished());
        // Without a thread, it stays until the server next starts.
        removals.extend(thread::Builder::new().spawn(remove));
    }

    /// Waits for what is being removed.
    pub fn finish(&self) {
        // None of them can panic.
        self.removals
            .take()
            .into_iter()
            .for_each(|removal| _ = removal.join());
    }
}

fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    write_whole(path, |file| {
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
        file.write_all(bytes)
    })
}
