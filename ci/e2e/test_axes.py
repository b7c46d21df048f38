"""Several wheels for one platform: for each Python, each PyTorch and each target."""

import json
import shutil

import pytest
from example_projects import Example, device_units, gpus_in, metadata_of, tags_of
from support import members, sha256

full = pytest.mark.full


@pytest.fixture
def module(tmp_path):
    return Example("setuptools", tmp_path / "project").without_hip_headers()


def pythons_tested(printed):
    return [line.split("on Python ")[1].split()[0] for line in printed.splitlines() if "Testing" in line]


def test_each_python_gets_a_tested_wheel_and_device_code_is_compiled_once(module, tmp_path):
    module.settings["python"] = ["3.14t", "3.10"]
    # A build requirement's header lies in a folder that is named after the Python.
    module.edit("pyproject.toml", "requires = [", 'requires = ["pybind11>=3", ')
    module.edit("setup.py", "*gpus", '*gpus, "-I" + __import__("pybind11").get_include()')
    module.append("csrc/scale.hip", "#include <pybind11/detail/pybind11_namespace_macros.h>")
    assert [it["python"] for it in json.loads(module("plan", "--json").stdout)["wheels"]] == ["3.10", "3.14t"]
    first, second = module.build(env={"HIPWHEEL_CACHE_DIR": tmp_path / "cache"})
    assert device_units(first, "compiled") == device_units(second, "reused") == ["gfx90a"]
    assert pythons_tested(module("ci").stderr) == ["3.10", "3.14t"]
    assert [tags_of(wheel) for wheel in module.wheels()] == ["cp310-cp310", "cp314-cp314t"]
    assert pythons_tested(module("test", "--python=3.10").stderr) == ["3.10"]
    module("audit", "--target=hip", *module.wheels())


@full
def test_device_code_that_reads_pythons_headers_is_compiled_for_each(module, tmp_path):
    module.edit("setup.py", "*gpus", '*gpus, "-I" + __import__("sysconfig").get_path("include")')
    module.settings["python"] = ["3.10", "3.14t"]
    own = {"HIPWHEEL_CACHE_DIR": tmp_path / "cache"}
    assert [device_units(it, "compiled") for it in module.build(env=own)] == [["gfx90a"], []]
    module.append(
        "csrc/scale.hip", "#include <patchlevel.h>\n__attribute__((device)) int minor = PY_MINOR_VERSION;"
    )
    assert [device_units(it, "compiled") for it in module.build(env=own)] == [["gfx90a"], ["gfx90a"]]


def test_a_wheel_for_the_stable_abi_is_built_once_and_tested_on_each_python(module):
    module.edit("setup.py", "libraries=", "py_limited_api=True, libraries=")
    module.write("setup.cfg", "[bdist_wheel]\npy_limited_api = cp311\n")
    module.settings["python"] = ["3.11", "3.14"]
    printed = module("ci").stderr
    assert tags_of(module.wheel()) == "cp311-abi3"
    assert printed.count("Building") == 1 and pythons_tested(printed) == ["3.11", "3.14"]


@full
def test_a_wheel_whose_tag_is_widened_serves_every_python(module):
    module.edit("setup.py", '"scaler._core", ["csrc/core.c"]', '"scaler.libkernel", []')
    module.edit(
        "setup.py",
        "\n\nsetup(",
        "\n    def get_ext_filename(self, name):\n        return name.replace('.', '/') + '.so'\n\nsetup(",
    )
    module.write("src/scaler/__init__.py", "")
    module.settings["python"] = ["3.10", "3.14t"]
    module.settings["wheel"] = {"python-tag": "py3"}
    assert pythons_tested(module("ci").stderr) == ["3.10", "3.14t"]
    assert tags_of(module.wheel()) == "py3-none"


@pytest.mark.parametrize(("python", "said"), [("3.9", "requires-python"), ("3.99", "3.99"), ("2.7", "2.7")])
def test_a_python_that_cannot_be_had_is_refused(module, python, said):
    failed = module("ci", "--python", python, code=None)
    assert failed.returncode in (1, 2) and said in failed.stderr.split("error: ")[-1]
    assert not module.dist.exists() and "Building" not in failed.stderr


def two_targets(project):
    target = project.matrix["targets"][0]
    project.matrix["targets"][:1] = [
        target | {"name": "a", "rocm": "6.4.1", "architectures": ["gfx90a"]},
        target | {"name": "b", "rocm": "6.4.2", "architectures": ["gfx1100"]},
    ]


def test_under_pep517_each_target_has_its_own_wheel(module, tmp_path):
    two_targets(module)
    assert "would have the same file name" in module("plan", code=2).stderr
    module.settings["wheel"] = {
        "name": "{name}-rocm{hip}",
        "local": "rocm{rocm}",
        "requires": ["x{hip}; os_name=='x'"],
    }
    module("ci")
    first, second = module.wheels()
    assert first.name.startswith("scaler_rocm64-1.0+rocm6.4.1-cp3") and "+rocm6.4.2-" in second.name
    assert (gpus_in(first), gpus_in(second)) == (["gfx90a"], ["gfx1100"])
    wanted = {"Name: scaler-rocm64", "Version: 1.0+rocm6.4.1", "Requires-Dist: x6.4; os_name=='x'"}
    assert wanted <= set(metadata_of(first))
    assert {name.split("/")[0] for name in members(first)} == {
        "scaler",
        "scaler_rocm64-1.0+rocm6.4.1.dist-info",
    }
    module("check-tag", "v1.0", first, second)
    module("check-tag", "v1.1", first, second, code=1)

    digests = [sha256(first), sha256(second)]
    shutil.move(module.path / "output", tmp_path / "downloaded")
    shutil.rmtree(module.dist)
    module("wheel", "--libs", tmp_path / "downloaded")
    assert [sha256(wheel) for wheel in module.wheels()] == digests


@pytest.fixture
def library(tmp_path):
    """Two targets that both make libscaler.so, under the cmake driver."""
    project = Example("ctypes", tmp_path / "project").without_hip_headers()
    project.settings |= {"driver": "cmake", "libraries": {"hip": ["libscaler.so"]}}
    two_targets(project)
    return project


def test_per_target_gives_the_same_under_cmake(library):
    library.settings["wheel"] = {"per": "target", "local": "rocm{rocm}"}
    library("ci", "--no-isolation")
    assert [gpus_in(wheel) for wheel in library.wheels()] == [["gfx90a"], ["gfx1100"]]
    assert library("test", "--no-isolation").stderr.count("Testing") == 2


def test_targets_that_replace_each_others_wheel_still_work_with_a_warning(library):
    assert "per: target" in library("plan").stderr
    library("ci", "--no-isolation", "--target=a")
    assert "the wheel of b replaces that of a" in library("ci", "--no-isolation", "--target=b").stderr
    assert gpus_in(library.wheel()) == ["gfx1100"]

    library.edit("pyproject.toml", 'version = "1.0"', 'dynamic = ["version"]')
    library.write("setup.py", "import os, setuptools\nsetuptools.setup(version='2+' + os.environ['SUFFIX'])")
    library.settings["wheel"] = {"env": {"SUFFIX": "hip{hip}"}}
    library("build", "--target=b")
    assert "/scaler-2+hip6.4-" in library("wheel", "--no-isolation", "--target=b").stdout
