//! From pixels to a new file that holds nothing else.

use cofferdam_parser_sdk::{Failure, Image, unreadable};
use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder};

use crate::picture::Picture;

const JPEG_QUALITY: u8 = 90;

/// A JPEG for an opaque photo, and otherwise a PNG, both with 8 bits to a channel.
pub fn encode(picture: Picture) -> Result<Image, Failure> {
    let (width, height) = (picture.pixels.width(), picture.pixels.height());
    let (samples, colour) = samples(picture.pixels);
    let mut bytes = Vec::new();
    let (media_type, written) = if picture.is_photo && colour != ExtendedColorType::Rgba8 {
        let encoder = JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY);
        (
            "image/jpeg",
            encoder.write_image(&samples, width, height, colour),
        )
    } else {
        (
            "image/png",
            PngEncoder::new(&mut bytes).write_image(&samples, width, height, colour),
        )
    };
    written.map_err(|error| unreadable(format!("the picture cannot be encoded: {error}")))?;
    Ok(Image {
        media_type: media_type.to_owned(),
        width,
        height,
        bytes,
    })
}

fn samples(pixels: image::DynamicImage) -> (Vec<u8>, ExtendedColorType) {
    let colour = pixels.color();
    if !colour.has_alpha() {
        return match colour.has_color() {
            true => (pixels.into_rgb8().into_raw(), ExtendedColorType::Rgb8),
            false => (pixels.into_luma8().into_raw(), ExtendedColorType::L8),
        };
    }
    let mut samples = pixels.into_rgba8().into_raw();
    let (pixels, _) = samples.as_chunks_mut::<4>();
    if pixels.iter().all(|&[.., alpha]| alpha == u8::MAX) {
        let opaque: Vec<_> = pixels
            .iter()
            .map(|&[red, green, blue, _]| [red, green, blue])
            .collect();
        return (opaque.into_flattened(), ExtendedColorType::Rgb8);
    }
    // A reader that ignores transparency would see what was drawn there, and a person would not.
    pixels
        .iter_mut()
        .filter(|[.., alpha]| *alpha == 0)
        .for_each(|pixel| *pixel = [255, 255, 255, 0]);
    (samples, ExtendedColorType::Rgba8)
}
