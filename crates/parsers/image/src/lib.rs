//! Pictures, decoded and encoded afresh, so that only their pixels reach a model.

#[cfg(target_arch = "wasm32")]
mod c_heap;
mod decode;
mod encode;
mod picture;
mod webp;

use cofferdam_parser_sdk::{
    Document, Failure, Format, Request, export_parser, identify, unreadable,
};

export_parser!(parse);

/// Turns a PNG, JPEG, GIF or WebP file into a clean PNG or JPEG, and a line that describes it.
pub fn parse(content: &[u8], request: &Request) -> Result<Document, Failure> {
    let format = identify(
        content,
        request,
        &[Format::Png, Format::Jpeg, Format::Gif, Format::Webp],
    )?;
    let mut document = Document::new(format.name());
    let max_side = max_side(request)?;

    let mut picture = decode::decode(content, format)?;
    let (width, height) = (picture.pixels.width(), picture.pixels.height());
    document.markdown = format!(
        "A {} picture, {width} by {height} pixels.",
        format.name().to_uppercase()
    );
    if picture.is_animated {
        document
            .warnings
            .push("kept only the first frame of the animation".to_owned());
    }
    if let Some(side) = max_side.filter(|&side| side < width.max(height)) {
        picture.pixels = picture.pixels.thumbnail(side, side);
    }
    document.image = Some(encode::encode(picture)?);
    document.finish()
}

fn max_side(request: &Request) -> Result<Option<u32>, Failure> {
    let read = |value: &str| {
        let side = value.parse().ok().filter(|&side| side > 0);
        side.ok_or_else(|| unreadable(format!("max-side is a number of pixels, not {value:?}")))
    };
    request.option("max-side").map(read).transpose()
}
