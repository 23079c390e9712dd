//! The store of images, in `images-1`.
//!
//! Each image is a directory in `trees`, with its files in `work/root` and its facts in `image.json`. A
//! file in `names` gives it a name. It is kept for as long as it has a name, a run has it locked,
//! or a server has a hard link to its `image.json`.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cofferdam_files::tree::remove_tree;
use cofferdam_files::{digest, private_directory, unique_name};
use cofferdam_policy::{ImageName, Variable};
use cofferdam_protocol::image::ImageFacts;
use serde::{Deserialize, Serialize};

use crate::{records, runs};

const FACTS: &str = "image.json";

/// The user's images.
#[derive(Clone)]
pub struct Images(PathBuf);

/// One image, which is not removed while this is held.
#[derive(Debug)]
pub struct Image {
    /// Names its directory.
    pub id: String,
    /// What its unpacker said.
    pub facts: ImageFacts,
    directory: PathBuf,
    _lock: File,
}

/// A name, and the image that has it.
#[derive(Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Named {
    pub name: ImageName,
    pub id: String,
    /// In milliseconds since 1970.
    pub stored: u64,
}

impl Image {
    /// Its own directory, in which workers fill in a new one.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Its files.
    pub fn root(&self) -> PathBuf {
        self.directory.join("work/root")
    }

    /// Makes a new one whole. Variables that no process can have are dropped.
    pub fn finish(&mut self, mut facts: ImageFacts) -> io::Result<()> {
        facts.environment.retain(|(name, value)| {
            Variable::parse(format!("{name}={value}").as_ref())
                .is_ok_and(|parsed| parsed.name == *name)
        });
        if !self.root().symlink_metadata()?.is_dir() {
            return Err(ErrorKind::NotADirectory.into());
        }
        remove_tree(&self.directory.join("work/layout"));
        records::store(&self.directory, FACTS, &serde_json::to_vec(&facts)?)?;
        self.facts = facts;
        Ok(())
    }

    /// Keeps it for as long as the file `link`, which is in the state directory, exists.
    pub fn keep_with(&self, link: &Path) -> io::Result<()> {
        fs::hard_link(self.directory.join(FACTS), link)
    }
}

impl Images {
    /// Those in this state directory.
    pub fn within(state: &Path) -> Self {
        Self(state.join("images-1"))
    }

    fn lock(&self, id: &str) -> io::Result<Image> {
        let directory = self.0.join("trees").join(id);
        let lock = File::open(&directory)?;
        lock.lock_shared()?;
        Ok(Image {
            id: id.into(),
            facts: ImageFacts::default(),
            directory,
            _lock: lock,
        })
    }

    /// Keeps a sweep from taking an image that is between having a name and being locked.
    fn between_sweeps(&self) -> io::Result<File> {
        let lock = File::open(private_directory(&self.0)?)?;
        lock.lock().map(|()| lock)
    }

    /// An empty one, with a directory `work`.
    pub fn begin(&self) -> io::Result<Image> {
        let (_turn, id) = (self.between_sweeps()?, unique_name());
        private_directory(&self.0.join("trees").join(&id).join("work/layout"))?;
        self.lock(&id)
    }

    /// The one with this id.
    pub fn open(&self, id: &str) -> io::Result<Image> {
        let mut image = self.lock(id)?;
        image.facts = serde_json::from_slice(&fs::read(image.directory.join(FACTS))?)?;
        Ok(image)
    }

    /// Every name, in order.
    pub fn names(&self) -> io::Result<Vec<Named>> {
        let stored = records::stored(&self.0.join("names"))?;
        let parse = |(_, bytes): (String, Vec<u8>)| serde_json::from_slice(&bytes);
        let mut names: Vec<Named> = stored.into_iter().map(parse).collect::<Result<_, _>>()?;
        names.sort_by_key(|named| named.name.to_string());
        Ok(names)
    }

    /// The one with this name, if there is one.
    pub fn find(&self, name: &ImageName) -> io::Result<Option<Image>> {
        let _turn = self.between_sweeps()?;
        let named = self.names()?.into_iter().find(|named| named.name == *name);
        named.map(|named| self.open(&named.id)).transpose()
    }

    /// Gives `image` this name, which any other loses.
    pub fn name(&self, image: &Image, name: &ImageName) -> io::Result<()> {
        let named = Named {
            name: name.clone(),
            id: image.id.clone(),
            stored: runs::now(),
        };
        let _turn = self.between_sweeps()?;
        records::store(
            &self.0.join("names"),
            &file_name(name),
            &serde_json::to_vec(&named)?,
        )
    }

    /// Removes a name. The files go with the next sweep.
    pub fn forget(&self, name: &ImageName) -> io::Result<()> {
        fs::remove_file(self.0.join("names").join(file_name(name)))
    }

    /// Removes each image that nothing keeps, and so also what a failed or killed pull has left.
    pub fn sweep(&self) -> io::Result<()> {
        let turn = self.between_sweeps()?;
        let named: HashSet<String> = self.names()?.into_iter().map(|each| each.id).collect();
        let mut unused = Vec::new();
        for tree in self.0.join("trees").read_dir().into_iter().flatten() {
            let (id, path) = tree.map(|tree| (tree.file_name(), tree.path()))?;
            let Ok(lock) = File::open(&path) else {
                continue;
            };
            let is_linked = || {
                path.join(FACTS)
                    .metadata()
                    .is_ok_and(|facts| facts.nlink() > 1)
            };
            if !named.contains(&*id.to_string_lossy()) && lock.try_lock().is_ok() && !is_linked() {
                unused.push((path, lock));
            }
        }
        drop(turn);
        unused.iter().for_each(|(path, _)| remove_tree(path));
        Ok(())
    }
}

fn file_name(name: &ImageName) -> String {
    format!("{}.json", &digest(name.to_string().as_bytes())[..32])
}
