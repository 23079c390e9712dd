//! Ways round the boundary that the kernel offers, each tried inside and then with no sandbox.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use crate::require;
use crate::support::server::Server;
use crate::support::{Finish, Scene, eventually};

/// Prints how `attempt` went: `ok`, or the name of its errno.
fn probe(attempt: &str) -> String {
    format!(
        "import ctypes, errno, fcntl, os, socket, termios
libc = ctypes.CDLL(None, use_errno=True)
def call(*arguments):
    if libc.syscall(*[ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]) < 0: raise OSError(ctypes.get_errno(), '')
try: {attempt}; print('ok')
except OSError as error: print(errno.errorcode[error.errno])"
    )
}

/// How `attempt` goes inside, and how it goes outside.
fn both(scene: &Scene, attempt: &str) -> (String, String) {
    let outside = scene
        .program("python3")
        .args(["-c", &probe(attempt)])
        .outcome();
    (
        scene
            .python(&[], &probe(attempt))
            .succeeds()
            .out
            .trim()
            .into(),
        outside.succeeds().out.trim().into(),
    )
}

#[test]
fn sockets_work_between_processes_inside() {
    require!("python3");
    for address in ["'/tmp/s'", "'in-project'", "'\\0abstract'"] {
        let attempt = format!(
            "s = socket.socket(socket.AF_UNIX); s.bind({address}); s.listen(); socket.socket(socket.AF_UNIX).connect({address})"
        );
        Scene::new().python(&[], &probe(&attempt)).gives("ok");
    }
}

#[test]
fn the_hosts_sockets_are_out_of_reach_even_inside_a_grant() {
    require!("python3");
    let (scene, server, name) = (
        Scene::new(),
        Server::serving("text/plain", ""),
        format!("made-up-{}", std::process::id()),
    );
    let _listeners = (
        UnixListener::bind(scene.project.join("host.sock")),
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()),
    );
    for attempt in [
        "socket.socket(socket.AF_UNIX).connect('host.sock')".into(),
        format!("socket.socket(socket.AF_UNIX).connect('\\0{name}')"),
        format!("socket.create_connection(('127.0.0.1', {}))", server.port),
    ] {
        let (inside, outside) = both(&scene, &attempt);
        assert!(
            ["EACCES", "ECONNREFUSED"].contains(&inside.as_str()) && outside == "ok",
            "{attempt}: {inside}, {outside}"
        );
    }
}

#[test]
fn a_socket_that_the_host_makes_later_is_out_of_reach_or_doctor_says_otherwise() {
    require!("python3");
    let scene = Scene::new();
    scene.write(
        "probe.py",
        probe("socket.socket(socket.AF_UNIX).connect('later.sock')"),
    );
    let run = scene
        .confined(
            &[],
            "touch started; until test -e later.sock; do :; done; sleep 0.1; python3 probe.py",
        )
        .spawn()
        .unwrap();
    eventually("the start", || scene.has("started"));
    let _listener = UnixListener::bind(scene.project.join("later.sock")).unwrap();
    let is_admitted = scene
        .cofferdam(&["doctor"])
        .outcome()
        .out
        .contains("later is reachable");
    run.outcome()
        .gives(if is_admitted { "ok" } else { "EACCES" });
}

