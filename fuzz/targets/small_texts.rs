//! libFuzzer's way into [`cofferdam_fuzz::small_texts`].
#![no_main]

cofferdam_fuzz::target!(small_texts);
