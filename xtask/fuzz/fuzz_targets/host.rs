//! An ELF or PE file: its tables, its segments, its embedded code and the kernels that it registers.

#![no_main]

use hipwheel_formats::binary::BinaryKind;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| hipwheel_fuzz::read_at_each_depth(BinaryKind::Host, bytes));
