"""PyTorch as an axis of the matrix, and PyTorch's own extension builder."""

import io
import json
import re
import sys
import sysconfig
import zipfile

import pytest
import sdk_wheels
import torch_stand_in
from emulator import stand_in
from example_projects import Example, device_units, gpus_in, metadata_of, tags_of
from fileserver import FileServer
from portable import glibc_floor
from support import assert_auditwheel_agrees, members, run, run_hipwheel, sha256

TWO = ["gfx90a", "gfx1100"]


def small_torch(version, hip, requires=()):
    """Has only what hipwheel asks of PyTorch."""
    text = f"import types\n__version__ = {version!r}\nversion = types.SimpleNamespace(hip={hip!r})\n"
    return sdk_wheels.wheel("torch", version, {"torch/__init__.py": text}, requires=requires)


@pytest.fixture
def module(tmp_path):
    """A project that imports PyTorch without declaring it, and a private index with four of them."""
    project = Example("setuptools", tmp_path / "project").without_hip_headers()
    project.edit(
        "setup.py",
        "\nsetup(",
        "\nimport torch\nopen('src/scaler/built.py', 'w').write(f'torch = {torch.__version__!r}')\nsetup(",
    )
    builds = {
        "2.10.0+cpu": None,
        "2.11.0+rocm7.2": "7.2.1",
        "2.12.1+rocm6.4": "6.4.1",
        "2.13.0+rocm6.4": "6.4.1",
    }
    with FileServer(map(small_torch, builds, builds.values()), login="user:s3cret-word") as server:
        project.settings["torch-index"] = server.url("simple")
        yield project


def test_each_pytorch_gets_a_wheel_that_is_tested_with_it(module):
    module.settings |= {
        "torch": ["2.12", "2.13"],
        "wheel": {"local": "torch{torch}", "requires": ["torch=={torch}.*"]},
        "test": {"run": "python -c 'import torch, scaler.built as b; assert b.torch == torch.__version__'"},
    }
    planned = module("plan", "--json").stdout
    assert [wheel["torch"] for wheel in json.loads(planned)["wheels"]] == ["2.12", "2.13"]
    printed = module("ci").stderr
    assert printed.count("Testing") == 2
    for wheel, version in zip(module.wheels(), ["2.12.1", "2.13.0"], strict=True):
        assert (
            f"+torch{version[:4]}-" in wheel.name
            and f"Requires-Dist: torch=={version[:4]}.*" in metadata_of(wheel)
        )
        assert version in members(wheel)["scaler/built.py"].decode()
    kept = [*module.path.glob(".hipwheel/logs/*"), *module.path.glob("output/**/*.json")]
    assert "s3cret" not in planned + printed + "".join(path.read_text() for path in kept)


def test_one_wheel_for_the_stable_abi_is_tested_with_each_pytorch(module):
    show = "import sys, torch, scaler.built as b; print('pair', b.torch, torch.__version__)"
    module.settings |= {
        "torch": ["2.13", "2.12"],
        "torch-abi": "stable",
        "test": {"run": f'python -c "{show}"'},
    }

    def pairs(*arguments):
        return re.findall(r"pair (2\S+)\+rocm6.4 (\S+)\+", module(*arguments).stderr)

    assert pairs("ci") == [("2.12.1", "2.12.1"), ("2.12.1", "2.13.0")]
    assert "Requires-Dist: torch>=2.12" in metadata_of(module.wheel())
    assert pairs("test", "--torch", "2.13") == [("2.12.1", "2.13.0")]
    module.settings["test"]["run"] = f'python -c "{show}; sys.exit(b.torch != torch.__version__)"'
    assert "with PyTorch 2.13: the test failed" in module("test", code=1).stderr


def test_without_isolation_the_test_sees_the_pythons_own_packages(project, sid, tmp_path):
    own = tmp_path / "own"
    run([sys.executable, "-m", "venv", "--without-pip", own])
    (site,) = own.glob("lib/*/site-packages")
    installed = [small_torch("2.13.0+cpu", None), *(sdk_wheels.wheel(it, "1", {}) for it in ("kept", "old"))]
    for _, content in installed:
        zipfile.ZipFile(io.BytesIO(content)).extractall(site)
    (site / "tools.pth").write_text(sysconfig.get_path("purelib"))
    project.write(
        "setup.py", "import setuptools as s\ns.setup(ext_modules=[s.Extension('tiny.a', ['answer.cpp'])])"
    )
    check = "from importlib.metadata import version as v; import torch; assert v('kept') + v('old') == '12'"
    test = {"run": f'python -c "{check}"', "requires": ["kept", "old>=2"]}
    project.matrix["project"] = {"package": "tiny", "driver": "pep517", "torch": ["2.13"], "test": test}
    project.matrix["targets"] = [{"os": "Linux", "backend": "cpu", "host": True, "default": True}]
    with FileServer(sdk_wheels.wheel(it, "2", {}) for it in ("kept", "old")) as index:
        env = {"PATH": f"{own}/bin:/usr/bin", "PIP_INDEX_URL": index.url("simple")}
        assert "Testing" in project("ci", "--no-isolation", env=env).stderr


