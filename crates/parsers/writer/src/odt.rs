//! Rewrites an ODT so that anydoc reads its scripts, symbols, comments and form controls rightly.

use std::collections::HashMap;
use std::io::{Cursor, Read, Write};

use cofferdam_parser_common::{Omissions, SymbolFont, check_box, script_at};
use cofferdam_parser_package::{Element, Package, Part, damaged};
use cofferdam_parser_sdk::markdown::Script;
use cofferdam_parser_sdk::{Document, Failure, unreadable};
use roxmltree::Node;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::marks;

const CONTENT: &str = "content.xml";
const TEXT_NAMESPACE: &str = "urn:oasis:names:tc:opendocument:xmlns:text:1.0";
/// Styles can be based on each other in a circle.
const MAX_ANCESTORS: usize = 16;

/// What a style sets. `None` leaves it to the one beneath.
#[derive(Clone, Copy, Default)]
struct Looks {
    script: Option<Option<Script>>,
    font: Option<Option<SymbolFont>>,
    is_hidden: Option<bool>,
}

impl Looks {
    fn over(self, beneath: Self) -> Self {
        Self {
            script: self.script.or(beneath.script),
            font: self.font.or(beneath.font),
            is_hidden: self.is_hidden.or(beneath.is_hidden),
        }
    }
}

struct Rewriter<'a> {
    source: &'a str,
    /// The result, which has come this far in the source.
    rewritten: (String, usize),
    /// By their families and names, each with the name of its parent.
    styles: HashMap<(&'a str, &'a str), (Looks, Option<&'a str>)>,
    /// The font that each of the file's own names stands for.
    families: HashMap<&'a str, &'a str>,
    controls: HashMap<&'a str, Node<'a, 'a>>,
    omissions: &'a mut Omissions,
}

/// Also gives `document` its title.
pub fn rewrite(
    content: &[u8],
    document: &mut Document,
    omissions: &mut Omissions,
) -> Result<Vec<u8>, Failure> {
    let mut package = Package::open(content)?;
    let mut manifest = String::new();
    if let Some((part, _)) = package.part("META-INF/manifest.xml")? {
        // One that cannot be read is anydoc's to report.
        _ = part.take(1 << 20).read_to_string(&mut manifest);
    }
    if manifest.contains("encryption-data") {
        return Err(unreadable(
            "the file is encrypted: save a copy without its password",
        ));
    }
    let [styles, meta] = ["styles.xml", "meta.xml"].map(|path| Part::read(&mut package, path).ok());
    let [styles, meta] =
        [&styles, &meta].map(|part| part.as_ref().and_then(|part| part.xml().ok()));
    document.title =
        meta.and_then(|meta| Some(meta.root().descendant("title")?.text()?.to_owned()));
    let part = Part::read(&mut package, CONTENT)?;
    let xml = part.xml()?;

    let mut rewriter = Rewriter {
        source: part.text(),
        rewritten: Default::default(),
        styles: HashMap::new(),
        families: HashMap::new(),
        controls: HashMap::new(),
        omissions,
    };
    for node in styles
        .iter()
        .chain([&xml])
        .flat_map(|each| each.descendants())
    {
        rewriter.note(node);
    }
    if let Some(body) = xml.root_element().child("body") {
        rewriter.visit(body, Looks::default());
    }
    let (start, end) = rewriter.rewritten;
    with_content(content, &(start + &part.text()[end..])).map_err(damaged)
}

fn with_content(package: &[u8], content: &str) -> zip::result::ZipResult<Vec<u8>> {
    let (mut old, mut new) = (
        ZipArchive::new(Cursor::new(package))?,
        ZipWriter::new(Cursor::new(Vec::new())),
    );
    for index in 0..old.len() {
        let part = old.by_index_raw(index)?;
        if part.name_raw() != CONTENT.as_bytes() {
            new.raw_copy_file(part)?;
        }
    }
    new.start_file(
        CONTENT,
        SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Stored),
    )?;
    new.write_all(content.as_bytes())?;
    Ok(new.finish()?.into_inner())
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

fn plain_text(node: Node) -> String {
    node.descendants()
        .filter(Node::is_text)
        .filter_map(|each| each.text())
        .collect()
}

impl<'a> Rewriter<'a> {
    fn note(&mut self, node: Node<'a, 'a>) {
        match (node.name(), node.attr("name"), node.attr("id")) {
            ("font-face", Some(name), _) => self
                .families
                .extend(node.attr("font-family").map(|family| (name, family))),
            ("style", Some(name), _) => {
                let property = |name| node.child("text-properties")?.attr(name);
                let font = |name| SymbolFont::named(self.families.get(name).unwrap_or(&name));
                let looks = Looks {
                    script: property("text-position").map(script_at),
                    font: property("font-name").or(property("font-family")).map(font),
                    is_hidden: property("display").map(|display| display == "none"),
                };
                self.styles.insert(
                    (node.attr("family").unwrap_or_default(), name),
                    (looks, node.attr("parent-style-name")),
                );
            }
            (_, _, Some(id)) if node.parent().is_some_and(|parent| parent.name() == "form") => {
                _ = self.controls.insert(id, node)
            }
            ("header", ..) if plain_text(node).contains(char::is_alphabetic) => {
                self.omissions.add("header")
            }
            ("footer", ..) if plain_text(node).contains(char::is_alphabetic) => {
                self.omissions.add("footer")
            }
            ("deletion", ..) => self.omissions.add("tracked deletion"),
            _ => {}
        }
    }

