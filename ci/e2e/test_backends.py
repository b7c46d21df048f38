"""`driver: pep517` with each kind of backend, on the projects in examples/."""

import json
import shutil

import pytest
from example_projects import OWN_BACKEND, Example, device_units, gpus_in, tags_of
from portable import glibc_floor
from support import assert_auditwheel_agrees, members, run_hipwheel, sha256

TWO = ["gfx90a", "gfx1100"]
full = pytest.mark.full


def with_pybind11(project):
    project.edit("pyproject.toml", "nanobind>=2", "pybind11")
    project.edit("CMakeLists.txt", "(nanobind CONFIG", "(pybind11 CONFIG")
    project.edit("CMakeLists.txt", "nanobind_add_module(_core FREE_THREADED", "pybind11_add_module(_core")
    project.edit("csrc/core.cpp", "nanobind/nanobind.h", "pybind11/pybind11.h")
    project.edit("csrc/core.cpp", "nanobind/stl/vector.h", "pybind11/stl.h")
    project.edit("csrc/core.cpp", "NB_MODULE", "PYBIND11_MODULE")


@pytest.mark.parametrize(
    "kind",
    ["nanobind", *(pytest.param(it, marks=full) for it in ["pybind11", "meson", "setuptools", "ctypes"])],
)
def test_init_and_ci_give_a_tested_wheel_with_no_edit(kind, tmp_path, sid):
    project = Example(kind.replace("pybind11", "nanobind"), tmp_path / "project")
    if kind == "pybind11":
        with_pybind11(project)
    run_hipwheel("init", cwd=project.path)
    printed = run_hipwheel("ci", "--with-deps", "--arch", ",".join(TWO), cwd=project.path).stderr
    wheel = project.wheel()
    assert gpus_in(wheel) == sorted(TWO) and "Audited" in printed and "Testing" in printed
    assert tags_of(wheel).startswith("py3-none" if kind == "ctypes" else "cp3")
    assert not [line for line in printed.splitlines() if line.startswith("warning")]
    assert glibc_floor(wheel) <= 28
    assert_auditwheel_agrees(wheel)


@pytest.mark.parametrize("kind", ["setuptools", "meson", pytest.param("nanobind", marks=full)])
def test_plain_split_and_cached_builds_give_the_same_wheel(kind, tmp_path):
    def wheel_of(name, *arguments):
        project = Example(kind, tmp_path / name).without_hip_headers()
        project.target["architectures"] = TWO
        own = {"HIPWHEEL_CACHE_DIR": tmp_path / "cache"}
        (built,) = project.build(*arguments, env=own)
        project("wheel", env=own)
        return sha256(project.wheel()), built

    plain, _ = wheel_of("plain", "--plain")
    split, first = wheel_of("split")
    cached, second = wheel_of("cached")
    assert plain == split == cached
    assert device_units(first, "compiled") == device_units(second, "reused") == sorted(TWO)
    assert {unit["outcome"] for unit in second["compile"]["units"]} == {"reused"}


@pytest.fixture
def module(tmp_path):
    """The quickest example: setup.py calls hipcc."""
    return Example("setuptools", tmp_path / "project").without_hip_headers()


@pytest.mark.quick
def test_a_build_has_its_record_flags_variables_and_placeholders(module):
    module.edit(
        "setup.py", "\nsetup(", "\nprint('GOT', *map(os.environ.get, os.environ['SHOW'].split()))\nsetup("
    )
    module.append("csrc/scale.hip", "static_assert(FROM_FLAG == 7);")
    module.target["architectures"] = TWO
    module.settings["hip-flags"].append("-DFROM_FLAG=7")
    module.settings["env"] = {"SHOW": "A B PYTORCH_ROCM_ARCH GPU_ARCHS HIP_ARCHITECTURES", "A": "{rocm}"}
    module.settings["wheel"] = {"env": {"B": "{backend}-{other}"}}
    done = module("build", "--json", "--explain", "--timings")
    assert "GOT 6.4 hip-{other} gfx90a;gfx1100 gfx90a;gfx1100 gfx90a,gfx1100\n" in done.stderr
    (record,) = json.loads(done.stdout)["targets"][0]["libraries"]
    assert record["architectures"] == TWO and record["path"].startswith("scaler/_core.cpython-3")
    assert "scale.hip" in (module.path / ".hipwheel/timings.json").read_text()
    assert "Fresh" in module("build").stderr

    module.append("src/scaler/__init__.py", "edited = True")
    module("ci", "--offline")
    content = members(module.wheel())
    assert b"edited" in content["scaler/__init__.py"]
    assert any(name.endswith(".so.hipwheel.json") for name in content)


