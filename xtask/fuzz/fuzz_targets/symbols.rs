//! A kernel's symbol, on its way to a name.

#![no_main]

use hipwheel_formats::binary::{demangle, short_name};

libfuzzer_sys::fuzz_target!(|symbol: &str| {
    assert!(demangle(symbol).len() <= symbol.len().max(16 << 10));
    assert!(short_name(symbol).chars().count() < 250);
});
