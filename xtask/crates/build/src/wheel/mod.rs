//! Makes wheels. A wheel's [`Contents`] are gathered, repaired and retagged in memory, and then written once.

mod bundle;
mod contents;
mod deflate;
mod deliver;
mod identity;
mod libraries;
mod links;
mod pack;
mod package;
mod parts;
mod repair;
mod retag;
mod sbom;
mod write;

pub use contents::Contents;
pub use deliver::{deliver, move_into};
pub use identity::expected_name;
pub use package::package;
pub use repair::Repair;
pub use write::Packer;
