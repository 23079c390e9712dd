//! For `--learn`: noting the paths that programs try and cannot use.
//!
//! The tracer is a child of process 1, and is confined as the programs are. So it can try each path
//! itself, and what it reports is only advice: any of those programs could have written it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use cofferdam_confine::{process_kind, seccomp};
use cofferdam_ipc::Channel;
use cofferdam_policy::Access;
use cofferdam_protocol::worker::{ProgramCommand, ProgramRequest};
use cofferdam_sys::descriptor::MAX_PATH_BYTES;
use cofferdam_sys::{process, trace};
use nix::libc::*;
use nix::unistd::{AccessFlags, Pid, access, getpid};

/// Any further paths are not reported.
const MAX_REPORTED: usize = 100_000;

#[derive(Clone, Copy)]
enum Use {
    Reads,
    Writes,
    /// As the argument after the path says.
    Opens,
}

/// Each call's number, the position of its path, and what it does. A path at position 1 follows a directory.
const CALLS: &[(i64, usize, Use)] = &[
    (SYS_openat, 1, Use::Opens),
    (SYS_newfstatat, 1, Use::Reads),
    (SYS_statx, 1, Use::Reads),
    (SYS_faccessat, 1, Use::Reads),
    (SYS_faccessat2, 1, Use::Reads),
    (SYS_execve, 0, Use::Reads),
    (SYS_chdir, 0, Use::Reads),
    (SYS_mkdirat, 1, Use::Writes),
    (SYS_unlinkat, 1, Use::Writes),
    #[cfg(target_arch = "x86_64")]
    (SYS_open, 0, Use::Opens),
    #[cfg(target_arch = "x86_64")]
    (SYS_stat, 0, Use::Reads),
    #[cfg(target_arch = "x86_64")]
    (SYS_access, 0, Use::Reads),
    #[cfg(target_arch = "x86_64")]
    (SYS_mkdir, 0, Use::Writes),
    #[cfg(target_arch = "x86_64")]
    (SYS_unlink, 0, Use::Writes),
];

/// Returns once this process, and so all that it starts, is traced. If the kernel forbids that, nothing is.
pub fn start(broker: &Channel<ProgramRequest, ProgramCommand>) -> io::Result<()> {
    let ((mut to_tracer, mut to_init), init) = (UnixStream::pair()?, getpid());
    let Some(tracer) = process::fork()? else {
        drop(to_tracer);
        process_kind::name_process("tracer");
        if to_init
            .read_exact(&mut [0])
            .and_then(|()| trace::follow(init))
            .and_then(|()| to_init.write_all(&[0]))
            .is_ok()
        {
            report(broker);
        }
        process::exit(0)
    };
    drop(to_init);
    trace::admit(tracer);
    if to_tracer
        .write_all(&[0])
        .and_then(|()| to_tracer.read_exact(&mut [0]))
        .is_err()
    {
        return Ok(broker.send(&ProgramRequest::NotTraced)?);
    }
    seccomp::stop_at(CALLS.iter().map(|(number, ..)| *number)).map_err(io::Error::other)
}

fn report(broker: &Channel<ProgramRequest, ProgramCommand>) {
    let mut reported = HashSet::new();
    trace::serve(|thread, number, arguments| {
        if let Some((path, access)) =
            wanted(thread, number, arguments).filter(|(path, access)| !is_usable(path, *access))
            && reported.len() < MAX_REPORTED
            && reported.insert((path.clone(), access == Access::Write))
        {
            // If the broker has gone, so will this worker.
            _ = broker.send(&ProgramRequest::Missed(path.into(), access));
        }
    });
}

fn wanted(thread: Pid, number: i64, arguments: [u64; 6]) -> Option<(PathBuf, Access)> {
    let (_, position, kind) = *CALLS.iter().find(|(known, ..)| *known == number)?;
    let name = trace::string_at(thread, arguments[position], MAX_PATH_BYTES)
        .filter(|name| !name.is_empty())?;
    let name = Path::new(OsStr::from_bytes(&name));
    let path = match arguments[0] as i32 {
        _ if name.is_absolute() => name.into(),
        directory if position == 1 && directory != AT_FDCWD => {
            Path::new(&format!("/proc/{thread}/fd/{directory}"))
                .read_link()
                .ok()?
                .join(name)
        }
        _ => Path::new(&format!("/proc/{thread}/cwd"))
            .read_link()
            .ok()?
            .join(name),
    };
    let writes = match kind {
        Use::Reads => false,
        // `mkdir -p` tries each directory on its way.
        Use::Writes => !path.is_dir(),
        Use::Opens => arguments[position + 1] as i32 & (O_ACCMODE | O_CREAT) != O_RDONLY,
    };
    Some((path, if writes { Access::Write } else { Access::Read }))
}

fn is_usable(path: &Path, wanted: Access) -> bool {
    match wanted {
        Access::Read => path.exists(),
        Access::Write => access(
            if path.exists() {
                path
            } else {
                path.parent().unwrap_or(path)
            },
            AccessFlags::W_OK,
        )
        .is_ok(),
    }
}
