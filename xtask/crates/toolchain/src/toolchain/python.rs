//! Python, on the host and in toolchains.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail};
use hipwheel_support::error::Hint;
use hipwheel_support::process;

use super::{Options, packages};
use crate::engine::{Environment, Job};

/// On Windows `python3` is often a stub that opens the Store.
pub const NAMES: [&str; 2] = if cfg!(windows) { ["python", "python3"] } else { ["python3", "python"] };

pub fn on_host() -> Result<PathBuf> {
    NAMES.iter().find_map(|name| which::which(name).ok()).context("this machine has no Python 3")
}

/// The host's Python, once it has pip.
pub fn with_pip(options: &Options) -> Result<PathBuf> {
    with_module(&["pip"], "python3-pip", options).context("the base wheel needs a Python with pip")
}

/// The host's Python, once it can make virtual environments.
pub fn with_venv(options: &Options) -> Result<PathBuf> {
    with_module(&["ensurepip", "virtualenv"], "python3-venv", options)
        .context("installing packages needs a Python with venv")
}

/// Any one of `modules` will do. Debian's `package` has the first.
fn with_module(modules: &[&str], package: &str, options: &Options) -> Result<PathBuf> {
    let usable = || {
        let python = on_host().ok()?;
        let has = |module: &&str| {
            let mut command = Command::new(&python);
            command.args(["-c", &format!("import {module}")]);
            process::capture(command).is_ok_and(|output| output.status.success())
        };
        modules.iter().any(has).then_some(python)
    };
    if let Some(python) = usable() {
        return Ok(python);
    }
    if cfg!(windows) {
        bail!(
            anyhow!("there is none on PATH").hint("install Python 3, and let its installer add it to PATH")
        );
    }
    packages::install(&[package], options)?;
    usable()
        .with_context(|| format!("the first python3 on PATH has no {}", modules[0]))
        .hint("install it, or put /usr/bin first on PATH")
}

pub fn find(environment: &Environment) -> Result<String> {
    NAMES
        .iter()
        .find_map(|name| environment.find_program(name))
        .context("the toolchain has no python3")
        .hint("install it there")
}

/// A virtual environment, by the paths that the toolchain sees.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Venv {
    pub python: String,
    pub programs: String,
}

/// With `venv`, or with `virtualenv` where the distribution has left that out, as in AMD's images.
pub fn create_venv(environment: &Environment, python: &str, folder: &Path, options: &[&str]) -> Result<Venv> {
    let folder = environment.path(folder);
    let mut complaint = String::new();
    for module in ["venv", "virtualenv"] {
        let output =
            environment.capture(&Job::new([python, "-m", module, "--clear", &folder]).args(options))?;
        if output.status.success() {
            let programs = format!("{folder}/{}", if cfg!(windows) { "Scripts" } else { "bin" });
            return Ok(Venv {
                python: format!("{programs}/python{}", std::env::consts::EXE_SUFFIX),
                programs,
            });
        }
        complaint.extend(["\n", &output.tail()]);
    }
    bail!(
        anyhow!("the toolchain's Python cannot make a virtual environment:{complaint}")
            .hint("install python3-venv or virtualenv there")
    )
}

/// `lib/python3.N/site-packages` and its like. Where `lib64` is a link to `lib`, only the latter.
pub fn site_packages(prefix: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(prefix).max_depth(3).sort_by_file_name().into_iter().flatten();
    let found =
        entries.filter(|it| it.file_name() == "site-packages" && !it.path().starts_with(prefix.join("site")));
    found.map(walkdir::DirEntry::into_path).collect()
}
