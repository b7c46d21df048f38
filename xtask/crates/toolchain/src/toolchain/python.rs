//! Python, on the host and in toolchains.

use std::path::PathBuf;

use anyhow::{Context, Result};
use hipwheel_support::error::Hint;

use super::{Options, packages};
use crate::engine::Environment;

/// On Windows `python3` is often a stub that opens the Store.
pub const NAMES: [&str; 2] = if cfg!(windows) { ["python", "python3"] } else { ["python3", "python"] };

fn on_host() -> Result<PathBuf> {
    NAMES.iter().find_map(|name| which::which(name).ok()).context("this machine has no Python 3")
}

/// Gives the host's Python, after installing it under `--with-deps`.
pub fn require(options: &Options) -> Result<PathBuf> {
    if on_host().is_err() && cfg!(unix) {
        packages::install(&["python3"], options)?;
    }
    on_host().hint("install Python 3, and add it to PATH")
}

pub fn find(environment: &Environment) -> Result<String> {
    NAMES
        .iter()
        .find_map(|name| environment.find_program(name))
        .context("the toolchain has no python3")
        .hint("install it there")
}
