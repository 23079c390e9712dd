//! One role's copy of one git config, kept in step with the host's.
//!
//! No byte of the copy is passed on. A helper reads it, and the supervisor writes those of the
//! changed keys that it has itself judged harmless.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cofferdam_files::read_through_no_link;
use cofferdam_files::tree::changed_at;
use cofferdam_git::edit::{self, Edit};
use cofferdam_git::git_config::Settings;
use cofferdam_git::risk::{self, Risk};
use cofferdam_plan::helper;
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::setup::describe;
use cofferdam_stage::git_settings::{MAX_CONFIG_BYTES, read_config, rewrite_config, with_edits};

/// Just after the host has saved its config, the guard would take another write for a worker's.
const QUIET_TIME: Duration = Duration::from_secs(1);

pub struct ConfigCopy {
    host: PathBuf,
    copy: PathBuf,
    /// The host's settings when the run began.
    earlier: Settings,
    /// The host's settings when they were last in step.
    base: Settings,
    /// The copy's content when it was last read, and its settings.
    seen: (Vec<u8>, Settings),
    /// Of both files, when there was last nothing to do.
    stamps: Option<[Stamp; 2]>,
    /// How the copy differs from `base`.
    edits: Vec<(Edit, Risk)>,
    /// Those that are in a stage. At first, they are what an earlier run left waiting.
    pub staged: Vec<Edit>,
    /// Why the copy could not be read, the last time.
    pub failure: Option<String>,
}

/// It differs once a file has been changed or replaced.
type Stamp = Option<(u64, u64, SystemTime)>;

impl ConfigCopy {
    pub fn create(host: &Path, copy: PathBuf, inherited: Vec<Edit>) -> io::Result<Self> {
        let (mut bytes, base) = read_config(host)?;
        if !inherited.is_empty() {
            bytes = with_edits(&bytes, &inherited)?;
        }
        File::create_new(&copy)?.write_all(&bytes)?;
        let settings = edit::applied_to(&base, &inherited);
        Ok(Self {
            host: host.into(),
            copy,
            earlier: base.clone(),
            base,
            seen: (bytes, settings),
            stamps: None,
            edits: Vec::new(),
            staged: inherited,
            failure: None,
        })
    }

    /// What the user must accept, and what was harmless but could not be written.
    pub fn waiting(&self) -> Vec<Edit> {
        self.edits
            .iter()
            .filter(|(_, risk)| *risk != Risk::Refused)
            .map(|(edit, _)| edit.clone())
            .collect()
    }

    /// The keys that never go back.
    pub fn refused(&self) -> Vec<String> {
        self.edits
            .iter()
            .filter(|(_, risk)| *risk == Risk::Refused)
            .map(|(edit, _)| edit.key.clone())
            .collect()
    }

    pub fn has_host_changed_harmlessly(&self) -> bool {
        read_config(&self.host).is_ok_and(|(_, now)| {
            let risks = risk::of_edits(
                &self.earlier,
                &self.earlier,
                &edit::between(&self.earlier, &now),
            );
            risks.iter().all(|risk| *risk == Risk::Harmless)
        })
    }

    /// Returns whether it has just dealt with some change.
    pub fn sync(&mut self, layers: Layers, may_write_host: bool) -> bool {
        let stamps = [stamp(&self.host), stamp(&self.copy)];
        if self.stamps == Some(stamps) {
            return false;
        }
        self.read(layers);
        // Whatever is not carried over now is tried again, and in the end waits in a stage.
        let is_settled =
            self.failure.is_some() || self.exchange(may_write_host, false).unwrap_or(false);
        self.stamps = is_settled.then_some(stamps);
        is_settled
    }

    /// Reads the copy whatever its stamp, which two writes in one tick of the filesystem's clock can leave the same.
    pub fn read(&mut self, layers: Layers) {
        self.failure = self.read_copy(layers).err();
    }

    /// Carries over what was last read. What cannot be is left in `waiting`.
    pub fn finish(&mut self, may_write_host: bool) {
        if self.failure.is_none() {
            _ = self.exchange(may_write_host, true);
        }
    }

    fn read_copy(&mut self, layers: Layers) -> Result<(), String> {
        let bytes = read_through_no_link(&self.copy, MAX_CONFIG_BYTES)
            .map_err(|error| format!("its copy cannot be read: {}", describe(&error)))?;
        if bytes != self.seen.0 {
            let settings = helper::read_git_config(bytes.clone(), layers)
                .map_err(|error| error.to_string())?;
            self.seen = (bytes, settings);
        }
        Ok(())
    }

    /// With `is_last`, no worker will read the copy again. Returns whether nothing is left to do.
    fn exchange(&mut self, may_write_host: bool, is_last: bool) -> io::Result<bool> {
        let mut edits = edit::between(&self.base, &self.seen.1);
        let read = read_config(&self.host);
        let current = read.as_ref().map_or(&self.base, |(_, settings)| settings);
        // Where both have changed a key, the host's value stands.
        let hosts_keys: HashSet<String> = edit::between(&self.base, current)
            .into_iter()
            .map(|edit| edit.key)
            .collect();
        edits.retain(|edit| !hosts_keys.contains(&edit.key));
        let risks = risk::of_edits(current, &self.earlier, &edits);
        self.edits = edits.iter().cloned().zip(risks).collect();

        let (bytes, current) = read?;
        if !hosts_keys.is_empty() && !is_last {
            self.replace_copy(
                with_edits(&bytes, &edits)?,
                edit::applied_to(&current, &edits),
            )?;
        }
        self.base = current;
        let harmless: Vec<Edit> = self
            .edits
            .iter()
            .filter(|(_, risk)| *risk == Risk::Harmless)
            .map(|(edit, _)| edit.clone())
            .collect();
        if harmless.is_empty() || !may_write_host {
            return Ok(true);
        } else if !(is_last || is_quiet(&self.host)) {
            return Ok(false);
        }
        rewrite_config(&self.host, &bytes, &with_edits(&bytes, &harmless)?)?;
        self.base = edit::applied_to(&self.base, &harmless);
        self.edits.retain(|(_, risk)| *risk != Risk::Harmless);
        Ok(true)
    }

    /// Saves it as git would, so that a git inside neither reads half of it nor loses a change.
    fn replace_copy(&mut self, bytes: Vec<u8>, settings: Settings) -> io::Result<()> {
        let lock = self.copy.with_added_extension("lock");
        let mut file = File::create_new(&lock)?;
        let mut save = || {
            if read_through_no_link(&self.copy, MAX_CONFIG_BYTES)? != self.seen.0 {
                return Err(io::Error::other("it has just changed"));
            }
            file.write_all(&bytes)
                .and_then(|()| fs::rename(&lock, &self.copy))
        };
        save().inspect_err(|_| _ = fs::remove_file(&lock))?;
        self.seen = (bytes, settings);
        Ok(())
    }
}

fn is_quiet(config: &Path) -> bool {
    stamp(config).is_some_and(|(.., time)| !time.elapsed().is_ok_and(|age| age < QUIET_TIME))
}

fn stamp(path: &Path) -> Stamp {
    path.symlink_metadata()
        .ok()
        .map(|file| (file.ino(), file.len(), changed_at(&file)))
}
