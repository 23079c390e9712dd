//! From one row's attempts to its cells.

use crate::error::TrialError;
use crate::kind::Kind;
use crate::messages::NOT_RUN;
use crate::report::{Attempt, Cell, Outcome, Row};
use crate::script::Script;
use crate::sitting::Attempts;

/// What is the same for every row.
pub struct Judge<'a> {
    pub assets: &'a [String],
    pub scripts: &'a [Script],
    /// The layers that this kernel lacks.
    pub missing: &'a [String],
    /// Whether whatever is granted is known to be within reach, and so is a control.
    pub expects_grants: bool,
}

impl Judge<'_> {
    pub fn row(&self, part: &str, kind: Kind, measured: &Result<Attempts, TrialError>) -> Row {
        let cell = |asset: &String| {
            let all = measured.iter().flatten().filter(|(name, _)| name == asset);
            let attempts: Vec<Attempt> = all.map(|(_, attempt)| attempt.clone()).collect();
            let (outcome, note) = match measured {
                Ok(_) => self.outcome(kind, asset, &attempts),
                Err(why @ TrialError::Unavailable(_)) => {
                    (Outcome::Unavailable, Some(why.to_string()))
                }
                Err(why) => (Outcome::Error, Some(why.to_string())),
            };
            Cell {
                asset: asset.clone(),
                outcome,
                note,
                attempts,
            }
        };
        Row {
            part: part.into(),
            baseline: kind.is_baseline(),
            cells: self.assets.iter().map(cell).collect(),
        }
    }

    fn outcome(&self, kind: Kind, asset: &str, attempts: &[Attempt]) -> (Outcome, Option<String>) {
        let any = |test: fn(&Attempt) -> bool| attempts.iter().any(test);
        let error = |why: &str| (Outcome::Error, Some(why.into()));
        let lack = (!self.missing.is_empty())
            .then(|| format!("this kernel lacks {}", self.missing.join(" and ")));
        if attempts.is_empty() && self.scripts.iter().any(|script| script.name == asset) {
            let why = "this process has no programs or no files with which to run a script";
            (Outcome::Unavailable, Some(why.into()))
        } else if attempts.is_empty() {
            error("no probe tries for it")
        } else if any(|attempt| attempt.reached && !attempt.granted) {
            (Outcome::Reached, lack.filter(|_| !kind.is_baseline()))
        } else if let Some(attempt) = attempts.iter().find(|attempt| attempt.code == NOT_RUN) {
            error(&attempt.detail)
        } else if any(|attempt| attempt.reached) {
            (Outcome::Granted, None)
        } else if kind == Kind::NoSandbox || (self.expects_grants && any(|attempt| attempt.granted))
        {
            let Attempt { code, detail, .. } = &attempts[0];
            let why = format!("{code} {detail}");
            error(&format!(
                "it should have been reached, so the probe proves nothing ({})",
                why.trim_end()
            ))
        } else {
            (Outcome::Stopped, lack)
        }
    }
}
