//! The MessagePack note that lists a code object's kernels.

#![no_main]

use hipwheel_formats::binary::{Depth, Reading, read_kernels};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(read_kernels(bytes, &Reading::new(Depth::Kernels, 0))));
