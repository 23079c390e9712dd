//! Links, and what people have typed into a form's fields or onto a page.

use cofferdam_parser_sdk::Link;
use hayro_syntax::object::{self, Array, Dict, Name, Object, Stream};
use hayro_syntax::page::Page;

use crate::geometry::{Bounds, Matrix, Point};
use crate::glyphs::{Glyph, Glyphs};
use crate::lines;

/// Each link is compared with every glyph of its page.
const MAX_LINKS_PER_PAGE: usize = 500;
/// The flags Hidden and NoView.
const UNSEEN: u32 = 0b10_0010;

fn all<'a>(page: &Page<'a>) -> impl Iterator<Item = (Dict<'a>, Bounds)> {
    let list = page.raw().get::<Array>("Annots").unwrap_or_default();
    let seen = list
        .iter::<Object>()
        .filter_map(Object::into_dict)
        .filter(|found| found.get::<u32>("F").unwrap_or(0) & UNSEEN == 0);
    seen.filter_map(|found| {
        found
            .get("Rect")
            .map(|corners| (found, Bounds::new(corners)))
    })
}

pub fn links(page: &Page, glyphs: &Glyphs) -> Vec<Link> {
    let link = |(annotation, area): (Dict, Bounds)| {
        let url = annotation.get::<Dict>("A")?.get::<object::String>("URI")?;
        let is_covered = |glyph: &&Glyph| {
            let Point { x, y } = glyph.place.origin;
            area.contains(
                Point {
                    x: x + glyph.place.width / 2.0,
                    y: y + glyph.place.size / 4.0,
                },
                0.0,
            )
        };
        let mut covered = Glyphs::default();
        glyphs
            .list
            .iter()
            .filter(is_covered)
            .for_each(|glyph| covered.push(glyphs.text(glyph), glyph.place));
        let text: Vec<_> = lines::assemble(&covered)
            .iter()
            .map(lines::Line::text)
            .collect();
        Some(Link {
            text: text.join(" "),
            url: String::from_utf8_lossy(url.as_bytes()).into_owned(),
        })
    };
    all(page)
        .filter_map(link)
        .take(MAX_LINKS_PER_PAGE)
        .collect()
}

/// The drawings of annotations that show text, and the point that each is drawn at.
pub fn appearances<'a>(page: &Page<'a>) -> impl Iterator<Item = (Stream<'a>, Point)> {
    all(page).filter_map(|(annotation, area)| {
        let kind = annotation.get::<Name>("Subtype")?;
        matches!(&*kind, b"Widget" | b"FreeText" | b"Stamp").then_some(())?;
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
