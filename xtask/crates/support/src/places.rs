//! Where things are kept.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::files;
use crate::error::Hint;

/// Gives the absolute path in a variable; an empty one counts as unset.
pub fn from_variable(name: &str) -> Option<PathBuf> {
    std::path::absolute(std::env::var_os(name)?).ok()
}

/// Gives the folder of toolchain roots and downloads, which every checkout shares.
pub fn home() -> Result<PathBuf> {
    from_variable("HIPWHEEL_HOME")
        .or_else(|| Some(dirs::cache_dir()?.join("hipwheel")))
        .context("this user has no cache folder")
        .hint("set HIPWHEEL_HOME")
}

/// The folders beside one `matrix.yaml`.
#[derive(Debug, Clone)]
pub struct Places {
    pub root: PathBuf,
}

impl Places {
    pub fn output(&self, os: impl std::fmt::Display) -> PathBuf {
        self.root.join("output").join(os.to_string()).join("X64")
    }

    /// Gives the folder for what `wheel.strip` takes out of the libraries.
    pub fn debug(&self) -> PathBuf {
        self.root.join("output").join("debug")
    }

    pub fn dist(&self) -> PathBuf {
        self.root.join("dist")
    }

    pub fn state(&self) -> PathBuf {
        self.root.join(".hipwheel")
    }

    /// Gives the folder where files wait until they are whole. It is on the same file system as `output/` and `dist/`.
    pub fn staging(&self) -> PathBuf {
        self.state().join("staging")
    }

    pub fn targets(&self) -> PathBuf {
        self.state().join("targets")
    }

    /// Gives the folder of one target's source copy and build tree.
    pub fn target(&self, name: &str) -> PathBuf {
        self.targets().join(name)
    }

    /// Gives the lock for whatever uses a target's folder without the checkout's lock. It is taken before that one.
    pub fn target_lock(&self, name: &str) -> PathBuf {
        self.state().join("locks").join(name)
    }

    pub fn lock_file(&self) -> PathBuf {
        self.state().join("lock")
    }

    pub fn log(&self, name: &str) -> PathBuf {
        self.state().join("logs").join(format!("{name}.log"))
    }

    /// Makes this process the only writer in the checkout, and clears what a killed one left.
    pub fn lock(&self) -> Result<File> {
        let lock = files::lock(&self.lock_file(), "this checkout")?;
        files::remove(&self.staging())?;
        Ok(lock)
    }
}
