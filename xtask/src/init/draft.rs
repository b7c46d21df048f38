//! All that was found in a project.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use hipwheel_formats::rocm::Backend;
use hipwheel_plan::matrix::{Driver, Variables};
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::usage;

use super::cmake::{Listfiles, MAX_FILE_BYTES, UNKNOWN};
use super::layout::Layout;
use super::packages::Packages;
use super::python::{Package, PythonProject};
use super::survey::{self, Trial};
use super::{axes, driver};

pub struct Draft {
    pub layout: Layout,
    pub python: PythonProject,
    pub package: Package,
    pub driver: Driver,
    /// Why that driver, as it follows the word "because".
    pub reason: &'static str,
    /// `None` where the build runs no CMake that could be read.
    pub hip: Option<Trial>,
    pub cpu: Option<Trial>,
    pub packages: Packages,
    /// For a PyTorch extension: each ROCm release that has a PyTorch which the project admits, and that PyTorch.
    pub torches: Option<Vec<(String, String)>>,
    /// The CMake files were followed only in part.
    pub is_cut_short: bool,
}

impl Draft {
    pub fn new(layout: Layout, wanted: Option<&str>) -> Result<Self> {
        let python = PythonProject::read(&layout.python)?;
        let top = layout.cmake.as_ref().map(|folder| folder.join("CMakeLists.txt"));
        if let Some(top) = top.filter(|top| top.metadata().is_ok_and(|it| it.len() > MAX_FILE_BYTES as u64)) {
            return Err(usage!("{} is too large: the limit for a CMake file is 1 MB", top.display())
                .hint("write matrix.yaml by hand"));
        }
        let files = layout.cmake.as_deref().map(Listfiles::new);
        let hip = files.as_ref().map(|files| survey::hip_build(files, &python));
        let Some((driver, reason)) = driver::choose(&python, hip.as_ref().map(|hip| &*hip.outcome)) else {
            let lack = layout.require_cmake().err().unwrap_or_else(|| anyhow!("found no CMakeLists.txt"));
            let hint = "if the project's backend compiles by itself, write a matrix with `driver: pep517`";
            let fault = Fault::of(&lack);
            let hint = fault.hint.as_ref().map_or(hint.to_owned(), |own| format!("{own}; {hint}"));
            return Err(Fault { hint: Some(hint), ..fault }.into());
        };
        let hip = hip.filter(|_| driver == Driver::CMake || python.backend_runs_cmake());
        let outcome = hip.as_ref().map(|hip| &*hip.outcome);
        let torch = driver::extends_pytorch(&python, outcome);
        let (cpu, package, packages) = match driver {
            Driver::CMake => {
                let cpu =
                    files.as_ref().zip(hip.as_ref()).and_then(|(files, hip)| survey::cpu_build(files, hip));
                let outcomes: Vec<_> = cpu.iter().map(|cpu| &*cpu.outcome).chain(outcome).collect();
                let packages = Packages::for_cmake(&layout.source, &outcomes);
                (cpu, python.package(wanted)?, packages)
            }
            Driver::Pep517 => {
                let module = outcome.and_then(|it| it.extensions.first()).map(String::as_str);
                let package = python.compiled_package(wanted, module)?;
                (None, package, Packages::for_backend(&layout.source, &python, outcome, torch))
            }
        };
        let torches = torch.then(|| axes::torches(&axes::torch_requirements(&python)));
        let is_cut_short = hip.is_some() && files.is_some_and(|files| files.were_too_much());
        Ok(Self { layout, python, package, driver, reason, hip, cpu, packages, torches, is_cut_short })
    }

    /// The Linux and the Windows name of each library that the back end's target collects.
    pub fn libraries(&self, backend: Backend) -> BTreeSet<[String; 2]> {
        let [hip, cpu] =
            [&self.hip, &self.cpu].map(|it| it.as_ref().map(Trial::libraries).unwrap_or_default());
        if backend == Backend::Cpu { cpu } else { &hip - &cpu }
    }

    /// Whether each release gives the libraries names of its own, as far as the files tell.
    pub fn holds_several_releases(&self) -> bool {
        self.libraries(Backend::Hip).iter().all(|[name, _]| name.contains(UNKNOWN))
    }

    /// The NAME of `libNAME_rocm72.so`, where the library is named as the loader expects.
    pub fn loader_name(&self) -> Option<String> {
        let name =
            |[linux, _]: [String; 2]| Some(linux.strip_prefix("lib")?.split_once("_rocm")?.0.to_owned());
        self.libraries(Backend::Hip).into_iter().find_map(name)
    }

    /// The project's CMake options, and those that a CPU target sets otherwise.
    pub fn options(&self) -> (Variables, Variables) {
        let [mut common, mut for_cpu] = [&self.hip, &self.cpu]
            .map(|it| it.as_ref().map(|trial| trial.options.clone()).unwrap_or_default());
        for_cpu.retain(|name, value| match common.get_mut(name) {
            Some(hip) if hip == "hip" && value == "cpu" => {
                "{backend}".clone_into(hip);
                false
            }
            hip => hip.is_none_or(|hip| hip != value),
        });
        if self.driver == Driver::Pep517 {
            let of_backend = self.python.cmake_options();
            common.retain(|name, value| of_backend.get(name) != Some(value));
        }
        (common, for_cpu)
    }
}
