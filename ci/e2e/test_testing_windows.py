"""The default test and the time limit on Windows, under Wine."""

import os

import pytest
from support import processes_with, run, wait_until
from wine import GCC, PYTHON, WindowsProject, dll

pytestmark = pytest.mark.full

MODULE = """
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_core"};
PyMODINIT_FUNC PyInit__core(void) { return getenv("BREAK") ? PyErr_NoMemory() : PyModuleDef_Init(&module); }
"""


@pytest.fixture
def project(tmp_path, wine, windows_tools):
    """Its wheel has a CPU library, an extension module that nothing imports, and a library that needs HIP."""
    project = WindowsProject(tmp_path, wine, windows_tools)
    project.matrix["targets"] = [{"os": "Windows", "backend": "cpu", "default": True}]
    project.put("libs/libtiny_cpu.dll", dll("cpu"))
    project.put("libs/libtiny_rocm72.dll", dll("rocm72"))
    (python,) = PYTHON.glob("python3?*.dll")
    module = project.path / "src/tiny/_core.pyd"
    run(
        [GCC, "-shared", "-x", "c", "-", "-x", "none", python, f"-I{PYTHON}/include", "-o", module],
        input=MODULE,
    )
    project.append("pyproject.toml", '[tool.setuptools.package-data]\ntiny = ["*.pyd"]')
    project("wheel", "--libs", "libs")
    return project


def test_the_default_test_loads_what_it_can_and_names_the_rest_and_a_limit_ends_a_test(project):
    printed = project("test").stderr
    assert "loaded libtiny_cpu.dll" in printed and "imported tiny._core" in printed
    assert "Leaving out tiny/libtiny_rocm72.dll" in printed
    project.matrix["project"]["test"] = {"env": {"BREAK": "1"}}
    assert "MemoryError" in project("test", code=1).stderr

    marker = f"sleeper-{os.getpid()}"
    sleeper = f'python -c "import time; time.sleep(600)" {marker}'
    project.matrix["project"]["test"] = {"run": sleeper, "timeout": "5s"}
    assert "the test was stopped after 5s" in project("test", code=1).stderr
    wait_until(lambda: not processes_with(marker), "the test to end", seconds=30)
