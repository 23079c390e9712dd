use cofferdam_parser_sdk::Image;
use image::{ImageFormat, RgbImage};

use crate::make::picture::{encode, gradient};
use crate::{assert_refused, read, read_with, request};

fn pixels(image: &Image) -> RgbImage {
    image::load_from_memory(&image.bytes).unwrap().into_rgb8()
}

#[test]
fn lossless_formats_keep_every_pixel() {
    let original = gradient(12, 7);
    for format in [ImageFormat::Png, ImageFormat::Gif, ImageFormat::WebP] {
        let image = read("a", encode(&original, format)).image.unwrap();
        assert_eq!(
            (image.media_type.as_str(), image.width, image.height),
            ("image/png", 12, 7)
        );
        assert_eq!(pixels(&image), original, "{format:?}");
    }
}

#[test]
fn a_photo_is_turned_upright_and_loses_its_metadata() {
    let plain = encode(&gradient(12, 7), ImageFormat::Jpeg);
    let turned =
        b"\xFF\xE1\0\x22Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let file = [
        &plain[..2],
        turned,
        b"\xFF\xFE\0\x08secret",
        &plain[2..],
        b"secret",
    ]
    .concat();
    let image = read("a.jpg", file).image.unwrap();
    assert_eq!(
        (image.media_type.as_str(), pixels(&image).dimensions()),
        ("image/jpeg", (7, 12))
    );
    let bytes = String::from_utf8_lossy(&image.bytes);
    assert!(!bytes.contains("secret") && !bytes.contains("Exif"));
}

#[test]
fn a_picture_can_be_scaled_down() {
    let file = encode(&gradient(16, 8), ImageFormat::Png);
    let image = read_with(&request("a.png", &[("max-side", "4")]), file)
        .image
        .unwrap();
    assert_eq!(pixels(&image).dimensions(), (4, 2));
}

#[test]
fn a_bomb_is_refused_by_its_header() {
    let mut file = encode(&gradient(1, 1), ImageFormat::Gif);
    file[6..10].fill(0xFF);
    assert_refused("a.gif", file, "65535 by 65535 pixels");
}
