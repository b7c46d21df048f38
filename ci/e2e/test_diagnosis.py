"""An error shows its cause and leads to its cure. The output is that of the real tools."""

import pytest
from example_projects import OWN_BACKEND, own_backend
from support import commit, git

CMAKE = "cmake_minimum_required(VERSION 3.21)\nproject(tiny NONE)\n"
CONFIGURE = 'sh("cmake -GNinja -B top && ninja -v -C top")'
# The first compile only tests for a feature, and the build goes on after it.
AFTER_A_PROBE = 'os.system("echo probe | cc -xc -c - -o probe.o")\nprint("cc -c a.c -o a.o", flush=True)\n'


@pytest.fixture
def backend(project):
    project.matrix["project"] = {"package": "tiny", "driver": "pep517"}
    del project.matrix["targets"][1:]
    project.write("pyproject.toml", OWN_BACKEND)
    project.write("tiny/__init__.py", "")
    return project


def error(project):
    return project("build", code=1).stderr.split("\nerror: ")[-1]


@pytest.mark.parametrize(
    ("code", "file", "cause", "package"),
    [
        (AFTER_A_PROBE + 'sh("cc -c a.c")', "#include <hipfft/hipfft.h>", "hipfft.h", "libhipfft-dev"),
        ('sh("hipcc -nogpuinc -xhip -c a.c")', "#include <thrust/sort.h>", "sort.h", "librocthrust-dev"),
        ('sh("cc -shared a.c -lrocsparse")', "", "-lrocsparse", "librocsparse-dev"),
        (CONFIGURE, "find_package(MIOpen REQUIRED)", "CMake Error", "libmiopen-dev"),
        (CONFIGURE, "add_custom_target(a ALL COMMAND expr 6 + 36 COMMAND false)", "\n    42", None),
        ('sh("cc -c a.c")', "#include <hipblas/absent.h>", "absent.h", None),
        ('sh("cc a.c")', "int f(void); int main(void) { return f(); }", "undefined reference to", None),
        (
            AFTER_A_PROBE + 'print("\\n" * 20, flush=True)\nint("nine")',
            "",
            "ValueError: invalid literal",
            None,
        ),
    ],
)
def test_the_excerpt_shows_the_cause_and_names_a_missing_package(backend, code, file, cause, package):
    backend.write("own.py", own_backend(code))
    backend.write("a.c", file + "\n")
    backend.write("CMakeLists.txt", CMAKE + file)
    message = error(backend)
    assert cause in message and "CalledProcessError" not in message and "probe" not in message
    assert f"add {package} to" in message if package else "-dev" not in message


def test_a_clash_of_hips_headers_with_gccs_has_a_cure_that_works(backend):
    backend.write(
        "own.py", own_backend('sh("c++ -std=c++20 -D__HIP_PLATFORM_AMD__ -c a.cpp && expr 6 + 36 && false")')
    )
    backend.write("a.cpp", "#include <hip/hip_runtime_api.h>\n#include <format>\n")
    assert "set `glibc: 2.28`" in error(backend)
    backend.matrix["project"]["glibc"] = "2.28"
    assert "| 42" in backend("build", code=1).stderr


@pytest.mark.parametrize(
    ("module", "cure"), [("yaml", 'build-requires: ["pyyaml"]'), ("torch", "`project.torch`")]
)
def test_a_missing_module_names_the_key_that_adds_it(backend, module, cure):
    backend.write("own.py", f"import {module}")
    message = error(backend)
    assert f"{backend.path}/own.py" in message and cure in message


def test_a_build_without_hip_code_names_the_switches(backend):
    backend.write("own.py", own_backend('sh("cc -shared -xc /dev/null -o tiny/libtiny.so")'))
    backend.write("setup.py", 'os.getenv("TINY_USE_ROCM") == "yes"\nos.getenv("TINY_DEBUG")')
    message = error(backend)
    assert 'env: {TINY_USE_ROCM: "yes"}' in message and "TINY_DEBUG" not in message


def test_a_cmake_build_without_hip_code_names_the_option(project):
    project.matrix["project"]["cmake"]["BACKEND"] = "cpu"
    assert 'cmake: {BACKEND: "' in error(project)


def test_a_download_or_a_submodule_is_blamed_only_where_it_can_be_the_cause(backend):
    backend.write("setup.py", 'os.getenv("TINY_FORCE_BUILD")')
    backend.write(".gitmodules", '[submodule "vendor"]\npath = vendor\nurl = ../vendor\n')
    (backend.path / "vendor").mkdir()
    git(backend.path, "init")
    git(backend.path, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor")
    commit(backend.path)
    for code, expected in [
        ('int("nine")', []),
        ('open("vendor/version")', ["vendor is not checked out"]),
        ('import urllib.request\nurllib.request.urlopen("absent://wheel")', ["TINY_FORCE_BUILD"]),
    ]:
        backend.write("own.py", own_backend(code))
        printed = backend("build", code=1).stderr
        assert [it for it in ("vendor is not checked out", "TINY_FORCE_BUILD") if it in printed] == expected


def test_packages_that_conflict_are_named(project, sid):
    root = project.matrix["targets"][0]["debian"]
    project.matrix["targets"][0]["debian"] = root | {"packages": [*root["packages"], "postfix", "exim4"]}
    message = error(project)
    assert "Conflicts" in message and "postfix" in message and "debian.packages" in message
