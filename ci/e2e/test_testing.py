"""`test`, and how `ci` holds back a wheel that fails."""

import pytest
from support import BINARY, Project, shared_library


def test_a_wheel_reaches_dist_only_after_its_test(project):
    project.write(
        "check.py",
        "import six, sys, tiny\nassert 'site-packages' in tiny.__file__\nsys.exit(int(sys.argv[1]))",
    )
    project.matrix["project"]["test"] = {
        "run": "python {source}/check.py $CODE",
        "requires": ["six"],
        "env": {"CODE": "3"},
    }
    failed = project("ci", "--no-isolation", code=1).stderr
    assert "is held back: the test failed (exit status: 3)" in failed and not project.dist.exists()
    assert failed.endswith("\nreproduce: hipwheel ci --no-isolation\n")
    project.matrix["project"]["test"]["env"]["CODE"] = "0"
    assert project("ci", "--no-isolation", "--offline").stdout.strip() == str(project.wheel())


def test_the_installed_package_is_tested_even_where_pytest_finds_the_sources_first(project):
    (project.path / "src/tiny").rename(project.path / "tiny")
    project.write("tiny/__init__.py", "from . import forgotten")
    project.write("tiny/forgotten/__init__.py", "")
    check = "import os, tiny\ndef test_it():\n    assert 'site-packages' in tiny.__file__\n"
    check += "    assert os.path.exists(os.environ['DATA'])"
    for folder in ("tests", "tiny/tests"):
        project.write(f"{folder}/__init__.py", "")
        project.write(f"{folder}/test_it.py", check)
    project.write("tiny/conftest.py", "")
    test = {"run": "pytest {source}", "requires": ["pytest"], "env": {"DATA": "{source}/answer.cpp"}}
    project.matrix["project"]["test"] = test

    def ci(packages, code):
        listed = f'[project]\nname = "tiny"\nversion = "1"\n[tool.setuptools]\npackages = {packages}\n'
        project.write("pyproject.toml", listed)
        return project("ci", "--no-isolation", code=code).stderr

    assert "cannot import name 'forgotten'" in ci(["tiny"], 1) and not project.dist.exists()
    assert "2 passed" in ci(["tiny", "tiny.forgotten"], 0)
    own = "cp -r {source}/tiny . && echo 'print(6 * 7)' >tiny/__init__.py && python -c 'import tiny'"
    test["run"] = f"test $({own}) = 42"
    project("test")
    test["run"] = "pytest {project}"
    assert "hipwheel calls that folder `{source}`" in project("plan").stderr


def test_the_audit_fails_ci_and_each_command_says_how_to_repeat_it(project):
    project.matrix["audit"] = {"max-wheel-size": "1"}
    failed = project("ci", "--no-isolation", env={"ROCM_VERSION": "6.4"}, code=1).stderr
    assert "is held back: the audit found a fault" in failed and not project.dist.exists()
    assert failed.endswith("\nreproduce: hipwheel ci --rocm 6.4 --no-isolation\n")
    (wheel,) = project.path.glob(".hipwheel/wheels/*.whl")
    assert f"reproduce: hipwheel audit {wheel} --all\n" in project("audit", wheel, "--all", code=1).stderr


@pytest.mark.full
def test_a_shared_wheel_and_a_targets_own_are_told_apart(project):
    own = {"name": "own", "wheel": {"per": "target", "local": "own"}}
    project.matrix["targets"] = [project.matrix["targets"][0], project.matrix["targets"][0] | own]
    project("build", "--all")
    project("wheel", "--all", "--no-isolation")
    for target in ("hip", "own"):
        done = project("test", "--target", target)
        (tested,) = done.stdout.splitlines()
        assert ("+own" in tested) == (target == "own") and f" in {target} " in done.stderr


def test_without_a_command_the_libraries_are_loaded_in_the_named_toolchain(project, tmp_path):
    project.matrix["project"]["test"] = {"toolchain": "cpu"}
    assert "holds no Linux wheel" in project("test", code=1).stderr
    shared_library(tmp_path / "libs/libtiny_rocm72.so")
    shared_library(tmp_path / "libs/libtiny_cpu.so", "int absent(); int call() { return absent(); }")
    project("wheel", "--no-isolation", "--libs", tmp_path / "libs")
    failed = project("test", code=1).stderr
    assert " in cpu " in failed and "undefined symbol" in failed


def test_the_default_test_says_where_a_missing_module_belongs(project, tmp_path):
    libs = shared_library(tmp_path / "libs/libtiny_rocm64.so").parent
    for module, is_advised in [("absent.part", True), ("tiny.forgotten", False)]:
        project.write("src/tiny/__init__.py", f"import {module}")
        project("wheel", "--no-isolation", "--libs", libs)
        assert ("`test.requires`" in project("test", code=1).stderr) == is_advised


def test_libraries_that_cannot_share_a_process_pass_and_one_that_crashes_is_named(project, tmp_path):
    """The package loads one of two libraries that register the same thing."""
    registers = 'extern "C" void abort(); int count; int once = count++ ? (abort(), 0) : 0;'
    for name in ("rocm64", "cpu"):
        shared_library(tmp_path / f"libs/libtiny_{name}.so", registers)
    load = "ctypes.CDLL(__path__[0] + '/libtiny_rocm64.so', ctypes.RTLD_GLOBAL)"
    project.write("src/tiny/__init__.py", f"import ctypes\n{load}")

    def run_test(code):
        project("wheel", "--no-isolation", "--libs", tmp_path / "libs")
        return project("test", code=code).stderr

    assert "loaded libtiny_cpu.so" in run_test(0)
    shared_library(tmp_path / "libs/libtiny_cpu.so", registers.replace("count++", "1"))
    assert "error: loading libtiny_cpu.so ended in signal 6" in run_test(1)


def test_the_host_engine_copes_with_an_awkward_path(sid, tmp_path):
    project = Project(tmp_path / "a b,c:d é'")
    quoted = " && ".join(f"test -f {it}{{source}}/answer.cpp{it}" for it in ("", "'", '"'))
    project.matrix["project"]["test"] = {"run": f"{quoted} && python -c 'import tiny'"}
    project("wheel", "--no-isolation", "--libs", shared_library(tmp_path / "libs/libtiny_rocm72.so").parent)
    sid.run([BINARY, "test", "--engine=host", "--offline"], cwd=project.path)
    project("test", "--engine=docker")
