//! One line of the table, as Markdown.

#[must_use]
pub struct Row {
    what: String,
    unit: &'static str,
    figure: f64,
    baseline: Option<(&'static str, f64)>,
}

pub fn heading() {
    println!("| Work | Figure | Baseline | Ratio |\n| --- | --- | --- | --- |");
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
        let shown = |figure: f64| {
            let places = (2.0 - figure.log10().floor()).clamp(0.0, 3.0) as usize;
            format!("{figure:.places$} {}", self.unit)
        };
        let (baseline, ratio) = match self.baseline {
            Some((name, figure)) => (
                format!("{name}: {}", shown(figure)),
                format!("{:.2}", self.figure / figure),
            ),
            None => Default::default(),
        };
        println!(
            "| {} | {} | {baseline} | {ratio} |",
            self.what,
            shown(self.figure)
        );
    }
}
