//! All that is particular to QEMU. Another monitor would need to give the same: a [`Vm`] that has
//! booted the kernel and the initramfs, with this process's files shared and one stream to the guest.

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use cofferdam_confine::process_kind::ProcessKind;
use cofferdam_policy::units::show_duration;
use cofferdam_protocol::command::{Ending, Status};
use cofferdam_protocol::job::Hardware;
use cofferdam_protocol::refusal::WorkerError;
use cofferdam_protocol::setup::describe;
use cofferdam_protocol::vm::{INITRAMFS, KERNEL, SHARE_TAG};
use cofferdam_sys::process::time_stamp;
use nix::poll::{PollFd, PollFlags, poll};
use nix::unistd::Pid;

/// A KVM that works boots in a fraction of this much processor time. Nested, it may spin for ever.
const KVM_EFFORT: Duration = Duration::from_secs(3);

const MAX_CONSOLE_BYTES: usize = 64 << 10;

/// A running guest. Dropping it ends it.
pub struct Vm {
    /// QEMU, and then virtiofsd.
    programs: Vec<(&'static str, Child)>,
    /// Yields the last of what they and the guest's kernel wrote, once they have ended.
    console: Option<JoinHandle<Vec<u8>>>,
}

/// Boots until the guest's first byte. Returns the stream to it, and why it is emulated if it is.
pub fn boot(hardware: &Hardware) -> Result<(Vm, UnixStream, Option<String>), WorkerError> {
    let why = match hardware.has_kvm.then(|| try_boot(hardware, true)) {
        Some(Ok((vm, link))) => return Ok((vm, link, None)),
        Some(Err(why)) => format!("KVM did not work ({why})"),
        None => "you cannot open /dev/kvm".into(),
    };
    try_boot(hardware, false).map(|(vm, link)| (vm, link, Some(why)))
}

fn try_boot(hardware: &Hardware, uses_kvm: bool) -> Result<(Vm, UnixStream), WorkerError> {
    let (mut vm, mut link) = Vm::start(hardware, uses_kvm).map_err(|error| describe(&error))?;
    let (started, effort) = (
        Instant::now(),
        nix::time::clock_getcpuclockid(Pid::from_raw(vm.programs[0].1.id() as i32)),
    );
    while poll(&mut [PollFd::new(link.as_fd(), PollFlags::POLLIN)], 50u8)
        .is_ok_and(|ready| ready == 0)
    {
        if vm.has_ended() {
            return Err(vm.autopsy().into());
        }
        if uses_kvm
            && effort
                .and_then(|clock| clock.now())
                .is_ok_and(|used| Duration::from(used) > KVM_EFFORT)
        {
            return Err("the guest made no progress".into());
        }
        if started.elapsed() > hardware.boot_timeout {
            return Err(format!(
                "the guest did not boot within {}; vm.boot_timeout gives it longer",
                show_duration(hardware.boot_timeout)
            )
            .into());
        }
    }
    match link.read(&mut [0]) {
        Ok(1) => Ok((vm, link)),
        _ => Err(vm.autopsy().into()),
    }
}

impl Vm {
    fn start(hardware: &Hardware, uses_kvm: bool) -> io::Result<(Self, UnixStream)> {
        let (mut console, writer) = io::pipe()?;
        let console = thread::Builder::new().spawn(move || {
            let (mut kept, mut piece) = (Vec::new(), [0; 4096]);
            while let Ok(length @ 1..) = console.read(&mut piece) {
                kept.extend(&piece[..length]);
                kept.drain(..kept.len().saturating_sub(MAX_CONSOLE_BYTES));
            }
            kept
        })?;
        let mut vm = Self {
            programs: Vec::new(),
            console: Some(console),
        };
        // The name is in this worker's own network namespace.
        let address = SocketAddr::from_abstract_name(cofferdam_files::unique_name())?;
        let (listener, files) = (
            UnixListener::bind_addr(&address)?,
            UnixStream::connect_addr(&address)?,
        );
        let (link, far) = UnixStream::pair()?;
        let mut start = |name, command: &mut Command| {
            // Away from the workspace, where QEMU would look for its firmware.
            let child = command
                .env_clear()
                .current_dir("/")
                .process_group(0)
                .stderr(writer.try_clone()?)
                .spawn();
            let child =
                child.map_err(|error| io::Error::other(format!("{name}: {}", describe(&error))))?;
            vm.programs.push((name, child));
            io::Result::Ok(())
        };
        start(
            "QEMU",
            qemu(hardware, uses_kvm)
                .stdin(OwnedFd::from(far))
                .stdout(OwnedFd::from(files)),
        )?;
        start(
            "virtiofsd",
            virtiofsd(&hardware.virtiofsd)
                .stdin(OwnedFd::from(listener))
                .stdout(Stdio::null()),
        )?;
        Ok((vm, link))
    }

    pub fn has_ended(&mut self) -> bool {
        self.programs
            .iter_mut()
            .any(|(_, child)| child.try_wait().is_ok_and(|status| status.is_some()))
    }

