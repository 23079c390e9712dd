//! Decides from an element's declarations whether a person could see it.

use cofferdam_parser_sdk::markdown::Script;

use crate::css::Declaration;

/// An offset, in pixels, that only someone hiding a thing would choose.
const OFF_SCREEN: f32 = -900.0;

/// An element's declarations, weakest first.
pub struct Appearance(pub Vec<Declaration>);

/// Ways of hiding text that an element inherits, and can undo.
#[derive(Clone, Copy, Default)]
pub struct Ink {
    invisible: bool,
    tiny: bool,
    colourless: bool,
    white: bool,
    /// Nothing can be painted behind the text but the white of the page.
    on_white: bool,
}

impl Ink {
    /// A stylesheet that is not in the page could give anything a background.
    pub fn of_page(has_outside_styles: bool) -> Self {
        Self {
            on_white: !has_outside_styles,
            ..Self::default()
        }
    }

    /// The ink within something that may have a background of its own.
    pub fn on_paint(self) -> Self {
        Self {
            on_white: false,
            ..self
        }
    }

    pub fn is_hidden(self) -> bool {
        self.invisible || self.tiny || self.colourless || (self.white && self.on_white)
    }

    pub fn hides_pictures(self) -> bool {
        self.invisible
    }
}

impl Appearance {
    /// Whether nothing in the element can be seen, whatever its descendants declare.
    pub fn hides_everything(&self) -> bool {
        let is_off_screen = |side| self.pixels(side).is_some_and(|offset| offset < OFF_SCREEN);
        self.get("display") == Some("none")
            || self.get("content-visibility") == Some("hidden")
            || ["left", "right", "top", "text-indent", "margin-left"]
                .into_iter()
                .any(is_off_screen)
            || self.has_no_area()
            || self.is_faded_out()
    }

    pub fn ink(&self, inherited: Ink) -> Ink {
        let mut ink = self.backdrop(inherited);
        match self.get("visibility") {
            Some("hidden" | "collapse") => ink.invisible = true,
            Some("visible") => ink.invisible = false,
            _ => {}
        }
        if let Some(size) = self.get("font-size").or_else(|| self.get("font")) {
            let size = size.split([' ', '/']).next().unwrap_or(size);
            let is_relative =
                size.ends_with('%') || (size.ends_with("em") && !size.ends_with("rem"));
            ink.tiny = pixels(size).is_some_and(|size| size < 2.0) || (ink.tiny && is_relative);
        }
        if let Some(colour) = self.get("color").filter(|&colour| colour != "inherit") {
            let background = self
                .get("background-color")
                .or_else(|| self.get("background"));
            let is_painted_by_background = self.get("background-clip") == Some("text");
            ink.white = spelling(colour) == "white";
            ink.colourless = !is_painted_by_background
                && (is_transparent(colour) || background.map(spelling) == Some(spelling(colour)));
        }
        ink
    }

    /// A positioned element may lie over a picture, so what is behind it is not known either.
    pub fn backdrop(&self, inherited: Ink) -> Ink {
        let paints = |found: &Declaration| match found.property {
            "position" | "transform" => true,
            name => name.starts_with("background") && spelling(&found.value) != "white",
        };
        if self.0.iter().any(paints) {
            inherited.on_paint()
        } else {
            inherited
        }
    }

    fn has_no_area(&self) -> bool {
        let is_nil = |property| self.pixels(property).is_some_and(|size| size <= 1.0);
        // A box that keeps its proportions gets all of its height from a share of its width.
        let is_padded = ["padding-top", "padding-bottom"]
            .into_iter()
            .any(|side| self.get(side).is_some_and(|room| room.ends_with('%')) && !is_nil(side));
        let no_width = is_nil("width") || is_nil("max-width");
        let no_height = (is_nil("height") || is_nil("max-height")) && !is_padded;
        let clips = matches!(self.get("overflow"), Some("hidden" | "clip"));
        let is_empty_rectangle =
            |clip| arguments(clip, "rect").is_some_and(|a| a.iter().all(|&n| n <= 1.0));
        (no_width && no_height)
            || (clips && (no_width || no_height))
            || self.get("clip").is_some_and(is_empty_rectangle)
            || matches!(
                self.get("clip-path"),
                Some("inset(50%)" | "inset(100%)" | "circle(0)")
            )
            || self.get("transform") == Some("scale(0)")
    }

