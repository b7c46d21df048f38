"""Extension modules, against their own backend in the same toolchain. docs/performance.md has the method."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from builders import REPO, Built, ccache_files, root_of, timed, toolchain, with_cpu_time
from compiling import FOUR, THIRTEEN, TWELVE, TWENTY_ONE, Row, at_most, faster, require
from projects import HEAVY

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

    def wheels(self, gpus: Sequence[str], pythons: Sequence[str]) -> tuple[float, list[Built]]:
        """The time of `build` and `wheel` together."""
        chosen = ["--arch", ",".join(gpus), "--python", ",".join(pythons)]
        cache = {"HIPWHEEL_CACHE_DIR": str(self.folder / "cache")}
        seconds, printed = timed([self.binary, "build", "--json", "--with-deps", *chosen], self.folder, cache)
        packing, made = timed([self.binary, "wheel", *chosen], self.folder, cache)
        require(len(made.splitlines()) == len(pythons), "each Python should have its wheel")
        return seconds + packing, [Built(seconds, report) for report in json.loads(printed)["targets"]]


@dataclass
class Pip:
    """pip, on one of conda-forge's Pythons, in a Debian root."""

    root: Path
    folder: Path
    python: str

    def __post_init__(self) -> None:
        installer = [
            sys.executable,
            str(REPO / "xtask/crates/toolchain/assets/conda_install.py"),
            str(self.folder / "python"),
        ]
        timed(
            [
                *installer,
                f"python {self.python}.*",
                f"python_abi * *_cp{self.python.replace('.', '')}",
                "pip",
            ],
            REPO,
        )

    def run(self, arguments: Sequence[str], variables: Mapping[str, str], more: Sequence[Path] = ()) -> float:
        command: list[str | Path] = ["bwrap", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
        for name in ("bin", "etc", "lib", "lib64", "usr"):
            command += ["--ro-bind", self.root / name, f"/{name}"]
        for path in ["/etc/resolv.conf", "/etc/hosts", "/etc/ssl/certs", *map(str, more)]:
            command += ["--ro-bind", path, path]
        for file in ccache_files(self.root):
            command += ["--ro-bind", file, f"/host/{file.name}"]
        command += ["--bind", self.folder, self.folder, "--chdir", self.folder, "--clearenv"]
        passed = {name: value for name, value in os.environ.items() if name.startswith(DOWNLOADING)}
        own = {"PATH": "/usr/bin:/host", "HOME": str(self.folder), "LD_LIBRARY_PATH": "/host"}
        for name, value in {**passed, **own, **variables}.items():
            command += ["--setenv", name, value]
        script = 'HIPCXX=$(hipconfig -l)/clang++ exec python/bin/python -m pip "$@"'
        return timed([*command, "--", "sh", "-c", script, "sh", *arguments], self.folder)[0]

    def wheel(self, source: Path, variables: Mapping[str, str], *options: str) -> float:
        """Builds a new copy of `source`."""
        shutil.rmtree(self.folder / "source", ignore_errors=True)
        shutil.copytree(source, self.folder / "source")
        return self.run(["wheel", "--no-deps", *options, "./source"], variables)


def nanobind(binary: Path, folder: Path) -> Iterator[Row]:
    debian = toolchain(binary)
    # This fetches hipwheel's Pythons, which the baseline is also given beforehand.
    warm = Checkout(binary, folder / "warm", REPO / "examples/setuptools", debian, {})
    root = root_of(warm.wheels(FOUR[:1], PYTHONS)[1][0])
    source = example("nanobind", folder / "nanobind", "csrc/scale.hip", 72)
    variables = {"CMAKE_ARGS": f"-DCMAKE_HIP_ARCHITECTURES={';'.join(FOUR)}"}
    theirs = [Pip(root, folder / python, python).wheel(source, variables) for python in PYTHONS]

    one, _ = Checkout(binary, folder / "one", source, debian, {}).wheels(FOUR, PYTHONS[:1])
    yield at_most("nanobind, one heavy file, 4 GPUs, cold", "`pip wheel`", theirs[0], one, 0.8)
    four, builds = Checkout(binary, folder / "four", source, debian, {}).wheels(FOUR, PYTHONS)
    require([it.device_compiles for it in builds] == [4, 0, 0, 0], "device code should compile once")
    row = faster("the same for four Pythons", sum(theirs), four, 3)
    row.baseline = f"`pip wheel` four times: {sum(theirs):.2f} s"
    yield row


def torch(binary: Path, folder: Path) -> Iterator[Row]:
    index = Path(timed([sys.executable, REPO / "ci/e2e/torch_stand_in.py"], REPO)[1].strip())
    debian = toolchain(binary)
    debian["packages"].append("librocthrust-dev")
    source = example("torch", folder / "torch", "csrc/scale.cu", 40, "#include <ATen/core/Tensor.h>\n")
    ours = Checkout(binary, folder / "ours", source, debian, {"torch": TORCH, "torch-index": index.as_uri()})
    pip = Pip(root_of(ours.wheels(TWELVE, [TORCH_PYTHON])[1][0]), folder / "theirs", TORCH_PYTHON)
    pip.run(["install", str(next(index.glob("torch/*.whl")))], {}, [index])

    def own_build(gpus: Sequence[str], compiler: str = "ccache hipcc") -> float:
        compilers = {"PYTORCH_NVCC": compiler, "ROCM_HOME": "/usr"}
        return pip.wheel(source, {"PYTORCH_ROCM_ARCH": ";".join(gpus), **compilers}, "--no-build-isolation")

    own_build(TWELVE)
    require(any((pip.folder / ".cache/ccache").rglob("*R")), "ccache stored nothing")
    theirs, (seconds, (built,)) = own_build(THIRTEEN), ours.wheels(THIRTEEN, [TORCH_PYTHON])
    require(built.device_compiles == 1, "only the new GPU should compile")
    yield faster("a PyTorch extension, a 13th GPU added", theirs, seconds, 5)

    shutil.rmtree(ours.folder / "cache")
    _, their_cpu = with_cpu_time(lambda: own_build(TWENTY_ONE, "hipcc"))
    _, our_cpu = with_cpu_time(lambda: ours.wheels(TWENTY_ONE, [TORCH_PYTHON]))
    yield faster("a PyTorch extension, cold, 21 GPUs, in CPU time", their_cpu, our_cpu, 2, "its own build")


def main(binary: Path, chosen: Sequence[str]) -> int:
    print("| case | baseline | hipwheel | result | target |\n| --- | --- | --- | --- | --- |")
    reached = True
    for case in (case for case in (nanobind, torch) if not chosen or case.__name__ in chosen):
        with tempfile.TemporaryDirectory(prefix="hipwheel-bench-") as folder:
            for row in case(binary, Path(folder)):
                print(row, flush=True)
                reached &= row.reached
    return 0 if reached else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]))
