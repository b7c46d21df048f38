"""Extension modules, against their own backend in the same toolchain. docs/performance.md has the method."""

import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import FOUR, THIRTEEN, TWELVE, TWENTY_ONE, Bench
from builders import REPO, Built, root_of, sandbox, toolchain
from measuring import Cost, measure, require
from projects import HEAVY
from rows import Row, at_most, faster

PYTHONS = ["3.10", "3.12", "3.13", "3.14"]
TORCH_PYTHON, TORCH = "3.12", "2.13"
DOWNLOADING = ("PIP_", "SSL_", "HTTP", "http", "NO_PROXY", "no_proxy")


def example(kind: str, folder: Path, kernels: str, shapes: int, prefix: str = "") -> Path:
    """A copy of an example whose file `kernels` also has the heavy kernel."""
    shutil.copytree(REPO / "examples" / kind, folder)
    heavy = HEAVY.replace("<int, 40>", f"<int, {shapes}>")
    (folder / kernels).write_text(prefix + (folder / kernels).read_text() + heavy)
    return folder


@dataclass
class Checkout:
    """A copy of `source` that hipwheel builds, with an empty cache."""

    binary: Path
    folder: Path
    source: Path
    debian: Mapping[str, Any]
    settings: Mapping[str, Any]

    def __post_init__(self) -> None:
        shutil.copytree(self.source, self.folder / "source")
        project = {"source": "source", "package": "scaler", "driver": "pep517", **self.settings}
        target = {"os": "Linux", "rocm": "6.4", "debian": self.debian, "default": True}
        matrix = {"version": 1, "project": project, "targets": [target | {"architectures": FOUR}]}
        (self.folder / "matrix.yaml").write_text(json.dumps(matrix))

    def wheels(self, gpus: Sequence[str], pythons: Sequence[str]) -> tuple[Cost, list[Built]]:
        """Gives the cost of `build` and `wheel` together."""
        chosen = ["--arch", ",".join(gpus), "--python", ",".join(pythons)]
        cache = {"HIPWHEEL_CACHE_DIR": str(self.folder / "cache")}
        built = measure([self.binary, "build", "--json", "--with-deps", *chosen], self.folder, cache)
        packed = measure([self.binary, "wheel", *chosen], self.folder, cache)
        require(len(packed.stdout.splitlines()) == len(pythons), "each Python should have its wheel")
        return built + packed, [Built(built, report) for report in json.loads(built.stdout)["targets"]]


@dataclass
class Pip:
    """pip, on one of conda-forge's Pythons, in a Debian root."""

    root: Path
    folder: Path
    python: str

    def __post_init__(self) -> None:
        installer = REPO / "xtask/crates/toolchain/assets/conda_install.py"
        packages = [f"python {self.python}.*", f"python_abi * *_cp{self.python.replace('.', '')}", "pip"]
        measure([sys.executable, installer, self.folder / "python", *packages], REPO)

    def run(self, arguments: Sequence[str], variables: Mapping[str, str], more: Sequence[Path] = ()) -> Cost:
        mounts: list[str | Path] = ["--bind", self.folder, self.folder, "--chdir", self.folder]
        for path in ["/etc/resolv.conf", "/etc/hosts", "/etc/ssl/certs", *map(str, more)]:
            mounts += ["--ro-bind", path, path]
        passed = {name: value for name, value in os.environ.items() if name.startswith(DOWNLOADING)}
        inside = sandbox(self.root, mounts, {**passed, "HOME": str(self.folder), **variables})
        script = 'HIPCXX=$(hipconfig -l)/clang++ exec python/bin/python -m pip "$@"'
        return measure([*inside, "sh", "-c", script, "sh", *arguments], self.folder)

    def wheel(self, source: Path, variables: Mapping[str, str], *options: str) -> Cost:
        """Builds a new copy of `source`."""
        shutil.rmtree(self.folder / "source", ignore_errors=True)
        shutil.copytree(source, self.folder / "source")
        return self.run(["wheel", "--no-deps", *options, "./source"], variables)


def nanobind(bench: Bench) -> Iterator[Row]:
    binary, folder, debian = bench.binary, next(bench.folders), bench.toolchain.debian
    # This fetches hipwheel's Pythons, which the baseline is also given beforehand.
    warm = Checkout(binary, folder / "warm", REPO / "examples/setuptools", debian, {})
    root = root_of(warm.wheels(FOUR[:1], PYTHONS)[1][0])
    source = example("nanobind", folder / "nanobind", "csrc/scale.hip", 72)
    variables = {"CMAKE_ARGS": f"-DCMAKE_HIP_ARCHITECTURES={';'.join(FOUR)}"}
    theirs = [Pip(root, folder / python, python).wheel(source, variables).seconds for python in PYTHONS]

    one, _ = Checkout(binary, folder / "one", source, debian, {}).wheels(FOUR, PYTHONS[:1])
    yield at_most("nanobind, one heavy file, 4 GPUs, cold", "`pip wheel`", theirs[0], one.seconds, 0.8)
    four, builds = Checkout(binary, folder / "four", source, debian, {}).wheels(FOUR, PYTHONS)
    require([it.device_compiles for it in builds] == [4, 0, 0, 0], "device code should compile once")
    yield faster("the same for four Pythons", "`pip wheel` four times", sum(theirs), four.seconds, 3)


def torch(bench: Bench) -> Iterator[Row]:
    binary, folder = bench.binary, next(bench.folders)
    index = Path(measure([sys.executable, REPO / "ci/e2e/torch_stand_in.py"], REPO).stdout.strip())
    debian = toolchain(binary)
    debian["packages"].append("librocthrust-dev")
    source = example("torch", folder / "torch", "csrc/scale.cu", 40, "#include <ATen/core/Tensor.h>\n")
    ours = Checkout(binary, folder / "ours", source, debian, {"torch": TORCH, "torch-index": index.as_uri()})
    pip = Pip(root_of(ours.wheels(TWELVE, [TORCH_PYTHON])[1][0]), folder / "theirs", TORCH_PYTHON)
    pip.run(["install", str(next(index.glob("torch/*.whl")))], {}, [index])

    def own_build(gpus: Sequence[str], compiler: str = "ccache hipcc") -> Cost:
        compilers = {"PYTORCH_NVCC": compiler, "ROCM_HOME": "/usr"}
        return pip.wheel(source, {"PYTORCH_ROCM_ARCH": ";".join(gpus), **compilers}, "--no-build-isolation")

    # With any other list, ccache misses the HIP file. So the shortest one warms it as well as the twelve.
    own_build(TWELVE[:1])
    require(any((pip.folder / ".cache/ccache").rglob("*R")), "ccache stored nothing")
    theirs, (cost, (built,)) = own_build(THIRTEEN), ours.wheels(THIRTEEN, [TORCH_PYTHON])
    require(built.device_compiles == 1, "only the new GPU should compile")
    yield faster(
        "a PyTorch extension, a 13th GPU added", "its own build, warm ccache", theirs.seconds, cost.seconds, 5
    )

    shutil.rmtree(ours.folder / "cache")
    theirs, (cost, _) = own_build(TWENTY_ONE, "hipcc"), ours.wheels(TWENTY_ONE, [TORCH_PYTHON])
    case = "a PyTorch extension, cold, 21 GPUs, in CPU time"
    yield faster(case, "its own build", theirs.cpu_seconds, cost.cpu_seconds, 2)


CASES = [nanobind, torch]
