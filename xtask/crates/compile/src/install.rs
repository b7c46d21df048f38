//! Makes this very binary runnable inside a build environment, whatever C library that has.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hipwheel_support::files;
use hipwheel_toolchain::engine::{INSIDE, Mount};

use super::linked::{self, Library};

const FOLDER: &str = "launcher";

/// The binary with this machine's loader and libraries. They are given to the loader as arguments, not as
/// variables, so the compilers that the launcher starts use the environment's own.
pub struct Installation {
    program: PathBuf,
    /// It is empty for a static binary.
    libraries: Vec<Library>,
}

impl Installation {
    pub(crate) fn of_this_binary() -> Result<Self> {
        let program = std::env::current_exe().context("cannot tell where hipwheel's own binary is")?;
        Ok(Self { libraries: linked::libraries(&program), program })
    }

    /// Gathers the files in `folder`. A container daemon sees the checkout, but one that is confined or
    /// runs outside this container has a `/lib` of its own.
    pub fn mount(&self, folder: &Path) -> Result<Mount> {
        fs_err::create_dir_all(folder)?;
        let vacant = |name: &str| files::remove(&folder.join(name)).map(|()| folder.join(name));
        for Library { name, path } in &self.libraries {
            fs_err::copy(path, vacant(name.as_deref().unwrap_or("loader"))?)?;
        }
        let program = vacant("hipwheel")?;
        if std::fs::hard_link(&self.program, &program).is_err() {
            fs_err::copy(&self.program, &program)?;
        }
        Ok(Mount::read_only(folder, FOLDER))
    }

    pub fn command(&self, on_host: bool) -> Vec<String> {
        if on_host {
            return vec![self.program.display().to_string()];
        }
        let folder = format!("{INSIDE}/{FOLDER}");
        let loader = [format!("{folder}/loader"), "--library-path".to_owned(), folder.clone()];
        let loader = loader.into_iter().filter(|_| !self.libraries.is_empty());
        loader.chain([format!("{folder}/hipwheel")]).collect()
    }
}