def test_no_other_index_can_supply_pytorch(module):
    module.settings["torch"] = ["2.13"]
    module.edit("setup.py", "\nsetup(", "\nassert torch.version.hip == '6.4.1'\nsetup(")
    with FileServer([small_torch("2.13.0+rocm6.4", "6.4.9"), small_torch("2.13.1", "6.4.9")]) as other:
        (built,) = module.build(env={"PIP_EXTRA_INDEX_URL": other.url("simple")})
    assert built["libraries"][0]["torch_version"] == "2.13.0+rocm6.4"


@pytest.mark.parametrize(
    ("torch", "said"),
    [("2.11", "HIP 7.2, and the SDK has HIP 6.4"), ("2.10", "not built for ROCm"), ("2.9", "torch-index")],
)
def test_a_pytorch_that_does_not_fit_is_refused(module, torch, said):
    failed = module("ci", "--torch", torch, code=1).stderr
    assert said in failed and "s3cret" not in failed and not module.dist.exists()


def test_a_nightly_is_pinned_and_comes_with_kernels_only_for_the_gpu_under_test(module, tmp_path):
    nightly, gpus = "2.15.0.dev20261230", ["gfx942", "gfx1100"]
    # PyTorch's own builds require the first kind, and AMD's offer the second.
    requires = [f"rocm-sdk-device-{gpu}" for gpu in gpus]
    requires += [f"amd-torch-device-{gpu}; extra == 'device-{gpu}'" for gpu in gpus]
    kernels = [it.split(";")[0].replace("-", "_") for it in requires]
    files = [sdk_wheels.wheel(name, "1", {f"{name}.py": ""}) for name in kernels]
    files += [small_torch(f"{it}+rocm6.4", "6.4.1", requires) for it in (nightly, "2.15.0.dev20261231")]
    show = "import pkgutil; print('has', [it.name for it in pkgutil.iter_modules() if '_device_' in it.name])"
    module.edit("setup.py", "\nimport torch", f"\n{show}\nimport torch")
    module.target["architectures"] = ["gfx942"]
    with FileServer(files) as server:
        module.settings |= {
            "torch": [nightly],
            "torch-index": server.url("simple"),
            "wheel": {"local": "rocm{rocm-minor}.torch{torch}", "requires": ["torch=={torch}.*"]},
            "test": {"run": f'python -c "{show}; exit(3)"'},
        }
        module("build")
        module("wheel")
        emulator = {"HIPWHEEL_EMULATOR": stand_in(tmp_path / "emulator")}
        on_gpu = module("test", "--gpu", "gfx942", env=emulator, code=1).stderr
    assert any("has []" in log.read_text() for log in module.path.glob(".hipwheel/logs/hip*"))
    assert "has ['amd_torch_device_gfx942', 'rocm_sdk_device_gfx942']" in on_gpu
    assert f"+rocm6.4.torch{nightly}-" in module.wheel().name
    assert f"Requires-Dist: torch=={nightly}" in metadata_of(module.wheel())
    assert nightly in members(module.wheel())["scaler/built.py"].decode()


def with_stand_in(project):
    axes = {"python": [torch_stand_in.PYTHON], "torch": [torch_stand_in.TORCH]}
    project.settings |= {**axes, "torch-index": torch_stand_in.index().as_uri(), "glibc": "2.28"}
    return project


def test_an_extension_links_to_the_official_libraries_under_an_old_glibc(tmp_path):
    project = with_stand_in(Example("torch", tmp_path / "project"))
    # Older PyTorch asks for the user's name, and the user has no entry in a toolchain's /etc/passwd.
    project.append("src/scaler/__init__.py", "import os\nassert os.environ['USER'] == os.environ['LOGNAME']")
    assert "loaded _core." in project("ci").stderr
    wheel = project.wheel()
    assert gpus_in(wheel) == ["gfx90a"] and glibc_floor(wheel) <= 28
    (content,) = [content for name, content in members(wheel).items() if name.endswith(".so")]
    (tmp_path / "module").write_bytes(content)
    used = run(["nm", "--dynamic", "--undefined-only", "--demangle", tmp_path / "module"]).stdout
    assert "c10::cuda::getCurrentCUDAStream" in used
    # glibc 2.28's libstdc++ lacks this function. PyTorch exports it without a version.
    assert "std::ios_base_library_init()\n" in used


STABLE_MODULE = """\
#include <Python.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

static int64_t count(torch::stable::Tensor values) { return values.numel(); }
STABLE_TORCH_LIBRARY(scaler, library) { library.def("count(Tensor values) -> int"); }
STABLE_TORCH_LIBRARY_IMPL(scaler, CPU, library) { library.impl("count", TORCH_BOX(&count)); }

static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_core"};
PyMODINIT_FUNC PyInit__core() { return PyModuleDef_Init(&module); }
"""


