//! The seccomp rules, as data. Each group says why it is there.

use libc::*;

/// A system call, and the cases in which the rule applies. With no cases, it always does.
pub struct Rule(pub c_long, pub &'static [&'static [Argument]]);

/// A test of the low 32 bits of one argument.
#[derive(Clone, Copy)]
pub enum Argument {
    /// The argument at this index, under this mask, has this value.
    Is(u8, c_int, c_int),
    /// The argument at this index does not have this value.
    IsNot(u8, c_int),
}

use Argument::{Is, IsNot};

const ALL: c_int = -1;
const SOCKET_TYPE: c_int = 0xf;

const fn any(call: c_long) -> Rule {
    Rule(call, &[])
}

/// The newest call that has been reviewed. Later ones, and other ABIs' numbers, do not exist.
pub const LAST_REVIEWED: u32 = 469;

const SYS_STATMOUNT: c_long = 457;
const SYS_LISTMOUNT: c_long = 458;
const SYS_OPEN_TREE_ATTR: c_long = 467;

/// Memory that can never be run, and a way to end.
pub const MEMORY: &[Rule] = &[
    Rule(SYS_mmap, &[&[Is(2, PROT_EXEC, 0)]]),
    Rule(SYS_mprotect, &[&[Is(2, PROT_EXEC, 0)]]),
    any(SYS_munmap),
    any(SYS_mremap),
    any(SYS_madvise),
    any(SYS_brk),
    any(SYS_exit_group),
    // Wasm traps and stack overflows are signals.
    any(SYS_sigaltstack),
    any(SYS_rt_sigreturn),
    // With TCP Fast Open, sending would connect a socket of the host's to somewhere else.
    Rule(SYS_sendmsg, &[&[Is(2, MSG_FASTOPEN, 0)]]),
];

/// An event loop over descriptors that the process was given.
pub const MESSAGES: &[Rule] = &[
    any(SYS_recvmsg),
    any(SYS_recvfrom),
    Rule(SYS_sendto, &[&[Is(3, MSG_FASTOPEN, 0)]]),
    any(SYS_read),
    any(SYS_readv),
    any(SYS_pread64),
    any(SYS_write),
    any(SYS_writev),
    any(SYS_close),
    any(SYS_fstat),
    any(SYS_newfstatat),
    // Lines. A datagram pair could be aimed at any socket.
    Rule(
        SYS_socketpair,
        &[
            &[Is(1, SOCKET_TYPE, SOCK_SEQPACKET)],
            &[Is(1, SOCKET_TYPE, SOCK_STREAM)],
        ],
    ),
    any(SYS_accept4),
    any(SYS_shutdown),
    any(SYS_getsockopt),
    any(SYS_getsockname),
    Rule(
        SYS_setsockopt,
        &[
            &[Is(1, ALL, IPPROTO_TCP), Is(2, ALL, TCP_NODELAY)],
            &[Is(1, ALL, SOL_SOCKET), Is(2, ALL, SO_LINGER)],
        ],
    ),
    Rule(SYS_ioctl, &[&[Is(1, ALL, FIONBIO as c_int)]]),
    // With an owner, a descriptor would send signals to another process.
    Rule(
        SYS_fcntl,
        &[&[IsNot(1, F_SETOWN), IsNot(1, 15 /* F_SETOWN_EX */)]],
    ),
    // Blobs, and tunnels that copy nothing.
    any(SYS_memfd_create),
    any(SYS_pipe2),
    any(SYS_splice),
    any(SYS_epoll_create1),
    any(SYS_epoll_ctl),
    any(SYS_epoll_pwait),
    #[cfg(target_arch = "x86_64")]
    any(SYS_epoll_wait),
    any(SYS_eventfd2),
    any(SYS_futex),
    any(SYS_sched_yield),
    any(SYS_clock_gettime),
    any(SYS_clock_nanosleep),
    any(SYS_restart_syscall),
    any(SYS_getrandom),
    any(SYS_getpid),
    any(SYS_gettid),
    any(SYS_rt_sigaction),
    any(SYS_rt_sigprocmask),
    // To add a stricter filter.
    any(SYS_seccomp),
    Rule(
        SYS_prctl,
        &[
            &[Is(0, ALL, PR_SET_NO_NEW_PRIVS)],
            &[Is(0, ALL, PR_SET_NAME)],
        ],
    ),
];

