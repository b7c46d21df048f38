//! What a build leaves in `output/`: its libraries, each with its record.

pub mod collect;
mod foreign;
pub mod record;

pub use foreign::collect_from;
