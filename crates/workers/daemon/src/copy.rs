//! Copying files within the sandbox, for a move and for a template's `COPY`.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

/// Copies `from` to `to`. A directory is merged with one that is there. Each file gets `mode`, if there is one.
pub fn tree(from: &Path, to: &Path, mode: Option<u32>) -> io::Result<()> {
    let (mut ahead, mut directories) = (vec![(from.to_owned(), to.to_owned())], Vec::new());
    while let Some((from, to)) = ahead.pop() {
        let status = from.symlink_metadata()?;
        let permissions = mode.map_or(status.permissions(), Permissions::from_mode);
        if status.is_dir() {
            if !to.is_dir() {
                fs::create_dir(&to)?;
                directories.push((to.clone(), permissions));
            }
            for entry in from.read_dir()? {
                let name = entry?.file_name();
                ahead.push((from.join(&name), to.join(&name)));
            }
            continue;
        }
        // If it cannot be replaced, the next step says why.
        _ = fs::remove_file(&to);
        if status.is_symlink() {
            symlink(from.read_link()?, &to)?;
        } else if status.is_file() {
            let mut copy = File::create_new(&to)?;
            io::copy(&mut File::open(&from)?, &mut copy)?;
            copy.set_permissions(permissions)?;
            copy.set_modified(status.modified()?)?;
        } else {
            return Err(io::Error::other(format!(
                "{} is not a regular file",
                from.display()
            )));
        }
    }
    // Last, since one may be closed to writing. The owner keeps the way into it, as root would.
    let keep_open = |permissions: Permissions| Permissions::from_mode(permissions.mode() | 0o700);
    directories
        .into_iter()
        .try_for_each(|(path, permissions)| fs::set_permissions(path, keep_open(permissions)))
}

/// Does what Docker's `COPY from to` does. `archive` has the files that match `from`, by their paths
/// in the build's context. With `is_into`, `to` is a directory even if it does not exist.
pub fn from_archive(
    archive: File,
    from: &str,
    to: &Path,
    is_into: bool,
    mode: Option<u32>,
) -> io::Result<()> {
    let context = PathBuf::from(format!("/.copy-{:x}", crate::random()));
    let copied = unpack(archive, &context).and_then(|()| {
        let parts = Path::new(from)
            .iter()
            .filter(|part| *part != "." && *part != "/");
        let fixed: PathBuf = parts
            .take_while(|part| !part.to_string_lossy().contains(['*', '?', '[', '{']))
            .collect();
        let from = context.join(fixed);
        let is_file = !from.symlink_metadata()?.is_dir();
        let to = match from
            .file_name()
            .filter(|_| is_file && (is_into || to.is_dir()))
        {
            Some(name) => to.join(name),
            None => to.to_owned(),
        };
        fs::create_dir_all(if is_file {
            to.parent().unwrap_or(&to)
        } else {
            &to
        })?;
        tree(&from, &to, mode)
    });
    // The first error is the one to report.
    copied.and(fs::remove_dir_all(context))
}

fn unpack(archive: File, into: &Path) -> io::Result<()> {
    fs::create_dir(into)?;
    let mut archive = BufReader::new(archive);
    let archive: Box<dyn Read> = match archive.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(archive)),
        _ => Box::new(archive),
    };
    tar::Archive::new(archive).unpack(into)
}
