//! What calamine leaves out of an XLSX: comments, text boxes, and the scripts and symbols within a cell.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::Read;

use cofferdam_parser_package::{Element, Package, Part, damaged, read_runs};
use cofferdam_parser_sdk::Failure;
use roxmltree::Node;

use crate::book::Book;

/// XML that has none of these has no such text, and need not be parsed.
const SIGNS_OF_RICH_TEXT: [&str; 3] = ["vertAlign", "\"Symbol\"", "dings"];
/// What is left out of a sheet, each after the sign of it.
const LEFT_OUT: [(&str, &str); 3] = [
    ("HYPERLINK(", "formula-made link"),
    ("<oddHeader>", "printed header"),
    ("<oddFooter>", "printed footer"),
];
const CHUNK_BYTES: u64 = 256 << 10;

/// A row and a column, from 0.
pub type Position = (u32, u32);

pub struct Parts<'a> {
    package: Package<'a>,
    /// By the names of their sheets.
    paths: HashMap<String, String>,
    /// By their indices, the shared strings that have runs.
    rich_strings: HashMap<usize, String>,
}

/// What one sheet's cells have besides their values.
#[derive(Default)]
pub struct Extras {
    pub rich_texts: HashMap<Position, String>,
    /// The mark of each comment.
    pub marks: BTreeMap<Position, String>,
    pub has_links: bool,
}

impl<'a> Parts<'a> {
    pub fn open(mut package: Package<'a>) -> Result<Self, Failure> {
        let root = Part::root(&mut package)?;
        let path = root
            .targets("officeDocument")
            .next()
            .unwrap_or("xl/workbook.xml");
        let workbook = Part::read(&mut package, path)?;
        let xml = workbook.xml()?;
        let path_of = |sheet: Node| {
            let path = workbook.target(sheet.relationship_id()?, "worksheet")?;
            Some((sheet.attr("name")?.into(), path.into()))
        };
        let mut parts = Self {
            paths: xml
                .root_element()
                .all("sheets")
                .flat_map(|list| list.all("sheet"))
                .filter_map(path_of)
                .collect(),
            package,
            rich_strings: HashMap::new(),
        };
        if let Some(path) = workbook.targets("sharedStrings").next()
            && !parts.search(path, &SIGNS_OF_RICH_TEXT)?.is_empty()
        {
            let part = Part::read(&mut parts.package, path)?;
            let xml = part.xml()?;
            let strings = xml.root_element().all("si").enumerate();
            let rich = strings.filter(|(_, string)| string.child("r").is_some());
            parts.rich_strings = rich
                .map(|(index, string)| (index, read_runs(string)))
                .collect();
        }
        Ok(parts)
    }

    /// Those of `signs` that a part has.
    fn search<'s>(&mut self, path: &str, signs: &[&'s str]) -> Result<HashSet<&'s str>, Failure> {
        let (mut found, mut chunk) = (HashSet::new(), Vec::new());
        let Some((mut part, _)) = self.package.part(path)? else {
            return Ok(found);
        };
        while part
            .by_ref()
            .take(CHUNK_BYTES)
            .read_to_end(&mut chunk)
            .map_err(damaged)?
            > 0
        {
            found.extend(
                signs
                    .iter()
                    .filter(|sign| memchr::memmem::find(&chunk, sign.as_bytes()).is_some()),
            );
            // One may lie across two chunks.
            chunk.drain(..chunk.len().saturating_sub(16));
        }
        Ok(found)
    }

    /// Also gives `book` the sheet's comments and text boxes.
    pub fn extras(&mut self, sheet: &str, book: &mut Book) -> Result<Extras, Failure> {
        let Some(path) = self.paths.get(sheet).cloned() else {
            return Ok(Extras::default());
        };
        let sheet = Part::without_text(&mut self.package, &path)?;
        let mut extras = Extras {
            has_links: sheet.targets("hyperlink").next().is_some(),
            ..Extras::default()
        };
        for path in sheet.targets("drawing") {
            read_drawing(&Part::read(&mut self.package, path)?, book)?;
        }
        for path in sheet.targets("comments") {
            read_comments(&Part::read(&mut self.package, path)?, book, &mut extras)?;
        }
        sheet
            .targets("ctrlProp")
            .for_each(|_| book.omissions.add("form control"));
        let signs = self.search(
            &path,
            &[SIGNS_OF_RICH_TEXT, LEFT_OUT.map(|(sign, _)| sign)].concat(),
        )?;
        for (_, noun) in LEFT_OUT.iter().filter(|(sign, _)| signs.contains(sign)) {
            book.omissions.add(noun);
        }
        if !self.rich_strings.is_empty()
            || SIGNS_OF_RICH_TEXT.iter().any(|sign| signs.contains(sign))
        {
            let part = Part::read(&mut self.package, &path)?;
            let xml = part.xml()?;
            let cells = xml.descendants().filter(|node| node.name() == "c");
            extras.rich_texts = cells
                .filter_map(|cell| Some((position(cell.attr("r")?)?, self.rich_text(cell)?)))
                .collect();
        }
        Ok(extras)
    }

    fn rich_text(&self, cell: Node) -> Option<String> {
        match cell.attr("t")? {
            "s" => self
                .rich_strings
                .get(&cell.child("v")?.text()?.parse().ok()?)
                .cloned(),
            _ => cell
                .child("is")
                .filter(|string| string.child("r").is_some())
                .map(read_runs),
        }
    }
}

fn read_drawing(drawing: &Part, book: &mut Book) -> Result<(), Failure> {
    // The other choice says the same again, for older programs.
    let is_repeat = |node: &Node| node.ancestors().any(|each| each.name() == "Fallback");
    for node in drawing.xml()?.descendants().filter(|node| {
        matches!(node.name(), "txBody" | "chart" | "pic" | "relIds") && !is_repeat(node)
    }) {
        match node.name() {
            "txBody" => book.add_text_box(&Vec::from_iter(node.all("p").map(read_runs)).join("\n")),
            "pic" => book.omissions.add("picture"),
            _ => book.omissions.add("chart"),
        }
    }
    Ok(())
}

fn read_comments(part: &Part, book: &mut Book, extras: &mut Extras) -> Result<(), Failure> {
    let xml = part.xml()?;
    let root = xml.root_element();
    let authors = Vec::from_iter(
        root.all("authors")
            .flat_map(|list| list.all("author"))
            .map(|author| author.text()),
    );
    for comment in root.all("commentList").flat_map(|list| list.all("comment")) {
        let author = comment
            .attr("authorId")
            .and_then(|id| *authors.get(id.parse::<usize>().ok()?)?);
        // That of a thread of comments is only an id.
        let author = author.filter(|name| !name.starts_with("tc="));
        let mark = book.add_comment(
            author,
            &comment.child("text").map(read_runs).unwrap_or_default(),
        );
        extras
            .marks
            .extend(comment.attr("ref").and_then(position).map(|at| (at, mark)));
    }
    Ok(())
}

/// Reads a reference such as `AB12`.
fn position(reference: &str) -> Option<Position> {
    let (letters, digits) = reference
        .split(':')
        .next()?
        .split_at_checked(reference.find(|c: char| c.is_ascii_digit())?)?;
    let mut values = letters
        .chars()
        .map(|letter| letter.to_digit(36)?.checked_sub(9));
    let column = values.try_fold(0u32, |sum, value| sum.checked_mul(26)?.checked_add(value?))?;
    Some((
        digits.parse::<u32>().ok()?.checked_sub(1)?,
        column.checked_sub(1)?,
    ))
}
