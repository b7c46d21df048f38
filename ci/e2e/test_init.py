"""`hipwheel init && hipwheel ci`, and the JSON Schema. What init reads is in xtask/tests/cli/init.rs."""

import json
import shutil

import jsonschema
import pytest
import yaml
from support import FIXTURES, REPO, members, run

SCHEMA = json.loads((REPO / "docs/matrix.schema.json").read_text())
TINY = (FIXTURES / "tiny/CMakeLists.txt").read_text()
HATCHLING = ("hatchling", "hatchling.build")
SCIKIT_BUILD = ("scikit-build-core", "scikit_build_core.build")
SETUPTOOLS = ("setuptools>=70.1", "setuptools.build_meta")

# A switch, a name with no `rocm`, no CPU back end, and tests that need what the root lacks.
SWITCHED = """
cmake_minimum_required(VERSION 3.21)
project(fast CXX)
option(FAST_USE_HIP "" OFF)
option(FAST_BUILD_TESTS "" ON)
add_subdirectory(native)
if(FAST_BUILD_TESTS)
  find_package(Catch2 REQUIRED)
endif()
"""
SWITCHED_NATIVE = """
add_library(${PROJECT_NAME} ../answer.cpp)
if(FAST_USE_HIP)
  enable_language(HIP)
  find_package(hipblas REQUIRED)
  target_sources(fast PRIVATE ../scale.hip)
endif()
"""
# Only its backend can configure this one, and it has its own option for the GPUs.
INSTALLED = """
cmake_minimum_required(VERSION 3.21)
project(${SKBUILD_PROJECT_NAME} VERSION ${SKBUILD_PROJECT_VERSION} LANGUAGES CXX HIP)
set(OWN_GPUS gfx1030 CACHE STRING "")
add_library(core SHARED answer.cpp scale.hip)
set_target_properties(core PROPERTIES VERSION 1.2 SOVERSION 1 HIP_ARCHITECTURES "${OWN_GPUS}")
install(TARGETS core LIBRARY DESTINATION acme_kernels/lib)
"""
# HIP as a matter of the C++ compiler.
OLD_STYLE = """
cmake_minimum_required(VERSION 3.21)
project(old CXX)
find_package(hip REQUIRED)
add_library(old_rocm SHARED scale.hip)
set_source_files_properties(scale.hip PROPERTIES LANGUAGE CXX)
target_link_libraries(old_rocm PRIVATE hip::device)
"""


def make(folder, name, backend, package, cmake, **more):
    """A git checkout with no matrix."""
    pyproject = (
        f'[build-system]\nrequires = ["{backend[0]}"]\nbuild-backend = "{backend[1]}"\n'
        f'[project]\nname = "{name}"\nversion = "1.0"\n'
    )
    files = {"pyproject.toml": pyproject, f"{package}/__init__.py": "", "CMakeLists.txt": cmake, **more}
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    for source in ("answer.cpp", "scale.hip"):
        shutil.copy(FIXTURES / "tiny" / source, folder)
    run(["git", "init", "--quiet", folder])
    run(["git", "add", "."], cwd=folder)


def faults(matrix):
    return [error.message for error in jsonschema.Draft7Validator(SCHEMA).iter_errors(yaml.safe_load(matrix))]


def adopt(hipwheel, folder, *flags):
    """Gives the wheel's members, and what `ci` printed."""
    assert "warning" not in hipwheel("init", *flags, cwd=folder).stderr
    assert faults((folder / "matrix.yaml").read_text()) == []
    printed = hipwheel("ci", "--arch", "gfx90a", cwd=folder).stderr
    untracked = run(["git", "ls-files", "--others", "--exclude-standard"], cwd=folder).stdout.split()
    assert [name for name in untracked if "_loader" not in name] == [".gitignore", "matrix.yaml"]
    (wheel,) = (folder / "dist").iterdir()
    return members(wheel), printed


def test_setuptools_with_a_src_layout_and_the_loader(hipwheel, sid, tmp_path):
    uses_loader = (
        "import os, pathlib\nfrom ._loader import Loader\n"
        "loader = Loader('tiny', 'TINY', pathlib.Path(__file__).parent)\n"
        "os.environ['TINY_ROCM_VERSION'] = loader.parse_file(loader.files()[1])[1].tag\n"
        "print('the answer is', loader.load_gpu().tiny_answer())\n"
    )
    make(tmp_path, "Tiny", SETUPTOOLS, "src/tiny", TINY, **{"src/tiny/__init__.py": uses_loader})
    _, printed = adopt(hipwheel, tmp_path, "--loader")
    for line in ("the answer is 42", "loaded libtiny_cpu.so", "loaded libtiny_rocm"):
        assert line in printed


