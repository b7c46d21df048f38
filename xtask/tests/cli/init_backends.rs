//! What `init` writes for projects whose own backend compiles.

use serde_json::{Value, json};

use crate::init::{ABSENT, init, target};

const NO_CMAKE: (&str, &str) = ("CMakeLists.txt", ABSENT);
const TORCH: (&str, &str) = (
    "setup.py",
    "from torch.utils.cpp_extension import CUDAExtension\nsetup(ext_modules=[CUDAExtension('x._C')])",
);

fn pyproject(backend: &str, requires: &str, more: &str) -> String {
    format!(
        "[build-system]\nrequires = [{requires}]\nbuild-backend = '{backend}'\n[project]\nname = 'x'\n{more}"
    )
}

/// Those after the four that every project gets.
fn packages(matrix: &Value) -> Value {
    target(matrix, "debian-sid").unwrap()["debian"]["packages"].as_array().unwrap()[4..].into()
}

#[test]
fn it_picks_the_driver_and_says_why() {
    let scikit = pyproject("scikit_build_core.build", "'nanobind', 'pybind11>=2'", "");
    let (scikit, meson) = (("pyproject.toml", scikit.as_str()), pyproject("mesonpy", "", ""));
    let nanobind = "project(x CXX HIP)\nfind_package(nanobind REQUIRED)\nnanobind_add_module(_core a.hip)";
    let by_hand = "project(x CXX HIP)\nfind_package(pybind11 REQUIRED)\nadd_library(_core MODULE a.hip)";
    for (files, expected) in [
        (
            &[scikit, ("CMakeLists.txt", nanobind)][..],
            "pep517, because the backend runs CMake to make a Python ext",
        ),
        (
            &[scikit, ("CMakeLists.txt", by_hand)],
            "pep517, because the backend runs CMake to make a Python ext",
        ),
        (&[("pyproject.toml", &meson), NO_CMAKE], "pep517, because the backend is meson-python"),
        (&[("setup.py", "run(['hipcc'])"), NO_CMAKE], "pep517, because setup.py calls hipcc itself"),
        (&[("setup.py", "run(['hipcc'])")], "pep517, because setup.py calls hipcc itself"),
        (&[("setup.py", "setup(ext_modules=[a])"), NO_CMAKE], "pep517, because setup.py compiles extension"),
        (&[("setup.py", "# hipcc and CUDAExtension are not used")], "cmake, because"),
        (&[scikit], "cmake, because"),
    ] {
        let (matrix, printed) = init(files);
        assert!(printed.contains(expected) && !printed.contains("warning"), "{files:?}: {printed}");
        let project = &matrix["project"];
        if expected.starts_with("pep517") {
            let keys: Vec<_> = project.as_object().unwrap().keys().collect();
            assert_eq!(json!(keys), json!(["driver", "glibc", "hip-flags", "package", "python"]));
            assert_eq!(json!([project["driver"], packages(&matrix)]), json!(["pep517", []]));
        } else {
            assert!(project["driver"].is_null());
        }
    }
}

#[test]
fn the_backend_gets_only_the_cmake_options_that_it_does_not_pass_itself() {
    let own = pyproject("scikit_build_core.build", "", "[tool.scikit-build.cmake.define]\nFAST = true");
    let cmake = "project(${SKBUILD_PROJECT_NAME})\noption(FAST \"\")\nadd_library(helper a.cpp)\n\
                 if(USE_HIP)\nenable_language(HIP)\nendif()\npybind11_add_module(alone a.hip)";
    let (matrix, _) = init(&[("pyproject.toml", &own), ("CMakeLists.txt", cmake), ("x/__init__.py", ABSENT)]);
    assert_eq!(matrix["project"]["cmake"], json!({"USE_HIP": "ON"}));
    assert_eq!(matrix["project"]["package"], "alone");
}

#[test]
fn the_python_is_one_that_the_project_admits() {
    for (wanted, expected) in [(">=3.9", "3.13"), ("<3.13", "3.12"), (">=3.14", "3.14"), ("==3.10.*", "3.10")]
    {
        let own = pyproject("mesonpy", "", &format!("requires-python = '{wanted}'"));
        assert_eq!(init(&[("pyproject.toml", &own)]).0["project"]["python"], json!([expected]));
        let script = format!("setup(ext_modules=[], python_requires = '{wanted}')");
        assert_eq!(init(&[("setup.py", &script), NO_CMAKE]).0["project"]["python"], json!([expected]));
    }
}

#[test]
fn each_release_gets_a_pytorch_that_exists_for_it_and_that_the_project_admits() {
    for (wanted, expected, default) in [
        ("torch", "2.9", "debian-sid"),
        ("torch==2.8.0", "2.8.0", "debian-sid"),
        ("torch >= 2.10, <2.13", "2.12", "debian-experimental"),
    ] {
        let own = pyproject("setuptools.build_meta", &format!("'{wanted}'"), "");
        let (matrix, printed) = init(&[TORCH, NO_CMAKE, ("pyproject.toml", &own)]);
        assert_eq!(matrix["project"]["torch"], json!([expected]), "{wanted}");
        assert!(target(&matrix, default).is_some() && !printed.contains("warning"), "{wanted}: {printed}");
    }
    let (matrix, _) = init(&[TORCH, NO_CMAKE]);
    assert_eq!(matrix["targets"][3], json!({"os": "Linux", "rocm": "7.2.4", "torch": ["2.14"]}));
    assert_eq!(packages(&matrix), json!(["librocthrust-dev"]));
    let old = pyproject("setuptools.build_meta", "'torch<2'", "");
    assert!(init(&[TORCH, NO_CMAKE, ("pyproject.toml", &old)]).1.contains("exclude every PyTorch"));
}

#[test]
fn it_adds_the_packages_that_the_sources_and_the_script_name() {
    let (matrix, _) = init(&[
        NO_CMAKE,
        ("setup.py", "run(['hipcc', '-lhipfft'])"),
        ("csrc/a.cu", "#include <cub/cub.cuh>\r\n#include \"rocrand/rocrand.h\""),
        ("tests/b.hip", "#include <rccl/rccl.h>"),
    ]);
    assert_eq!(packages(&matrix), json!(["libhipcub-dev", "libhipfft-dev", "librocrand-dev"]));
    let (matrix, _) = init(&[("sort.hip", "#include <thrust/sort.h>")]);
    assert_eq!(json!([matrix["project"]["driver"], packages(&matrix)]), json!([null, ["librocthrust-dev"]]));
}

#[test]
fn it_makes_setup_py_build_in_place_of_downloading() {
    let script = "A = os.getenv(\"A_FORCE_BUILD\", \"FALSE\") == \"TRUE\"\nif os.environ.get('B_FORCE_BUILD') == '1':\n\
                  \x20 print('B_FORCE_BUILD')\nSKIP = os.getenv('A_SKIP_CUDA_BUILD')\nCUDAExtension";
    let (matrix, _) = init(&[NO_CMAKE, ("setup.py", script)]);
    assert_eq!(matrix["project"]["env"], json!({"A_FORCE_BUILD": "TRUE", "B_FORCE_BUILD": "1"}));
    assert!(matrix["project"]["wheel"]["env"].is_null());
}