    /// Ends it, and says why it had failed. The guest may have written some of that.
    pub fn autopsy(&mut self) -> String {
        // Its streams close a moment before it ends.
        (0..100)
            .take_while(|_| !self.has_ended())
            .for_each(|_| thread::sleep(Duration::from_millis(10)));
        let failure = self.programs.iter_mut().find_map(|(name, child)| {
            let status = Status::from(child.try_wait().ok()??);
            (status != Status::Code(0)).then(|| {
                format!(
                    "{name} {}",
                    Ending {
                        status,
                        limit: None
                    }
                )
            })
        });
        self.end();
        let console = self
            .console
            .take()
            .and_then(|console| console.join().ok())
            .unwrap_or_default();
        let console = String::from_utf8_lossy(&console);
        let lines = || {
            console
                .lines()
                .map(str::trim)
                .filter(|line| !line.is_empty())
        };
        let own = lines().find_map(|line| {
            Some(format!(
                "its first process failed: {}",
                line.split_once("cofferdam: ")?.1
            ))
        });
        let panic = lines().find_map(|line| {
            Some(format!(
                "its kernel panicked: {}",
                line.split_once("Kernel panic - not syncing: ")?.1
            ))
        });
        let last = lines()
            .next_back()
            .map(|line| format!(": {line}"))
            .unwrap_or_default();
        match failure {
            Some(failure) if failure.contains("signal") => failure,
            Some(failure) => failure + &last,
            None => own.or(panic).unwrap_or(format!("the guest stopped{last}")),
        }
    }

    fn end(&mut self) {
        for (_, child) in &mut self.programs {
            _ = child.kill();
            _ = child.wait();
        }
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        self.end();
    }
}

/// Its link is standard input, virtiofsd is standard output, and the console is standard error.
fn qemu(hardware: &Hardware, uses_kvm: bool) -> Command {
    let processors = thread::available_parallelism()
        .map_or(1, usize::from)
        .min(if uses_kvm { 32 } else { 2 });
    let ((user, group), memory) = (
        cofferdam_sys::privilege::identity(),
        hardware.memory.div_ceil(2 << 20) * 2,
    );
    let (accelerator, processor) = if uses_kvm {
        ("kvm", "host")
    } else {
        ("tcg,tb-size=128", "max")
    };
    // An emulated guest cannot time its clock against microvm's one timer, and would wait for ever.
    let clock = if uses_kvm {
        String::new()
    } else {
        format!("tsc_early_khz={} tsc=reliable no_timer_check", kilohertz())
    };
    let line = format!(
        "console=ttyS0 quiet panic=-1 reboot=t cryptomgr.notests {clock} LD_LIBRARY_PATH=/lib -- {} {user} {group}",
        ProcessKind::Guest.argument()
    );
    let mut command = Command::new(&*hardware.qemu);
    command.args(["-nodefaults", "-no-user-config", "-no-reboot"]);
    for option in [
        [
            "-machine",
            "microvm,memory-backend=memory,pit=on,pic=on,rtc=on",
        ],
        ["-accel", accelerator],
        ["-cpu", processor],
        ["-smp", &processors.to_string()],
        ["-m", &format!("{memory}M")],
        [
            "-object",
            &format!("memory-backend-memfd,id=memory,size={memory}M,share=on"),
        ],
        ["-display", "none"],
        [
            "-sandbox",
            "on,obsolete=deny,elevateprivileges=deny,spawn=deny",
        ],
        ["-kernel", KERNEL],
        ["-initrd", INITRAMFS],
        ["-append", &line],
        ["-serial", "file:/dev/stderr"],
        ["-global", "virtio-mmio.force-legacy=false"],
        ["-chardev", "socket,id=link,fd=0"],
        ["-device", "virtio-serial-device,max_ports=2"],
        ["-device", "virtserialport,chardev=link"],
        ["-chardev", "socket,id=files,fd=1"],
        [
            "-device",
            &format!("vhost-user-fs-device,chardev=files,tag={SHARE_TAG}"),
        ],
    ] {
        command.args(option);
    }
    command
}

/// Its listening socket is standard input. It shares this worker's root, and needs no sandbox of its own.
fn virtiofsd(program: &Path) -> Command {
    // There are two: QEMU's own until 7.2, and the separate one since.
    let help = Command::new(program)
        .arg("--help")
        .env_clear()
        .output()
        .map(|output| output.stdout)
        .unwrap_or_default();
    let help = String::from_utf8_lossy(&help);
    let options = match help.contains("--shared-dir") {
        true => "--shared-dir=/ --sandbox=none --inode-file-handles=never --log-level=error",
        false => "-o source=/,sandbox=chroot,modcaps=+setpcap,log_level=err",
    };
    let mut command = Command::new(program);
    command
        .args(["--fd=0", "--rlimit-nofile=0"])
        .args(options.split(' '));
    // The guest would have to mount each announced submount by itself, which it may not do from a user namespace.
    command.args(
        ["--no-announce-submounts"]
            .into_iter()
            .filter(|flag| help.contains(flag)),
    );
    command
}

/// The rate of the time-stamp counter, which an emulated guest reads directly.
fn kilohertz() -> u64 {
    // Of several tries, the one that was not interrupted.
    let reading = || {
        let tries = (0..5).map(|_| (time_stamp(), Instant::now(), time_stamp()));
        tries
            .min_by_key(|(before, _, after)| after.wrapping_sub(*before))
            .map(|(stamp, time, _)| (stamp, time))
    };
    let (first, (), last) = (
        reading(),
        thread::sleep(Duration::from_millis(5)),
        reading(),
    );
    let rate = |((first, start), (last, end)): ((u64, Instant), (u64, Instant))| {
        last.wrapping_sub(first) as f64 / (end - start).as_secs_f64() / 1000.0
    };
    first.zip(last).map_or(0.0, rate) as u64
}
