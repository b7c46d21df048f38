"""Projects for the tests of bundling, `glibc` and `families`, and the means to load their wheels."""

import zipfile

from support import members

DRIVERS = ["cmake", "pep517"]
# Gives 3 only if OpenMP, threads, exceptions and streams all work.
HOST_CODE = """
#include <future>
#include <sstream>
#include <stdexcept>
extern "C" int tiny_answer() {
    int threads = 0, answer = 0;
#pragma omp parallel num_threads(3) reduction(+ : threads)
    threads++;
    try {
        std::async(std::launch::async, [=] { throw std::runtime_error(std::to_string(threads)); }).get();
    } catch (const std::exception& error) {
        std::istringstream(error.what()) >> answer;
    }
    return answer;
}
"""
# Every OpenMP runtime in the process has to be the wheel's own.
CHECK = """
import ctypes, pathlib, sys, tiny
(library,) = pathlib.Path(tiny.__file__).parent.glob("*_rocm*.so")
assert ctypes.CDLL(str(library)).tiny_answer() == 3
runtimes = {line.split()[-1] for line in open("/proc/self/maps") if "omp" in line.rpartition("/")[2]}
assert runtimes and all("/tiny.libs/" in path for path in runtimes), runtimes
"""
SCIKIT_BUILD = """
[build-system]
requires = ["scikit-build-core"]
build-backend = "scikit_build_core.build"
[project]
name = "tiny"
version = "1.0"
[tool.scikit-build]
install.strip = false
wheel.py-api = "py3"
"""


def use_driver(project, driver):
    """Makes the `project` fixture build under `driver`, with its HIP target alone."""
    project.matrix["project"]["driver"] = driver
    del project.matrix["targets"][1:]
    if driver == "pep517":
        project.write("pyproject.toml", SCIKIT_BUILD)
        project.append("CMakeLists.txt", "install(TARGETS tiny DESTINATION tiny)")


def use_openmp(project):
    project.write("answer.cpp", HOST_CODE)
    project.append("CMakeLists.txt", "find_package(OpenMP REQUIRED COMPONENTS CXX)")
    project.append("CMakeLists.txt", "target_link_libraries(tiny PRIVATE OpenMP::OpenMP_CXX)")
    project.write("check.py", CHECK)
    project.matrix["project"]["test"] = {"run": "python {source}/check.py"}


def hip_library(wheel):
    (found,) = (data for name, data in members(wheel).items() if "_rocm" in name and name.endswith(".so"))
    return found


def bundled(wheel):
    """The names in `.libs/`, each without its hash."""
    with zipfile.ZipFile(wheel) as archive:
        return sorted(name.split("/")[1].split("-")[0] for name in archive.namelist() if ".libs/" in name)


def glibc_floor(wheel):
    """The N of its tag `manylinux_2_N`."""
    return int(wheel.name.split("manylinux_2_")[1].split("_")[0])
