//! A tool call beside a bare fork and exec, and a request to the broker beside a bare socket.

use std::hint::black_box;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use cofferdam_flow::{
    Authority, Call, Found, Inspection, Label, Ruling, Taint, TaintTracker, TrustedValues,
    UnknownSourceRule,
};

use crate::agent::{POLICY, Work};
use crate::row::row;
use crate::{mean, medians, milliseconds, percentile};

const PAUSE: Duration = Duration::from_millis(20);
const ROUND_TRIPS: u32 = 5000;

pub fn main() {
    let spaced = Work::Calls {
        tool: "nothing".into(),
        count: 40,
        pause: PAUSE,
    };
    let [ours, bare] = medians(
        5,
        [&mut || percentile(50, spaced.run()), &mut || {
            percentile(50, forks(40, PAUSE))
        }],
    );
    row("A no-op call in a fresh worker, every 20 ms", ours, "ms")
        .beside("fork+exec", bare)
        .print();

    let sustained = |tool, count| move || mean(&Work::calls(tool, count).run());
    let bare = &mut || mean(&forks(500, Duration::ZERO));
    let [fresh, kept, judged, bare] = medians(
        5,
        [
            &mut sustained("nothing", 1000),
            &mut sustained("kept", 2000),
            &mut sustained("send", 2000),
            bare,
        ],
    );
    row("The same, back to back", fresh, "ms")
        .beside("fork+exec", bare)
        .print();
    row("The same, with `lifetime = \"run\"`", kept, "ms")
        .beside("fork+exec", bare)
        .print();
    row("That, with its destinations inspected", judged, "ms")
        .beside("fork+exec", bare)
        .print();

    let [typed, raw] = medians(
        9,
        [
            &mut || mean(&Work::RoundTrips(ROUND_TRIPS).run()),
            &mut echo,
        ],
    );
    row("A typed round trip to the broker", typed * 1e3, "µs")
        .beside("socketpair", raw * 1e3)
        .print();
    row("One flow decision, with its labels", decision(), "µs").print();
}

pub fn forks(count: u32, pause: Duration) -> Vec<f64> {
    let one = |_| {
        thread::sleep(pause);
        let start = Instant::now();
        assert!(
            Command::new("/bin/true")
                .env_clear()
                .status()
                .unwrap()
                .success()
        );
        milliseconds(start)
    };
    (0..count).map(one).collect()
}

/// The mean milliseconds for a byte to go to another thread and come back.
fn echo() -> f64 {
    let ((mut near, mut far), mut byte) = (UnixStream::pair().unwrap(), [0]);
    thread::spawn(move || {
        while far
            .read_exact(&mut byte)
            .and_then(|()| far.write_all(&byte))
            .is_ok()
        {}
    });
    let start = Instant::now();
    (0..ROUND_TRIPS).for_each(|_| {
        near.write_all(&byte)
            .and_then(|()| near.read_exact(&mut byte))
            .unwrap()
    });
    milliseconds(start) / f64::from(ROUND_TRIPS)
}

fn decision() -> f64 {
    let policy = cofferdam_policy::Policy::parse("bench", POLICY.as_bytes()).unwrap();
    let (vouchers, mut ledger) = (
        TrustedValues::new("Mail bob@acme.test"),
        TaintTracker::default(),
    );
    let places = [cofferdam_flow::label_tree(
        &policy.flow,
        "/project".as_ref(),
        true,
        true,
        |path| path.to_path_buf(),
    )];
    let to = Found {
        text: "bob@acme.test".into(),
        is_sealed: false,
    };
    let found = Inspection {
        values: [("to".into(), vec![to])].into(),
        ..Inspection::default()
    };
    let (tool, authority) = (policy.tool("send").unwrap(), Authority::default());
    let (given, start) = (
        Label {
            untrusted: true,
            private: true,
            confidential: false,
        },
        Instant::now(),
    );
    for _ in 0..100_000 {
        let call = Call {
            caller: given,
            given,
            tool: &tool,
            own: given,
            knows_only_callee: false,
            found: black_box(Some(&found)),
        };
        assert!(matches!(
            cofferdam_flow::judge_call(&policy.flow, call, &vouchers, &authority),
            Ruling::Go(..)
        ));
        let subject = ledger.enter(
            Taint::new(given, || "a page".into()),
            UnknownSourceRule::OfOutput,
        );
        ledger.grant(subject, &places);
        black_box((ledger.output(subject), ledger.take_fresh_marks()));
        ledger.leave(subject);
    }
    start.elapsed().as_secs_f64() * 10.0
}
