//! Plumbing that knows nothing of ROCm.

pub mod actions;
pub mod error;
pub mod files;
pub mod http;
pub mod interrupt;
pub mod places;
pub mod process;
pub mod secrets;
pub mod text;
pub mod ui;
