//! A patch that `git apply` takes, and that a terminal can show.
//!
//! Git passes over the lines between files, so those carry what is for the reader. A file that has
//! anything which a terminal would obey is given in git's binary form, which is plain ASCII.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cofferdam_protocol::text::printable;
use cofferdam_stage::Kind;

use super::{Comparison, Revision, binary};

const TYPE_BITS: u32 = 0o170000;
const LINK: u32 = 0o120000;
const DIRECTORY: u32 = 0o040000;

/// `top` is where git would be run. At a terminal, only what can be read is given.
pub fn of(
    revision: &Revision,
    comparison: &Comparison,
    directory: &Path,
    top: &Path,
    is_for_terminal: bool,
) -> String {
    let (heading, readable) = (revision.heading(directory), comparison.readable());
    let commented = || {
        readable
            .lines()
            .map(|line| format!("# {line}\n"))
            .collect::<String>()
    };
    // Git applies nothing at all of a patch that names one of its own files.
    let path = revision
        .path
        .strip_prefix(top)
        .ok()
        .filter(|path| !path.iter().any(|name| name == ".git"));
    let (Some(path), Ok([old, new])) = (path, &comparison.contents) else {
        return heading + &commented();
    };
    let modes = revision.modes.map(|mode| {
        mode.filter(|mode| mode & TYPE_BITS != DIRECTORY)
            .map(git_mode)
    });
    // A carriage return just before a newline overwrites nothing.
    let is_plain = |bytes: &[u8]| {
        str::from_utf8(bytes)
            .is_ok_and(|text| text.split("\r\n").all(|part| printable(part) == part))
    };
    let has_visible_endings =
        comparison.has_only_crlf() || !(old.contains(&b'\r') || new.contains(&b'\r'));
    let is_type_changed = matches!(modes, [Some(old), Some(new)] if (old == LINK) != (new == LINK));
    if revision.kind == Kind::Directory || (old == new && modes[0] == modes[1]) {
        heading
    } else if old == new && !is_type_changed {
        heading + &header(path, modes)
    } else if is_for_terminal
        || (is_plain(old) && is_plain(new) && has_visible_endings && !is_type_changed)
    {
        let [before, after] = [("a/", modes[0]), ("b/", modes[1])]
            .map(|(side, mode)| mode.map_or("/dev/null".into(), |_| quoted(side, path)));
        // Git reads a name up to a tab.
        let end = |name: &str| if name.contains(' ') { "\t" } else { "" };
        let hunks = comparison
            .hunks
            .as_ref()
            .filter(|_| !is_for_terminal)
            .unwrap_or(&readable);
        format!(
            "{heading}{}--- {before}{}\n+++ {after}{}\n{hunks}",
            header(path, modes),
            end(&before),
            end(&after)
        )
    } else if is_type_changed {
        let (removal, addition) = ([modes[0], None], [None, modes[1]]);
        [
            heading,
            commented(),
            header(path, removal),
            binary::patch(Some(old), None),
            header(path, addition),
            binary::patch(None, Some(new)),
        ]
        .concat()
    } else {
        [
            heading,
            commented(),
            header(path, modes),
            binary::patch(modes[0].map(|_| &**old), modes[1].map(|_| &**new)),
        ]
        .concat()
    }
}

/// Git knows only these three.
fn git_mode(mode: u32) -> u32 {
    match mode & TYPE_BITS {
        LINK => LINK,
        _ if mode & 0o100 != 0 => 0o100755,
        _ => 0o100644,
    }
}

fn header(path: &Path, modes: [Option<u32>; 2]) -> String {
    let modes = match modes {
        [None, Some(new)] => format!("new file mode {new:o}\n"),
        [Some(old), None] => format!("deleted file mode {old:o}\n"),
        [Some(old), Some(new)] if old != new => format!("old mode {old:o}\nnew mode {new:o}\n"),
        _ => String::new(),
    };
    format!(
        "diff --git {} {}\n{modes}",
        quoted("a/", path),
        quoted("b/", path)
    )
}

/// As git quotes a name that is not plain ASCII.
fn quoted(side: &str, path: &Path) -> String {
    let escape = |byte: &u8| match byte {
        b' '..=b'~' if !b"\"\\".contains(byte) => char::from(*byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    let name: String = path.as_os_str().as_bytes().iter().map(escape).collect();
    if name.contains('\\') {
        format!("\"{side}{name}\"")
    } else {
        format!("{side}{name}")
    }
}
