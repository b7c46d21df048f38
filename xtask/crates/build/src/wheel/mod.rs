//! Reads and writes wheels.

mod assemble;
mod deflate;
mod finish;
mod identity;
mod libraries;
mod package;
mod parts;
pub mod read;
pub mod repair;
pub mod sbom;
mod write;

pub use package::{deliver, package};
