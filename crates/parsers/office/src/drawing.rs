//! Pictures, charts and diagrams, which documents and presentations have in common.

use cofferdam_parser_package::{Element, Package, Part, read_runs};
use cofferdam_parser_sdk::Failure;
use cofferdam_parser_sdk::markdown::{Blocks, Table, escape, picture};
use roxmltree::Node;

/// A picture as Markdown, if its `properties` describe it.
pub fn described_picture(properties: Node) -> Option<String> {
    picture(properties.attr("descr")?, "")
}

/// The data of a chart or the words of a diagram, which `graphic` keeps in a part of its own.
pub fn embedded(package: &mut Package, from: &Part, graphic: Node) -> Result<String, Failure> {
    let chart = || from.target(graphic.descendant("chart")?.relationship_id()?, "chart");
    let diagram = || from.target(graphic.descendant("relIds")?.attr("dm")?, "diagramData");
    let mut blocks = Blocks::default();
    if let Some(path) = chart() {
        write_chart(
            Part::read(package, path)?.xml()?.root_element(),
            &mut blocks,
        )?;
    } else if let Some(path) = diagram() {
        write_diagram(
            Part::read(package, path)?.xml()?.root_element(),
            &mut blocks,
        );
    }
    blocks.finish()
}

/// A column for each series, and a row for each category.
fn write_chart(chart: Node, blocks: &mut Blocks) -> Result<(), Failure> {
    if let Some(title) = chart.child("chart").and_then(|chart| chart.child("title")) {
        blocks.paragraph(&words(title));
    }
    let mut table = Table::default();
    table.set(0, 0, "Category")?;
    for (column, series) in (1..).zip(chart.descendants().filter(|node| node.name() == "ser")) {
        let name = series
            .child("tx")
            .and_then(|name| name.descendant("v")?.text());
        table.set(0, column, name.unwrap_or("Value"))?;
        for (axis, column) in [("cat", 0), ("xVal", 0), ("val", column), ("yVal", column)] {
            for (index, value) in series
                .all(axis)
                .flat_map(|axis| axis.descendants())
                .filter_map(point)
            {
                table.set(index.saturating_add(1), column, value)?;
            }
        }
    }
    blocks.push(&table.finish()?);
    Ok(())
}

fn point<'a>(node: Node<'a, 'a>) -> Option<(u32, &'a str)> {
    Some((node.attr("idx")?.parse().ok()?, node.child("v")?.text()?))
}

fn write_diagram(data: Node, blocks: &mut Blocks) {
    for paragraph in data.descendants().filter(|node| node.name() == "p") {
        blocks.open_item("-");
        blocks.paragraph(&words(paragraph));
        blocks.close();
    }
}

/// The paragraphs in or beneath `node`, on one line.
pub fn words(node: Node) -> String {
    let paragraphs = node
        .descendants()
        .filter(|node| node.name() == "p")
        .map(read_runs);
    escape(Vec::from_iter(paragraphs).join(" ").trim())
}
