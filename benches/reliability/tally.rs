//! What a group has found.

use std::collections::BTreeMap;
use std::fmt;

#[derive(Default)]
pub struct Tally {
    pub figures: Vec<String>,
    pub violations: Vec<String>,
    /// For each fault, how often a trial ended in each way.
    endings: BTreeMap<String, BTreeMap<String, usize>>,
}

impl Tally {
    /// Whether anything was measured, without which a lack of violations shows nothing.
    pub fn has_results(&self) -> bool {
        !(self.figures.is_empty() && self.endings.is_empty())
    }

    pub fn count(&mut self, fault: &str, ending: &str) {
        // Ports, process ids and temporary paths would make each message unique.
        let varies =
            |word: &str| word.contains("/.tmp") || word.matches(char::is_numeric).count() > 3;
        let words: Vec<_> = ending
            .split(' ')
            .map(|word| if varies(word) { "…" } else { word })
            .collect();
        *self
            .endings
            .entry(fault.into())
            .or_default()
            .entry(words.join(" "))
            .or_default() += 1;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.figures
            .iter()
            .try_for_each(|line| writeln!(out, "{line}"))?;
        for (fault, endings) in &self.endings {
            writeln!(out, "{fault}: {}", endings.values().sum::<usize>())?;
            endings
                .iter()
                .try_for_each(|(ending, count)| writeln!(out, "{count:6}  {ending}"))?;
        }
        self.violations
            .iter()
            .try_for_each(|violation| writeln!(out, "VIOLATION {violation}"))?;
        if !self.has_results() {
            writeln!(out, "nothing was tried")?;
        }
        writeln!(out, "{} violations", self.violations.len())
    }
}
