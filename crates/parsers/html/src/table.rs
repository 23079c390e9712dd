//! Tables of data, as opposed to tables that only lay out a page.

use cofferdam_parser_sdk::Failure;
use cofferdam_parser_sdk::markdown::Table;
use dom_query::NodeRef;

/// Browsers allow no wider span.
const MAX_SPAN: usize = 1_000;

/// Whether Markdown's one-line cells would do the table justice.
pub fn holds_data(table: &NodeRef) -> bool {
    let is_page_part = |node: NodeRef| ["table", "h1", "h2"].iter().any(|name| node.has_name(name));
    let rows = rows(table);
    let has_header = rows
        .first()
        .is_some_and(|row| cells(row).any(|cell| cell.has_name("th")));
    let has_listing = || table.descendants_it().any(|node| node.has_name("pre"));
    !matches!(&*table.attr_or("role", ""), "presentation" | "none")
        && !table.descendants_it().any(is_page_part)
        && (has_header || (rows.iter().any(|row| cells(row).count() > 1) && !has_listing()))
}

/// A cell that spans others is written in its first column, in each of its rows.
pub fn render(
    table: &NodeRef,
    mut render_cell: impl FnMut(&NodeRef) -> Result<String, Failure>,
) -> Result<String, Failure> {
    let mut grid = Table::default();
    // For each column, the first row that no cell from above reaches into.
    let mut free_from: Vec<usize> = Vec::new();
    for (row, node) in rows(table).iter().enumerate() {
        let mut column = 0;
        for cell in cells(node) {
            while free_from.get(column).is_some_and(|&free| free > row) {
                column += 1;
            }
            grid.set(row as u32, column as u32, &render_cell(&cell)?)?;
            let below = row + span(&cell, "rowspan");
            grid.continue_down(row as u32 + 1..=below as u32 - 1, column as u32);
            let end = column + span(&cell, "colspan");
            if column < MAX_SPAN {
                free_from.resize(free_from.len().max(end), 0);
                free_from[column..end].fill(below);
            }
            column = end;
        }
    }
    grid.finish()
}

fn span(cell: &NodeRef, attribute: &str) -> usize {
    cell.attr(attribute)
        .and_then(|span| span.trim().parse().ok())
        .unwrap_or(1)
        .clamp(1, MAX_SPAN)
}

/// In the order that they are shown, which puts a footer last wherever it was written.
fn rows<'a>(table: &NodeRef<'a>) -> Vec<NodeRef<'a>> {
    let mut sections = table.element_children();
    sections.sort_by_key(|section| (section.has_name("tfoot"), !section.has_name("thead")));
    let children = sections
        .iter()
        .flat_map(|section| section.children_it(false));
    children.filter(|child| child.has_name("tr")).collect()
}

fn cells<'a>(row: &NodeRef<'a>) -> impl Iterator<Item = NodeRef<'a>> + use<'a> {
    row.children_it(false)
        .filter(|child| child.has_name("td") || child.has_name("th"))
}
