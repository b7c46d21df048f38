"""Repair as part of making a wheel, under both drivers."""

import json
import re
import shutil

import pytest
import wheels
from portable import DRIVERS, bundled, hip_library, use_driver, use_openmp
from support import assert_auditwheel_agrees, members, run, shared_library

VERSIONED = """
add_library(part SHARED part.cpp)
set_target_properties(part PROPERTIES VERSION 1.2 SOVERSION 1)
target_link_libraries(tiny PRIVATE part)
install(TARGETS part DESTINATION tiny/lib)
"""
MODULE = """
#include <Python.h>
#include <omp.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "threads"};
PyMODINIT_FUNC PyInit_threads(void) { return omp_get_max_threads() ? PyModuleDef_Init(&module) : NULL; }
"""
SETUP = """
from setuptools import Extension, setup
setup(ext_modules=[Extension("tiny.threads", ["module.c"], extra_link_args=["-fopenmp"])])
"""


def runpaths(wheel, tmp_path):
    (tmp_path / "library").write_bytes(hip_library(wheel))
    printed = run(["readelf", "--dynamic", tmp_path / "library"]).stdout
    return ":".join(re.findall(r"Library r(?:un)?path: \[(.*)\]", printed)).split(":")


@pytest.mark.parametrize("driver", DRIVERS)
def test_openmp_is_bundled_and_the_wheel_can_be_made_again_with_no_toolchain(project, driver, tmp_path):
    use_driver(project, driver)
    use_openmp(project)
    project.append("CMakeLists.txt", "target_compile_options(tiny PRIVATE -g)")
    project.append("CMakeLists.txt", "target_link_options(tiny PRIVATE -Wl,-rpath,${CMAKE_BINARY_DIR})")
    project.matrix["project"]["wheel"] = {"strip": True}
    project("ci")
    wheel = project.wheel()
    (built,) = project.output.rglob("*_rocm*.so")
    assert bundled(wheel) == ["libgomp"]
    own = [it for it in runpaths(wheel, tmp_path) if not re.search("rocm|torch/lib", it)]
    assert set(own) - {"$ORIGIN"} == {"$ORIGIN/../tiny.libs"}
    assert wheels.device_section(hip_library(wheel)) == wheels.device_section(built.read_bytes())
    assert_auditwheel_agrees(wheel)

    contents = members(wheel)
    assert b"GCC RUNTIME LIBRARY EXCEPTION" in b"".join(v for k, v in contents.items() if "/licenses/" in k)
    sbom = json.loads(contents["tiny-1.0.dist-info/sboms/hipwheel.cdx.json"])
    assert any("/libgomp1@" in component.get("purl", "") for component in sbom["components"])
    debug = project.path / "output/debug" / wheel.stem / "tiny" / f"{built.name}.debug"
    assert debug.stat().st_size > built.stat().st_size - len(hip_library(wheel)) - 20_000 > 20_000

    libs = shutil.move(project.path / "output", tmp_path / "libs")
    project.matrix["targets"][0]["debian"] = {"suite": "sid", "packages": ["never-installed"]}
    again = project("wheel", "--libs", libs, "--out", tmp_path / "again").stdout.strip()
    assert members(again) == contents

    (stored,) = libs.rglob("libgomp*.bundled")
    stored.write_bytes(stored.read_bytes()[:900])
    refused = project("wheel", "--libs", libs, code=1).stderr
    assert f"libgomp.so.1, which tiny/{built.name} needs" in refused
    assert members(project.wheel()) == contents

    stored.unlink()
    made = project("wheel", "--libs", libs, "--out", tmp_path / "lacking")
    assert "needs libgomp.so.1, which no build has stored" in made.stderr
    assert "libgomp.so.1" in project("audit", made.stdout.strip(), code=1).stdout


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_library_is_found_where_the_linker_found_it(project, driver):
    use_driver(project, driver)
    vendor = project.path / "vendor"
    inner = shared_library(vendor / "libinner.so", "int inner() { return 1; }", "-Wl,-soname,libinner.so")
    source = 'int inner(); extern "C" int outer() { return inner() + 1; }'
    shared_library(vendor / "libouter.so", source, "-Wl,-soname,libouter.so", "-x", "none", inner)
    project.append("answer.cpp", 'extern "C" int outer(); int both() { return outer(); }')
    project.append(
        "CMakeLists.txt", "target_link_libraries(tiny PRIVATE ${CMAKE_SOURCE_DIR}/vendor/libouter.so)"
    )
    project("build")
    project("wheel")
    assert bundled(project.wheel()) == ["libinner", "libouter"]
    assert_auditwheel_agrees(project.wheel())

    if driver == "cmake":
        next(project.output.glob("libinner*.bundled")).unlink()
        assert "Fresh" not in project("build").stderr
        inner.unlink()
        refused = project("build", code=1).stderr
        assert "libinner.so, which libouter.so (needed by libtiny_rocm" in refused
        assert not list(project.output.glob("*.bundled*"))


def test_a_library_of_the_system_is_bundled_though_a_requirement_has_its_name(project):
    use_openmp(project)
    project.matrix["project"]["wheel"] = {"requires": ["gomp"]}
    project("build")
    project("wheel")
    assert bundled(project.wheel()) == ["libgomp"]
    next(project.output.glob("libgomp*.bundled")).unlink()
    project("wheel")
    assert "libgomp.so.1" in project("audit", project.wheel(), code=1).stdout


def test_what_the_matrix_calls_provided_is_left_out(project):
    use_openmp(project)
    project.matrix["audit"] = {"provided": ["libgomp.so.*"]}
    project("build")
    assert "libgomp" not in project("wheel").stderr
    assert bundled(project.wheel()) == []
    del project.matrix["audit"]
    project("build")
    assert [need["name"] for need in project.record()["bundle"]] == ["libgomp.so.1"]


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_chain_of_links_keeps_the_names_that_are_used(project, driver):
    use_driver(project, driver)
    project.write("part.cpp", "int part() { return 1; }")
    project.append("answer.cpp", "int part(); int whole() { return part(); }")
    project.append("CMakeLists.txt", VERSIONED)
    if driver == "cmake":
        project.matrix["project"]["libraries"] = {"hip": ["*_rocm*.so", "libpart.so"]}
    project("ci")
    kept = [name for name in members(project.wheel()) if name.startswith("tiny/") and "libpart" in name]
    installed = [f"tiny/lib/libpart.so{version}" for version in ("", ".1", ".1.2")]
    assert kept == (["tiny/libpart.so"] if driver == "cmake" else installed)
    assert_auditwheel_agrees(project.wheel())


@pytest.mark.full
def test_a_module_of_the_base_wheel_gets_its_libraries_too(project):
    project.write("module.c", MODULE)
    project.write("setup.py", SETUP)
    project.matrix["project"]["wheel"] = {"toolchain": "cpu"}
    project.matrix["project"]["python"] = ["3.13"]
    project("ci")
    assert bundled(project.wheel()) == ["libgomp"]
    assert_auditwheel_agrees(project.wheel())


def test_the_workflow_keeps_the_debug_files(project):
    project.matrix["workflow"] = {"install": "true"}
    project.matrix["project"]["wheel"] = {"strip": True}
    project("workflow")
    assert "path: output/debug" in (project.path / ".github/workflows/wheels.yml").read_text()
