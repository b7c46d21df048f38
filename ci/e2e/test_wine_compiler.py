"""Builds under Wine with a real compiler for Windows: the clang and lld-link in Zig, on MinGW's libraries."""

import shutil
import sys
from pathlib import Path

import pytest
import yaml
from runner import commands
from support import FIXTURES, checkout, run, sha256
from wine import GCC, ZIG, WindowsProject, dll, dos

pytestmark = pytest.mark.full


def clang_target():
    """What turns a CPU target into one that uses that compiler."""
    gcc = Path(run([GCC, "-print-libgcc-file-name"]).stdout.strip()).parent
    mingw = Path(run([GCC, "-print-file-name=dllcrt2.o"]).stdout.strip()).resolve().parents[1]
    headers = ["include/c++", "include/c++/x86_64-w64-mingw32", ZIG.parent / "lib/include", mingw / "include"]
    libraries = ["stdc++", "mingw32", "gcc", "gcc_eh", "mingwex", "msvcrt", "kernel32"]
    link = [
        *(
            "-entry:DllMainCRTStartup",
            "-alternatename:__image_base__=__ImageBase",
            dos(mingw / "lib/dllcrt2.o"),
        ),
        *(f"-libpath:{dos(folder)}" for folder in (gcc, mingw / "lib")),
        *(f"lib{name}.a" for name in libraries),
    ]
    env = {
        "CXX": f"Z:{ZIG} clang --driver-mode=g++",
        "CXXFLAGS": " ".join(f"-isystem Z:{gcc / folder}" for folder in headers),
        "MINGW_LINK": " ".join(link).replace("\\", "/"),
    }
    return {"env": env, "cmake": {"CMAKE_USER_MAKE_RULES_OVERRIDE": f"Z:{FIXTURES}/wine/link.cmake"}}


@pytest.fixture
def project(tmp_path, wine, windows_tools):
    project = WindowsProject(tmp_path, wine, windows_tools)
    shutil.copy(FIXTURES / "tiny/CMakeLists.txt", project.path)
    project.matrix["project"]["cmake"] = {"BACKEND": "{backend}"}
    project.matrix["targets"] = [{"os": "Windows", "backend": "cpu", "default": True, **clang_target()}]
    # One home for the module, so that CMake is installed once.
    del project.env["HIPWHEEL_HOME"]
    return project


def test_the_kernels_compile_for_the_cpu_and_pass_their_tests(project, windows_tools, tmp_path):
    matrix = yaml.safe_load((checkout(project.path) / "matrix.yaml").read_text())
    (target,) = [target for target in matrix["targets"] if target.get("name") == "windows-cpu"]
    project.matrix = matrix | {"targets": [target | clang_target() | {"default": True}]}
    # pytest needs colorama only on Windows, and pip would read that marker for this machine.
    wanted = [*matrix["project"]["test"]["requires"], "colorama"]
    platform = ["--platform=win_amd64", "--python-version=3.11", "--only-binary=:all:"]
    run([sys.executable, "-m", "pip", "download", "--dest", tmp_path / "wheels", *platform, *wanted])
    windows_tools.files.update({path.name: path.read_bytes() for path in (tmp_path / "wheels").iterdir()})

    assert "warning" not in project("build").stderr
    assert "clang version" in project.record("libnibble_cpu.dll")["compiler"]
    project.put("gpu/libnibble_rocm72.dll", dll("rocm72"))
    project("wheel", "--libs", "output", "gpu")
    # NumPy calls functions that Wine's own C library lacks. Python brings Microsoft's.
    overrides = project.wine.env["WINEDLLOVERRIDES"] + ";ucrtbase=n,b"
    printed = project("test", env={"WINEDLLOVERRIDES": overrides}).stderr
    assert printed.count("relative L1") == 9


def test_a_dll_is_rebuilt_to_the_same_bytes(project):
    project("build")
    first = sha256(project.library("*.dll"))
    shutil.rmtree(project.path / ".hipwheel")
    project("build")
    assert sha256(project.library("*.dll")) == first


def test_a_compile_error_is_annotated_at_its_line(project, tmp_path):
    (tmp_path / ".git").mkdir()
    project.write("answer.cpp", "\r\nint answer() { return unknown; }\r\n")
    runner = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": dos(tmp_path), "RUNNER_OS": "Windows"}
    printed = project("build", env=runner, code=1).stderr
    (where,) = [where for name, where, _ in commands(printed) if name == "error"]
    assert where == {"file": "my projé/answer.cpp", "line": "2", "col": "23"}
    assert 'reproduce: hipwheel build --matrix "my projé/matrix.yaml" --target windows-cpu' in printed
