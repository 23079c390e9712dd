//! WebP, through the C library libwebp. A memory bug in it stays within the component's memory.

#![allow(unsafe_code)]

use std::ptr;

use cofferdam_parser_sdk::Failure;
use image::metadata::Orientation;
use image::{DynamicImage, RgbaImage};
use libwebp_sys as c;

use crate::picture::{Picture, check_size, damaged};

/// The value of `format` for a losslessly compressed picture.
const LOSSLESS: i32 = 2;

pub fn decode(content: &[u8]) -> Result<Picture, Failure> {
    let mut features = c::WebPBitstreamFeatures {
        width: 0,
        height: 0,
        has_alpha: 0,
        has_animation: 0,
        format: 0,
        pad: [0; 5],
    };
    // SAFETY: the pointer and the length describe `content`, and `features` is writable.
    let status = unsafe { c::WebPGetFeatures(content.as_ptr(), content.len(), &mut features) };
    if status != c::VP8StatusCode::VP8_STATUS_OK {
        return Err(damaged("its header cannot be read"));
    }
    check_size((
        features.width.cast_unsigned(),
        features.height.cast_unsigned(),
    ))?;

    let mut pixels: DynamicImage = first_frame(content)
        .ok_or_else(|| damaged("its pixels cannot be read"))?
        .into();
    if let Some(orientation) = exif(content).and_then(Orientation::from_exif_chunk) {
        pixels.apply_orientation(orientation);
    }
    let is_animated = features.has_animation != 0;
    Ok(Picture {
        pixels,
        is_photo: features.format != LOSSLESS && !is_animated,
        is_animated,
    })
}

/// The animation decoder reads still pictures too, and gives RGBA by default.
fn first_frame(content: &[u8]) -> Option<RgbaImage> {
    let data = c::WebPData {
        bytes: content.as_ptr(),
        size: content.len(),
    };
    let mut info = c::WebPAnimInfo {
        canvas_width: 0,
        canvas_height: 0,
        loop_count: 0,
        bgcolor: 0,
        frame_count: 0,
        pad: [0; 4],
    };
    let (mut canvas, mut timestamp) = (ptr::null_mut(), 0);
    // SAFETY: `content` outlives the decoder, which is used only if it is not null. After a frame
    // has been decoded, the canvas holds four bytes for each pixel until the decoder is deleted.
    unsafe {
        let decoder = ptr::NonNull::new(c::WebPAnimDecoderNew(&data, ptr::null()))?.as_ptr();
        let is_decoded = c::WebPAnimDecoderGetInfo(decoder, &mut info) != 0
            && c::WebPAnimDecoderGetNext(decoder, &mut canvas, &mut timestamp) != 0;
        let length = info.canvas_width as usize * info.canvas_height as usize * 4;
        let samples = is_decoded.then(|| std::slice::from_raw_parts(canvas, length).to_vec());
        c::WebPAnimDecoderDelete(decoder);
        RgbaImage::from_raw(info.canvas_width, info.canvas_height, samples?)
    }
}

/// Finds the EXIF chunk among the chunks that follow the file's 12-byte header.
fn exif(content: &[u8]) -> Option<&[u8]> {
    let mut rest = content.get(12..)?;
    loop {
        let (name, after) = rest.split_first_chunk::<4>()?;
        let (size, after) = after.split_first_chunk::<4>()?;
        let chunk = after.get(..u32::from_le_bytes(*size) as usize)?;
        if name == b"EXIF" {
            return Some(chunk.strip_prefix(b"Exif\0\0").unwrap_or(chunk));
        }
        rest = after.get(chunk.len().next_multiple_of(2)..)?;
    }
}
