//! The ROCm vocabulary, and the readers of binaries and wheels.

pub mod binary;
pub mod cmake;
pub mod includes;
pub mod provided;
pub mod python;
pub mod rocm;
pub mod schema;
