//! How much of the machine a role's worker may use.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::{show_duration, show_size};

/// The keys of `limits`. Sizes are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Limits {
    pub memory: Option<u64>,
    pub processes: Option<u64>,
    pub time: Option<Duration>,
    pub output: Option<u64>,
    pub scratch: Option<u64>,
}

impl Limits {
    /// Those of these limits that are no higher than `ceiling`'s.
    pub fn below(self, ceiling: Self) -> Self {
        fn lower<T: Ord + Copy>(own: Option<T>, ceiling: Option<T>) -> Option<T> {
            own.filter(|_| ceiling.is_none() || own <= ceiling)
        }
        Self {
            memory: lower(self.memory, ceiling.memory),
            processes: lower(self.processes, ceiling.processes),
            time: lower(self.time, ceiling.time),
            output: lower(self.output, ceiling.output),
            scratch: lower(self.scratch, ceiling.scratch),
        }
    }

    /// These limits, and `fallback`'s wherever these are silent.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            memory: self.memory.or(fallback.memory),
            processes: self.processes.or(fallback.processes),
            time: self.time.or(fallback.time),
            output: self.output.or(fallback.output),
            scratch: self.scratch.or(fallback.scratch),
        }
    }
}

/// One limit that was reached, with its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub enum Limit {
    Memory(u64),
    Processes(u64),
    Time(Duration),
    Output(u64),
    Scratch(u64),
}

impl Limit {
    /// How to raise it for `role`.
    pub fn remedy(self, role: &str) -> String {
        let (flag, key) = match self {
            Self::Memory(_) => ("--memory SIZE, or ", "memory"),
            Self::Time(_) => ("--timeout DURATION, or ", "time"),
            Self::Processes(_) => ("", "processes"),
            Self::Output(_) => ("", "output"),
            Self::Scratch(_) => ("", "scratch"),
        };
        format!(
            "{}set roles.{role}.limits.{key}",
            if role == crate::MAIN { flag } else { "" }
        )
    }
}

impl std::fmt::Display for Limit {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match *self {
            Self::Memory(bytes) => write!(out, "the memory limit of {}", show_size(bytes)),
            Self::Processes(count) => write!(out, "the limit of {count} processes"),
            Self::Time(time) => write!(out, "the time limit of {}", show_duration(time)),
            Self::Output(bytes) => write!(out, "the output limit of {}", show_size(bytes)),
            Self::Scratch(bytes) => write!(out, "the scratch space limit of {}", show_size(bytes)),
        }
    }
}
