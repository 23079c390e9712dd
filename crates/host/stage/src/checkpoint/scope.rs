//! What a checkpoint covers and leaves out. It is stored, so that a killed run's can be finished later.
//!
//! The file holds NUL-terminated fields in threes: a key and two values.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cofferdam_files::write_whole;
use cofferdam_policy::{Checkpoints, FileRules, Glob, Sourced};

const DEFAULT_LARGEST_FILE: u64 = 64 << 20;
const DEFAULT_STORE: u64 = 4 << 30;
/// A file is read into memory whole.
const MAX_LARGEST_FILE: u64 = 1 << 30;

/// The limits of a checkpoint, and the paths that it treats specially.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// What the host takes commands from, besides what is known by its name.
    pub protected: HashSet<PathBuf>,
    /// What is hidden, besides what is known by its name or matches a pattern.
    pub sealed: HashSet<PathBuf>,
    pub(super) home: PathBuf,
    pub(super) trees: Vec<PathBuf>,
    pub(super) largest_file: u64,
    pub(super) store: u64,
    hide: Vec<Glob>,
}

impl Scope {
    /// One that hides only the well-known secrets.
    pub fn new(home: &Path, limits: &Checkpoints) -> Self {
        let or = |limit: &Option<Sourced<u64>>, default| {
            limit.as_ref().map_or(default, |limit| limit.value)
        };
        let largest_file = or(&limits.largest_file, DEFAULT_LARGEST_FILE).min(MAX_LARGEST_FILE);
        Self {
            home: home.into(),
            largest_file,
            store: or(&limits.store, DEFAULT_STORE),
            ..Self::default()
        }
    }

    /// Also leaves out what `rules` hide.
    pub fn hide_as(&mut self, rules: &FileRules) {
        let new = rules
            .hide
            .iter()
            .map(|glob| glob.value.clone())
            .filter(|glob| !self.hide.contains(glob));
        self.hide.extend(new.collect::<Vec<_>>());
        self.sealed
            .extend(rules.sealed.iter().map(|path| path.to_path_buf()));
    }

    /// Takes in the scope of trees that are added later. The earlier ones must not lose anything by that.
    pub(super) fn extend(&mut self, later: Self) {
        if self.trees.is_empty() {
            *self = later;
            return;
        }
        let is_apart = |path: &PathBuf| !cofferdam_files::is_within(path, &self.trees);
        self.sealed
            .extend(later.sealed.into_iter().filter(is_apart));
        self.protected.extend(later.protected);
    }

    pub(super) fn hides(&self, path: &Path) -> bool {
        self.sealed.contains(path) || self.hide.iter().any(|glob| glob.matches(path))
    }

    pub(super) fn write(&self, path: &Path) -> io::Result<()> {
        let mut bytes = Vec::new();
        let mut add = |key: &str, first: &Path, second: &str| {
            bytes.extend(
                [
                    key.as_bytes(),
                    first.as_os_str().as_bytes(),
                    second.as_bytes(),
                    b"",
                ]
                .join(&0),
            )
        };
        add("home", &self.home, "");
        add(
            "largest_file",
            Path::new(""),
            &self.largest_file.to_string(),
        );
        add("store", Path::new(""), &self.store.to_string());
        self.trees.iter().for_each(|path| add("tree", path, ""));
        self.sealed.iter().for_each(|path| add("sealed", path, ""));
        self.protected
            .iter()
            .for_each(|path| add("protected", path, ""));
        self.hide
            .iter()
            .flat_map(Glob::parts)
            .for_each(|(base, rest)| add("hide", base, &rest));
        add("end", Path::new(""), "");
        write_whole(path, |file| file.write_all(&bytes))
    }

    pub(super) fn read(file: &Path) -> io::Result<Self> {
        let (bytes, mut scope) = (std::fs::read(file)?, Self::default());
        let fields: Vec<&[u8]> = bytes.split(|byte| *byte == 0).collect();
        for [key, path, text] in fields.as_chunks().0 {
            let (path, text) = (
                PathBuf::from(OsStr::from_bytes(path)),
                String::from_utf8_lossy(text),
            );
            match *key {
                b"home" => scope.home = path,
                b"largest_file" => scope.largest_file = text.parse().unwrap_or_default(),
                b"store" => scope.store = text.parse().unwrap_or_default(),
                b"tree" => scope.trees.push(path),
                b"sealed" => _ = scope.sealed.insert(path),
                b"protected" => _ = scope.protected.insert(path),
                b"hide" => scope.hide.push(Glob::from_part(&path, &text)),
                b"end" => return Ok(scope),
                _ => break,
            }
        }
        Err(io::Error::other(format!("{} is damaged", file.display())))
    }
}
