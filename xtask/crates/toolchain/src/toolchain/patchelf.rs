//! patchelf, which edits the runpaths and needed libraries of ELF files.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::{Options, conda};

/// It is pinned, since its version changes a wheel's bytes. Older ones damage a file whose program headers were
/// moved, as kpack's tool does.
const SPEC: &str = "patchelf=0.19.1";

/// Gives the program, which runs on the host. It is fetched from conda-forge on first use.
pub fn program(log: PathBuf, options: &Options) -> Result<PathBuf> {
    ensure!(cfg!(unix), "editing a Linux library needs patchelf, which does not run on Windows");
    Ok(conda::install(&[SPEC.to_owned()], None, log, options)?.path.join("bin/patchelf"))
}
