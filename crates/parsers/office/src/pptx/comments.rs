//! The comments on a slide, in the older form and in the newer one that has replies.

use std::collections::HashMap;

use cofferdam_parser_package::{Element, Package, Part};
use cofferdam_parser_sdk::Failure;
use cofferdam_parser_sdk::markdown::{Blocks, escape};

use crate::drawing;

/// By their ids.
pub struct Authors(HashMap<String, String>);

impl Authors {
    pub fn read(package: &mut Package, presentation: &Part) -> Result<Self, Failure> {
        let mut names = HashMap::new();
        for kind in ["commentAuthors", "authors"] {
            let Some(part) = presentation.related(package, kind)? else {
                continue;
            };
            for author in part.xml()?.root_element().children() {
                names.extend(
                    author
                        .attr("id")
                        .zip(author.attr("name"))
                        .map(|(id, name)| (id.into(), escape(name))),
                );
            }
        }
        Ok(Self(names))
    }
}

pub fn write(
    package: &mut Package,
    slide: &Part,
    authors: &Authors,
    blocks: &mut Blocks,
) -> Result<(), Failure> {
    for path in slide.targets("comments") {
        let part = Part::read(package, path)?;
        let xml = part.xml()?;
        blocks.heading(3, "Comments");
        for comment in xml
            .descendants()
            .filter(|node| matches!(node.name(), "cm" | "reply"))
        {
            let older = comment
                .child("text")
                .and_then(|text| text.text())
                .map(escape);
            let text = older
                .or_else(|| comment.child("txBody").map(drawing::words))
                .unwrap_or_default();
            let author = comment.attr("authorId").and_then(|id| authors.0.get(id));
            blocks.open_item("-");
            blocks.paragraph(&author.map_or(text.clone(), |author| format!("{author}: {text}")));
            blocks.close();
        }
    }
    Ok(())
}
