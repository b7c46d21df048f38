//! A kpack archive.

#![no_main]

use hipwheel_formats::binary::{BinaryKind, LooseKind};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| hipwheel_fuzz::read_at_each_depth(
    BinaryKind::Loose(LooseKind::Kpack),
    bytes
));
