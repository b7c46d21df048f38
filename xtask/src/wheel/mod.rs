//! Reads and writes wheels.

mod assemble;
mod backend;
mod base;
mod deflate;
mod libraries;

mod package;

pub mod read;
pub mod repair;
pub mod sbom;
mod write;

pub use assemble::member_names;

pub use package::{Options, deliver, package};