    fn replace(&mut self, node: Node, xml: &str) {
        let (text, end) = &mut self.rewritten;
        text.extend([
            self.source
                .get(*end..node.range().start)
                .unwrap_or_default(),
            xml,
        ]);
        *end = node.range().end;
    }

    fn visit(&mut self, node: Node<'a, 'a>, outer: Looks) {
        match node.name() {
            _ if self.is_hidden(node) => {
                self.omissions.add("hidden text");
                return self.replace(node, "");
            }
            "annotation" => return self.replace(node, &self.comment(node)),
            "control" => {
                let control = node.attr("control").and_then(|id| self.controls.get(id));
                return self.replace(
                    node,
                    &format!(" {} ", escaped(&control.map(shown).unwrap_or_default())),
                );
            }
            "fieldmark"
                if node
                    .attr("type")
                    .is_some_and(|kind| kind.contains(".field.FORM")) =>
            {
                return self.replace(node, &format!(" {} ", escaped(field_value(node))));
            }
            "" if node.is_text() => return self.text(node, outer),
            _ => {}
        }
        let own = self.looks_of(node);
        // A note's text does not look like its mark.
        let looks = if matches!(node.name(), "note-body" | "frame") {
            own
        } else {
            own.over(outer)
        };
        node.children().for_each(|child| self.visit(child, looks));
    }

    fn text(&mut self, node: Node, looks: Looks) {
        let (script, font) = (looks.script.flatten(), looks.font.flatten());
        if script.is_some() || font.is_some() {
            let text = escaped(&SymbolFont::read(font, node.text().unwrap_or_default()));
            let marked =
                script.map(|script| format!("{}{text}{}", marks::beginning(script), marks::END));
            self.replace(node, &marked.unwrap_or(text));
        }
    }

    fn looks_of(&self, node: Node<'a, 'a>) -> Looks {
        let family = if matches!(node.name(), "p" | "h") {
            "paragraph"
        } else {
            "text"
        };
        let named = |name: Option<&'a str>| self.styles.get(&(family, name?));
        let chain =
            std::iter::successors(named(node.attr("style-name")), |(_, parent)| named(*parent));
        chain
            .take(MAX_ANCESTORS)
            .fold(Looks::default(), |above, (looks, _)| above.over(*looks))
    }

    fn is_hidden(&self, node: Node<'a, 'a>) -> bool {
        let is_on = |field: Node| field.attr("is-hidden") == Some("true");
        match node.name() {
            "section" => node.attr("display") == Some("none") || is_on(node),
            "hidden-text" => is_on(node),
            _ => {
                node.all("hidden-paragraph").any(is_on)
                    || self.looks_of(node).is_hidden == Some(true)
            }
        }
    }

    /// As a note, since anydoc would run it into the text.
    fn comment(&self, annotation: Node<'a, 'a>) -> String {
        let author = annotation
            .child("creator")
            .map(|name| format!(" by {}", plain_text(name)))
            .unwrap_or_default();
        let is_seen = |text: &Node<'a, 'a>| {
            text.is_text() && !text.ancestors().any(|each| self.is_hidden(each))
        };
        let paragraphs = annotation.descendants().filter(|node| node.name() == "p");
        let paragraphs = paragraphs.map(|node| {
            String::from_iter(
                node.descendants()
                    .filter(is_seen)
                    .filter_map(|each| each.text()),
            )
        });
        let text = escaped(&format!(
            "Comment{author}: {}",
            Vec::from_iter(paragraphs).join(" ")
        ));
        format!(r#"<note xmlns="{TEXT_NAMESPACE}"><note-body><p>{text}</p></note-body></note>"#)
    }
}

fn shown(control: &Node) -> String {
    let label = control.attr("label").unwrap_or_default();
    match control.name() {
        "checkbox" => format!(
            "{} {label}",
            check_box(control.attr("current-state") == Some("checked"))
        ),
        "radio" => format!(
            "{} {label}",
            check_box(control.attr("current-selected") == Some("true"))
        ),
        "listbox" => {
            let chosen = control
                .all("option")
                .filter(|option| option.attr("current-selected") == Some("true"));
            Vec::from_iter(chosen.filter_map(|option| option.attr("label"))).join(", ")
        }
        "password" | "hidden" => String::new(),
        _ => control.attr("current-value").unwrap_or(label).into(),
    }
}

/// Of a box or a list that came from Word.
fn field_value<'a>(field: Node<'a, 'a>) -> &'a str {
    let values = |name| {
        field
            .all("param")
            .filter(move |param| param.attr("name") == Some(name))
            .filter_map(|param| param.attr("value"))
    };
    if field
        .attr("type")
        .is_some_and(|kind| kind.ends_with("CHECKBOX"))
    {
        return check_box(values("Checkbox_Checked").any(|value| value == "true"));
    }
    let chosen = values("Dropdown_Selected").find_map(|index| index.parse().ok());
    chosen
        .and_then(|index| values("Dropdown_ListEntry").nth(index))
        .unwrap_or_default()
}
