//! What a build leaves in `output/`: its libraries, each with its record.

pub mod built_wheel;
pub mod collect;
pub mod device_code;
mod foreign;
pub mod identify;
pub mod record;

pub use foreign::collect_from;
