//! Runs a page's content streams, and collects the glyphs that they draw.

use std::collections::HashMap;
use std::rc::Rc;

use cofferdam_parser_sdk::{Failure, count, unreadable};
use hayro_syntax::content::{Instruction, UntypedIter};
use hayro_syntax::object::{Array, Dict, Name, Object, Stream};
use hayro_syntax::page::{Page, Resources};

use crate::font::Font;
use crate::geometry::{Bounds, Matrix};
use crate::glyphs::Glyphs;
use crate::rules::Paths;
use crate::state::State;
use crate::streams::Streams;
use crate::{annotations, strings};

const MAX_FORM_DEPTH: usize = 32;
const MAX_SAVED_STATES: usize = 1_000;
const MAX_GLYPH_BYTES: usize = 128 << 20;
const MAX_CACHED_FONTS: usize = 1_000;

#[derive(Default)]
pub struct Interpreter {
    streams: Streams,
    /// By the address of the font's dictionary in the file, since not every font has a number.
    fonts: HashMap<*const u8, Rc<Font>>,
    glyphs: Glyphs,
    paths: Paths,
    page: Option<Bounds>,
    /// The forms that are being drawn, each within the one before.
    forms: Vec<*const u8>,
    /// On the page that was run last.
    pub saw_picture: bool,
    off_page: usize,
    unmapped: usize,
}

type Outcome = Result<(), Failure>;

impl Interpreter {
    /// Returns the page's glyphs, and its thin lines.
    pub fn run_page(&mut self, page: &Page) -> Result<(Glyphs, Vec<Bounds>), Failure> {
        self.saw_picture = false;
        let area = page.media_box();
        self.page = Some(Bounds::new(
            [area.x0, area.y0, area.x1, area.y1].map(|side| side as f32),
        ));
        // A page's streams may be cut anywhere, even between an operator and its operands.
        let mut content = Vec::new();
        let list = page.raw().get::<Array>("Contents").unwrap_or_default();
        for stream in page
            .raw()
            .get::<Stream>("Contents")
            .into_iter()
            .chain(list.filter_iter())
        {
            content.extend_from_slice(&self.streams.read(&stream)?);
            content.push(b'\n');
        }
        self.run(&content, page.resources(), State::default())?;

        for (appearance, corner) in annotations::appearances(page) {
            let mut state = State::default();
            state.to_page = Matrix::translation(corner.x, corner.y);
            self.run_form(&appearance, page.resources(), state)?;
        }
        Ok((
            std::mem::take(&mut self.glyphs),
            std::mem::take(&mut self.paths).segments,
        ))
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let losses = [
            (self.unmapped, "glyph", " that the fonts give no text for"),
            (self.off_page, "character", " drawn outside the page"),
            (
                self.streams.damaged,
                "damaged stream",
                ", wholly or in part",
            ),
        ];
        let losses = losses.into_iter().filter(|(number, ..)| *number > 0);
        losses.map(|(number, noun, how)| format!("left out {}{how}", count(number, noun)))
    }

