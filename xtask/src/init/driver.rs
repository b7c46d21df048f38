//! Who should compile a project, and why.

use hipwheel_plan::matrix::Driver;

use super::cmake::Outcome;
use super::python::PythonProject;

/// CMake packages that only an extension module needs.
const BINDINGS: [&str; 3] = ["pybind11", "nanobind", "cython"];

fn finds(cmake: &Outcome, package: &str) -> bool {
    cmake.packages.keys().any(|name| name.eq_ignore_ascii_case(package))
}

/// `cmake` is what the project's CMake files would do, if it has any.
pub fn extends_pytorch(python: &PythonProject, cmake: Option<&Outcome>) -> bool {
    python.setup.mentions(&["cpp_extension", "cudaextension"])
        || python.backend_runs_cmake() && cmake.is_some_and(|cmake| finds(cmake, "torch"))
}

/// The reason follows the word "because". `None` where nothing seems to compile.
pub fn choose(python: &PythonProject, cmake: Option<&Outcome>) -> Option<(Driver, &'static str)> {
    let runs_cmake = python.backend_runs_cmake();
    let makes_module =
        |cmake: &Outcome| !cmake.extensions.is_empty() || BINDINGS.iter().any(|it| finds(cmake, it));
    let has_modules = python.setup.words().any(|word| word == "ext_modules");
    let reasons = [
        (extends_pytorch(python, cmake), "the project builds a PyTorch extension"),
        (python.pyproject.backend() == "mesonpy", "the backend is meson-python, which compiles with Meson"),
        (
            runs_cmake && cmake.is_some_and(makes_module),
            "the backend runs CMake to make a Python extension module",
        ),
        (runs_cmake && cmake.is_none(), "the backend runs CMake on files that only it can find"),
        (!runs_cmake && python.setup.mentions(&["hipcc"]), "setup.py calls hipcc itself"),
        (cmake.is_none() && has_modules, "setup.py compiles extension modules"),
    ];
    let for_backend = reasons.into_iter().find(|(holds, _)| *holds).map(|(_, why)| (Driver::Pep517, why));
    for_backend
        .or(cmake
            .map(|_| (Driver::CMake, "CMake compiles, and the backend only has to pack the Python files")))
}
