//! The tools `read_file`, `write_file` and `edit_file`. They check no path: the kernel does.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use cofferdam_files::read_regular;
use cofferdam_ipc::Blob;
use cofferdam_policy::Access;
use cofferdam_worker::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use super::window;
use crate::ToolContext;

/// Read a text file exactly as it is, or list a directory.
#[derive(Deserialize, JsonSchema)]
pub struct ReadFile {
    /// The file's path.
    path: PathBuf,
    /// Where to go on from, in bytes, if the last result was cut.
    offset: Option<usize>,
}

/// Create a file, or replace all that is in it.
#[derive(Deserialize, JsonSchema)]
pub struct WriteFile {
    /// The file's path.
    path: PathBuf,
    /// The whole new text.
    content: String,
}

/// Replace one passage of a text file.
#[derive(Deserialize, JsonSchema)]
pub struct EditFile {
    /// The file's path.
    path: PathBuf,
    /// The exact text to replace, with enough around it to occur only once.
    #[serde(alias = "old", alias = "old_string", alias = "old_str")]
    old_text: String,
    /// What to put in its place.
    #[serde(alias = "new", alias = "new_string", alias = "new_str")]
    new_text: String,
    /// Replace it wherever it occurs.
    #[serde(default)]
    replace_all: bool,
}

/// No shell reads these paths, and a directory called `~` is a trap for whoever removes it.
fn refuse_tilde(path: &Path) -> Result<()> {
    match path.starts_with("~") {
        true => Err(Error::new(
            "`~` is not expanded here; give an absolute path",
        )),
        false => Ok(()),
    }
}

pub async fn read(cx: &ToolContext, path: &Path) -> Result<Vec<u8>> {
    refuse_tilde(path)?;
    match read_regular(path, Blob::LIMIT as u64) {
        Ok(bytes) => Ok(bytes),
        Err(error) => Err(cx.explain(path, Access::Read, error).await),
    }
}

pub async fn read_file(cx: ToolContext, ReadFile { path, offset }: ReadFile) -> Result<String> {
    if let Ok(entries) = fs::read_dir(&path) {
        let line = |entry: fs::DirEntry| {
            format!(
                "{}{}\n",
                entry.file_name().display(),
                if entry.path().is_dir() { "/" } else { "" }
            )
        };
        let mut lines: Vec<String> = entries.flatten().map(line).collect();
        lines.sort();
        return Ok(window(&lines.concat(), offset));
    }
    let bytes = read(&cx, &path).await?;
    let text = Encoding::of(&bytes).decode(&bytes);
    if text.contains('\0') || bytes.starts_with(b"%PDF-") {
        return Err(Error::new(format!(
            "{} is not text; try read_document",
            path.display()
        )));
    }
    Ok(window(text.trim_start_matches('\u{feff}'), offset))
}

pub async fn write_file(cx: ToolContext, WriteFile { path, content }: WriteFile) -> Result<String> {
    write(&cx, &path, content.as_bytes()).await?;
    Ok(format!(
        "wrote {} bytes to {}",
        content.len(),
        path.display()
    ))
}

pub async fn edit_file(cx: ToolContext, edit: EditFile) -> Result<String> {
    let EditFile {
        path,
        mut old_text,
        mut new_text,
        replace_all,
    } = edit;
    let bytes = read(&cx, &path).await?;
    let encoding = Encoding::of(&bytes);
    let text = encoding.decode(&bytes);
    // Models write LF, whatever the file has.
    let with_crlf = |text: &str| text.replace("\r\n", "\n").replace('\n', "\r\n");
    if text.contains("\r\n") && text.contains(&with_crlf(&old_text)) {
        (old_text, new_text) = (with_crlf(&old_text), with_crlf(&new_text));
    }
    let count = match text.matches(&old_text).count() {
        _ if old_text.is_empty() => Err("old_text is empty".into()),
        _ if encoding.encode(&text).as_ref() != Some(&bytes) => Err("the file is not text".into()),
        0 => Err("old_text is not in the file".into()),
        count @ 2.. if !replace_all => Err(format!(
            "old_text occurs {count} times; give more of what surrounds it, or set replace_all"
        )),
        count => Ok(count),
    };
    let count = count
        .map_err(|why: String| Error::new(format!("cannot edit {}: {why}", path.display())))?;
    let edited = encoding
        .encode(&text.replace(&old_text, &new_text))
        .ok_or_else(|| Error::new("the file is not Unicode, and cannot hold the new text"))?;
    // The broker has edits take turns, but a shell or the user may be writing too.
    if read(&cx, &path).await? != bytes {
        return Err(Error::new(format!(
            "cannot edit {}: something else changed it meanwhile; read it, and try again",
            path.display()
        )));
    }
    write(&cx, &path, &edited).await?;
    Ok(format!("replaced {count} in {}", path.display()))
}

/// In place, so that links and modes are kept, and with room found first, so that a full disk
/// costs none of the old text.
async fn write(cx: &ToolContext, path: &Path, bytes: &[u8]) -> Result<()> {
    refuse_tilde(path)?;
    let attempt = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .custom_flags(nix::libc::O_NONBLOCK)
            .open(path)?;
        let reserved = nix::fcntl::fallocate(
            &file,
            nix::fcntl::FallocateFlags::FALLOC_FL_KEEP_SIZE,
            0,
            bytes.len() as i64,
        );
        if let Err(full @ (nix::Error::ENOSPC | nix::Error::EDQUOT)) = reserved {
            return Err(io::Error::from(full));
        }
        file.write_all(bytes)
            .and_then(|()| file.set_len(bytes.len() as u64))
    };
    match attempt() {
        Ok(()) => Ok(()),
        Err(error) => Err(cx.explain(path, Access::Write, error).await),
    }
}

/// How a text file was saved, so that an edit changes nothing else in it.
#[derive(Clone, Copy)]
enum Encoding {
    Utf8,
    Utf16 {
        is_little: bool,
    },
    /// One byte to a character, read as Latin-1, which keeps every byte as it is.
    Legacy,
}

impl Encoding {
    fn of(bytes: &[u8]) -> Self {
        match bytes {
            [0xff, 0xfe, ..] => Self::Utf16 { is_little: true },
            [0xfe, 0xff, ..] => Self::Utf16 { is_little: false },
            _ if str::from_utf8(bytes).is_ok() => Self::Utf8,
            _ => Self::Legacy,
        }
    }

    fn decode(self, bytes: &[u8]) -> String {
        match self {
            Self::Utf8 => String::from_utf8_lossy(bytes).into(),
            Self::Utf16 { is_little } => {
                let unit = if is_little {
                    u16::from_le_bytes
                } else {
                    u16::from_be_bytes
                };
                String::from_utf16_lossy(
                    &bytes
                        .as_chunks()
                        .0
                        .iter()
                        .copied()
                        .map(unit)
                        .collect::<Vec<_>>(),
                )
            }
            Self::Legacy => bytes.iter().copied().map(char::from).collect(),
        }
    }

    fn encode(self, text: &str) -> Option<Vec<u8>> {
        match self {
            Self::Utf8 => Some(text.into()),
            Self::Utf16 { is_little } => Some(
                text.encode_utf16()
                    .flat_map(if is_little {
                        u16::to_le_bytes
                    } else {
                        u16::to_be_bytes
                    })
                    .collect(),
            ),
            Self::Legacy => text
                .chars()
                .map(|character| u8::try_from(character).ok())
                .collect(),
        }
    }
}
