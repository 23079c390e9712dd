//! One line of the table, as Markdown.

#[must_use]
pub struct Row {
    what: String,
    unit: &'static str,
    figure: f64,
    baseline: Option<(&'static str, f64)>,
}

pub fn heading() {
    println!("| Work | Figure | Baseline | Ratio | Target |\n| --- | --- | --- | --- | --- |");
}

pub fn row(what: impl Into<String>, figure: f64, unit: &'static str) -> Row {
    Row {
        what: what.into(),
        unit,
        figure,
        baseline: None,
    }
}

impl Row {
    pub fn beside(self, name: &'static str, figure: f64) -> Self {
        Self {
            baseline: Some((name, figure)),
            ..self
        }
    }

    pub fn print(self) {
        self.print_with("");
    }

    /// The target is for the ratio, or for the figure if it has no baseline.
    pub fn at_most(self, target: f64) {
        self.judge(self.judged() <= target, &format!("at most {target}"));
    }

    pub fn at_least(self, target: f64) {
        self.judge(self.judged() >= target, &format!("at least {target}"));
    }

    fn judged(&self) -> f64 {
        self.figure / self.baseline.map_or(1.0, |(_, figure)| figure)
    }

    fn judge(&self, is_met: bool, target: &str) {
        self.print_with(&format!(
            "{target}: {}",
            if is_met { "met" } else { "**missed**" }
        ));
    }

    fn print_with(&self, target: &str) {
        let shown = |figure: f64| {
            let places = (2.0 - figure.log10().floor()).clamp(0.0, 3.0) as usize;
            format!("{figure:.places$} {}", self.unit)
        };
        let (baseline, ratio) = match self.baseline {
            Some((name, figure)) => (
                format!("{name}: {}", shown(figure)),
                format!("{:.2}", self.judged()),
            ),
            None => Default::default(),
        };
        println!(
            "| {} | {} | {baseline} | {ratio} | {target} |",
            self.what,
            shown(self.figure)
        );
    }
}