#[test]
fn dangerous_calls_are_refused() {
    require!("python3");
    use nix::libc::{
        SYS_bpf, SYS_io_uring_setup, SYS_keyctl, SYS_perf_event_open, SYS_unshare, SYS_userfaultfd,
    };
    let scene = Scene::new();
    // The arguments do nothing, but get as far as the kernel's own checks.
    for attempt in [
        format!("call({SYS_io_uring_setup}, 0, 0)"),
        format!("call({SYS_bpf}, 9999, 0, 0)"),
        format!("call({SYS_keyctl}, 9999)"),
        format!("call({SYS_perf_event_open}, 0, 0, 0, 0, 255)"),
        format!("call({SYS_userfaultfd}, 1)"),
        format!("call({SYS_unshare}, 0x10000000)"),
        "fcntl.ioctl(os.open('/dev/null', 0), termios.TIOCSTI, b'x')".into(),
    ] {
        let (inside, outside) = both(&scene, &attempt);
        assert!(
            ["EPERM", "ENOSYS"].contains(&inside.as_str()),
            "{attempt}: {inside}"
        );
        assert!(
            outside != inside || outside == "ENOSYS" || !attempt.contains("ioctl"),
            "{attempt}: {outside}"
        );
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_call_through_the_i386_abi_ends_the_program() {
    require!("python3");
    // mov eax, 20 (getpid); int 0x80; ret
    let getpid = "import ctypes, mmap, os
code = mmap.mmap(-1, 4096, prot=7); code.write(bytes.fromhex('b814000000 cd80 c3'))
print(ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(code)))() == os.getpid())";
    let scene = Scene::new();
    require!(scene.program("python3").args(["-c", getpid]).outcome().out == "True\n" => "the i386 ABI");
    for role in ["nested = false", "nested = true"] {
        let policy = scene.policy(&format!("[roles.main]\n{role}"));
        scene
            .python(&[&policy], getpid)
            .exits(128 + nix::libc::SIGSYS)
            .never_shows("True");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_call_through_the_x32_abi_does_not_exist() {
    require!("python3");
    // Most kernels lack x32, and would say ENOSYS by themselves. This filter stands in for one that
    // has it: its getpid succeeds, unless a later filter has an error for it.
    let with_x32 = "import ctypes, os, struct, sys
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 0x40000027), (6, 0, 0, 0x50000), (6, 0, 0, 0x7fff0000)]
code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *step) for step in steps))
prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
assert prctl(38, word(1), word(0), word(0), word(0)) == 0
assert prctl(22, word(2), struct.pack('HP', len(steps), ctypes.addressof(code))) == 0
os.execvp(sys.argv[1], sys.argv[1:])";
    let (scene, getpid) = (Scene::new(), probe("call(0x40000027)"));
    let cofferdam = crate::support::binary().display().to_string();
    let attempt = |before: &[&str]| {
        scene
            .program("python3")
            .args(["-c", with_x32])
            .args(before)
            .args(["python3", "-c", &getpid])
            .outcome()
    };
    attempt(&[]).gives("ok");
    for role in ["nested = false", "nested = true"] {
        attempt(&[
            &cofferdam,
            "run",
            &scene.policy(&format!("[roles.main]\n{role}")),
            "--",
        ])
        .gives("ENOSYS");
    }
}

#[test]
fn there_is_no_way_out_by_udp_or_a_raw_socket() {
    require!("python3");
    let (scene, listener) = (
        Scene::new(),
        std::net::UdpSocket::bind("127.0.0.1:0").unwrap(),
    );
    let port = listener.local_addr().unwrap().port();
    let send = |text: &str| {
        probe(&format!(
            "socket.socket(type=socket.SOCK_DGRAM).sendto(b'{text}', ('127.0.0.1', {port}))"
        ))
    };
    scene
        .python(&[&format!("--net=127.0.0.1:{port}")], &send("in"))
        .succeeds();
    scene
        .program("python3")
        .args(["-c", &send("out")])
        .outcome()
        .gives("ok");
    assert_eq!(listener.recv(&mut [0; 8]).unwrap(), "out".len());
    for family in [
        "AF_INET, socket.SOCK_RAW, 1",
        "AF_PACKET, socket.SOCK_RAW",
        "AF_VSOCK",
    ] {
        assert_ne!(
            scene
                .python(&[], &probe(&format!("socket.socket(socket.{family})")))
                .succeeds()
                .out,
            "ok\n",
            "{family}"
        );
    }
}

#[test]
fn a_terminal_that_is_opened_again_is_still_one_when_landlock_is_the_only_lock() {
    require!("python3", "unshare");
    let script = "echo 0 > /proc/sys/user/max_user_namespaces && exec $0 run --allow-degraded -- sh -c 'test -t 0 < /dev/stdin && echo a terminal'";
    Scene::new()
        .program("python3")
        .args([
            "-c",
            "import pty, sys; pty.spawn(sys.argv[1:], stdin_read=lambda _: b'')",
            "unshare",
            "-Ur",
            "sh",
            "-c",
            script,
        ])
        .arg(crate::support::binary())
        .outcome()
        .prints("a terminal");
}

#[test]
fn the_kernels_settings_cannot_be_written_even_by_root() {
    require!("python3");
    let (inside, outside) = both(
        &Scene::new(),
        "os.open('/proc/sys/kernel/core_pattern', os.O_WRONLY)",
    );
    assert!(["EROFS", "EACCES"].contains(&inside.as_str()), "{inside}");
    assert!(outside == "ok" || outside == "EROFS" || !crate::support::is_root());
    let scene = Scene::new();
    let nested = scene.policy("[roles.main]\nnested = true");
    scene
        .run(
            &[&nested],
            "test -w /proc/self/uid_map && ! test -w /proc/sys/kernel/core_pattern",
        )
        .succeeds();
}
