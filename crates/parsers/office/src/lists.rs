//! Office marks each paragraph with a list level, and Markdown nests items. This joins the two.

use cofferdam_parser_sdk::markdown::Blocks;

/// The levels of the items that are open, outermost first.
#[derive(Default)]
pub struct Lists(Vec<usize>);

impl Lists {
    /// Writes an item. A label that Markdown has no marker for, such as `(b)`, follows a dash.
    pub fn item(&mut self, blocks: &mut Blocks, level: usize, label: Option<&str>, text: &str) {
        self.close_from(blocks, level);
        self.0.push(level);
        let is_marker = |label: &str| {
            label
                .strip_suffix(['.', ')'])
                .is_some_and(|n| n.parse::<u16>().is_ok())
        };
        blocks.open_item(label.filter(|label| is_marker(label)).unwrap_or("-"));
        match label.filter(|label| !is_marker(label)) {
            Some(label) => blocks.paragraph(&format!("{label} {text}")),
            None => blocks.paragraph(text),
        }
    }

    pub fn end(&mut self, blocks: &mut Blocks) {
        self.close_from(blocks, 0);
    }

    fn close_from(&mut self, blocks: &mut Blocks, level: usize) {
        while self.0.pop_if(|open| *open >= level).is_some() {
            blocks.close();
        }
    }
}
