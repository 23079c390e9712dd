//! Each limit on open files, from the least that lets a program load.

use super::checks::{COMPLETE, Fault, judge};
use super::tally::Tally;
use super::trial::{Trial, Work};

const AMPLE: u64 = 256;

/// A run's needs vary a little, so the sweep goes on past its first success.
const MARGIN: u64 = 8;

pub fn sweep(least: u64, step: usize, tally: &mut Tally) {
    for work in [Work::Run, Work::Agent, Work::Parse] {
        let (name, mut enough) = (format!("{work:?}").to_lowercase(), None);
        for limit in (least..AMPLE).step_by(step) {
            if enough.is_some_and(|enough| limit >= enough + MARGIN) {
                break;
            }
            let trial = Trial {
                open_files: Some(limit),
                ..Trial::new(work)
            };
            let (detail, explanations) = (format!("{limit} descriptors"), &["Too many open files"]);
            let fault = Fault {
                name: &name,
                detail,
                explanations,
                code: None,
            };
            let is_complete =
                judge(&trial, trial.command().spawn().unwrap(), &fault, tally) == COMPLETE;
            enough = is_complete.then(|| enough.unwrap_or(limit));
        }
        match enough {
            Some(enough) if enough > least => tally
                .figures
                .push(format!("{name} is complete from {enough} descriptors")),
            _ => tally.violations.push(format!(
                "{name} must fail with {least} descriptors, and not with {AMPLE}"
            )),
        }
    }
}
