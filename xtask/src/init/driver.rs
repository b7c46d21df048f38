//! Decides who compiles a project.

use super::cmake::UNKNOWN;
use super::python::PythonProject;
use super::{survey::Trial, switches};

/// These backends only pack files, unless a script of the project's makes them do more.
const PACKERS: [&str; 6] = ["setuptools", "hatchling", "flit_core", "poetry", "pdm", "uv_build"];

pub fn extends_pytorch(python: &PythonProject, cmake: Option<&Trial>) -> bool {
    let script = &python.script;
    script.uses(&["CUDAExtension"])
        || script.uses(&["torch"]) && script.uses(&["cpp_extension"])
        || python.backend_runs_cmake() && cmake.is_some_and(|cmake| cmake.outcome.finds("torch"))
}

/// Gives the reason for `pep517`, as it follows the word "because", if the backend compiles.
pub fn why_the_backend(python: &PythonProject, cmake: Option<&Trial>) -> Option<&'static str> {
    let (pyproject, script) = (&python.pyproject, &python.script);
    if extends_pytorch(python, cmake) {
        return Some("the project builds a PyTorch extension");
    }
    if python.backend_runs_cmake() {
        // Only the cmake driver puts the libraries of several releases into one wheel.
        let is_versioned = cmake.into_iter().flat_map(Trial::libraries).any(|it| it[0].contains(UNKNOWN));
        let can_stand_back = is_versioned && !switches::skip_variable(script).is_empty();
        return (!can_stand_back).then_some("the backend runs CMake");
    }
    let reasons = [
        (script.runs("hipcc"), "setup.py calls hipcc itself"),
        (script.uses(&["ext_modules", "cffi_modules"]), "setup.py compiles extension modules"),
        (pyproject.at("tool.setuptools.ext-modules").is_some(), "setuptools compiles extension modules"),
        (python.uses_cargo(), "the backend runs cargo"),
        (!PACKERS.iter().any(|it| pyproject.backend().starts_with(it)), "the backend compiles by itself"),
    ];
    reasons.into_iter().find(|(holds, _)| *holds).map(|(_, why)| why)
}
