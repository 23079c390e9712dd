//! One XML file of a package, with the relationships that lead from it to others.

use std::collections::HashMap;
use std::io::Read;

use cofferdam_parser_sdk::{Failure, Request, decode, unreadable};
use roxmltree::{Document, Node, ParsingOptions};

use crate::{Element, Package, damaged};

/// A part becomes a tree several times its size.
const MAX_PART_BYTES: u64 = 200 << 20;
const MAX_NODES: u32 = 8_000_000;
/// The readers recurse into elements.
const MAX_DEPTH: usize = 200;

/// One XML file.
pub struct Part {
    path: String,
    text: String,
    relationships: Vec<Relationship>,
    by_id: HashMap<String, usize>,
}

struct Relationship {
    /// The last segment of the type, which is the same in strict files.
    kind: String,
    /// A path from the package's root, or a URL.
    target: String,
}

impl Part {
    /// The package itself, which has relationships and no text.
    pub fn root(package: &mut Package) -> Result<Self, Failure> {
        Self::without_text(package, "")
    }

    /// The one at `path`, which must exist.
    pub fn read(package: &mut Package, path: &str) -> Result<Self, Failure> {
        let text =
            read_text(package, path)?.ok_or_else(|| damaged(format!("{path} is missing")))?;
        Self::with_relationships(package, path, text)
    }

    /// The first part of this kind that this one leads to, if the package has it.
    pub fn related(&self, package: &mut Package, kind: &str) -> Result<Option<Self>, Failure> {
        let Some(path) = self.targets(kind).next() else {
            return Ok(None);
        };
        read_text(package, path)?
            .map(|text| Self::with_relationships(package, path, text))
            .transpose()
    }

    /// Only the relationships of the part at `path`, for one that is too large to hold.
    pub fn without_text(package: &mut Package, path: &str) -> Result<Self, Failure> {
        Self::with_relationships(package, path, String::new())
    }

    fn with_relationships(
        package: &mut Package,
        path: &str,
        text: String,
    ) -> Result<Self, Failure> {
        let mut part = Self {
            path: path.to_owned(),
            text,
            relationships: Vec::new(),
            by_id: HashMap::new(),
        };
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        let path = format!("{folder}/_rels/{name}.rels");
        let Some(text) = read_text(package, &path)? else {
            return Ok(part);
        };
        for node in parse_xml(&path, &text)?.root_element().all("Relationship") {
            let [id, kind, target] =
                ["Id", "Type", "Target"].map(|name| node.attr(name).unwrap_or(""));
            let is_external = node.attr("TargetMode") == Some("External");
            part.by_id.insert(id.to_owned(), part.relationships.len());
            part.relationships.push(Relationship {
                kind: kind.rsplit('/').next().unwrap_or(kind).to_owned(),
                target: if is_external {
                    target.to_owned()
                } else {
                    resolve(folder, target)
                },
            });
        }
        Ok(part)
    }

    /// Its source.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Its tree.
    pub fn xml(&self) -> Result<Document<'_>, Failure> {
        parse_xml(&self.path, &self.text)
    }

    /// Where the relationships of this kind lead.
    pub fn targets(&self, kind: &str) -> impl Iterator<Item = &str> {
        self.relationships
            .iter()
            .filter(move |found| found.kind == kind)
            .map(|found| found.target.as_str())
    }

    /// Where the relationship `id` leads, if it is of this kind.
    pub fn target(&self, id: &str, kind: &str) -> Option<&str> {
        let found = &self.relationships[*self.by_id.get(id)?];
        (found.kind == kind).then_some(&found.target)
    }
}

fn read_text(package: &mut Package, path: &str) -> Result<Option<String>, Failure> {
    let Some((mut reader, size)) = package.part(path)? else {
        return Ok(None);
    };
    if size > MAX_PART_BYTES {
        return Err(unreadable(format!(
            "{path} unpacks to more than {} MiB",
            MAX_PART_BYTES >> 20
        )));
    }
    let mut bytes = Vec::with_capacity(size as usize);
    reader
        .read_to_end(&mut bytes)
        .map_err(|error| damaged(format!("{path}: {error}")))?;
    Ok(Some(
        decode(&bytes, &Request::default(), None, &mut Vec::new())?.into_owned(),
    ))
}

/// Within the limits on depth and size. `path` is for the message.
pub fn parse_xml<'a>(path: &str, text: &'a str) -> Result<Document<'a>, Failure> {
    let options = ParsingOptions {
        nodes_limit: MAX_NODES,
        ..ParsingOptions::default()
    };
    let xml = Document::parse_with_options(text, options).map_err(|error| match error {
        roxmltree::Error::NodesLimitReached => {
            unreadable(format!("{path} has over {MAX_NODES} XML nodes"))
        }
        error => damaged(format!("{path}: {error}")),
    })?;
    if is_deeper_than(xml.root(), MAX_DEPTH) {
        return Err(unreadable(format!(
            "the XML in {path} is nested more than {MAX_DEPTH} deep"
        )));
    }
    Ok(xml)
}

fn is_deeper_than(node: Node, depth: usize) -> bool {
    node.children()
        .any(|child| depth == 0 || is_deeper_than(child, depth - 1))
}

fn resolve(folder: &str, target: &str) -> String {
    let folder = if target.starts_with('/') { "" } else { folder };
    let mut segments = Vec::new();
    for segment in folder.split('/').chain(target.split(['/', '\\'])) {
        match segment {
            "" | "." => {}
            ".." => _ = segments.pop(),
            _ => segments.push(segment),
        }
    }
    segments.join("/")
}
