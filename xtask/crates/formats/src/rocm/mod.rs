//! The vocabulary. No I/O.
//!
//! [`RocmRelease`] and [`HipVersion`] have no conversion between them, on purpose: the release chooses the
//! container, packages and architectures, and the HIP version names and selects the library.

mod architecture;
pub mod debian;
mod hip;
mod platform;
mod release;
pub mod selection;
pub mod sonames;
pub mod suffix;

pub use architecture::{Architecture, Coverage, GpuTarget, gfx_version, processor, unique_architectures};
pub use hip::HipVersion;
pub use platform::{Backend, Os};
pub use release::{ReleaseRange, RocmRelease};
