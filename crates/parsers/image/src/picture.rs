//! A decoded picture, and the checks that every decoder makes.

use std::fmt::Display;

use cofferdam_parser_sdk::{Failure, unreadable};
use image::DynamicImage;

const MAX_MEGAPIXELS: u64 = 64;

pub struct Picture {
    pub pixels: DynamicImage,
    /// The file was compressed lossily, so a PNG would be several times larger and no better.
    pub is_photo: bool,
    pub is_animated: bool,
}

/// Refuses a bomb by its header, before any memory is spent on it.
pub fn check_size((width, height): (u32, u32)) -> Result<(), Failure> {
    match u64::from(width) * u64::from(height) {
        0 => Err(damaged("it has no pixels")),
        pixels if pixels > MAX_MEGAPIXELS * 1_000_000 => Err(unreadable(format!(
            "the picture is {width} by {height} pixels, and the limit is {MAX_MEGAPIXELS} megapixels"
        ))),
        _ => Ok(()),
    }
}

pub fn damaged(cause: impl Display) -> Failure {
    unreadable(format!("the picture is truncated or damaged: {cause}"))
}
