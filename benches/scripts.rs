//! A call of a tool in Python or TypeScript, as its caller sees it, beside a bare fork and exec.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::calls::forks;
use crate::row::row;
use crate::{medians, percentile};

/// Each with its interpreter, its program, and the milliseconds between calls.
const CASES: [(&str, &str, &str, u64); 4] = [
    (
        "A Python call in a fresh worker, every 20 ms",
        "python3",
        "calls.py",
        20,
    ),
    ("The same, back to back", "python3", "calls.py", 0),
    (
        "A TypeScript call in a fresh worker, every 500 ms",
        "node",
        "calls.ts",
        500,
    ),
    ("The same, back to back", "node", "calls.ts", 0),
];

pub fn main() {
    for (what, interpreter, program, pause) in CASES {
        let count = if interpreter == "node" { 15 } else { 100 };
        let ours = &mut || percentile(50, calls(interpreter, program, count, pause));
        let bare = &mut || percentile(50, forks(count, Duration::from_millis(pause)));
        let [ours, bare] = medians(3, [ours, bare]);
        row(what, ours, "ms").beside("fork+exec", bare).print();
    }
}

/// The milliseconds of each call.
fn calls(interpreter: &str, program: &str, count: u32, pause: u64) -> Vec<f64> {
    let sdk = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../sdk");
    let (sdk, state) = (sdk.canonicalize().unwrap(), tempfile::tempdir().unwrap());
    let package = if interpreter == "node" {
        "typescript"
    } else {
        "python"
    };
    let output = Command::new(interpreter)
        .arg(sdk.join(package).join("bench").join(program))
        .args([count.to_string(), pause.to_string()])
        .env("COFFERDAM", env!("CARGO_BIN_EXE_cofferdam"))
        .env("PYTHONPATH", sdk.join("python/src"))
        .env("XDG_STATE_HOME", state.path())
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(output.status.success(), "{program} has failed");
    serde_json::from_slice(&output.stdout).unwrap()
}
