//! The Python that a backend or a test runs on: the toolchain's own if it has the version, else conda-forge's.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use hipwheel_formats::python::PythonVersion;
use hipwheel_support::error::Hint;
use hipwheel_support::files::{fingerprint, slashed};
use serde::{Deserialize, Serialize};

use super::{Options, PreparedToolchain, conda, python};
use crate::engine::{Access, EngineKind, Environment, INSIDE, Job, Mount};

const DESCRIBE: &str = include_str!("../../assets/describe_python.py");
/// This is the name under which a fetched Python is mounted.
pub const MOUNT: &str = "python";

/// Its paths are those that the toolchain sees.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Interpreter {
    pub version: PythonVersion,
    banner: String,
    pub program: String,
    has_headers: bool,
    /// This is where its installed packages are.
    pub packages: Vec<String>,
    /// This is the digest of its packages, if it was fetched.
    #[serde(default)]
    digest: Option<String>,
    /// This is where a fetched one lies on the host.
    #[serde(skip)]
    pub prefix: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy)]
pub struct Wanted {
    /// `None` is the version of the toolchain's `python3`.
    pub version: Option<PythonVersion>,
    /// It has to compile extension modules, so it needs `Python.h`.
    pub headers: bool,
    /// Its installed packages are what counts, so a fetched one will not do.
    pub as_installed: bool,
}

impl Interpreter {
    pub fn choose(
        prepared: &PreparedToolchain,
        wanted: Wanted,
        log: PathBuf,
        options: &Options,
    ) -> Result<Self> {
        let environment = prepared.open(Access::default())?;
        let usual = python::NAMES.iter().find_map(|name| Self::describe(&environment, name, &[]).ok());
        let version = wanted.version.or(usual.as_ref().map(|usual| usual.version));
        let version = version
            .context("the toolchain has no python3 of version 3.8 or later")
            .hint("install it there, or set `project.python`")?;
        let fits =
            |it: &Self| it.version == version && (it.has_headers || !wanted.headers || wanted.as_installed);
        // The second is where the manylinux images keep theirs.
        let names = [
            format!("python{version}"),
            format!("/opt/python/cp3{}-{}/bin/python", version.minor, version.abi()),
        ];
        let others = names.iter().filter_map(|name| Self::describe(&environment, name, &[]).ok());
        match usual.into_iter().chain(others).find(fits) {
            Some(own) => Ok(own),
            None if wanted.as_installed => Err(anyhow!("the toolchain has no Python {version} of its own")
                .hint("leave out --no-isolation, and hipwheel fetches one")),
            None => Self::fetch(prepared, version, log, options),
        }
    }

    fn fetch(
        prepared: &PreparedToolchain,
        version: PythonVersion,
        log: PathBuf,
        options: &Options,
    ) -> Result<Self> {
        let inside = (prepared.rootfs.kind() != EngineKind::Host).then(|| format!("{INSIDE}/{MOUNT}"));
        let prefix = conda::python(&version.to_string(), inside.as_deref(), log, options)?;
        let mounts = vec![Mount::writable(&prefix.path, MOUNT)];
        let environment = prepared.open(Access { mounts, ..Access::default() })?;
        let program =
            environment.path(&prefix.path.join(if cfg!(windows) { "python.exe" } else { "bin/python3" }));
        let described = Self::describe(&environment, &program, &["--write-bytecode"])?;
        Ok(Self { digest: Some(prefix.digest), prefix: Some(prefix.path), ..described })
    }

    fn describe(environment: &Environment, name: &str, arguments: &[&str]) -> Result<Self> {
        // On the host, only this finds a program on the toolchain's own PATH.
        let program =
            if environment.is_host() { environment.find_program(name) } else { Some(name.to_owned()) };
        let program = program.with_context(|| format!("there is no {name}"))?;
        let job =
            Job::new([&program, "-c", DESCRIBE]).args(arguments).within(slashed(&empty_folder(environment)));
        let printed = environment.capture(&job)?.success(&program)?;
        Ok(serde_json::from_str(printed.lines().rfind(|line| line.starts_with('{')).unwrap_or_default())?)
    }

    pub fn mounts(&self) -> Vec<Mount> {
        self.prefix.iter().map(|prefix| Mount::read_only(prefix, MOUNT)).collect()
    }

    /// Changes with the interpreter's build or place.
    pub fn identity(&self) -> String {
        fingerprint(self)
    }
}

/// `-c` puts the working folder on Python's path, where a project's `json.py` would be found first.
fn empty_folder(environment: &Environment) -> PathBuf {
    if environment.is_host() && cfg!(windows) { std::env::temp_dir() } else { "/".into() }
}
