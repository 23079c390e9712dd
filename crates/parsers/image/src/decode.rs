//! From a file's bytes to upright pixels.

use std::io::Cursor;

use cofferdam_parser_sdk::{Failure, Format};
use image::codecs::gif::GifDecoder;
use image::codecs::jpeg::JpegDecoder;
use image::codecs::png::PngDecoder;
use image::metadata::Orientation;
use image::{AnimationDecoder, DynamicImage, ImageDecoder, Limits};

use crate::picture::{Picture, check_size, damaged};
use crate::webp;

pub fn decode(content: &[u8], format: Format) -> Result<Picture, Failure> {
    match format {
        Format::Png => png(content),
        Format::Jpeg => jpeg(content),
        Format::Gif => gif(content),
        _ => webp::decode(content),
    }
}

fn png(content: &[u8]) -> Result<Picture, Failure> {
    let decoder =
        PngDecoder::with_limits(Cursor::new(content), Limits::default()).map_err(damaged)?;
    let is_animated = decoder.is_apng().unwrap_or(false);
    Ok(Picture {
        pixels: upright(decoder)?,
        is_photo: false,
        is_animated,
    })
}

fn jpeg(content: &[u8]) -> Result<Picture, Failure> {
    let decoder = JpegDecoder::new(Cursor::new(content)).map_err(damaged)?;
    check_size(decoder.dimensions())?;
    // The decoder would fill in what is missing with grey.
    if !first_scan(content).is_some_and(|scan| scan.windows(2).any(|marker| marker == b"\xFF\xD9"))
    {
        return Err(damaged("its end is missing"));
    }
    Ok(Picture {
        pixels: upright(decoder)?,
        is_photo: true,
        is_animated: false,
    })
}

/// Steps over the segments before the pixels, since a thumbnail in one has an end marker of its own.
fn first_scan(mut rest: &[u8]) -> Option<&[u8]> {
    loop {
        rest = match *rest {
            [0xFF, 0xDA, ..] => return Some(rest),
            [0xFF, 0xC0..=0xCF | 0xDB..=0xFE, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..)?
            }
            _ => rest.get(1..)?,
        };
    }
}

fn gif(content: &[u8]) -> Result<Picture, Failure> {
    let mut decoder = GifDecoder::new(Cursor::new(content)).map_err(damaged)?;
    check_size(decoder.dimensions())?;
    decoder.set_limits(Limits::default()).map_err(damaged)?;
    let mut frames = decoder.into_frames();
    let first = frames
        .next()
        .ok_or_else(|| damaged("it has no frames"))?
        .map_err(damaged)?;
    let is_animated = frames.next().is_some_and(|frame| frame.is_ok());
    Ok(Picture {
        pixels: first.into_buffer().into(),
        is_photo: false,
        is_animated,
    })
}

/// Applies the EXIF orientation, which is about to be dropped with the rest of the metadata.
fn upright(mut decoder: impl ImageDecoder) -> Result<DynamicImage, Failure> {
    check_size(decoder.dimensions())?;
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut pixels = DynamicImage::from_decoder(decoder).map_err(damaged)?;
    pixels.apply_orientation(orientation);
    Ok(pixels)
}
