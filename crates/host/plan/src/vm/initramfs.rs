//! The guest's first files: this executable, its libraries and a few modules. They are cached, where
//! no worker can reach them.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use cofferdam_files::{digest, private_directory};
use cofferdam_protocol::vm::MODULES;

use crate::vm::kernel::Kernel;

/// Each executable and kernel has its own, so the least recently used are removed.
const MAX_KEPT: usize = 4;

pub fn cached(kernel: &Kernel, cache: &Path) -> io::Result<PathBuf> {
    let (directory, libraries) = (private_directory(&cache.join("vm"))?, libraries()?);
    let mut files = vec![("init".into(), PathBuf::from("/proc/self/exe"))];
    files.extend(libraries);
    files.extend(kernel.modules.iter().enumerate().map(|(index, path)| {
        (
            format!(
                "{MODULES}/{index:02}-{}",
                path.file_name().unwrap_or_default().display()
            ),
            path.clone(),
        )
    }));
    let mut key = String::new();
    for (name, path) in &files {
        let status = fs::metadata(path)?;
        key += &format!(
            "{name} {:?}\n",
            [
                status.dev(),
                status.ino(),
                status.size(),
                status.ctime() as u64,
                status.ctime_nsec() as u64
            ]
        );
    }
    let path = directory.join(format!("{}.cpio", &digest(key.as_bytes())[..32]));
    if File::open(&path)
        .and_then(|file| file.set_modified(SystemTime::now()))
        .is_err()
    {
        let partial = path.with_extension(cofferdam_files::unique_name());
        write(&files, &partial)
            .and_then(|()| fs::rename(&partial, &path))
            .inspect_err(|_| _ = fs::remove_file(&partial))?;
        let mut kept: Vec<PathBuf> = directory
            .read_dir()?
            .flatten()
            .map(|entry| entry.path())
            .collect();
        kept.sort_by_cached_key(|path| {
            std::cmp::Reverse(path.metadata().and_then(|status| status.modified()).ok())
        });
        // A recent one may be another run's, and still being written.
        let is_old = |path: &&PathBuf| {
            path.metadata()
                .and_then(|status| status.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age.as_secs() > 60))
        };
        kept.iter()
            .skip(MAX_KEPT)
            .filter(is_old)
            .for_each(|path| _ = fs::remove_file(path));
    }
    Ok(path)
}

/// Each one's name in the guest, and its path here. The loader lists them, and runs nothing.
fn libraries() -> io::Result<Vec<(String, PathBuf)>> {
    let listed = Command::new("/proc/self/exe")
        .env_clear()
        .env("LD_TRACE_LOADED_OBJECTS", "1")
        .output()?
        .stdout;
    let library = |line: &str| {
        let line = line.trim().rsplit_once(" (0x")?.0;
        match line.split_once(" => ") {
            Some((name, path)) if !name.starts_with('/') => {
                Some((format!("lib/{name}"), path.into()))
            }
            Some((loader, path)) => Some((loader.into(), path.into())),
            None => line.starts_with('/').then(|| (line.into(), line.into())),
        }
    };
    Ok(String::from_utf8_lossy(&listed)
        .lines()
        .filter_map(library)
        .collect())
}

fn write(files: &[(String, PathBuf)], to: &Path) -> io::Result<()> {
    let mut archive = BufWriter::new(File::create(to)?);
    for (name, path) in files {
        let name = name.trim_start_matches('/');
        name.match_indices('/')
            .try_for_each(|(end, _)| add(&mut archive, &name[..end], 0o040_755, &[]))?;
        let bytes = fs::read(path)?;
        let length = loaded_length(&bytes).filter(|_| name == "init");
        add(
            &mut archive,
            name,
            0o100_755,
            &bytes[..length.unwrap_or(bytes.len())],
        )?;
    }
    add(&mut archive, "TRAILER!!!", 0, &[])?;
    archive.into_inner()?.sync_data()
}

/// One member, in cpio's "newc" format.
fn add(archive: &mut impl Write, name: &str, mode: usize, bytes: &[u8]) -> io::Result<()> {
    let fields = [
        0,
        mode,
        0,
        0,
        1,
        0,
        bytes.len(),
        0,
        0,
        0,
        0,
        name.len() + 1,
        0,
    ]
    .map(|field| format!("{field:08x}"));
    for part in [
        format!("070701{}{name}\0", fields.concat()).as_bytes(),
        bytes,
    ] {
        archive.write_all(part)?;
        archive.write_all(&[0; 3][..part.len().next_multiple_of(4) - part.len()])?;
    }
    Ok(())
}

/// How much of an ELF file the kernel maps. Symbols come after that, and may be most of it.
fn loaded_length(elf: &[u8]) -> Option<usize> {
    let number = |at: usize, size: usize| {
        Some(
            elf.get(at..at + size)?
                .iter()
                .rfold(0, |sum, byte| sum << 8 | usize::from(*byte)),
        )
    };
    let (table, size, count) = (number(0x20, 8)?, number(0x36, 2)?, number(0x38, 2)?);
    let end = |header: usize| Some(number(header + 0x08, 8)? + number(header + 0x20, 8)?);
    (0..count)
        .map(|index| end(table + index * size))
        .max()?
        .filter(|end| *end <= elf.len())
}
