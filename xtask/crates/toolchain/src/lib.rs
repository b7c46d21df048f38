//! Gets toolchains and runs commands in them.

pub mod engine;
pub mod toolchain;
