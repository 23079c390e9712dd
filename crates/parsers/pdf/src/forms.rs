//! What a form's fields hold. That is no part of the page's own text, so each value is put beside its label.

use cofferdam_parser_common::check_box;
use hayro_syntax::object::{Array, Dict, Name, Object};
use hayro_syntax::page::Page;

use crate::annotations;
use crate::geometry::{Bounds, Matrix, Point};
use crate::glyphs::{Glyphs, Place};
use crate::strings;

/// Each field is compared with every glyph of its page.
const MAX_COMPARISONS: usize = 20_000_000;
/// Fields can be each other's parents in a circle.
const MAX_ANCESTORS: usize = 32;
const PASSWORD: u32 = 1 << 13;
const PUSH_BUTTON: u32 = 1 << 16;
/// In ems.
const MAX_DISTANCE_ABOVE: f32 = 2.0;
const MAX_DISTANCE_AFTER_BOX: f32 = 2.5;

pub struct Value {
    text: String,
    is_box: bool,
}

fn inherited<'a, T>(widget: &Dict<'a>, get: impl Fn(&Dict<'a>) -> Option<T>) -> Option<T> {
    let fields = std::iter::successors(Some(widget.clone()), |field| field.get::<Dict>("Parent"));
    fields.take(MAX_ANCESTORS).find_map(|field| get(&field))
}

/// Nothing, if it is empty or no field with a value.
pub fn value(widget: &Dict) -> Option<Value> {
    widget
        .get::<Name>("Subtype")
        .filter(|kind| &**kind == b"Widget")?;
    let flags: u32 = inherited(widget, |field| field.get("Ff")).unwrap_or(0);
    let value = inherited(widget, |field| field.get::<Object>("V"));
    let text = match &*inherited(widget, |field| field.get::<Name>("FT"))? {
        b"Btn" if flags & PUSH_BUTTON == 0 => {
            // One of several choices is on if it has a drawing for the group's value.
            let has_drawing = |state: &Name| {
                widget
                    .get::<Dict>("AP")
                    .and_then(|all| all.get::<Dict>("N"))
                    .is_none_or(|states| states.contains_key(state))
            };
            let state = widget
                .get::<Name>("AS")
                .or(value.and_then(Object::into_name).filter(has_drawing));
            let is_ticked = state.is_some_and(|state| &*state != b"Off");
            return Some(Value {
                text: check_box(is_ticked).into(),
                is_box: true,
            });
        }
        b"Tx" if flags & PASSWORD == 0 => strings::of(&value?)?,
        b"Ch" => {
            let options = inherited(widget, |field| field.get::<Array>("Opt")).unwrap_or_default();
            let shown = |value: String| {
                let mut pairs = options
                    .iter::<Object>()
                    .filter_map(Object::into_array)
                    .map(|pair| strings::all_of(&Object::Array(pair)));
                pairs
                    .find(|pair| pair.first() == Some(&value))
                    .and_then(|mut pair| pair.pop())
                    .unwrap_or(value)
            };
            Vec::from_iter(strings::all_of(&value?).into_iter().take(100).map(shown)).join(", ")
        }
        _ => return None,
    };
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    (!text.is_empty()).then_some(Value {
        text,
        is_box: false,
    })
}

/// Returns whether the page had any.
pub fn insert_values(page: &Page, turn: Matrix, glyphs: &mut Glyphs) -> bool {
    let (mut budget, mut has_values) = (MAX_COMPARISONS, false);
    for (widget, area) in annotations::all(page) {
        let Some(value) = value(&widget) else {
            continue;
        };
        has_values = true;
        let area = area.moved(turn);
        budget = budget.saturating_sub(glyphs.list.len());
        match (budget > 0)
            .then(|| beside_label(glyphs, area, value.is_box))
            .flatten()
        {
            Some((index, place)) => glyphs.insert(index, &format!(" {} ", value.text), place),
            // Its name has to do for a label.
            None => {
                let name = ["TU", "T"]
                    .into_iter()
                    .find_map(|key| inherited(&widget, |field| strings::of(&field.get(key)?)));
                let size = glyphs.list.last().map_or(10.0, |glyph| glyph.place.size);
                let place = Place {
                    origin: area.low,
                    direction: Point { x: 1.0, y: 0.0 },
                    width: area.high.x - area.low.x,
                    size,
                };
                glyphs.push(
                    &name.map_or(value.text.clone(), |name| format!("{name}: {}", value.text)),
                    place,
                );
            }
        }
    }
    has_values
}

/// Where the value goes among the glyphs, and on the page.
fn beside_label(glyphs: &Glyphs, area: Bounds, is_box: bool) -> Option<(usize, Place)> {
    let letters = || {
        glyphs
            .list
            .iter()
            .enumerate()
            .filter(|(_, glyph)| {
                glyph.place.direction.x > 0.99 && !glyphs.text(glyph).trim().is_empty()
            })
            .map(|(index, glyph)| (index, glyph.place))
    };
    let end = |place: Place| place.origin.x + place.width;
    let is_level = |place: &Place| {
        (area.low.y - 0.2 * place.size..area.high.y).contains(&(place.origin.y + place.size / 3.0))
    };
    // Each is a glyph's index and place, after its distance in ems.
    let nearest = |distance: &dyn Fn(Place) -> Option<f32>| {
        let measured = letters()
            .filter_map(|(index, place)| Some((distance(place)? / place.size, index, place)));
        measured.min_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(&a.1)))
    };
    let left = nearest(&|place| {
        (is_level(&place) && place.origin.x + place.width / 2.0 < area.low.x)
            .then(|| (area.low.x - end(place)).max(0.0))
    });
    let right = nearest(&|place| {
        (is_level(&place) && place.origin.x + place.width / 2.0 > area.high.x)
            .then(|| (place.origin.x - area.high.x).max(0.0))
    });
    let is_over = |place: &Place| {
        place.origin.y > area.high.y - 0.5 * place.size
            && (area.low.x - place.size..area.high.x).contains(&place.origin.x)
    };
    let above =
        nearest(&|place| is_over(&place).then(|| (place.origin.y - area.high.y).max(0.0).round()));

    let in_field = |place: Place| Place {
        origin: Point {
            x: area.low.x,
            y: place.origin.y,
        },
        width: place.size.min(area.high.x - area.low.x),
        ..place
    };
    let is_nearer_than_left = |distance: f32| left.is_none_or(|(left, ..)| distance < left);
    // A box usually comes before its label, and a value after its own.
    if let Some((_, index, place)) = right.filter(|(distance, ..)| {
        is_box && *distance < MAX_DISTANCE_AFTER_BOX && is_nearer_than_left(distance - 0.3)
    }) {
        return Some((
            index,
            Place {
                origin: Point {
                    x: place.origin.x - 0.2 * place.size,
                    ..place.origin
                },
                width: 0.0,
                ..place
            },
        ));
    }
    // Above the field of one row there is often the value of the row before.
    let is_label = |index: usize| !glyphs.text(&glyphs.list[index]).starts_with(' ');
    let left_is_label = left.is_some_and(|(_, index, _)| is_label(index));
    match above.filter(|(distance, index, _)| {
        *distance < MAX_DISTANCE_ABOVE
            && !is_box
            && is_label(*index)
            && (!left_is_label || is_nearer_than_left(4.0 * distance + 3.0))
    }) {
        Some((_, index, place)) => Some((
            index + 1,
            Place {
                origin: Point {
                    x: end(place),
                    ..place.origin
                },
                width: 0.0,
                ..place
            },
        )),
        None => left.map(|(_, index, place)| (index + 1, in_field(place))),
    }
}
