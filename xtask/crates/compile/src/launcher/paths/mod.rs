//! Fixed names for the folders whose paths differ between builds.

pub mod roots;
pub(crate) mod varying;
