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

/// Gives the packages after the four that every project gets.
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
        (&[scikit, ("CMakeLists.txt", nanobind)][..], "pep517, because the backend runs CMake"),
        (&[scikit, ("CMakeLists.txt", by_hand)], "pep517, because the backend runs CMake"),
        (&[("pyproject.toml", &meson), NO_CMAKE], "pep517, because the backend compiles by itself"),
        (&[("setup.py", "my_cpp_extension = 1\nsetup(ext_modules=[])")], "pep517, because setup.py compiles"),
        (&[("setup.py", "run(['hipcc'])"), NO_CMAKE], "pep517, because setup.py calls hipcc itself"),
        (&[("setup.py", "run(['hipcc'])")], "pep517, because setup.py calls hipcc itself"),
        (&[("setup.py", "setup(ext_modules=[a])"), NO_CMAKE], "pep517, because setup.py compiles extension"),
        (&[("setup.py", "# hipcc and CUDAExtension are not used")], "cmake, because"),
        (&[scikit], "pep517, because the backend runs CMake"),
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
    assert_eq!(matrix["project"]["wheel"], json!({"local": "rocm{hip}"}));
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
    let other = init(&[TORCH, NO_CMAKE, ("a.cu", "#include <rocalution/rocalution.hpp>")]).0;
    assert_eq!(packages(&matrix), packages(&other));
    let old = pyproject("setuptools.build_meta", "'torch<2'", "");
    assert!(init(&[TORCH, NO_CMAKE, ("pyproject.toml", &old)]).1.contains("exclude every PyTorch"));
}

#[test]
fn it_adds_the_packages_that_the_sources_and_the_script_name() {
    let (matrix, _) = init(&[
        NO_CMAKE,
        ("setup.py", "run(['hipcc', '-lhipfft'])"),
        ("csrc/a.cu", "#include <hipcub/hipcub.hpp>\r\n#include \"rocrand/rocrand.h\""),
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

#[test]
fn it_sets_only_the_variables_that_turn_on_the_kernels_or_take_the_gpus() {
    for (script, expected) in [
        ("getenv('FORCE_CUDA', '0') == '1'; getenv('FORCE_ONLY_CUDA')", json!({"FORCE_CUDA": "1"})),
        ("environ.get('X_KEEP_CUDA_BUILD', 'FALSE') == 'TRUE'", json!({"X_KEEP_CUDA_BUILD": "TRUE"})),
        ("getenv('WITH_CUDA'); getenv('WITH_ROCM', 'OFF')", json!({"WITH_ROCM": "ON"})),
        ("getenv('X_BACKEND', 'cuda') == 'rocm'", json!({"X_BACKEND": "rocm"})),
        ("getenv('X_ARCHS', 'gfx90a').split(';')", json!({"X_ARCHS": "{architectures}"})),
        ("a = getenv('X_HIP_ARCH')\nb = a.split(',')", json!({"X_HIP_ARCH": "{gpus}"})),
        ("getenv('USE_HIP_GRAPHS'); getenv('SKIP_CUDA_BUILD'); getenv('X_CUDA_ARCHS')", json!(null)),
        ("getenv('X_TRITON_AMD_ENABLE'); getenv('X_DEBUG_CUDA_BUILD')", json!(null)),
        ("getenv('BUILD_CUDA', '1') # getenv('USE_ROCM')", json!(null)),
    ] {
        let (matrix, _) = init(&[NO_CMAKE, ("setup.py", &format!("{script}\n{}", TORCH.1))]);
        assert_eq!(matrix["project"]["env"], expected, "{script}");
    }
}

#[test]
fn it_reads_the_modules_that_setup_py_imports_but_not_the_package_itself() {
    let script = "sys.path.append('tools')\nimport numpy\nimport builder, os\nimport x\nsetup(ext_modules=a)";
    let (matrix, _) = init(&[
        ("setup.py", script),
        ("tools/builder/__init__.py", ""),
        ("tools/builder/context.py", "env_flag('X_USE_HIP')"),
        ("x/__init__.py", "from torch.utils.cpp_extension import load"),
    ]);
    let project = &matrix["project"];
    assert_eq!(
        json!([project["env"], project["wheel"], project["torch"], project["build-requires"]]),
        json!([{"X_USE_HIP": "1"}, {"local": "rocm{hip}"}, null, ["numpy"]])
    );
}

#[test]
fn it_always_chooses_a_package_for_a_backend_that_compiles() {
    let maturin = pyproject("maturin", "", "[tool.maturin]\nmodule-name = 'fast._core'");
    let plugin =
        pyproject("scikit_build_core.build", "", "[tool.scikit-build]\nwheel.install-dir = 'host/fx'");
    let two = [("a/__init__.py", ""), ("my_ops/__init__.py", "")];
    let script = |text| [("pyproject.toml", ""), ("setup.py", text), two[0], two[1]];
    for (files, expected) in [
        (&script("NAME = 'my-ops'\nsetup(name=NAME, ext_modules=[])")[..], "my_ops"),
        (&script("setup(ext_modules=[Extension('my_ops_cuda')])"), "my_ops"),
        (&[("setup.py", "setup(package_dir={'': 'code'}, ext_modules=[])"), ("code/b/__init__.py", "")], "b"),
        (&[("pyproject.toml", &maturin), ("x/__init__.py", ABSENT)], "fast"),
        (&[("pyproject.toml", &plugin), ("x/__init__.py", ABSENT)], "host"),
    ] {
        assert_eq!(init(files).0["project"]["package"], expected, "{files:?}");
    }
}

#[test]
fn what_pytorch_finds_is_no_option() {
    let own = pyproject("scikit_build_core.build", "'torch'", "");
    let cmake = "find_package(Torch REQUIRED)\nif(HIP_FOUND)\nadd_library(ops MODULE k.hip)\nendif()";
    let (matrix, printed) = init(&[("pyproject.toml", &own), ("CMakeLists.txt", cmake)]);
    assert!(matrix["project"]["cmake"].is_null() && !printed.contains("warning"), "{matrix} {printed}");
}

#[test]
fn only_a_project_that_can_do_without_hip_gets_a_local_version() {
    let own = pyproject("scikit_build_core.build", "", "");
    for (cmake, is_optional) in [
        ("enable_language(HIP)\nfind_package(HIP)", false),
        ("option(X_HIP \"\" ON)\nif(X_HIP)\nenable_language(HIP)\nendif()", true),
        ("check_language(HIP)\nif(CMAKE_HIP_COMPILER)\nenable_language(HIP)\nendif()", true),
        ("find_package(hip QUIET)\nif(hip_FOUND)\nenable_language(HIP)\nendif()", true),
    ] {
        let (matrix, _) = init(&[("pyproject.toml", &own), ("CMakeLists.txt", cmake)]);
        assert_eq!(matrix["project"]["wheel"]["local"] == "rocm{hip}", is_optional, "{cmake}");
    }
}
