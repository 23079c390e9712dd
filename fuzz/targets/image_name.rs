//! libFuzzer's way into [`cofferdam_fuzz::image_name`].
#![no_main]

cofferdam_fuzz::target!(image_name);
