//! Runs a project's PEP 517 backend, in an environment that holds its build requirements.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use hipwheel_formats::python::WheelName;
use hipwheel_formats::python::pyproject::{Pyproject, package_of};
use hipwheel_plan::matrix::{Subfolder, Variables};
use hipwheel_plan::plan::Variant;
use hipwheel_support::files;
use hipwheel_support::places::Places;
use hipwheel_support::process::Log;
use hipwheel_toolchain::engine::{Downloads, Environment, Job, Mount};
use hipwheel_toolchain::toolchain::Ready;
use hipwheel_toolchain::toolchain::interpreter::{self, Interpreter, Wanted};
use hipwheel_toolchain::toolchain::python_environment::{PythonEnvironment, Requirements, TorchSource};
use serde::{Deserialize, Serialize};

use super::Options;
use super::workspace::Workspace;
use crate::source::is_setuptools_folder;

pub const BUILD_SCRIPTS: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];
pub const STEP: &str = "the project's wheel backend";
const MOUNT: &str = "env";
const CALL: &str = include_str!("../../assets/call_backend.py");

pub struct Backend<'a> {
    workspace: &'a Workspace,
    pub python: Interpreter,
    pyproject: Pyproject,
    /// The folder with pyproject.toml, in the copy.
    project: PathBuf,
    torch: Option<TorchSource>,
    downloads: Downloads,
    /// `None` under `--no-isolation`.
    venv: Option<PythonEnvironment>,
}

/// Says which project a backend builds, and with which Python.
pub struct Request<'a> {
    /// The folder with pyproject.toml.
    pub folder: &'a Subfolder,
    pub pyproject: Pyproject,
    pub variant: &'a Variant,
    /// Whether it needs Python's headers.
    pub compiles: bool,
}

/// The requirements that a backend ran with.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Resolved {
    /// Those that the backend asked for, beyond pyproject.toml's.
    asked: Vec<String>,
    /// This names the files that all of them resolved to.
    identity: String,
}

/// What the script that calls the backend has seen.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Answer {
    pub torch: Option<InstalledTorch>,
    requirements: Vec<String>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct InstalledTorch {
    pub version: String,
    pub hip: Option<String>,
}

/// A backend that is ready to build.
pub struct Prepared {
    pub job: Job,
    pub requirements: Resolved,
    pub torch: Option<InstalledTorch>,
}

impl<'a> Backend<'a> {
    pub fn new(
        request: Request,
        places: &Places,
        ready: &Ready,
        workspace: &'a Workspace,
        options: &Options,
    ) -> Result<Self> {
        let Request { folder, pyproject, variant, compiles } = request;
        let as_installed = options.backend.no_isolation;
        let wanted = Wanted { version: variant.python, headers: compiles, as_installed };
        let python = Interpreter::choose(ready, wanted, places.log("python.toolchain"), &options.toolchain)?;
        if compiles {
            pyproject.admits(python.version)?;
        }
        let torch = variant.torch.as_ref().map(TorchSource::for_build);
        let view = workspace.folder.join(MOUNT);
        let mounts = [workspace.mounts(), vec![Mount::writable(&view, MOUNT)]].concat();
        let venv = (!as_installed).then(|| PythonEnvironment::new(view, mounts, ready, &python, places));
        Ok(Self {
            downloads: Downloads::of_caller(),
            venv: venv.transpose()?,
            project: folder.under(&workspace.source),
            workspace,
            python,
            pyproject,
            torch,
        })
    }

    pub fn mounts(&self) -> Vec<Mount> {
        let mut mounts = [self.python.mounts(), self.downloads.mounts()].concat();
        if let Some(venv) = &self.venv {
            mounts.push(Mount::writable(venv.folder(), MOUNT));
            mounts.extend(PythonEnvironment::store_mount());
        }
        mounts
    }

    /// The folders that compilers read besides the source and the build tree, with their mounts' names.
    pub fn roots(&self) -> Vec<(&std::path::Path, &'static str)> {
        let python = self.python.prefix.iter().map(|prefix| (prefix.as_path(), interpreter::MOUNT));
        // The headers of nanobind and PyTorch have one name under every Python, so all share their device code.
        let venv = self.venv.iter().flat_map(|venv| [(venv.folder(), MOUNT), (&venv.site_packages, "site")]);
        python.chain(venv).collect()
    }

    /// The matrix's PyTorch replaces the one that the project asks for.
    fn without_torch(&self, requirements: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
        let all = requirements.into_iter().map(|it| it.to_string());
        all.filter(|it| self.torch.is_none() || package_of(it) != "torch").collect()
    }

    fn declared(&self) -> Vec<String> {
        self.without_torch(self.pyproject.build_requirements())
    }

