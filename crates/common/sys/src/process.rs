//! Starting, signalling and ending processes.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::ptr::null;

use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{ForkResult, Pid, getpid, setpgid, tcsetpgrp};
use rustix::process::PidfdFlags;

use crate::checked;

unsafe extern "C" {
    static __libc_single_threaded: libc::c_char;
}

/// Whether this process has ever had a second thread.
pub fn has_had_threads() -> bool {
    // SAFETY: glibc writes this flag only when the first thread starts a second.
    unsafe { __libc_single_threaded == 0 }
}

fn require_one_thread() -> io::Result<()> {
    if has_had_threads() {
        return Err(io::Error::other(
            "the program started a thread before it became a worker",
        ));
    }
    Ok(())
}

/// Does `work` on a new thread, which is in no async runtime, and then ends the process with its result.
/// If there can be no such thread, or `work` panics, the process ends with `failed`.
pub fn finish_on_new_thread(work: impl FnOnce() -> u8 + 'static, failed: u8) -> ! {
    /// As large as a main thread's usually is.
    const STACK_BYTES: usize = 8 << 20;

    struct Moved<T>(T);
    // SAFETY: the thread that it comes from runs no code of its own again, so what it shares with
    // `work`, such as an `Rc`, is still used by only one thread.
    unsafe impl<T> Send for Moved<T> {}

    let moved = Moved(work);
    let thread = std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || {
            let whole = moved;
            exit(whole.0())
        });
    // It returns only if `work` has panicked.
    _ = thread.map(std::thread::JoinHandle::join);
    exit(failed)
}

/// Sets variables in this process's environment. Refuses if it ever had a second thread.
pub fn set_environment(variables: &[(OsString, OsString)]) -> io::Result<()> {
    require_one_thread()?;
    for (name, value) in variables {
        // SAFETY: there is no other thread to read the environment meanwhile.
        unsafe { std::env::set_var(name, value) };
    }
    Ok(())
}

/// Forks, and returns the child's id in the parent. Refuses if this process ever had a second
/// thread, whose locks the child could find held for ever.
pub fn fork() -> io::Result<Option<Pid>> {
    require_one_thread()?;
    // SAFETY: there is one thread, so the child may do anything that the parent could.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

/// Ends this process at once. No exit handler runs: those belong to the program that was forked.
pub fn exit(code: u8) -> ! {
    // SAFETY: always sound.
    unsafe { libc::_exit(code.into()) }
}

/// A descriptor that names this process even after its id has been reused.
pub fn pidfd(process: Pid) -> io::Result<OwnedFd> {
    let process =
        rustix::process::Pid::from_raw(process.as_raw()).ok_or(io::ErrorKind::InvalidInput)?;
    Ok(rustix::process::pidfd_open(process, PidfdFlags::empty())?)
}

/// The id that the process has in this process's `/proc`.
pub fn id_of(pidfd: impl AsFd) -> io::Result<Pid> {
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", pidfd.as_fd().as_raw_fd()))?;
    let id = info
        .lines()
        .find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok());
    id.map(Pid::from_raw)
        .ok_or(io::ErrorKind::InvalidData.into())
}

/// Kills the process that `pidfd` names.
pub fn kill(pidfd: impl AsFd) -> io::Result<()> {
    Ok(rustix::process::pidfd_send_signal(
        pidfd,
        rustix::process::Signal::KILL,
    )?)
}

/// Collects one child that has ended or stopped, if there is one. Unlike `nix`'s `waitpid`, this
/// loses no child to a real-time signal.
pub fn reap() -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: `status` is live.
    let child = unsafe {
        libc::waitpid(
            -1,
            &mut status,
            libc::WNOHANG | libc::WUNTRACED | libc::__WALL,
        )
    };
    (child > 0).then(|| (Pid::from_raw(child), ExitStatus::from_raw(status)))
}

/// Whether `signal` is being ignored, as SIGHUP is under `nohup`.
pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and a null new action changes nothing.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Gives `signal` its default effect, whatever was inherited.
pub fn restore_default(signal: Signal) {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(signal as i32, libc::SIG_DFL) };
}

/// Ignores `signal`.
pub fn ignore(signal: Signal) {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(signal as i32, libc::SIG_IGN) };
}

/// Makes `command` start as a shell's job does: in a process group of its own, with no signal
/// blocked, and in the foreground of `terminal` if one is given. The caller must block SIGTTOU.
pub fn as_job(command: &mut Command, terminal: Option<OwnedFd>) {
    let prepare = move || {
        setpgid(getpid(), getpid())?;
        if let Some(terminal) = &terminal {
            tcsetpgrp(terminal, getpid())?;
        }
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: `prepare` makes only async-signal-safe calls, and does not allocate.
    unsafe { command.pre_exec(prepare) };
}

/// Makes `command` start in a session of its own, after `prepare` has run in the new process. If its
/// standard input is a terminal, that controls it. Refuses if this process ever had a second thread.
pub fn in_own_session(
    command: &mut Command,
    mut prepare: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) -> io::Result<()> {
    require_one_thread()?;
    let prepare = move || {
        nix::unistd::setsid()?;
        // It fails if that is no terminal.
        _ = rustix::process::ioctl_tiocsctty(io::stdin());
        prepare()
    };
    // SAFETY: there is one thread, so the child may do anything that the parent could.
    unsafe { command.pre_exec(prepare) };
    Ok(())
}

/// Makes `command` start with each of `descriptors` under the number beside it. Call it last.
pub fn pass_descriptors(
    command: &mut Command,
    descriptors: Vec<(RawFd, OwnedFd)>,
) -> io::Result<()> {
    let Some(highest) = descriptors.iter().map(|(number, _)| *number).max() else {
        return Ok(());
    };
    // Each is first moved above all the numbers, so that putting one in place closes no other.
    let raise = |(number, descriptor): &(RawFd, OwnedFd)| {
        Ok((
            *number,
            rustix::io::fcntl_dupfd_cloexec(descriptor, highest.saturating_add(1))?,
        ))
    };
    let raised: Vec<(RawFd, OwnedFd)> = descriptors.iter().map(raise).collect::<io::Result<_>>()?;
    // The standard library reports a failed exec through a new descriptor, which must get none of the numbers.
    let reserve = |(number, descriptor): &(RawFd, OwnedFd)| {
        Ok(rustix::io::fcntl_dupfd_cloexec(descriptor, *number)?)
    };
    let reserved: Vec<OwnedFd> = raised.iter().map(reserve).collect::<io::Result<_>>()?;
    let prepare = move || {
        let _held = (&descriptors, &reserved);
        raised.iter().try_for_each(|(number, descriptor)| {
            // SAFETY: the child is about to exec, so nothing will use what had that number.
            checked(unsafe { libc::dup2(descriptor.as_raw_fd(), *number) }).map(drop)
        })
    };
    // SAFETY: `prepare` makes only async-signal-safe calls, and does not allocate.
    unsafe { command.pre_exec(prepare) };
    Ok(())
}

/// Empties this process's environment. Refuses if it ever had a second thread.
pub fn clear_environment() -> io::Result<()> {
    require_one_thread()?;
    // SAFETY: there is no other thread to read the environment meanwhile.
    checked(unsafe { libc::clearenv() }).map(drop)
}

/// The processor's time-stamp counter, or 0 where a guest has no need of one.
pub fn time_stamp() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

/// Has the allocator keep up to `bytes` of freed memory, which it would soon ask the kernel for again.
pub fn keep_freed_memory(bytes: i32) {
    for setting in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
        // SAFETY: no pointers.
        unsafe { libc::mallopt(setting, bytes) };
    }
}
