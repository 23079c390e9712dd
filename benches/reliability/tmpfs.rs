//! A small disk, in user and mount namespaces of its own.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::sys::statvfs::statvfs;

use crate::support::Background;

const PAGES: u64 = 256;
const INODES: u64 = 256;

/// What is left of a disk.
#[derive(Clone, Copy, Debug)]
pub enum Room {
    Pages(u64),
    Inodes(u64),
}

pub struct Tmpfs {
    holder: Background,
    /// The same filesystem as the part that is mounted for the run, but out of its sight.
    ballast: PathBuf,
}

impl Tmpfs {
    /// Mounts it at `whole`, and one directory of it at `place`.
    pub fn mount(whole: &Path, place: &Path) -> Self {
        [whole, place]
            .iter()
            .for_each(|directory| fs::create_dir_all(directory).unwrap());
        let script = format!(
            r#"mount -t tmpfs -o nr_blocks={PAGES},nr_inodes={INODES} small "$0" && mkdir -m 700 "$0/used" &&
               mount --bind "$0/used" "$1" && echo && read -r _"#
        );
        let mut unshare = Command::new("unshare");
        unshare
            .args([
                "--map-current-user",
                "--keep-caps",
                "--mount",
                "sh",
                "-c",
                &script,
            ])
            .args([whole, place]);
        let mut holder = Background(
            unshare
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        );
        holder
            .0
            .stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut [0])
            .expect("a tmpfs");
        let mut disk = Self {
            holder,
            ballast: PathBuf::new(),
        };
        disk.ballast = disk.reach(whole).join("ballast");
        disk
    }

    /// The words that run a command where the disk is mounted.
    pub fn entrance(&self) -> Vec<String> {
        let target = format!("--target={}", self.holder.0.id());
        [
            "nsenter",
            &target,
            "--user",
            "--mount",
            "--preserve-credentials",
        ]
        .map(String::from)
        .into()
    }

    /// What leads to `path` from outside.
    pub fn reach(&self, path: &Path) -> PathBuf {
        format!("/proc/{}/root{}", self.holder.0.id(), path.display()).into()
    }

    pub fn fill(&self, room: Room) {
        fs::create_dir(&self.ballast).unwrap();
        let usage = statvfs(&self.ballast).unwrap();
        assert_eq!(usage.blocks(), PAGES, "this is not the small disk");
        match room {
            Room::Pages(left) => {
                let bytes = usage.blocks_available().saturating_sub(left) * usage.block_size();
                fs::write(self.ballast.join("pages"), vec![1; bytes as usize]).unwrap();
            }
            Room::Inodes(left) => (left..usage.files_available()).for_each(|number| {
                drop(File::create(self.ballast.join(number.to_string())).unwrap())
            }),
        }
    }

    pub fn make_room(&self) {
        fs::remove_dir_all(&self.ballast).unwrap();
    }
}