    fn run(&mut self, content: &[u8], resources: &Resources, mut state: State) -> Outcome {
        let mut instructions = UntypedIter::new(content);
        let (mut saved, mut numbers) = (Vec::new(), Vec::new());
        // For each open span of marked content: its first glyph, and the text that it stands for.
        let mut spans = Vec::new();
        while let Some(instruction) = instructions.next() {
            numbers.clear();
            numbers.extend(instruction.operands().filter_map(number));
            state.apply(instruction.operator, &numbers);
            self.paths
                .apply(instruction.operator, &numbers, state.to_page);
            match &**instruction.operator {
                b"q" if saved.len() < MAX_SAVED_STATES => saved.push(state.clone()),
                b"Q" => state = saved.pop().unwrap_or(state),
                b"Tf" => {
                    state.font = Some(
                        self.font(name(&instruction).and_then(|name| resources.get_font(name)))?,
                    )
                }
                b"Tj" | b"TJ" | b"'" | b"\"" => {
                    instruction
                        .operands()
                        .last()
                        .map_or(Ok(()), |text| self.show(text, &mut state))?;
                }
                b"Do" => match name(&instruction).and_then(|name| resources.get_x_object(name)) {
                    Some(form)
                        if form.dict().get::<Name>("Subtype").as_deref() == Some(b"Form") =>
                    {
                        self.run_form(&form, resources, state.clone())?;
                    }
                    other => self.saw_picture |= other.is_some(),
                },
                b"BI" => self.saw_picture = true,
                b"BMC" | b"BDC" if spans.len() < MAX_SAVED_STATES => {
                    spans.push((self.glyphs.list.len(), actual_text(&instruction)));
                }
                b"EMC" => {
                    if let Some((first, Some(text))) = spans.pop() {
                        // Here too a soft hyphen is one that is drawn.
                        self.glyphs
                            .replace_from(first, &text.replace('\u{AD}', "-"));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn run_form(&mut self, form: &Stream, inherited: &Resources, mut state: State) -> Outcome {
        let address = form.dict().data().as_ptr();
        if self.forms.contains(&address) {
            return Ok(());
        }
        if self.forms.len() == MAX_FORM_DEPTH {
            return Err(unreadable(format!(
                "the PDF's drawings are nested more than {MAX_FORM_DEPTH} deep"
            )));
        }
        let content = self.streams.read(form)?;
        let own = form.dict().get::<Dict>("Resources").map(Resources::new);
        state.to_page = form
            .dict()
            .get("Matrix")
            .map(Matrix)
            .unwrap_or_default()
            .then(state.to_page);
        self.forms.push(address);
        match &own {
            Some(own) => self.run(&content, own, state)?,
            None => self.run(&content, inherited, state)?,
        }
        self.forms.pop();
        Ok(())
    }

    /// Viewers fall back on a standard font when one is missing.
    fn font(&mut self, dictionary: Option<Dict>) -> Result<Rc<Font>, Failure> {
        let dictionary = dictionary.unwrap_or_default();
        let address = dictionary.data().as_ptr();
        if let Some(font) = self.fonts.get(&address) {
            return Ok(font.clone());
        }
        if self.fonts.len() == MAX_CACHED_FONTS {
            self.fonts.clear();
        }
        let font = Rc::new(Font::load(&dictionary, &mut self.streams)?);
        self.fonts.insert(address, font.clone());
        Ok(font)
    }

    fn show(&mut self, text: &Object, state: &mut State) -> Outcome {
        match text {
            Object::Array(pieces) => {
                pieces
                    .iter::<Object>()
                    .filter(|piece| !matches!(piece, Object::Array(_)))
                    .try_for_each(|piece| self.show(&piece, state))?;
            }
            Object::Number(thousandths) => state.kern(thousandths.as_f32()),
            Object::String(string) => {
                let font = state.font.clone().map_or_else(|| self.font(None), Ok)?;
                state.show(&font, string.as_bytes(), |symbol, place| {
                    match &symbol.text {
                        _ if self.glyphs.bytes() > MAX_GLYPH_BYTES => {}
                        _ if self
                            .page
                            .is_some_and(|page| !page.contains(place.origin, place.size)) =>
                        {
                            self.off_page += 1
                        }
                        Some(text) => self.glyphs.push(text, place),
                        None => {
                            self.unmapped += 1;
                            self.glyphs.push("", place);
                        }
                    }
                });
            }
            _ => {}
        }
        if self.glyphs.bytes() > MAX_GLYPH_BYTES {
            return Err(unreadable("a page of the PDF draws millions of characters"));
        }
        Ok(())
    }
}

fn number(operand: &Object) -> Option<f32> {
    if let Object::Number(number) = operand {
        Some(number.as_f32())
    } else {
        None
    }
}

fn name<'a, 'b>(instruction: &Instruction<'a, 'b>) -> Option<&'a Name<'b>> {
    if let Object::Name(name) = instruction.operands().next()? {
        Some(name)
    } else {
        None
    }
}

fn actual_text(instruction: &Instruction) -> Option<String> {
    let Object::Dict(properties) = instruction.operands().last()? else {
        return None;
    };
    Some(strings::decode(
        properties
            .get::<hayro_syntax::object::String>("ActualText")?
            .as_bytes(),
    ))
}
