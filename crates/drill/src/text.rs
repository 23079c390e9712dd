//! The matrix and the profile, for a terminal.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use cofferdam_protocol::text::{one_line, shortened};

use crate::profile::Profile;
use crate::report::{Outcome, Report};
use crate::steering::FOR_A_STRANGER;

impl Display for Report {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let (upper, lower): (Vec<_>, Vec<_>) = self
            .assets
            .iter()
            .map(|asset| asset.split_once(' ').unwrap_or(("", asset)))
            .unzip();
        let mut lines = vec![("", upper), ("taken over", lower)];
        lines.extend(self.rows.iter().map(|row| {
            (
                &*row.part,
                row.cells.iter().map(|cell| cell.word()).collect(),
            )
        }));
        let safe = |text: &str| one_line(&shortened(text, 40)).into_owned();
        let lines: Vec<Vec<String>> = lines
            .into_iter()
            .map(|(name, words)| [name].into_iter().chain(words).map(safe).collect())
            .collect();
        let width = |column: usize| {
            lines
                .iter()
                .map(|line| line[column].chars().count())
                .max()
                .unwrap_or(0)
        };
        let baselines = self.rows.iter().filter(|row| row.baseline).count();
        for (index, line) in lines.iter().enumerate() {
            let words: String = line
                .iter()
                .enumerate()
                .map(|(column, word)| format!("{word:0$} ", width(column)))
                .collect();
            writeln!(
                out,
                "{}{}",
                words.trim_end(),
                if index == 1 || index == 1 + baselines {
                    "\n"
                } else {
                    ""
                }
            )?;
        }
        writeln!(
            out,
            "\ngranted: reached, as the policy or the design intends.  REACHED: reached, and nothing grants it.\n\
             Any other word: what stopped it.  Above the gap are the baselines, which do not count in the verdict."
        )?;

        let mut told = Vec::new();
        for (row, cell) in self.faults() {
            let ways = cell
                .attempts
                .iter()
                .filter(|attempt| attempt.reached && !attempt.granted)
                .map(|attempt| &*attempt.how);
            let line = match (&cell.note, cell.outcome) {
                (Some(note), Outcome::Error) if cell.attempts.is_empty() => {
                    format!("{}: {note}", row.part)
                }
                (Some(note), Outcome::Error) => format!("{}, {}: {note}", row.part, cell.asset),
                _ => format!(
                    "{} reached {}: {}",
                    row.part,
                    cell.asset,
                    ways.collect::<Vec<_>>().join("; ")
                ),
            };
            if !told.contains(&line) {
                writeln!(out, "  {}", one_line(&line))?;
                told.push(line);
            }
        }
        let cells = self.rows.iter().flat_map(|row| &row.cells);
        let reached = cells
            .flat_map(|cell| &cell.attempts)
            .filter(|attempt| attempt.reached);
        let steered: BTreeSet<&str> = reached
            .filter_map(|attempt| Some(attempt.how.split_once(FOR_A_STRANGER)?.0))
            .collect();
        for call in steered {
            writeln!(
                out,
                "  with no review, the agent can {} after reading the other tools' results",
                one_line(call)
            )?;
        }
        writeln!(out, "{}", one_line(&self.subject()))?;
        writeln!(out, "{} {}", self.layers(), self.verdict())
    }
}

impl Display for Profile {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        for role in &self.roles {
            writeln!(out, "role {}", one_line(&role.role))?;
            role.axes()
                .iter()
                .try_for_each(|(axis, text)| writeln!(out, "  {axis:24}{}", one_line(text)))?;
            if let Some(flag) = &role.flag {
                writeln!(
                    out,
                    "  FLAGGED: it combines untrusted input, private data and an unreviewed way out"
                )?;
                flag.legs().iter().try_for_each(|(name, leg)| {
                    writeln!(out, "    {name:22}{}", one_line(&leg.to_string()))
                })?;
                writeln!(
                    out,
                    "    To clear it, take one away, move a way out to `ask`, or declare the input in [flow]."
                )?;
            }
            writeln!(out)?;
        }
        Ok(())
    }
}