/// What the calls above leave of ways round `O_APPEND`. An audit log may hold earlier runs.
pub const OVERWRITING: &[Rule] = &[Rule(SYS_fcntl, &[&[Is(1, ALL, F_SETFL)]]), any(SYS_splice)];

/// Threads, and the files that the mounts and Landlock allow.
pub const FILES: &[Rule] = &[
    Rule(
        SYS_clone,
        &[&[Is(
            0,
            CLONE_THREAD | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWUTS | CLONE_NEWIPC,
            CLONE_THREAD,
        )]],
    ),
    any(SYS_exit),
    any(SYS_rseq),
    any(SYS_set_robust_list),
    any(SYS_sched_getaffinity),
    // For glibc's resolver, and for Rust's start-up, which some workers reach only once they are confined.
    any(SYS_ppoll),
    #[cfg(target_arch = "x86_64")]
    any(SYS_poll),
    any(SYS_openat),
    any(SYS_statx),
    any(SYS_lseek),
    any(SYS_getcwd),
    any(SYS_getdents64),
    any(SYS_readlinkat),
    any(SYS_mkdirat),
    any(SYS_unlinkat),
    any(SYS_renameat2),
    any(SYS_pwrite64),
    any(SYS_ftruncate),
    any(SYS_fchmod),
    any(SYS_fsync),
    any(SYS_fallocate),
    #[cfg(target_arch = "x86_64")]
    any(SYS_readlink),
    #[cfg(target_arch = "x86_64")]
    any(SYS_mkdir),
    #[cfg(target_arch = "x86_64")]
    any(SYS_unlink),
    #[cfg(target_arch = "x86_64")]
    any(SYS_rename),
    #[cfg(target_arch = "aarch64")]
    any(38 /* renameat */),
];

/// Making and reading whole trees, with their links, modes and times.
pub const TREES: &[Rule] = &[
    any(SYS_openat2),
    any(SYS_symlinkat),
    any(SYS_linkat),
    any(SYS_fchmodat),
    any(SYS_utimensat),
    any(SYS_copy_file_range),
    // With no capability in the host's namespace, this makes only pipes and whiteouts.
    any(SYS_mknodat),
    any(SYS_flistxattr),
    any(SYS_fgetxattr),
    any(SYS_fsetxattr),
    #[cfg(target_arch = "x86_64")]
    any(SYS_rmdir),
];

/// Outgoing connections, and what glibc's resolver needs.
pub const DIALING: &[Rule] = &[
    Rule(
        SYS_socket,
        &[&[Is(0, ALL, AF_INET)], &[Is(0, ALL, AF_INET6)]],
    ),
    any(SYS_connect),
    any(SYS_getpeername),
    any(SYS_setsockopt),
    any(SYS_sendmmsg),
    any(SYS_uname),
    Rule(SYS_ioctl, &[&[Is(1, ALL, FIONREAD as c_int)]]),
];

/// Refused to every program.
pub const DANGEROUS: &[Rule] = &[
    // Input and output that seccomp never sees.
    any(SYS_io_uring_setup),
    any(SYS_io_uring_enter),
    any(SYS_io_uring_register),
    // Large kernel interfaces that ordinary work does without.
    any(SYS_bpf),
    any(SYS_perf_event_open),
    any(SYS_userfaultfd),
    any(SYS_fanotify_init),
    // The user's keyrings, which no namespace hides.
    any(SYS_add_key),
    any(SYS_request_key),
    any(SYS_keyctl),
    // The machine itself.
    any(SYS_init_module),
    any(SYS_finit_module),
    any(SYS_delete_module),
    any(SYS_kexec_load),
    any(SYS_kexec_file_load),
    any(SYS_reboot),
    any(SYS_swapon),
    any(SYS_swapoff),
    any(SYS_acct),
    any(SYS_syslog),
    any(SYS_quotactl),
    any(SYS_quotactl_fd),
    any(SYS_settimeofday),
    any(SYS_clock_settime),
    #[cfg(target_arch = "x86_64")]
    any(SYS_iopl),
    #[cfg(target_arch = "x86_64")]
    any(SYS_ioperm),
    #[cfg(target_arch = "x86_64")]
    any(SYS_modify_ldt),
    // A file by its number, past every mount.
    any(SYS_open_by_handle_at),
    // Typing into a terminal.
    Rule(
        SYS_ioctl,
        &[
            &[Is(1, ALL, TIOCSTI as c_int)],
            &[Is(1, ALL, TIOCLINUX as c_int)],
        ],
    ),
    // Families that ignore network namespaces, such as vsock, or that load code into the kernel.
    Rule(
        SYS_socket,
        &[
            &[
                IsNot(0, AF_UNIX),
                IsNot(0, AF_INET),
                IsNot(0, AF_INET6),
                IsNot(0, AF_NETLINK),
            ],
            &[
                Is(0, ALL, AF_NETLINK),
                IsNot(2, NETLINK_ROUTE),
                IsNot(2, NETLINK_SOCK_DIAG),
                IsNot(2, NETLINK_KOBJECT_UEVENT),
            ],
        ],
    ),
    Rule(SYS_socketpair, &[&[IsNot(0, AF_UNIX)]]),
];