def test_hatchling_with_a_flat_layout_and_a_switch(hipwheel, sid, tmp_path):
    more = {"native/CMakeLists.txt": SWITCHED_NATIVE, "tests/__init__.py": ""}
    make(tmp_path, "Fast-Math", HATCHLING, "fast_math", SWITCHED, **more)
    held, printed = adopt(hipwheel, tmp_path)
    assert {"fast_math/__init__.py", "fast_math/libfast.so"} <= held.keys()
    assert "loaded libfast.so" in printed


def test_scikit_build_core_with_a_dotted_name(hipwheel, sid, tmp_path):
    make(tmp_path, "acme.kernels", SCIKIT_BUILD, "src/acme_kernels", INSTALLED)
    held, printed = adopt(hipwheel, tmp_path)
    assert {"acme_kernels/__init__.py", "acme_kernels/lib/libcore.so"} <= held.keys()
    assert "loaded libcore.so" in printed


@pytest.mark.full
def test_a_project_that_expects_hipcc_as_its_cxx_compiler(hipwheel, sid, tmp_path):
    make(tmp_path, "old", SETUPTOOLS, "old", OLD_STYLE)
    hipwheel("init", cwd=tmp_path)
    library = hipwheel("build", "--arch", "gfx1100", cwd=tmp_path).stdout.strip()
    (inspected,) = json.loads(hipwheel("inspect", library, "--json").stdout)["libraries"]
    assert inspected["architectures"] == ["gfx1100"]


def test_the_cmake_that_the_manual_shows(hipwheel, sid, tmp_path):
    cmake = (REPO / "docs/projects.md").read_text().split("```cmake")[1].split("```")[0]
    make(tmp_path, "example", SETUPTOOLS, "example", cmake)
    assert 'Loader("example", "EXAMPLE"' in hipwheel("init", "--loader", cwd=tmp_path).stderr
    assert "libexample_rocm" in hipwheel("build", "--arch", "gfx1100", cwd=tmp_path).stdout


def test_the_schema_in_docs_is_the_current_one(hipwheel):
    assert json.loads(hipwheel("schema").stdout) == SCHEMA, "run `hipwheel schema > docs/matrix.schema.json`"
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    assert faults((REPO / "matrix.yaml").read_text()) == []


AS_TYPED = """
version: 1
project:
  package: tiny
  cmake: {A: ON, B: 3, C: text}
  env:
  hip-flags: -O3
  pass-env: A, B
  test: {requires: pytest, runs-on: {linux: [self-hosted, gpu]}}
minimum-rocm: 6.4
architectures:
  - {os: LINUX, rocm: 7.10, add: "GFX1100; gfx90a"}
  - {add: [gfx942]}
toolchains:
targets:
  - {os: linux, rocm: 7.10, default: true, shards: 2, runs-on: big}
  - {name: 64, os: windows, backend: CPU, disk: 100}
audit:
  waive: [{rule: No_Device_Code, reason: 2026}]
"""


def test_the_schema_accepts_what_people_type(hipwheel, tmp_path):
    (tmp_path / "matrix.yaml").write_text(AS_TYPED)
    hipwheel("plan", cwd=tmp_path)
    assert faults(AS_TYPED) == []


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("version: 1", "version: 2"),
        ("package:", "pakage:"),
        ("os: linux", "os: macos"),
        ("os: linux", "os: 5"),
        ("rocm: 7.10, default", "rocm: 7.2.4.1, default"),
        ("backend: CPU", "backend: metal"),
        ("shards: 2", "shards: 0"),
        ("rule: No_Device_Code", "rule: none"),
        ("{add: [gfx942]}", "{os: Linux}"),
    ],
)
def test_the_schema_refuses_what_plan_refuses(hipwheel, tmp_path, right, wrong):
    (tmp_path / "matrix.yaml").write_text(AS_TYPED.replace(right, wrong))
    hipwheel("plan", cwd=tmp_path, code=2)
    assert faults(AS_TYPED.replace(right, wrong))