    /// Many pages fade their content in, and a person sees that.
    fn is_faded_out(&self) -> bool {
        let effects = ["animation", "animation-name", "transition", "transform"];
        self.get("opacity")
            .and_then(|value| value.parse().ok())
            .is_some_and(|o: f32| o < 0.05)
            && effects.into_iter().all(|effect| self.get(effect).is_none())
    }

    /// Whether it floats, or has room beside it that is as wide as a space.
    pub fn is_set_apart(&self) -> bool {
        let sides = [
            "margin-left",
            "margin-right",
            "padding-left",
            "padding-right",
        ];
        matches!(self.get("float"), Some("left" | "right"))
            || sides
                .into_iter()
                .any(|side| self.pixels(side).is_some_and(|room| room >= 4.0))
    }

    /// Whether it is raised or lowered: by name, or by being resized and moved off the line.
    pub fn script(&self) -> Option<Script> {
        let shift = || match self.get("position") {
            Some("relative") => self.pixels("top").map(|top| -top),
            _ => self.pixels("vertical-align"),
        };
        match self.get("vertical-align") {
            Some("super") => Some(Script::Super),
            Some("sub") => Some(Script::Sub),
            _ => match self.get("font-size").and_then(|_| shift())? {
                3.0.. => Some(Script::Super),
                ..-1.0 => Some(Script::Sub),
                _ => None,
            },
        }
    }

    pub fn is_struck(&self) -> bool {
        let lines = self
            .get("text-decoration-line")
            .or(self.get("text-decoration"));
        lines.is_some_and(|lines| lines.contains("line-through"))
    }

    /// A minus, a plus or a currency that a rule for `::before` draws.
    pub fn sign(&self) -> Option<char> {
        let sign = self
            .get("content-before")?
            .trim_matches(['"', '\''])
            .parse()
            .ok()?;
        "-−+$€£¥".contains(sign).then_some(sign)
    }

    pub fn get(&self, property: &str) -> Option<&str> {
        self.0
            .iter()
            .rfind(|found| found.property == property)
            .map(|found| found.value.as_str())
    }

    fn pixels(&self, property: &str) -> Option<f32> {
        pixels(self.get(property)?)
    }
}

/// A rough length, which is enough to tell nothing from something.
fn pixels(length: &str) -> Option<f32> {
    let number = length.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == '%');
    let scale = match &length[number.len()..] {
        "" | "px" | "pt" => 1.0,
        "%" if number.starts_with('-') => 1.0,
        "%" | "mm" => 4.0,
        _ => 16.0,
    };
    Some(number.parse::<f32>().ok()? * scale)
}

fn arguments(value: &str, function: &str) -> Option<Vec<f32>> {
    let list = value
        .strip_prefix(function)?
        .strip_prefix('(')?
        .strip_suffix(')')?;
    list.split([',', ' ', '/'])
        .filter(|argument| !argument.is_empty())
        .map(pixels)
        .collect()
}

fn is_transparent(colour: &str) -> bool {
    let channels = arguments(colour, "rgba").or_else(|| arguments(colour, "rgb"));
    colour == "transparent" || channels.is_some_and(|channels| channels.get(3) == Some(&0.0))
}

/// One spelling for each of the two colours that text is usually hidden in.
fn spelling(colour: &str) -> &str {
    match colour {
        "#fff" | "#ffffff" | "rgb(255,255,255)" | "rgb(255, 255, 255)" => "white",
        "#000" | "#000000" | "rgb(0,0,0)" | "rgb(0, 0, 0)" => "black",
        other => other,
    }
}
