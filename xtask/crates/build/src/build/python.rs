//! The Python of one build, and the environment that holds its build requirements.

use std::cell::RefCell;
use std::path::Path;

use anyhow::Result;
use hipwheel_formats::python::pyproject::package_of;
use hipwheel_plan::plan::BuildSpec;
use hipwheel_support::files::{self, file_name, fingerprint};
use hipwheel_support::process::Log;
use hipwheel_toolchain::engine::{Environment, Job, Mount};
use hipwheel_toolchain::toolchain::PreparedToolchain;
use hipwheel_toolchain::toolchain::interpreter::{self, Interpreter, Wanted};
use hipwheel_toolchain::toolchain::python_environment::{PythonEnvironment, Requirements, TorchSource};
use serde::{Deserialize, Serialize};

use super::runner::Run;
use super::workspace::Workspace;

const MOUNT: &str = "env";

pub struct BuildPython {
    pub interpreter: Interpreter,
    torch: Option<TorchSource>,
    build_requires: Vec<String>,
    /// There is none under `--no-isolation`.
    venv: Option<PythonEnvironment>,
    /// This has each list of requirements that the build has had. The last one is now installed.
    installed: RefCell<Vec<Resolution>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Resolution {
    packages: Vec<String>,
    /// This names the files that they resolved to.
    identity: String,
}

impl BuildPython {
    /// A build by CMake has a Python only for the sake of `before-build` or `build-requires`.
    pub fn choose(
        run: &Run,
        spec: &BuildSpec,
        prepared: &PreparedToolchain,
        workspace: &Workspace,
    ) -> Result<Option<Self>> {
        let (target, variant) = (&spec.target, spec.variant());
        if spec.pep517().is_none() && target.before_build.is_empty() && target.build_requires.is_empty() {
            return Ok(None);
        }
        let (headers, as_installed) = (spec.backend_compiles(), run.options.pep517.no_isolation);
        let wanted = Wanted { version: variant.python, headers, as_installed };
        let log = run.places.log("python.toolchain");
        let interpreter = Interpreter::choose(prepared, wanted, log, &run.options.toolchain)?;
        let view = workspace.folder.join(MOUNT);
        let mounts = [workspace.mounts(), vec![Mount::writable(&view, MOUNT)]].concat();
        let venv =
            (!as_installed).then(|| PythonEnvironment::new(view, mounts, prepared, &interpreter, run.places));
        Ok(Some(Self {
            venv: venv.transpose()?,
            interpreter,
            torch: variant.torch.as_ref().map(TorchSource::for_build),
            build_requires: target.build_requires.clone(),
            installed: RefCell::default(),
        }))
    }

    pub(crate) fn is_isolated(&self) -> bool {
        self.venv.is_some()
    }

    pub fn program(&self, environment: &Environment) -> String {
        self.venv.as_ref().map_or_else(|| self.interpreter.program.clone(), |venv| venv.python(environment))
    }

    pub fn activate(&self, environment: &Environment, job: &mut Job) {
        self.venv.iter().for_each(|venv| venv.activate(environment, job));
    }

    pub fn mounts(&self) -> Vec<Mount> {
        let mut mounts = self.interpreter.mounts();
        if let Some(venv) = &self.venv {
            mounts.push(Mount::writable(venv.folder(), MOUNT));
            mounts.extend(PythonEnvironment::store_mount());
        }
        mounts
    }

    /// Gives the folders that compilers read besides the source and the build tree, with their mounts' names.
    pub fn roots(&self) -> Vec<(&Path, &'static str)> {
        let python = self.interpreter.prefix.iter().map(|prefix| (prefix.as_path(), interpreter::MOUNT));
        // The headers of nanobind and PyTorch have one name under every Python, so all share their device code.
        let venv = self.venv.iter().flat_map(|venv| [(venv.folder(), MOUNT), (&venv.site_packages, "site")]);
        python.chain(venv).collect()
    }

    /// Gives the state of this machine's packages, which a backend without isolation imports. It cannot be known
    /// where one of them is an editable install, or `PYTHONPATH` adds more.
    pub(crate) fn stamp_of_own_packages(&self) -> Option<String> {
        let folders = &self.interpreter.packages;
        let entries = folders.iter().flat_map(std::fs::read_dir).flatten().flatten();
        let mut names = entries.map(|entry| file_name(&entry.path()));
        if names.any(|name| name.contains("editable") || name.ends_with(".egg-link"))
            || std::env::var_os("PYTHONPATH").is_some()
        {
            return None;
        }
        Some(fingerprint(&Vec::from_iter(folders.iter().map(|it| files::stamp_of_tree(Path::new(it))))))
    }

    /// Gives the project's requirements, where the matrix's `build-requires` and PyTorch replace those of their names.
    fn packages(&self, of_project: &[String]) -> Vec<String> {
        let mut replaced = Vec::from_iter(self.build_requires.iter().map(|it| package_of(it)));
        let mut packages = Vec::from_iter(of_project.iter().cloned());
        replaced.extend(self.torch.iter().map(|_| "torch".to_owned()));
        packages.retain(|it| !replaced.contains(&package_of(it)));
        [packages, self.build_requires.clone()].concat()
    }

    /// Tells whether the wheel is a PyTorch extension. Its record carries the answer to every later stage.
    pub(crate) fn has_torch(&self, of_project: &[String]) -> bool {
        self.torch.is_some() || self.packages(of_project).iter().any(|it| package_of(it) == "torch")
    }

    fn requirements(&self, packages: &[String]) -> Requirements<'_> {
        let (packages, torch) = (packages.to_vec(), self.torch.as_ref());
        Requirements { what: "the build requirements", packages, torch, ..Requirements::default() }
    }

    /// Makes the environment hold the project's requirements and the matrix's. `installer` gives the folder that
    /// relative paths start from, and the variables.
    pub fn install(&self, of_project: &[String], installer: &Job, log: &mut Log) -> Result<()> {
        let (packages, mut installed) = (self.packages(of_project), self.installed.borrow_mut());
        if let Some(venv) =
            self.venv.as_ref().filter(|_| installed.last().is_none_or(|it| it.packages != packages))
        {
            let identity = venv.install(&self.requirements(&packages), installer, log)?;
            installed.push(Resolution { packages, identity });
        }
        Ok(())
    }

    pub(crate) fn resolutions(&self) -> Vec<Resolution> {
        self.installed.borrow().clone()
    }

    /// Forgets the last requirements, which only served to ask the backend for more.
    pub(crate) fn forget_last(&self) {
        self.installed.borrow_mut().pop();
    }

    /// Tells whether an earlier build's requirements still resolve to the same files.
    pub(crate) fn still_resolves(
        &self,
        earlier: &[Resolution],
        installer: &Job,
        log: &mut Log,
    ) -> Result<bool> {
        let Some(venv) = &self.venv else { return Ok(true) };
        for Resolution { packages, identity } in earlier {
            if venv.resolve(&self.requirements(packages), installer, log)? != *identity {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