/// Refused unless the role is nested. In a user namespace of its own, a program is root to much
/// of the kernel.
pub const NESTING: &[Rule] = &[
    Rule(SYS_clone, &[&[Is(0, CLONE_NEWUSER, CLONE_NEWUSER)]]),
    Rule(SYS_unshare, &[&[Is(0, CLONE_NEWUSER, CLONE_NEWUSER)]]),
    any(SYS_chroot),
    any(SYS_pivot_root),
    any(SYS_mount),
    any(SYS_umount2),
    any(SYS_open_tree),
    any(SYS_OPEN_TREE_ATTR),
    any(SYS_move_mount),
    any(SYS_mount_setattr),
    any(SYS_fsopen),
    any(SYS_fsconfig),
    any(SYS_fsmount),
    any(SYS_fspick),
    any(SYS_STATMOUNT),
    any(SYS_LISTMOUNT),
];

/// Refused with those, except to a fork server. Its children give up the capabilities that this needs.
pub const JOINING: &[Rule] = &[any(SYS_setns)];

/// Also refused when there are no namespaces to keep these from the host's.
pub const SHARED_WITH_HOST: &[Rule] = &[
    Rule(SYS_socket, &[&[IsNot(0, AF_UNIX)]]),
    any(SYS_shmget),
    any(SYS_shmat),
    any(SYS_shmctl),
    any(SYS_msgget),
    any(SYS_msgsnd),
    any(SYS_msgrcv),
    any(SYS_msgctl),
    any(SYS_semget),
    any(SYS_semop),
    any(SYS_semtimedop),
    any(SYS_semctl),
    any(SYS_mq_open),
    any(SYS_mq_unlink),
];

/// Also refused when neither namespaces nor Landlock keep programs from the host's Unix sockets.
pub const HOST_SOCKETS: &[Rule] = &[
    any(SYS_socket),
    // The kernel takes SOCK_RAW for SOCK_DGRAM here.
    Rule(
        SYS_socketpair,
        &[
            &[Is(1, SOCKET_TYPE, SOCK_DGRAM)],
            &[Is(1, SOCKET_TYPE, SOCK_RAW)],
        ],
    ),
];

/// In a monitor, these succeed and do nothing. QEMU's virtiofsd insists on changing its root and on
/// giving up privilege, but it is given the root that it already has, and has no privilege to give up.
pub const ALREADY_DONE: &[Rule] = &[
    any(SYS_chroot),
    any(SYS_setgroups),
    any(SYS_capset),
    Rule(SYS_capget, &[&[IsNot(1, 0)]]),
    Rule(SYS_prctl, &[&[Is(0, ALL, PR_CAPBSET_DROP)]]),
];

/// For a program that is to take itself for root, these return 0 and do nothing. A worker has a
/// single id, so a package manager could otherwise give no file to another, nor become one.
pub const AS_ROOT: &[Rule] = &[
    any(SYS_getuid),
    any(SYS_geteuid),
    any(SYS_getgid),
    any(SYS_getegid),
    any(SYS_setuid),
    any(SYS_setgid),
    any(SYS_setreuid),
    any(SYS_setregid),
    any(SYS_setresuid),
    any(SYS_setresgid),
    any(SYS_setgroups),
    any(SYS_fchown),
    any(SYS_fchownat),
    #[cfg(target_arch = "x86_64")]
    any(SYS_chown),
    #[cfg(target_arch = "x86_64")]
    any(SYS_lchown),
];

/// For such a program, these fail as on a kernel that lacks them. They are refused anyway, but
/// `useradd` gives up when root is refused the kernel's audit log.
pub const ABSENT_AS_ROOT: &[Rule] = &[Rule(
    SYS_socket,
    &[&[Is(0, ALL, AF_NETLINK), Is(2, ALL, NETLINK_AUDIT)]],
)];
