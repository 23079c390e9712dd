//! A sandbox's files.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use cofferdam_policy::Access;
use cofferdam_protocol::command::Clue;
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::worker::ProgramRequest;
use cofferdam_sdk::Failure;
use cofferdam_sdk::sandbox::{
    AtPath, Content, Data, FileInfo, FileKind, Listing, MAX_DATA_BYTES, ReadFile, WriteFile,
};
use nix::errno::Errno;

use super::Sandbox;

const MAX_ENTRIES: usize = 200_000;

impl Sandbox {
    pub async fn read_file(
        &self,
        ReadFile { path, max_size }: ReadFile,
    ) -> Result<Content, Failure> {
        let most = max_size.unwrap_or(MAX_DATA_BYTES).min(MAX_DATA_BYTES);
        self.attempt(&path, Access::Read, |path| {
            let mut bytes = Vec::new();
            let file = open(path, File::options().read(true))?;
            match file.take(most + 1).read_to_end(&mut bytes)? as u64 > most {
                true => Err(Errno::EFBIG.into()),
                false => Ok(Content { data: Data(bytes) }),
            }
        })
        .await
    }

    pub async fn write_file(&self, WriteFile { path, data }: WriteFile) -> Result<(), Failure> {
        self.attempt(&path, Access::Write, |path| {
            let mut options = File::options();
            options.write(true).create(true).truncate(true);
            let file = match (open(path, &mut options), path.parent()) {
                (Err(error), Some(parent)) if error.kind() == ErrorKind::NotFound => {
                    fs::create_dir_all(parent).and_then(|()| open(path, &mut options))
                }
                (file, _) => file,
            };
            file?.write_all(&data.0)
        })
        .await
    }

    pub async fn stat(&self, AtPath { path }: AtPath) -> Result<FileInfo, Failure> {
        self.attempt(&path, Access::Read, |path| info(path, path.metadata()?))
            .await
    }

    pub async fn list(&self, AtPath { path }: AtPath) -> Result<Listing, Failure> {
        self.attempt(&path, Access::Read, |path| {
            let mut entries = Vec::new();
            for entry in path.read_dir()? {
                let path = entry?.path();
                // A link may lead nowhere, and an entry may have gone.
                let status = path.metadata().or_else(|_| path.symlink_metadata());
                entries.extend(status.and_then(|status| info(&path, status)));
                if entries.len() > MAX_ENTRIES {
                    return Err(io::Error::other(format!(
                        "it has over {MAX_ENTRIES} entries"
                    )));
                }
            }
            entries.sort_by(|one, other| one.name.cmp(&other.name));
            Ok(Listing { entries })
        })
        .await
    }

    pub async fn make_directory(&self, AtPath { path }: AtPath) -> Result<(), Failure> {
        self.attempt(&path, Access::Write, |path| fs::create_dir_all(path))
            .await
    }

    pub async fn remove(&self, AtPath { path }: AtPath) -> Result<(), Failure> {
        self.attempt(&path, Access::Write, |path| {
            match path.symlink_metadata()?.is_dir() {
                true => fs::remove_dir_all(path),
                false => fs::remove_file(path),
            }
        })
        .await
    }

    /// The kernel's refusal comes with a denial, if the policy is the reason for it.
    async fn attempt<T>(
        &self,
        path: &str,
        access: Access,
        work: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Result<T, Failure> {
        use ErrorKind::{NotFound, PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
        let error = match work(Path::new(path)) {
            Ok(done) => return Ok(done),
            Err(error) => error,
        };
        if matches!(
            error.kind(),
            NotFound | PermissionDenied | ReadOnlyFilesystem | ResourceBusy
        ) {
            let clue = Clue::Path(path.into(), access);
            let withheld = self.ask(|reply_to| ProgramRequest::Withheld(clue, reply_to));
            if let Some(denial) = withheld.await.pop() {
                return Err(Failure {
                    errno: Some(Errno::EACCES as i32),
                    ..Refusal::Denied(denial).into()
                });
            }
        }
        Err(error.into())
    }
}

/// A pipe or a device could keep this process waiting.
fn open(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = options.custom_flags(nix::libc::O_NONBLOCK).open(path)?;
    match file.metadata()?.file_type() {
        kind if kind.is_file() => Ok(file),
        kind if kind.is_dir() => Err(Errno::EISDIR.into()),
        _ => Err(Errno::EINVAL.into()),
    }
}

fn info(path: &Path, status: fs::Metadata) -> io::Result<FileInfo> {
    Ok(FileInfo {
        name: path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into(),
        kind: match status.file_type() {
            kind if kind.is_file() => FileKind::File,
            kind if kind.is_dir() => FileKind::Directory,
            _ => FileKind::Other,
        },
        is_link: path.symlink_metadata()?.is_symlink(),
        size: status.len(),
        modified: status.mtime() as f64 + status.mtime_nsec() as f64 / 1e9,
    })
}
