//! Links, comments, and what people have typed onto a page.

use std::collections::HashSet;

use cofferdam_parser_sdk::markdown::{Blocks, Inline, Style};
use cofferdam_parser_sdk::{Document, Failure, Link};
use hayro_syntax::object::{self, Array, Dict, Name, Object, Stream};
use hayro_syntax::page::Page;

use crate::geometry::{Bounds, Matrix, Point};
use crate::glyphs::{Glyphs, Place};
use crate::rules::Rules;
use crate::{forms, lines, strings};

/// Each is compared with every glyph of its page, to find the text that it covers.
const MAX_COVERING: usize = 500;
/// The flags Hidden and NoView.
const UNSEEN: u32 = 0b10_0010;

/// Those that a viewer shows, each with its area.
pub fn all<'a>(page: &Page<'a>) -> impl Iterator<Item = (Dict<'a>, Bounds)> {
    let list = page.raw().get::<Array>("Annots").unwrap_or_default();
    let seen = list
        .iter::<Object>()
        .filter_map(Object::into_dict)
        .filter(|found| found.get::<u32>("F").unwrap_or(0) & UNSEEN == 0);
    let size = page.media_box();
    let visible = Bounds::new([size.x0, size.y0, size.x1, size.y1].map(|edge| edge as f32));
    let placed = seen.filter_map(|found| {
        found
            .get("Rect")
            .map(|corners| (found, Bounds::new(corners)))
    });
    placed.filter(move |(_, area)| area.shares_area_with(visible))
}

/// Writes the page's links and comments, which follow its text.
pub fn write(
    page: &Page,
    turn: Matrix,
    glyphs: &Glyphs,
    blocks: &mut Blocks,
    document: &mut Document,
) -> Result<(), Failure> {
    let mut covering = 0..MAX_COVERING;
    let mut covered = |annotation: &Dict, area: Bounds| {
        // A mark on several lines has a quadrilateral for each.
        let corners = annotation.get::<Vec<f32>>("QuadPoints").unwrap_or_default();
        let quads = corners.as_chunks::<8>().0.iter().take(100);
        let mut areas = Vec::from_iter(quads.map(|c| {
            Bounds::new([c[0], c[1], c[2], c[3]])
                .around(Bounds::new([c[4], c[5], c[6], c[7]]))
                .moved(turn)
        }));
        areas.extend(areas.is_empty().then(|| area.moved(turn)));
        covering
            .next()
            .map(|_| text_within(&areas, glyphs))
            .unwrap_or_default()
    };
    let mut listed = HashSet::new();
    for (annotation, area) in all(page) {
        let text_at = |key: &str| {
            strings::of(&annotation.get(key)?)
                .map(|text| text.replace('\r', "\n"))
                .filter(|text| !text.trim().is_empty())
        };
        let kind = annotation.get::<Name>("Subtype");
        let (mut inline, plain) = (Inline::default(), Style::default());
        match kind.as_deref().unwrap_or_default() {
            b"Link" => {
                let Some(url) = annotation
                    .get::<Dict>("A")
                    .and_then(|action| action.get::<object::String>("URI"))
                else {
                    continue;
                };
                let link = Link {
                    text: covered(&annotation, area),
                    url: String::from_utf8_lossy(url.as_bytes()).into_owned(),
                };
                if link.text != link.url && listed.insert(link.clone()) {
                    inline.push("Link: ", &plain);
                    inline.push(
                        if link.text.is_empty() {
                            &link.url
                        } else {
                            &link.text
                        },
                        &Style {
                            link: Some(link.url.as_str().into()),
                            ..plain
                        },
                    );
                }
                document.links.push(link);
            }
            b"FileAttachment" => document
                .warnings
                .push("left out an attached file".to_owned()),
            b"Widget" | b"Popup" => {}
            b"FreeText" if annotation.contains_key("AP") => {}
            kind => {
                let (contents, is_struck) = (text_at("Contents"), kind == b"StrikeOut");
                if contents.is_none() && !is_struck {
                    continue;
                }
                inline.push(if is_struck { "Struck out" } else { "Comment" }, &plain);
                inline.push(
                    &text_at("T")
                        .map(|author| format!(" by {author}"))
                        .unwrap_or_default(),
                    &plain,
                );
                if matches!(
                    kind,
                    b"Highlight" | b"Underline" | b"Squiggly" | b"StrikeOut"
                ) {
                    inline.push(&format!(", on \"{}\"", covered(&annotation, area)), &plain);
                }
                inline.push(
                    &contents.map(|text| format!(": {text}")).unwrap_or_default(),
                    &plain,
                );
            }
        }
        blocks.paragraph(&inline.take());
        blocks.check_size()?;
    }
    Ok(())
}

fn text_within(areas: &[Bounds], glyphs: &Glyphs) -> String {
    let mut covered = Glyphs::default();
    for glyph in &glyphs.list {
        let Place {
            origin,
            width,
            size,
            ..
        } = glyph.place;
        let middle = Point {
            x: origin.x + width / 2.0,
            y: origin.y + size / 4.0,
        };
        if areas.iter().any(|area| area.contains(middle, 0.0)) {
            covered.push(glyphs.text(glyph), glyph.place);
        }
    }
    Vec::from_iter(
        lines::assemble(&covered, &Rules::default())
            .iter()
            .map(lines::Line::text),
    )
    .join(" ")
}

/// The drawings of annotations that show text, and the point that each is drawn at.
pub fn appearances<'a>(page: &Page<'a>) -> impl Iterator<Item = (Stream<'a>, Point)> {
    all(page).filter_map(|(annotation, area)| {
        let kind = annotation.get::<Name>("Subtype")?;
        matches!(&*kind, b"Widget" | b"FreeText" | b"Stamp").then_some(())?;
        // A field's value is put beside its label instead.
        forms::value(&annotation).is_none().then_some(())?;
        let looks = annotation.get::<Dict>("AP")?;
        // A check box has one drawing for each state.
        let by_state = || {
            looks
                .get::<Dict>("N")?
                .get::<Stream>(annotation.get::<Name>("AS")?)
        };
        let drawing = looks.get::<Stream>("N").or_else(by_state)?;
        let own = Bounds::new(drawing.dict().get("BBox")?).low;
        let own = drawing
            .dict()
            .get("Matrix")
            .map(Matrix)
            .unwrap_or_default()
            .point(own.x, own.y);
        Some((
            drawing,
            Point {
                x: area.low.x - own.x,
                y: area.low.y - own.y,
            },
        ))
    })
}
