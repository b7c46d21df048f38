"""PyTorch as an axis of the matrix, and PyTorch's own extension builder."""

import json

import pytest
import sdk_wheels
import torch_stand_in
from example_projects import Example, device_units, gpus_in, metadata_of, tags_of
from fileserver import FileServer
from portable import glibc_floor
from support import assert_auditwheel_agrees, members, run_hipwheel, sha256

TWO = ["gfx90a", "gfx1100"]


def small_torch(version, hip):
    """Has only what hipwheel asks of PyTorch."""
    text = f"import types\n__version__ = {version!r}\nversion = types.SimpleNamespace(hip={hip!r})\n"
    return sdk_wheels.wheel("torch", version, {"torch/__init__.py": text})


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
    assert [unit["outcome"] for unit in built["compile"]["units"] if "core.cpp" in unit["file"]] == ["reused"]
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
