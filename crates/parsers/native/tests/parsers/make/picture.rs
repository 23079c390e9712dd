//! PNG, JPEG, GIF and WebP.

use std::io::Cursor;

use image::{ImageFormat, Rgb, RgbImage};

pub fn gradient(width: u32, height: u32) -> RgbImage {
    RgbImage::from_fn(width, height, |x, y| {
        Rgb([(x * 16) as u8, (y * 16) as u8, 99])
    })
}

pub fn encode(pixels: &RgbImage, format: ImageFormat) -> Vec<u8> {
    if format == ImageFormat::WebP {
        return lossless_webp(pixels);
    }
    let mut file = Cursor::new(Vec::new());
    pixels.write_to(&mut file, format).unwrap();
    file.into_inner()
}

#[allow(unsafe_code)]
fn lossless_webp(pixels: &RgbImage) -> Vec<u8> {
    let (width, height) = (pixels.width().cast_signed(), pixels.height().cast_signed());
    let mut output = std::ptr::null_mut();
    // SAFETY: the sizes describe `pixels`, and libwebp returns the length of what it allocated.
    unsafe {
        let length = libwebp_sys::WebPEncodeLosslessRGB(
            pixels.as_ptr(),
            width,
            height,
            width * 3,
            &mut output,
        );
        assert!(length > 0);
        let file = std::slice::from_raw_parts(output, length).to_vec();
        libwebp_sys::WebPFree(output.cast());
        file
    }
}
