//! Following the system calls of one's own programs with ptrace.

use std::io;

use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;

use crate::checked;

/// Lets `tracer`, which is a child, trace this process. Without Yama that needs no leave.
pub fn admit(tracer: Pid) {
    // SAFETY: no pointers.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, tracer.as_raw() as libc::c_ulong) };
}

/// Follows `process` and all that it starts, stopping only where its seccomp filter says so.
pub fn follow(process: Pid) -> io::Result<()> {
    let children =
        Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK | Options::PTRACE_O_TRACECLONE;
    Ok(ptrace::seize(
        process,
        children | Options::PTRACE_O_TRACESECCOMP,
    )?)
}

/// Shows `visit` each such call's thread, number and arguments, until no process is left.
pub fn serve(mut visit: impl FnMut(Pid, i64, [u64; 6])) {
    let mut status = 0;
    // SAFETY: `status` is live. `nix` would lose the stops for real-time signals.
    while let thread @ 1.. = unsafe { libc::waitpid(-1, &mut status, libc::__WALL) } {
        let (signal, event) = (libc::WSTOPSIG(status), status >> 16);
        let (request, passed_on) = match event {
            _ if !libc::WIFSTOPPED(status) => continue,
            0 => (libc::PTRACE_CONT, signal),
            // Job control has stopped it, and it must stay so.
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => (libc::PTRACE_LISTEN, 0),
            _ => (libc::PTRACE_CONT, 0),
        };
        if event == libc::PTRACE_EVENT_SECCOMP
            && let Ok((number, arguments)) = call_of(thread)
        {
            visit(Pid::from_raw(thread), number, arguments);
        }
        // SAFETY: no pointers. It fails only if the thread has been killed.
        unsafe { libc::ptrace(request, thread, 0_usize, passed_on as usize) };
    }
}

fn call_of(thread: i32) -> io::Result<(i64, [u64; 6])> {
    // SAFETY: all zeroes is a valid value, the kernel writes no more than its size, and at a
    // seccomp stop it fills that part of the union.
    unsafe {
        let mut call: libc::ptrace_syscall_info = std::mem::zeroed();
        checked(libc::ptrace(
            libc::PTRACE_GET_SYSCALL_INFO,
            thread,
            size_of_val(&call),
            &raw mut call,
        ))?;
        Ok((call.u.seccomp.nr as i64, call.u.seccomp.args))
    }
}

/// The C string at `address` in a stopped `thread`, if it has fewer than `most` bytes.
pub fn string_at(thread: Pid, address: u64, most: usize) -> Option<Vec<u8>> {
    // Whole words never cross into a page that is not there.
    let (skipped, mut bytes) = (address as usize % 8, Vec::new());
    for offset in (0..most).step_by(8) {
        let word = ptrace::read(
            thread,
            (address as usize - skipped).wrapping_add(offset) as ptrace::AddressType,
        )
        .ok()?;
        bytes.extend(word.to_ne_bytes());
        if let Some(length) = bytes
            .iter()
            .skip(offset.max(skipped))
            .position(|byte| *byte == 0)
        {
            return Some(bytes[skipped..offset.max(skipped) + length].into());
        }
    }
    None
}
