//! What every launcher of one build is told, in a file beside its shims.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::wiring::HipWiring;

/// The launcher's second argument says who runs it: CMake, a script that stands in for a compiler, or GCC.
pub(crate) const BY_CMAKE: &str = "cmake";
pub(crate) const BY_SHIM: &str = "shim";
pub(crate) const BY_GCC: &str = "gcc";

/// This value of `CCC_OVERRIDE_OPTIONS` quietly gives every clang the configuration file among the shims. A flag from
/// such a file is never reported as unused.
pub(crate) fn clang_edit(shims: &str) -> String {
    format!("# ^{shims}/clang.cfg ^--config")
}

/// The paths are those that the build environment sees.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Settings {
    pub plain: bool,
    pub build: String,
    /// This has each folder's real and fixed path, an outer one before those inside it.
    pub roots: Vec<(String, String)>,
    pub hip: Option<HipWiring>,
    /// This folder holds every shim.
    pub shims: String,
    /// This is what `HIP_CLANG_PATH` is for a compiler that the launcher starts.
    pub clang_folder: Option<String>,
    /// Only `hipwheel run` has this file, which changes with `--arch`. There the compiler is given no prefix maps.
    pub gpu_stamp: Option<String>,
}

impl Settings {
    pub fn read(path: &Path) -> Result<Self> {
        serde_json::from_slice(&fs_err::read(path)?).context("the compiler launcher's settings are damaged")
    }

    /// Gives the flags that give `__FILE__` and debug information the fixed paths. None can name a path with `=`.
    pub(crate) fn prefix_maps(&self) -> impl Iterator<Item = String> {
        let roots = self.roots.iter().filter(|(real, _)| !real.contains('='));
        roots.map(|(real, fixed)| format!("-ffile-prefix-map={real}={fixed}"))
    }
}
