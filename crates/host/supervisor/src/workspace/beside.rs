//! Files that a worker wrote beside the project, such as `../notes.md` or `~/report.md`.
//!
//! Those directories are the worker's own inside, and cannot be read-only, since every tool keeps
//! its state in HOME. So the user is told, and what would vanish with the worker is copied first.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use cofferdam_files::read_regular;
use cofferdam_files::tree::{changed_at, remove_tree};
use cofferdam_ipc::Fd;
use cofferdam_policy::units::show_size;
use cofferdam_protocol::confinement::WorkerEnv;
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::describe;
use cofferdam_settings::tools;
use cofferdam_state::HostEnv;

const MAX_BYTES: u64 = 256 << 20;
const MAX_ENTRIES: usize = 20_000;

/// The files of this many workers are kept.
const MAX_RESCUES: usize = 20;

/// One of a worker's own directories.
struct Private<'a> {
    inside: &'a Path,
    on_host: PathBuf,
}

/// Copies such files out of the `scratch` space of a worker that has ended.
pub fn rescue(scratch: &Fd, worker_env: &WorkerEnv, host_env: &HostEnv) -> Option<Warning> {
    let space = PathBuf::from(format!("/proc/self/fd/{}", scratch.0.as_raw_fd()));
    let is_ours = |path: &Path| {
        worker_env
            .carried
            .iter()
            .any(|entry| path.starts_with(&entry.path))
    };
    let mut files = Vec::new();
    for (position, inside) in worker_env.scratch.iter().enumerate() {
        let private = Private {
            inside,
            on_host: space.join(WorkerEnv::scratch_name(position)),
        };
        files.extend(private.files(host_env, is_ours, UNIX_EPOCH));
    }
    if files.is_empty() {
        return None;
    }
    let now_in = copy_out(&files, host_env)
        .map(Into::into)
        .map_err(|error| describe(&error));
    Some(Warning::WrittenBeside {
        files: names(&files),
        now_in,
    })
}

/// Names such files in a HOME that is `kept`, if they were written after `began`.
pub fn in_kept_home(
    kept: &Path,
    worker_env: &WorkerEnv,
    host_env: &HostEnv,
    began: SystemTime,
) -> Option<Warning> {
    let private = Private {
        inside: &host_env.home,
        on_host: kept.into(),
    };
    let is_granted = |path: &Path| {
        worker_env
            .rights
            .iter()
            .any(|(granted, _)| **granted == *path)
    };
    let files = private.files(host_env, is_granted, began);
    (!files.is_empty()).then(|| Warning::WrittenBeside {
        files: names(&files),
        now_in: Ok(kept.into()),
    })
}

impl Private<'_> {
    /// Each as its path inside and its path on the host. Tools keep their own state under names that
    /// start with a dot, and whatever is directly in `/tmp` is meant to be temporary.
    fn files(
        &self,
        host_env: &HostEnv,
        is_ours: impl Fn(&Path) -> bool,
        since: SystemTime,
    ) -> Vec<(PathBuf, PathBuf)> {
        let mut tops: Vec<&Path> = host_env
            .directory
            .ancestors()
            .filter(|above| above.starts_with(self.inside) && *above != self.inside)
            .collect();
        tops.extend((self.inside == host_env.home).then_some(self.inside));
        let is_tools = |name: &Path| {
            name.as_os_str().as_encoded_bytes().starts_with(b".")
                || tools()
                    .values()
                    .flat_map(|tool| &tool.caches)
                    .any(|cache| Path::new(cache).starts_with(name))
        };
        let (mut pending, mut files, mut seen) = (
            Vec::from_iter(tops.iter().map(PathBuf::from)),
            Vec::new(),
            0,
        );
        while let Some(directory) = pending.pop().filter(|_| seen <= MAX_ENTRIES) {
            for entry in self.entries(&directory).take(MAX_ENTRIES + 1) {
                let (name, path) = (entry.file_name(), directory.join(entry.file_name()));
                if tops.contains(&&*path)
                    || is_ours(&path)
                    || (tops.contains(&&*directory) && is_tools(name.as_ref()))
                {
                    continue;
                }
                seen += 1;
                match entry.metadata() {
                    Ok(status) if status.is_dir() => pending.push(path),
                    Ok(status) if status.is_file() && changed_at(&status) >= since => {
                        files.push((path, entry.path()))
                    }
                    _ => {}
                }
            }
        }
        files.sort();
        files
    }

    /// None, if a worker has put a link on the way to `directory`.
    fn entries(&self, directory: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
        let relative = directory.strip_prefix(self.inside).unwrap_or(Path::new(""));
        let is_directory = |part: &Path| {
            self.on_host
                .join(part)
                .components()
                .collect::<PathBuf>()
                .symlink_metadata()
                .is_ok_and(|status| status.is_dir())
        };
        let listed = relative
            .ancestors()
            .all(is_directory)
            .then(|| self.on_host.join(relative).read_dir().ok());
        listed.flatten().into_iter().flatten().flatten()
    }
}

/// Returns the directory that they are now in, each at its path beneath what they have in common.
fn copy_out(files: &[(PathBuf, PathBuf)], host_env: &HostEnv) -> io::Result<PathBuf> {
    let bytes: u64 = files
        .iter()
        .filter_map(|(_, file)| Some(file.metadata().ok()?.len()))
        .fold(0, u64::saturating_add);
    if bytes > MAX_BYTES || files.len() > MAX_ENTRIES {
        return Err(io::Error::other(format!(
            "only {} and {MAX_ENTRIES} files are kept",
            show_size(MAX_BYTES)
        )));
    }
    let rescued = cofferdam_files::private_directory(&host_env.state.join("rescued"))?;
    let mut earlier: Vec<PathBuf> = rescued
        .read_dir()?
        .flatten()
        .map(|entry| entry.path())
        .collect();
    earlier.sort();
    earlier
        .iter()
        .rev()
        .skip(MAX_RESCUES - 1)
        .for_each(|old| remove_tree(old));

    let directory = rescued.join(
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_micros()
            .to_string(),
    );
    let common = files[0]
        .0
        .ancestors()
        .skip(1)
        .find(|above| files.iter().all(|(path, _)| path.starts_with(above)));
    for (path, file) in files {
        let copy = directory.join(
            path.strip_prefix(common.unwrap_or(Path::new("/")))
                .map_err(io::Error::other)?,
        );
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(copy.with_file_name(""))?;
        File::create_new(copy)?.write_all(&read_regular(file, MAX_BYTES)?)?;
    }
    Ok(directory)
}

fn names(files: &[(PathBuf, PathBuf)]) -> Vec<String> {
    files
        .iter()
        .map(|(path, _)| path.display().to_string())
        .collect()
}
