//! The files of a role's `settings`: the user's own without their credentials, and what the policy sets.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use cofferdam_files::read_through_no_link;
use cofferdam_files::tree::ShortPath;
use cofferdam_policy::{Access, FileRules, FileVerdict, Role, SettingsFile, ValueError};
use cofferdam_protocol::confinement::{Content, Entry};
use cofferdam_protocol::helper::{Finding, Input, Question, Rewritten};
use cofferdam_protocol::notice::{Note, Warning};
use cofferdam_protocol::setup::{SetupError, Step, describe};

use crate::home::dotfiles::{PrivateHome, Wanted};
use crate::scan::Scanner;
use crate::{Remarks, entry, helper};

/// Claude Code's own file grows to tens of megabytes.
const MAX_BYTES: u64 = 64 << 20;

pub struct SettingsWriter<'a> {
    pub scanner: &'a Scanner<'a>,
    pub remarks: &'a mut Remarks,
}

impl SettingsWriter<'_> {
    pub fn add(
        &mut self,
        role: &Role,
        home: &PrivateHome,
        entries: &mut Vec<Entry>,
    ) -> Result<(), SetupError> {
        for (index, file) in role.grants.settings.iter().enumerate() {
            let is_replaced = role.grants.settings[index + 1..]
                .iter()
                .any(|later| later.path.usual == file.path.usual);
            let Some(place) = file
                .path
                .in_home()
                .filter(|place| !home.is_hosts(place) && !is_replaced)
            else {
                continue;
            };
            let inside = home.inside.join(place);
            if home.rules.grant_over(&inside).is_some() {
                continue;
            }
            let users = self.read_users(file);
            let is_writable = file.is_writable || users.is_none();
            let is_needed = users.is_some() || file.set != "{}" || file.append != "{}";
            let wanted = self.filter(file, users)?;
            match &home.kept {
                Some(kept) if is_writable => {
                    self.merge(file, wanted, is_needed, home, &kept.join(place))?
                }
                _ if is_needed => {
                    home.make_room(place, Wanted::File)?;
                    entries.push(entry(inside, Content::Generated(wanted.into())));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Nothing is left out of a file that a grant shows as it is.
    pub fn warn_of_granted(&mut self, role: &Role, rules: &FileRules) {
        for file in &role.grants.settings {
            let Ok(real) = self.scanner.host_env.locate(&file.path).canonicalize() else {
                continue;
            };
            if let FileVerdict::Allowed(source) = rules.decide(&real, Access::Read, false) {
                let name = file.path.to_string();
                self.remarks.warnings.push(Warning::SettingsGranted {
                    file: name.clone(),
                    grant: source,
                });
                self.remarks.notes.retain(
                    |note| !matches!(note, Note::SettingsFiltered { file, .. } if *file == name),
                );
            }
        }
    }

    fn read_users(&mut self, file: &SettingsFile) -> Option<Vec<u8>> {
        if file.keep.as_ref().is_some_and(Vec::is_empty) {
            return None;
        }
        match self
            .scanner
            .files
            .read(&self.scanner.host_env.locate(&file.path), MAX_BYTES)
        {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                None
            }
            read => read
                .inspect_err(|error| self.warn_unread(file, &describe(error)))
                .ok(),
        }
    }

    fn warn_unread(&mut self, file: &SettingsFile, why: &dyn std::fmt::Display) {
        self.remarks.warnings.push(Warning::SettingsNotUsed {
            file: file.path.to_string(),
            why: why.to_string(),
        });
    }

    /// What the role is to see. If the user's file cannot be read, that is only what the policy sets.
    fn filter(
        &mut self,
        file: &SettingsFile,
        users: Option<Vec<u8>>,
    ) -> Result<Vec<u8>, SetupError> {
        let had_users = users.is_some();
        let directory = self
            .scanner
            .host_env
            .directory
            .to_string_lossy()
            .into_owned();
        let input = Input::UserSettings {
            file: Box::new(file.clone()),
            bytes: users.unwrap_or_default().into(),
            directory,
        };
        match self.ask_to_rewrite(input)? {
            Ok(Rewritten { bytes, left_out }) => {
                if !left_out.is_empty() {
                    self.remarks.notes.push(Note::SettingsFiltered {
                        file: file.path.to_string(),
                        left_out,
                    });
                }
                Ok(bytes.into_vec())
            }
            Err(why) if had_users => {
                self.warn_unread(file, &why);
                self.filter(file, None)
            }
            Err(why) => Err(cofferdam_protocol::setup::failure(
                format_args!("write {}", file.path),
                why,
            )),
        }
    }

    /// A worker wrote the role's own file, so it goes to a helper that has seen none of the user's.
    fn merge(
        &mut self,
        file: &SettingsFile,
        wanted: Vec<u8>,
        is_needed: bool,
        home: &PrivateHome,
        path: &Path,
    ) -> Result<(), SetupError> {
        let own = read_through_no_link(path, MAX_BYTES);
        // An empty one is an earlier run's mount point, and not valid as settings.
        if !is_needed && !own.as_ref().is_ok_and(Vec::is_empty) {
            return Ok(());
        }
        home.make_room(file.path.in_home().unwrap_or(Path::new("")), Wanted::File)?;
        let own = match own {
            Err(error) if path.is_file() => Err(describe(&error).into()),
            own => Ok(own.unwrap_or_default()),
        };
        let merged = match own {
            Ok(own) => self.ask_to_rewrite(Input::OwnSettings {
                file: Box::new(file.clone()),
                own: own.into(),
                wanted: wanted.into(),
            })?,
            Err(why) => Err(why),
        };
        match merged {
            Ok(Rewritten { bytes, .. }) if bytes.is_empty() => {}
            Ok(Rewritten { bytes, .. }) => {
                replace(path, &bytes).step(format_args!("write {}", path.display()))?
            }
            Err(why) => self.remarks.warnings.push(Warning::SettingsNotMerged {
                path: path.into(),
                why: why.to_string(),
            }),
        }
        Ok(())
    }

    fn ask_to_rewrite(&self, input: Input) -> Result<Result<Rewritten, ValueError>, SetupError> {
        match helper::ask(Question::Read {
            layers: self.scanner.layers,
            input,
        })? {
            Finding::Settings(rewritten) => Ok(rewritten),
            _ => Err(helper::wrong_answer()),
        }
    }
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = ShortPath::through_no_link(path)?;
    let unfinished = path.with_added_extension(cofferdam_files::unique_name());
    let file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&unfinished);
    let written = file?
        .write_all(bytes)
        .and_then(|()| fs::rename(&unfinished, &path));
    // The first error is the one to report.
    written.inspect_err(|_| _ = fs::remove_file(&unfinished))
}