@pytest.mark.parametrize("asked", ["[]", '["--offload-arch=native"]'])
def test_a_compile_that_names_no_gpu_gets_the_planned_ones(module, asked):
    module.edit("setup.py", "*gpus", f"*{asked}")
    module.target["architectures"] = TWO
    (built,) = module.build("--plain")
    assert gpus_in(next(module.output.rglob(built["libraries"][0]["library"]))) == sorted(TWO)


def test_a_missing_gpu_fails_and_names_the_file(module):
    module.edit("setup.py", "*gpus", '"--offload-arch=gfx90a"')
    failed = module("ci", "--arch", ",".join(TWO), code=1).stderr.split("error: ")[-1]
    assert "scaler/_core.cpython-3" in failed and "gfx1100" in failed and not module.dist.exists()


def test_a_hip_target_without_device_code_fails(module):
    module.write("csrc/scale.hip", 'extern "C" const char* scale_on_gpu(float*, int, float) { return 0; }')
    assert "device code" in module("ci", code=1).stderr.split("error: ")[-1]


def test_the_builds_own_folders_are_taken_out_of_the_runpath(module):
    module.edit("setup.py", "libraries=", 'runtime_library_dirs=[os.getcwd(), "$ORIGIN/kept"], libraries=')
    (built,) = module.build()
    library = next(module.output.rglob(built["libraries"][0]["library"]))
    (described,) = json.loads(run_hipwheel("inspect", "--json", library).stdout)["libraries"]
    assert described["runpaths"] == ["$ORIGIN/kept"]


@pytest.mark.parametrize("engine", ["docker", pytest.param("podman", marks=full)])
def test_another_engine_gives_the_same_wheel(module, engine):
    module("build")
    module("wheel")
    first = sha256(module.wheel())
    for folder in ("output", "dist", ".hipwheel"):
        shutil.rmtree(module.path / folder)
    module("ci", "--engine", engine)
    assert sha256(module.wheel()) == first


@full
def test_the_host_engine_on_a_machine_with_the_sdk(module, sid):
    module.save()
    module.run_inside(sid, "ci", "--engine=host")
    assert gpus_in(module.wheel()) == ["gfx90a"]


def test_the_shell_runs_the_backend(module):
    printed = module(
        "shell", "--", "sh", "-c", 'build >&2 && ls dist && python -c "import setuptools"'
    ).stdout
    assert printed.startswith("scaler-1.0-cp3") and not module.output.exists()


def test_shards_fill_the_cache_for_the_final_build(module, tmp_path):
    module.target["architectures"] = TWO
    own = {"HIPWHEEL_CACHE_DIR": tmp_path / "cache"}
    shares = [device_units(module.build(f"--shard={it}/2", env=own)[0], "compiled") for it in (1, 2)]
    assert sorted(shares) == [["gfx1100"], ["gfx90a"]] and not list(module.path.glob("output/**/*.whl"))
    (built,) = module.build(env=own)
    assert device_units(built, "reused") == sorted(TWO)


DOWNLOADS = """\
import os, shutil
def build_wheel(folder, config_settings=None, metadata_directory=None):
    return os.path.basename(shutil.copy("prebuilt.zip", folder + "/%s"))
"""


def test_a_bad_backend_gets_a_clear_error_and_leaves_dist_alone(module):
    def refused():
        message = module("ci", code=1).stderr.split("\nerror: ")[-1]
        assert sha256(module.wheel()) == before
        return message

    module("ci")
    before = sha256(module.wheel())
    module.append("csrc/scale.hip", "int broken = ;")
    assert "csrc/scale.hip:6:14: error: expected expression" in refused()
    module.write("pyproject.toml", OWN_BACKEND)
    assert "No module named 'own'" in refused()
    module.write("own.py", "def build_wheel(*arguments):\n    return 'absent.whl'")
    assert "made no wheel" in refused()
    module.write("own.py", DOWNLOADS % module.wheel().name)
    shutil.copy(module.wheel(), module.path / "prebuilt.zip")
    module.write("setup.py", 'import os\nforced = os.getenv("SCALER_FORCE_BUILD", "FALSE") == "TRUE"')
    message = refused()
    assert "prebuilt wheel" in message and "SCALER_FORCE_BUILD" in message


@pytest.mark.parametrize("kind", ["nanobind", "meson", "setuptools"])
def test_the_cmake_driver_points_to_pep517_where_it_is_wrong(kind, tmp_path):
    project = Example(kind, tmp_path / "project").without_hip_headers()
    del project.settings["driver"]
    assert "driver: pep517" in project("ci", code=None).stderr and not project.dist.exists()
