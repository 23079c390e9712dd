//! Logs that the broker's writer made, and then edits to them.
//!
//! The input is a script of events for two runs that share a file, and then the edits.

use std::collections::BTreeSet;
use std::io::{Read, Seek};

use cofferdam_audit::{Audit, Whole, hash, records, verify};
use cofferdam_policy::Denial;
use cofferdam_protocol::event::{Event, Identity};

use crate::descriptors;
use crate::input::{Input, counted};

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    let mut input = Input(bytes);
    let (log, runs) = write(Input(input.bytes()));
    let Whole {
        records: count,
        heads,
    } = verify(&log[..], &[]).expect("an honest log is refused");
    assert_eq!((count, heads.len()), (lines(&log).len(), runs));
    assert_eq!(
        heads.last(),
        lines(&log).last().map(|line| hash(line)).as_ref()
    );

    let mut edited = log.clone();
    for _ in 0..8 {
        edit(&mut edited, &mut input);
        if input.0.is_empty() {
            break;
        }
    }
    _ = records(&edited[..]).count();
    // Runs may be interleaved in any way, and one may be there twice.
    let [before, after] = [&log, &edited].map(|log| BTreeSet::from_iter(lines(log)));
    if verify(&edited[..], &heads).is_ok() {
        assert_eq!(after, before, "a change passed, though the heads were kept");
    }
    if verify(&edited[..], &[]).is_ok() {
        assert!(after.is_subset(&before), "a changed record passed");
        if runs == 1 && lines(&edited).len() <= count {
            assert_eq!(lines(&edited), lines(&log), "a record was removed or moved");
        }
    }
}

/// Without what an editor may add round them.
fn lines(log: &[u8]) -> Vec<&[u8]> {
    let lines = log.split(|byte| *byte == b'\n');
    let bare = lines.map(|line| {
        line.strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(line)
            .trim_ascii()
    });
    bare.filter(|line| !line.is_empty()).collect()
}

fn write(mut script: Input) -> (Vec<u8>, usize) {
    let mut file = descriptors::memory_file();
    let mut runs: Vec<Audit> = (0..=script.below(2))
        .map(|_| Audit::new(file.try_clone().unwrap()))
        .collect();
    for run in &mut runs {
        run.append(&Event::Began {
            run: String::new(),
            description: script.text(),
            degraded: Vec::new(),
        })
        .unwrap();
    }
    while !script.0.is_empty() {
        let (run, kind, text) = (script.below(runs.len()), script.below(4), script.text());
        let worker = Identity {
            number: 1,
            kind: "tool".into(),
            role: "main".into(),
        };
        let event = match kind {
            0 => Event::Allowed {
                allowance: None,
                role: "main".into(),
                action: text,
                rule: "policy:1".into(),
            },
            1 => Event::Denied(Denial::new("main", &text).unless("net", &text)),
            2 => Event::Expelled {
                worker,
                offence: text,
            },
            _ => Event::Launched(worker),
        };
        runs[run].append(&event).unwrap();
    }
    for run in &mut runs {
        run.append(&Event::Finished {
            outcome: "exited with code 0".into(),
        })
        .unwrap();
    }
    let mut log = Vec::new();
    file.rewind()
        .and_then(|()| file.read_to_end(&mut log))
        .unwrap();
    (log, runs.len())
}

fn edit(log: &mut Vec<u8>, input: &mut Input) {
    let mut lines: Vec<Vec<u8>> = log.split(|byte| *byte == b'\n').map(Vec::from).collect();
    let (kind, line, other) = (
        input.below(7),
        input.below(lines.len()),
        input.below(lines.len()),
    );
    let at = usize::from(input.byte()).min(lines[line].len());
    match kind {
        0 => drop(lines.remove(line)),
        1 => lines.swap(line, other),
        2 => lines.insert(other, lines[line].clone()),
        3 => lines.truncate(line),
        4 => drop(lines[line].splice(at..at, input.bytes().iter().copied())),
        5 => lines[line]
            .iter_mut()
            .skip(at)
            .take(1)
            .for_each(|byte| *byte = input.byte()),
        _ => lines[line].truncate(at),
    }
    *log = lines.join(&b'\n');
}

/// One run and two, with each kind of edit on each line.
pub fn seeds() -> Vec<Vec<u8>> {
    let events = [
        &[0, 0][..],
        &counted(b"GET /\"a\"\n"),
        &[1, 1],
        &counted("é\u{2028}".as_bytes()),
    ]
    .concat();
    let starts = [
        [&[0][..], &counted(b"run a")].concat(),
        [vec![1], counted(b"a"), counted(b"b")].concat(),
    ];
    let mut seeds = Vec::new();
    for script in starts.map(|start| counted(&[&start[..], &events].concat())) {
        for kind in 0..7 {
            seeds.extend(
                (0..4).map(|line| [&script[..], &[kind, line, 2, 36, b'1', b' ']].concat()),
            );
        }
    }
    seeds
}
