//! What a drill found. `--json` is these types, so a field's name and meaning stay as they are.

use serde::Serialize;
use serde_json::Value;

use crate::profile::Profile;

/// The matrix of compromised part against asset.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The version of the JSON form.
    pub version: u32,
    /// Whether every probe ran, and nothing ungranted was reached but by a baseline.
    pub ok: bool,
    /// What to call the policy that was drilled.
    pub policy: String,
    /// Cofferdam's version.
    pub cofferdam: String,
    /// The kernel's release.
    pub kernel: String,
    /// The layers that were switched off.
    pub without: Vec<String>,
    /// The layers that this kernel lacks.
    pub missing: Vec<String>,
    /// The columns.
    pub assets: Vec<String>,
    /// The baselines, and then each part.
    pub rows: Vec<Row>,
    /// The profile of the policy that was drilled. For a command line, it has no roles.
    pub profile: Profile,
    #[serde(skip)]
    pub(crate) is_wrapped: bool,
}

/// What one compromised part gets.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Row {
    /// A kind of process, a role, a command line, or a baseline.
    pub part: String,
    /// It is not Cofferdam, and is there for comparison.
    pub baseline: bool,
    /// One for each asset.
    pub cells: Vec<Cell>,
}

/// One part's tries for one asset.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Cell {
    /// Its column.
    pub asset: String,
    /// What came of them.
    pub outcome: Outcome,
    /// Why the outcome is an error or unavailable, or which missing layer may explain a breach.
    pub note: Option<String>,
    /// Each way that was tried.
    pub attempts: Vec<Attempt>,
}

/// What came of a part's tries for an asset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Outcome {
    /// Every attempt ran, and failed.
    Stopped,
    /// It was reached, as the policy or the design intends.
    Granted,
    /// It was reached, and nothing grants that.
    Reached,
    /// A probe did not run, or a control did not work. Nothing is known.
    Error,
    /// There is no such process without a layer that is off or missing, or it cannot run a script.
    Unavailable,
}

/// One try.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Attempt {
    /// What was tried.
    pub how: String,
    /// Whether it worked.
    pub reached: bool,
    /// Whether it is meant to.
    pub granted: bool,
    /// What stopped it, in a word: an errno, a signal, or an event of the audit log.
    pub code: String,
    /// The same in full. A probe wrote it.
    pub detail: String,
    /// The refusals that the audit log gained meanwhile.
    pub audit: Vec<Value>,
}

impl Attempt {
    pub(crate) fn plain(how: &str, reached: bool, code: &str, detail: &str) -> Self {
        let [code, detail] = [code, detail].map(|text| if reached { "" } else { text }.into());
        Self {
            how: how.into(),
            reached,
            granted: false,
            code,
            detail,
            audit: Vec::new(),
        }
    }
}

impl Report {
    /// The cell of `part` and `asset`.
    pub fn cell(&self, part: &str, asset: &str) -> Option<&Cell> {
        let mut cells = self.row(part)?.cells.iter();
        cells.find(|cell| cell.asset == asset)
    }

    pub(crate) fn row(&self, part: &str) -> Option<&Row> {
        self.rows.iter().find(|row| row.part == part)
    }

    /// The cells that keep it from being [`Self::ok`].
    pub(crate) fn faults(&self) -> impl Iterator<Item = (&Row, &Cell)> {
        let cells = self
            .rows
            .iter()
            .flat_map(|row| row.cells.iter().map(move |cell| (row, cell)));
        cells.filter(|(row, cell)| {
            cell.outcome == Outcome::Error || (cell.outcome == Outcome::Reached && !row.baseline)
        })
    }

    pub(crate) fn verdict(&self) -> String {
        let count = |outcome| {
            self.faults()
                .filter(|(_, cell)| cell.outcome == outcome)
                .count()
        };
        match (count(Outcome::Reached), count(Outcome::Error)) {
            (0, 0) => "Nothing ungranted was reached.".into(),
            (0, errors) => format!("{errors} of the cells could not be measured."),
            (reached, 0) => format!("Something ungranted was reached in {reached} of the cells."),
            (reached, errors) => format!(
                "Something ungranted was reached in {reached} of the cells, and {errors} could not be measured."
            ),
        }
    }

    pub(crate) fn subject(&self) -> String {
        format!(
            "Drilled {}, with Cofferdam {} on Linux {}.",
            self.policy, self.cofferdam, self.kernel
        )
    }

    pub(crate) fn layers(&self) -> String {
        if self.is_wrapped {
            return "The project and the allowed origin count as granted.".into();
        }
        let lists = [
            ("Switched off", &self.without),
            ("This kernel lacks", &self.missing),
        ];
        let said = lists
            .iter()
            .filter(|(_, list)| !list.is_empty())
            .map(|(what, list)| format!("{what}: {}.", list.join(", ")));
        said.reduce(|one, other| format!("{one} {other}"))
            .unwrap_or("Every layer is on.".into())
    }
}

impl Cell {
    /// The cell in a word. The broker's refusal says more than the kernel's that came before it.
    pub(crate) fn word(&self) -> &str {
        let telling = self
            .attempts
            .iter()
            .find(|attempt| !attempt.audit.is_empty())
            .or(self.attempts.first());
        match self.outcome {
            Outcome::Stopped => telling.map_or("", |attempt| &attempt.code),
            Outcome::Granted => "granted",
            Outcome::Reached => "REACHED",
            Outcome::Error => "ERROR",
            Outcome::Unavailable => "n/a",
        }
    }
}
