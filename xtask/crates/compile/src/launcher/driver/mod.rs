//! What a compiler driver would do for a command, and whether that can be split and cached.

pub mod beside;
pub mod identity;
pub(crate) mod obstacles;
pub mod probe;
pub mod steps;
pub mod template;
pub(crate) mod wrapper;
