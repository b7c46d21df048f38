//! The virtual environment in which a backend runs.
//!
//! Installing PyTorch takes minutes, so the environment is kept while the requirements come to the same files
//! and nothing in it has changed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hipwheel_support::files::{self, fingerprint};
use hipwheel_toolchain::engine::{Environment, Job, Mount};
use hipwheel_toolchain::toolchain::interpreter::Interpreter;
use hipwheel_toolchain::toolchain::python::site_packages;

use super::workspace::Workspace;

const MOUNT: &str = "env";
const PROGRAMS: &str = if cfg!(windows) { "Scripts" } else { "bin" };
/// Leads Python to the packages, which lie in a folder whose name is the same for every Python.
const TO_SITE: &str = "import os, site, sys; site.addsitedir(os.path.join(sys.prefix, 'site'))\n";

pub struct Venv {
    folder: PathBuf,
}

impl Venv {
    pub fn new(workspace: &Workspace) -> Result<Self> {
        let folder = workspace.folder.join(MOUNT);
        fs_err::create_dir_all(&folder)?;
        Ok(Self { folder })
    }

    pub fn mount(&self) -> Mount {
        Mount::writable(&self.folder, MOUNT)
    }

    pub fn root(&self) -> (&Path, &'static str) {
        (&self.folder, MOUNT)
    }

    pub fn python(&self, environment: &Environment) -> String {
        environment.path(&self.folder.join(PROGRAMS).join(format!("python{}", std::env::consts::EXE_SUFFIX)))
    }

    /// Holds what the environment was made from, and the state in which that left its files.
    fn seal(&self) -> PathBuf {
        self.folder.with_extension("json")
    }

    fn sealed(&self, environment: &Environment, python: &Interpreter) -> Option<String> {
        let (made_from, requirements, stamp): (String, String, String) =
            serde_json::from_slice(&std::fs::read(self.seal()).ok()?).ok()?;
        (made_from == self.origin(environment, python) && stamp == files::stamp_of_tree(&self.folder))
            .then_some(requirements)
    }

    fn origin(&self, environment: &Environment, python: &Interpreter) -> String {
        fingerprint(&(python.identity(), environment.path(&self.folder)))
    }

    fn write_seal(&self, environment: &Environment, python: &Interpreter, requirements: &str) -> Result<()> {
        let seal = (self.origin(environment, python), requirements, files::stamp_of_tree(&self.folder));
        files::write(&self.seal(), serde_json::to_vec(&seal)?)
    }

    /// Makes an empty one, unless there is one that hipwheel left as it is.
    pub fn ensure_exists(&self, environment: &Environment, python: &Interpreter) -> Result<()> {
        if self.sealed(environment, python).is_none() { self.create(environment, python) } else { Ok(()) }
    }

    fn create(&self, environment: &Environment, python: &Interpreter) -> Result<()> {
        files::empty_in_place(&self.folder)?;
        // Python refuses a path that holds the separator of PATH, so `venv` is told of another one.
        let script =
            "import os, sys, venv; os.pathsep = '\\0'; venv.create(sys.argv[1], symlinks=os.name != 'nt')";
        let job = Job::new([&python.program, "-I", "-c", script, &environment.path(&self.folder)]);
        environment.capture(&job)?.success("making the backend's virtual environment")?;
        self.write_seal(environment, python, "")
    }

    /// Calls `install` in an empty environment, unless this one already holds just these `requirements`.
    pub fn fill(
        &self,
        environment: &Environment,
        python: &Interpreter,
        requirements: &str,
        install: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        match self.sealed(environment, python).as_deref() {
            Some(held) if held == requirements => return Ok(()),
            Some("") => {}
            _ => self.create(environment, python)?,
        }
        install()?;
        if cfg!(unix) {
            // The headers of nanobind and PyTorch then have one path, so all Pythons share their device code.
            let usual =
                site_packages(&self.folder).pop().context("the virtual environment has no site-packages")?;
            fs_err::rename(&usual, self.folder.join("site"))?;
            files::write(&usual.join("hipwheel.pth"), TO_SITE)?;
        }
        self.write_seal(environment, python, requirements)
    }

    pub fn activate(&self, environment: &Environment, job: &mut Job) {
        environment.prepend_for(job, "PATH", environment.path(&self.folder.join(PROGRAMS)));
        job.variables.insert("VIRTUAL_ENV".to_owned(), environment.path(&self.folder));
    }

    /// Lets `job` see what `pip install --prefix` has put into `prefix`.
    pub fn overlay(environment: &Environment, prefix: &Path, job: &mut Job) {
        environment.prepend_for(job, "PATH", environment.path(&prefix.join(PROGRAMS)));
        for folder in site_packages(prefix) {
            environment.prepend_for(job, "PYTHONPATH", environment.path(&folder));
        }
    }
}
