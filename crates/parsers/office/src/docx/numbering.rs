//! Works out the labels of list items, which the file does not store and its text refers to.

use std::collections::HashMap;

use cofferdam_parser_common::Numerals;
use cofferdam_parser_package::Element;
use roxmltree::Node;

pub const LEVELS: usize = 9;
const MAX_PATTERN_BYTES: usize = 100;

#[derive(Default)]
pub struct Numbering {
    /// Lists that share a definition share its counters too.
    definitions: HashMap<u32, [Level; LEVELS]>,
    lists: HashMap<u32, List>,
}

struct List {
    definition: u32,
    /// Where a level starts again when this list is first used.
    restarts: [Option<u16>; LEVELS],
}

#[derive(Default)]
struct Level {
    format: String,
    /// Such as `%1.%2`. A bullet has none.
    pattern: Option<String>,
    start: u16,
    current: Option<u16>,
}

impl Numbering {
    pub fn read(root: Node) -> Self {
        let definition = |node: Node| {
            Some((
                number(node.attr("abstractNumId"))?,
                by_level(node, "lvl", level),
            ))
        };
        let list = |node: Node| {
            let restarts = by_level(node, "lvlOverride", |node| {
                number(node.value("startOverride"))
            });
            let definition = number(node.value("abstractNumId"))?;
            Some((
                number(node.attr("numId"))?,
                List {
                    definition,
                    restarts,
                },
            ))
        };
        Self {
            definitions: root.all("abstractNum").filter_map(definition).collect(),
            lists: root.all("num").filter_map(list).collect(),
        }
    }

    /// Counts one more item, and returns its label. A bullet has none.
    pub fn next_label(&mut self, list: u32, depth: usize) -> Option<String> {
        let list = self.lists.get_mut(&list)?;
        let levels = self.definitions.get_mut(&list.definition)?;
        let level = levels.get_mut(depth)?;
        let next = level
            .current
            .map_or(level.start, |current| current.saturating_add(1));
        level.current = Some(list.restarts[depth].take().unwrap_or(next));
        levels[depth + 1..]
            .iter_mut()
            .for_each(|deeper| deeper.current = None);

        let pattern = levels[depth].pattern.clone()?;
        let fill = |label: String, (n, level): (usize, &Level)| {
            label.replace(&format!("%{n}"), &level.numeral())
        };
        Some((1..).zip(&levels[..=depth]).fold(pattern, fill))
    }
}

fn number<T: std::str::FromStr>(text: Option<&str>) -> Option<T> {
    text?.parse().ok()
}

fn by_level<T: Default>(parent: Node, name: &'static str, read: fn(Node) -> T) -> [T; LEVELS] {
    std::array::from_fn(|depth| {
        parent
            .all(name)
            .find(|node| number(node.attr("ilvl")) == Some(depth))
            .map(read)
            .unwrap_or_default()
    })
}

fn level(node: Node) -> Level {
    let format = node.value("numFmt").unwrap_or("decimal");
    let pattern = node
        .value("lvlText")
        .filter(|text| (1..MAX_PATTERN_BYTES).contains(&text.len()));
    Level {
        format: format.to_owned(),
        pattern: pattern
            .filter(|_| !matches!(format, "bullet" | "none"))
            .map(str::to_owned),
        start: number(node.value("start")).unwrap_or(1),
        current: None,
    }
}

impl Level {
    fn numeral(&self) -> String {
        let number = self.current.unwrap_or(self.start);
        match self.format.as_str() {
            "lowerLetter" => Numerals::LowerLetters.write(number.into()),
            "upperLetter" => Numerals::UpperLetters.write(number.into()),
            "lowerRoman" => Numerals::LowerRoman.write(number.into()),
            "upperRoman" => Numerals::UpperRoman.write(number.into()),
            "decimalZero" => format!("{number:02}"),
            _ => number.to_string(),
        }
    }
}
