//! All that was found in a project.

use std::collections::BTreeSet;

use anyhow::Result;
use hipwheel_formats::rocm::Backend;
use hipwheel_plan::matrix::Variables;
use hipwheel_support::error::Hint;
use hipwheel_support::{process, usage};

use super::cmake::{Listfiles, UNKNOWN, asks_git};
use super::layout::Layout;
use super::python::{Package, PythonProject};
use super::survey::{self, Trial};
use super::switches::{self, Settings};
use super::{axes, driver, packages};

pub struct Draft {
    pub layout: Layout,
    pub python: PythonProject,
    pub package: Package,
    /// This says why the backend compiles, as it follows the word "because". `None` means the cmake driver.
    pub reason: Option<&'static str>,
    /// These are `None` where the build runs no CMake that could be read.
    pub files: Option<Listfiles>,
    pub hip: Option<Trial>,
    pub cpu: Option<Trial>,
    pub env: Settings,
    /// For a PyTorch extension, this has each ROCm release that has a PyTorch which the project admits, and that
    /// PyTorch.
    pub torches: Option<Vec<(String, String)>>,
}

impl Draft {
    pub fn new(layout: Layout, wanted: Option<&str>) -> Result<Self> {
        let python = PythonProject::read(&layout.python)?;
        let named = python.pyproject.text("tool.scikit-build.cmake.source-dir");
        let folder = named.map(|it| layout.python.join(it)).or(layout.cmake.clone());
        let mut files = folder.as_deref().map(Listfiles::new).transpose()?;
        let mut hip = files.as_ref().map(|files| survey::hip_build(files, &python));
        let torch = driver::extends_pytorch(&python, hip.as_ref());
        let reason = driver::why_the_backend(&python, hip.as_ref());
        let (package, cpu, env) = if reason.is_some() {
            if !python.backend_runs_cmake() {
                (files, hip) = (None, None);
            }
            let module = hip.as_ref().and_then(|hip| hip.outcome.extensions.first()).map(String::as_str);
            (python.likeliest_package(wanted, module), None, switches::environment(&python, torch))
        } else {
            let (files, hip) = files.as_ref().zip(hip.as_ref()).ok_or_else(|| {
                let hint = "name the project's folder, or write a matrix with `driver: pep517`";
                usage!("{} has no CMakeLists.txt, and nothing else compiles", layout.source.display())
                    .hint(hint)
            })?;
            (python.package(wanted)?, survey::cpu_build(files, hip), Settings::default())
        };
        let torches = torch.then(|| axes::torches(&axes::torch_requirements(&python)));
        Ok(Self { layout, python, package, reason, files, hip, cpu, env, torches })
    }

    /// Gives the project, if its backend compiles.
    pub fn python_project(&self) -> Option<&PythonProject> {
        self.reason.map(|_| &self.python)
    }

    pub fn packages(&self) -> Vec<String> {
        if self.torches.is_some() {
            return packages::FOR_PYTORCH.split(' ').map(String::from).collect();
        }
        let outcomes = Vec::from_iter(self.hip.iter().chain(&self.cpu).map(|trial| &*trial.outcome));
        let unused = self.files.as_ref().zip(outcomes.first()).map(|(files, hip)| files.unused(hip));
        packages::find(&self.layout.source, &outcomes, self.python_project(), &unused.unwrap_or_default())
    }

    /// Tells whether the project also builds without HIP, and so may have a wheel of the same name without it.
    pub fn is_hip_optional(&self) -> bool {
        let looks = self.python.script.runs("hipcc") && self.python.script.uses(&["which"]);
        looks || self.env.has_switch || self.files.as_ref().is_some_and(survey::can_lack_hip)
    }

    /// Tells whether git can answer, if the build asks it about its commit. It cannot in a source distribution.
    pub fn git(&self) -> Option<bool> {
        let (script, source) = (&self.python.script, &self.layout.source);
        let in_script = script.runs("git") && script.texts().flat_map(|it| it.split(' ')).any(asks_git);
        let mut git = std::process::Command::new("git");
        git.args(["rev-parse", "--verify", "--quiet", "HEAD:./"]).current_dir(source);
        (in_script || self.hip.as_ref().is_some_and(|hip| hip.outcome.asks_git)).then(|| {
            !source.join("PKG-INFO").exists() && process::capture(git).is_ok_and(|it| it.status.success())
        })
    }

    /// Gives the Linux and the Windows name of each library that the back end's target collects.
    pub fn libraries(&self, backend: Backend) -> BTreeSet<[String; 2]> {
        let [hip, cpu] =
            [&self.hip, &self.cpu].map(|it| it.as_ref().map(Trial::libraries).unwrap_or_default());
        if backend == Backend::Cpu { cpu } else { &hip - &cpu }
    }

    /// Tells whether each release gives the libraries names of its own, as far as the files tell.
    pub fn holds_several_releases(&self) -> bool {
        self.libraries(Backend::Hip).iter().all(|[name, _]| name.contains(UNKNOWN))
    }

    /// Gives the NAME of `libNAME_rocm72.so`, where the library is named as the loader expects.
    pub fn loader_name(&self) -> Option<String> {
        let name =
            |[linux, _]: [String; 2]| Some(linux.strip_prefix("lib")?.split_once("_rocm")?.0.to_owned());
        self.libraries(Backend::Hip).into_iter().find_map(name)
    }

    /// Gives the project's CMake options, and those that a CPU target sets otherwise.
    pub fn options(&self) -> (Settings, Variables) {
        let [mut common, mut for_cpu] = [&self.hip, &self.cpu]
            .map(|it| it.as_ref().map(|trial| trial.options.clone()).unwrap_or_default());
        for_cpu.retain(|name, value| match common.get_mut(name) {
            Some(hip) if hip == "hip" && value == "cpu" => {
                "{backend}".clone_into(hip);
                false
            }
            hip => hip.is_none_or(|hip| hip != value),
        });
        if self.reason.is_some() {
            let of_backend = self.python.cmake_options();
            common.retain(|name, value| of_backend.get(name) != Some(value));
        }
        (Settings::new(common, self.hip.iter().flat_map(Trial::options_about_hip)), for_cpu)
    }
}
