//! Many connections at once, with stalls, resets and slow peers at both ends.

use std::io::Write;
use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use nix::libc::linger;
use nix::sys::socket::{setsockopt, sockopt};

use super::tally::Tally;
use crate::support::Finish;
use crate::support::processes::Process;
use crate::support::server::{Request, respond};
use crate::support::site::Site;

const MAX_MEMORY_MIB: u64 = 128;

/// Each stall lasts for `hold`, so that all the connections are open together.
pub fn run(count: usize, hold: Duration, tally: &mut Tally) {
    let site = Site::start(move |request, client| play_origin(request, client, hold));
    site.scene
        .write("connections.py", include_str!("connections.py"));
    let (plain, port) = (site.behind.url(), site.port);
    // Inspected with HTTP/2 and with HTTP/1.1, each with a secret, and tunnelled.
    let policy = format!(
        "net = ['site.test:PORT', 'other.test:PORT', '{plain}']\nsecrets = ['token', 'plain']\n\
         [secrets.plain]\nfrom = {{ env = 'TOKEN' }}\norigin = '{plain}'"
    );
    let script = format!(
        "python3 connections.py {count} {} $SITE {plain} https://other.test:{port} > answers",
        hold.as_secs()
    );
    let mut run = site.confined(&policy, &script).spawn().unwrap();
    let (supervisor, mut peak) = (Process::of(run.id()), (0, String::new()));
    while run.try_wait().unwrap().is_none() {
        peak = peak.max(own_memory(&supervisor));
        sleep(Duration::from_millis(50));
    }
    run.outcome().succeeds();

    let answers = site.scene.read("answers");
    for (case, answer) in answers.lines().filter_map(|line| line.split_once(": ")) {
        tally.count(case, answer);
        let expected = if case.ends_with("/reset") {
            "502"
        } else {
            "200"
        };
        // A cut body may end in a reset, which takes the unread head with it.
        let is_cut = case.ends_with("/cut") && answer == "ConnectionResetError";
        if answer != expected && !is_cut {
            tally.violations.push(format!("{case}: {answer}"));
        }
    }
    let ((kib, parts), answered) = (peak, answers.lines().count());
    tally.figures.push(format!(
        "{answered} connections; Cofferdam's own memory was at most {} MiB ({parts})",
        kib >> 10
    ));
    if answered != count || kib >> 10 >= MAX_MEMORY_MIB {
        tally.violations.push(format!(
            "all {count} must be answered, in less than {MAX_MEMORY_MIB} MiB"
        ));
    }
}

fn play_origin(request: &Request, client: &mut TcpStream, hold: Duration) {
    match request.line.rsplit(' ').next().unwrap() {
        "/slow" => {
            sleep(hold);
            respond(client, 200, &[], "late")
        }
        "/reset" => {
            let at_once = linger {
                l_onoff: 1,
                l_linger: 0,
            };
            setsockopt(client, sockopt::Linger, &at_once).unwrap()
        }
        "/cut" => _ = client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nless"),
        "/endless" => {
            _ = client.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
            while client.write_all(&[b'x'; 1 << 16]).is_ok() {}
        }
        _ => respond(client, 200, &[], "quick"),
    }
}

/// In KiB: each process's private and shared memory, and the executable once. Also the large parts, in words.
fn own_memory(supervisor: &Process) -> (u64, String) {
    let mut own = supervisor.descendants();
    own.retain(|process| process.name.starts_with("cd:"));
    own.push(supervisor.clone());
    let kib = |process: &Process, key| {
        let text = process.status(key);
        text.trim_end_matches("kB")
            .trim()
            .parse::<u64>()
            .unwrap_or_default()
    };
    let each: Vec<_> = own
        .iter()
        .map(|process| {
            (
                &process.name,
                kib(process, "RssAnon") + kib(process, "RssShmem"),
            )
        })
        .collect();
    let executable = own
        .iter()
        .map(|process| kib(process, "RssFile"))
        .max()
        .unwrap_or_default();
    let large = each
        .iter()
        .filter(|(_, kib)| *kib >= 4 << 10)
        .map(|(name, kib)| format!("{name} {}", kib >> 10));
    (
        executable + each.iter().map(|(_, kib)| kib).sum::<u64>(),
        large.collect::<Vec<_>>().join(", "),
    )
}