@pytest.mark.full
def test_a_stable_extension_runs_under_two_real_versions_and_an_unstable_one_is_named(tmp_path):
    project, older = with_stand_in(Example("torch", tmp_path / "project")), "2.12"
    torch_stand_in.index(older)
    call = "import torch, scaler; print('counted', torch.ops.scaler.count(torch.ones(6)), torch.__version__)"
    project.settings |= {"torch-abi": "stable", "test": {"run": f'python -c "{call}"'}}
    project.settings["torch"].append(older)
    refused = project("ci", code=1).stderr
    assert "error[torch-abi]" in refused and "c10::" in refused and not project.dist.exists()

    project.write("csrc/core.cpp", STABLE_MODULE)
    project.write("src/scaler/__init__.py", "import torch\nfrom . import _core\n")
    assert re.findall(r"counted 6 (\d\.\d+)", project("ci").stderr) == [older, torch_stand_in.TORCH]
    assert f"Requires-Dist: torch>={older}" in metadata_of(project.wheel())


FINDS_TORCH = """\
cmake_minimum_required(VERSION 3.21)
project(scaler CXX)
find_package(Torch REQUIRED)
add_library(scale SHARED scale.hip)
target_link_libraries(scale PRIVATE ${TORCH_LIBRARIES})
install(TARGETS scale DESTINATION scaler)
"""
USES_ATEN = """\
#include <ATen/hip/HIPContext.h>
#include <c10/hip/HIPGuard.h>
__global__ void fill(float* values) { values[threadIdx.x] = 1; }
void launch(float* values) {
  c10::cuda::CUDAGuard guard(0);
  fill<<<1, at::cuda::getCurrentDeviceProperties()->warpSize, 0, at::cuda::getCurrentCUDAStream()>>>(values);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}
"""


@pytest.mark.full
def test_cmake_finds_pytorch_with_the_packages_that_init_names(tmp_path):
    project = with_stand_in(Example("torch", tmp_path / "project"))
    run_hipwheel("init", cwd=project.path)
    (planned,) = json.loads(run_hipwheel("plan", "--json", cwd=project.path).stdout)["targets"]
    project.target["debian"] = {key: planned["toolchain"][key] for key in ("suite", "packages")}
    project.edit("pyproject.toml", "setuptools>=70.1", "scikit-build-core")
    project.edit("pyproject.toml", "setuptools.build_meta", "scikit_build_core.build")
    project.write("CMakeLists.txt", FINDS_TORCH)
    project.write("scale.hip", USES_ATEN)
    project.write("src/scaler/__init__.py", "")
    assert "loaded libscale.so" in project("ci", "--with-deps").stderr
    assert not any("CMake Error" in log.read_text() for log in project.path.glob(".hipwheel/logs/*"))
    assert gpus_in(project.wheel()) == ["gfx90a"]


@pytest.mark.full
def test_pytorchs_own_builder_with_no_edit_to_the_project(tmp_path):
    project = Example("torch", tmp_path / "project")
    run_hipwheel("init", cwd=project.path)
    matrix = project.path / "matrix.yaml"
    index = f"\nproject:\n  torch-index: {torch_stand_in.index().as_uri()}\n"
    matrix.write_text(matrix.read_text().replace("\nproject:\n", index))
    axes = ["--python", torch_stand_in.PYTHON, "--torch", torch_stand_in.TORCH, "--with-deps"]

    def hipwheel(command, gpus, *more):
        own = {"HIPWHEEL_CACHE_DIR": tmp_path / "cache"}
        return run_hipwheel(command, "--arch", ",".join(gpus), *axes, *more, cwd=project.path, env=own)

    hipwheel("build", TWO[:1])
    (built,) = json.loads(hipwheel("build", TWO, "--json").stdout)["targets"]
    assert [unit["outcome"] for unit in built["compile"]["units"] if "/core" in unit["file"]] == ["reused"]
    assert (device_units(built, "reused"), device_units(built, "compiled")) == (TWO[:1], TWO[1:])

    hipwheel("ci", TWO)
    wheel, digest = project.wheel(), sha256(project.wheel())
    assert gpus_in(wheel) == sorted(TWO) and tags_of(wheel) == "cp312-cp312"
    assert not [name for name in members(wheel) if "libtorch" in name or "libc10" in name]
    assert json.loads(run_hipwheel("audit", "--json", wheel, cwd=project.path).stdout)["findings"] == []
    assert glibc_floor(wheel) <= 28
    (module,) = json.loads(run_hipwheel("inspect", "--json", wheel).stdout)["libraries"]
    assert "libstdc++.so.6" in module["needed"], "it shares C++ objects with libtorch"
    assert_auditwheel_agrees(wheel)
    assert not (project.path / "csrc/scale.hip").exists(), "PyTorch translates a copy"

    hipwheel("build", TWO, "--plain")
    hipwheel("wheel", TWO)
    assert sha256(project.wheel()) == digest