    /// Gives pyproject.toml's requirements together with those that the backend has `asked` for.
    fn requirements(&self, asked: &[String]) -> Requirements<'_> {
        let (packages, torch) = ([&self.declared(), asked].concat(), self.torch.as_ref());
        Requirements { what: "the build requirements", packages, torch, ..Requirements::default() }
    }

    /// Tells whether the wheel is a PyTorch extension. Its record carries the answer to every later stage.
    fn has_torch(&self, asked: &[String]) -> bool {
        self.torch.is_some() || self.requirements(asked).packages.iter().any(|it| package_of(it) == "torch")
    }

    /// The matrix may give pip's settings among its variables, and a requirement may be a relative path.
    fn for_installer(&self, environment: &Environment, like: &Job) -> Result<Job> {
        fs_err::create_dir_all(&self.project)?;
        let job = Job::default().passing(&like.passed).with(&environment.variables).with(&like.variables);
        Ok(job.within(environment.path(&self.project)))
    }

    /// Whether the requirements still come to the files that they came to before.
    pub fn still_gets(
        &self,
        earlier: &Resolved,
        environment: &Environment,
        like: &Job,
        log: &mut Log,
    ) -> Result<bool> {
        let Some(venv) = &self.venv else { return Ok(true) };
        let like = self.for_installer(environment, like)?;
        Ok(venv.resolve(&self.requirements(&earlier.asked), &like, log)? == earlier.identity)
    }

    /// Installs the requirements, in a workspace that has just been reset. `like` gives the variables. `judge`
    /// sees the PyTorch that is there, before the project's own failure with it is reported.
    pub fn prepare(
        &self,
        environment: &Environment,
        like: &Job,
        settings: &Variables,
        judge: impl Fn(Option<&InstalledTorch>) -> Result<()>,
        log: &mut Log,
    ) -> Result<Prepared> {
        self.remove_old_builds()?;
        let has_torch = self.has_torch(&[]);
        let mut job = self.downloads.allow(environment, like.clone()).within(environment.path(&self.project));
        let (mut requirements, installer) = (Resolved::default(), self.for_installer(environment, like)?);
        let mut program = self.python.program.clone();
        if let Some(venv) = &self.venv {
            requirements.identity = venv.install(&self.requirements(&[]), &installer, log)?;
            program = venv.python(environment);
            venv.activate(environment, &mut job);
        }
        let script = self.write_request(environment, settings, has_torch)?;
        let call = |job: &Job, step: &str| Job {
            arguments: vec![program.clone(), script.clone(), step.to_owned()],
            ..job.clone()
        };

        let mut answer = Answer::default();
        if self.venv.is_some() || has_torch {
            let step = if self.venv.is_some() { "requirements" } else { "torch" };
            let ran = log.require_quietly(STEP, environment.command(&call(&job, step)));
            answer = self.answer();
            if ran.is_ok() || answer.torch.is_some() {
                judge(answer.torch.as_ref())?;
            }
            ran?;
        }
        requirements.asked = self.without_torch(&answer.requirements);
        if let Some(venv) = self.venv.as_ref().filter(|_| !requirements.asked.is_empty()) {
            requirements.identity = venv.install(&self.requirements(&requirements.asked), &installer, log)?;
        }
        if !has_torch && self.has_torch(&requirements.asked) {
            log.require_quietly(STEP, environment.command(&call(&job, "torch")))?;
            answer = self.answer();
            judge(answer.torch.as_ref())?;
        }
        Ok(Prepared { job: call(&job, "build"), requirements, torch: answer.torch })
    }

    /// setuptools packs whatever lies in `build/lib`, even if git tracks it.
    fn remove_old_builds(&self) -> Result<()> {
        let entries = std::fs::read_dir(self.project.join("build")).into_iter().flatten().flatten();
        let mut old = entries.filter(|it| {
            self.pyproject.uses_setuptools() && is_setuptools_folder(&it.file_name().to_string_lossy())
        });
        old.try_for_each(|entry| files::remove(&entry.path()))
    }

    fn own_folder(&self) -> PathBuf {
        self.workspace.build.join(".backend")
    }

    fn out(&self) -> PathBuf {
        self.workspace.build.join("dist")
    }

    /// Gives the script that reads it.
    fn write_request(&self, environment: &Environment, settings: &Variables, torch: bool) -> Result<String> {
        let request = serde_json::json!({
            "project": environment.path(&self.project),
            "backend": self.pyproject.backend(),
            "backend_path": self.pyproject.texts("build-system.backend-path"),
            "settings": settings,
            "out": environment.path(&self.out()),
            "torch": torch,
        });
        let (folder, script) = (self.own_folder(), self.own_folder().join("call_backend.py"));
        [&folder, &self.out()].into_iter().try_for_each(fs_err::create_dir_all)?;
        fs_err::write(folder.join("request.json"), request.to_string())?;
        fs_err::write(&script, CALL)?;
        Ok(environment.path(&script))
    }

    /// Of the last call.
    pub fn answer(&self) -> Answer {
        let json = std::fs::read(self.own_folder().join("answer.json")).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }

    pub fn wheel(&self) -> Result<PathBuf> {
        let mut made = WheelName::all_in(&self.out());
        if made.len() > 1 {
            bail!("{STEP} made {} wheels in one call", made.len());
        }
        Ok(made.pop().with_context(|| format!("{STEP} made no wheel"))?.0)
    }
}
