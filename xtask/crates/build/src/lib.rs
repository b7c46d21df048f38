//! Builds a snapshot of the source and makes its wheels.

pub mod artifact;
pub mod build;
pub mod repair;
pub mod source;
pub mod wheel;
