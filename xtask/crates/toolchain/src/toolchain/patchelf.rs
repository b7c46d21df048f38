//! patchelf, which edits the runpaths and needed libraries of ELF files.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::{Options, conda};

/// Pinned, since its version changes a wheel's bytes. 0.18 can write segments that the loader refuses.
const SPEC: &str = "patchelf=0.17.2";

/// The program, which runs on the host. It is fetched from conda-forge on first use.
pub fn program(log: PathBuf, options: &Options) -> Result<PathBuf> {
    ensure!(cfg!(unix), "editing a Linux library needs patchelf, which does not run on Windows");
    Ok(conda::install(&[SPEC.to_owned()], None, log, options)?.path.join("bin/patchelf"))
}

/// A newer one, for a file whose program headers were moved, as kpack's tool does. [`program`] damages those.
pub fn for_moved_headers(log: PathBuf, options: &Options) -> Result<PathBuf> {
    ensure!(cfg!(unix), "editing a Linux library needs patchelf, which does not run on Windows");
    Ok(conda::install(&["patchelf=0.19.1".to_owned()], None, log, options)?.path.join("bin/patchelf"))
}
