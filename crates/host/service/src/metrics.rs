//! What a sandbox uses, for its client, and what the server does, for Prometheus.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::fmt::Write;

use cofferdam_protocol::sandbox::SandboxCommand;
use cofferdam_protocol::service::{Fault, Sample, State};
use cofferdam_state::runs::now;

use crate::Server;
use crate::sandbox::Sandbox;

const MAX_SAMPLES: usize = 720;
const MIN_INTERVAL_MILLISECONDS: u64 = 1000;

/// A sample is taken only when a client asks.
#[derive(Default)]
pub struct History {
    samples: RefCell<VecDeque<Sample>>,
    /// When the last was begun.
    last: Cell<Option<u64>>,
    processor_milliseconds: Cell<u64>,
}

#[derive(Default)]
pub struct Counts {
    requests: RefCell<BTreeMap<(&'static str, Option<Fault>), u64>>,
    /// Those that were started on request, and those that were prepared.
    starts: [Cell<u64>; 2],
}

impl Counts {
    pub fn count_request(&self, kind: &'static str, fault: Option<Fault>) {
        *self.requests.borrow_mut().entry((kind, fault)).or_default() += 1;
    }

    pub fn count_start(&self, is_prepared: bool) {
        self.starts[usize::from(is_prepared)].update(|count| count + 1);
    }
}

impl Server {
    pub async fn measure(&self, sandbox: &Sandbox) -> Vec<Sample> {
        let (history, time) = (&sandbox.history, now());
        let last = history.last.get();
        if last.is_none_or(|last| time >= last + MIN_INTERVAL_MILLISECONDS)
            && let Ok(running) = sandbox.require_running()
        {
            history.last.set(Some(time));
            let usage = running.ask_supervisor(SandboxCommand::Measure).await;
            let Ok(usage) = usage else {
                return history.samples.borrow().iter().copied().collect();
            };
            self.measure_disk(sandbox).await;
            let info = self.describe(sandbox);
            let used = usage.processor_milliseconds.saturating_sub(
                history
                    .processor_milliseconds
                    .replace(usage.processor_milliseconds),
            );
            let available = time.saturating_sub(last.unwrap_or(info.started)).max(1)
                * u64::from(info.processors);
            let mut samples = history.samples.borrow_mut();
            if samples.len() == MAX_SAMPLES {
                samples.pop_front();
            }
            samples.push_back(Sample {
                time,
                processors: info.processors,
                processor_percent: (100.0 * used as f64 / available as f64).min(100.0),
                memory_used: usage.memory,
                memory: info.memory,
                disk_used: sandbox.disk.bytes.get(),
                disk: info.disk,
            });
        }
        history.samples.borrow().iter().copied().collect()
    }

    /// In Prometheus's text format. No label holds text that a client chose.
    pub fn metrics(&self) -> String {
        let mut text = String::new();
        let mut add = |name: &str, help: &str, values: Vec<(String, u64)>| {
            let kind = if name.ends_with("_total") {
                "counter"
            } else {
                "gauge"
            };
            // Writing to a string cannot fail.
            _ = writeln!(
                text,
                "# HELP cofferdam_{name} {help}\n# TYPE cofferdam_{name} {kind}"
            );
            values
                .iter()
                .for_each(|(labels, value)| _ = writeln!(text, "cofferdam_{name}{labels} {value}"));
        };
        let only = |value: u64| vec![(String::new(), value)];
        let (sandboxes, mut by_state) = (self.sandboxes.borrow(), Vec::new());
        for key in self.keys.all() {
            for (state, name) in [
                (State::Running, "running"),
                (State::Frozen, "frozen"),
                (State::Stored, "stored"),
            ] {
                let count = sandboxes
                    .values()
                    .filter(|each| each.owner == key.name && each.state() == state)
                    .count();
                by_state.push((
                    format!(r#"{{key="{}",state="{name}"}}"#, key.name),
                    count as u64,
                ));
            }
        }
        add(
            "sandboxes",
            "Sandboxes and builds, by key and state.",
            by_state,
        );
        add(
            "sandboxes_limit",
            "How many may have processes at once.",
            only(self.limits.sandboxes.into()),
        );
        add(
            "sandboxes_prepared",
            "Sandboxes that wait for a client.",
            only(self.pool.count() as u64),
        );
        let starts = [false, true].map(|is| {
            (
                format!(r#"{{prepared="{is}"}}"#),
                self.counts.starts[usize::from(is)].get(),
            )
        });
        add(
            "sandboxes_created_total",
            "Sandboxes that were created.",
            starts.into(),
        );
        let requests = self.counts.requests.borrow();
        let requests = requests.iter().map(|((call, fault), count)| {
            let result = fault.map_or("ok".into(), |fault| format!("{fault:?}").to_lowercase());
            (format!(r#"{{call="{call}",result="{result}"}}"#), *count)
        });
        add(
            "requests_total",
            "Requests, by kind and result.",
            requests.collect(),
        );
        add(
            "disk_free_bytes",
            "Room on the disk that has the sandboxes.",
            only(self.free_disk_space().unwrap_or_default()),
        );
        add(
            "log_lines_dropped_total",
            "Lines that the log's reader was too slow for.",
            only(self.log.dropped.get()),
        );
        text
    }
}
