//! Fixed names for the folders whose paths differ between builds.

pub mod roots;
pub mod varying;
