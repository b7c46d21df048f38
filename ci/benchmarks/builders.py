"""Two ways to build one project in one toolchain: hipwheel, and CMake with Ninja."""

import functools
import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from measuring import Command, Cost, measure, require

REPO = Path(__file__).resolve().parents[2]
CLANG_23 = ["clang-23", "clang-tools-23", "libclang-rt-23-dev", "lld-23", "llvm-23"]


@dataclass
class Toolchain:
    """Debian sid, with the clang of its HIP or, for the new offload driver, with clang 23."""

    debian: Mapping[str, Any]
    new_driver: bool = False
    rocm: str = "6.4"
    build_type: str = "MinSizeRel"

    def with_new_driver(self) -> "Toolchain":
        return replace(
            self, debian={**self.debian, "packages": [*self.debian["packages"], *CLANG_23]}, new_driver=True
        )

    @property
    def flags(self) -> list[str]:
        """Clang 23 has no device libraries, and cannot read HIP 6.4's headers."""
        return ["--offload-compress", *(["-nogpuinc", "-nogpulib"] if self.new_driver else [])]

    @property
    def variables(self) -> dict[str, str]:
        bitcode = "/usr/lib/llvm-21/lib/clang/21/amdgcn/bitcode"
        chosen = {"HIPCXX": "/usr/lib/llvm-23/bin/clang++", "HIP_DEVICE_LIB_PATH": bitcode}
        return chosen if self.new_driver else {}


@dataclass
class Built:
    cost: Cost
    report: Any

    @property
    def seconds(self) -> float:
        return self.cost.seconds

    @property
    def device_compiles(self) -> int:
        return int(self.report["compile"]["device_compiled"])

    @property
    def code_generations(self) -> int:
        return int(self.report["compile"]["code_generations"])

    @property
    def digests(self) -> list[str]:
        return [library["sha256"] for library in self.report["libraries"]]


@dataclass
class Hipwheel:
    """A new checkout of `source`."""

    binary: Path
    folder: Path
    source: Path
    cache: Path
    toolchain: Toolchain
    options: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        shutil.copytree(self.source, self.folder / "source")
        project = {"source": "source", "package": "bench", "cmake": self.options}
        target = {
            "os": "Linux",
            "rocm": self.toolchain.rocm,
            "debian": self.toolchain.debian,
            "default": True,
        }
        target["env"] = self.toolchain.variables
        matrix = {
            "version": 1,
            "project": {
                **project,
                "build-type": self.toolchain.build_type,
                "hip-flags": self.toolchain.flags,
            },
            "architectures": [{"add": ["gfx90a"]}],
            "targets": [target],
        }
        (self.folder / "matrix.yaml").write_text(json.dumps(matrix))

    def run(self, *arguments: str | Path, code: int = 0) -> Cost:
        return measure([self.binary, *arguments], self.folder, {"HIPWHEEL_CACHE_DIR": str(self.cache)}, code)

    def build(self, architectures: Sequence[str], *arguments: str) -> Built:
        cost = self.run("build", "--json", "--arch", ",".join(architectures), *arguments)
        return Built(cost, json.loads(cost.stdout)["targets"][0])


@dataclass
class CMake:
    """A new build tree for `source`, with the flags that hipwheel is given, and ccache if it has a folder."""

    root: Path
    toolchain: Toolchain
    folder: Path
    source: Path
    ccache: Path | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    # Each command runs behind these words, with these variables, and sees these further paths.
    prefix: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    more: Sequence[Path] = ()

    def build(self, architectures: Sequence[str]) -> Cost:
        return self.configure(architectures) + self.run("ninja")

    def configure(self, architectures: Sequence[str]) -> Cost:
        options = {
            "CMAKE_BUILD_TYPE": self.toolchain.build_type,
            "CMAKE_HIP_ARCHITECTURES": ";".join(architectures),
            "CMAKE_HIP_FLAGS": " ".join(self.toolchain.flags),
            **self.options,
        }
        if self.ccache:
            options |= {f"CMAKE_{language}_COMPILER_LAUNCHER": "ccache" for language in ("CXX", "HIP")}
        script = 'HIPCXX=${HIPCXX:-$(hipconfig -l)/clang++} cmake -G Ninja -S /src -B /build "$@"'
        definitions = [f"-D{name}={value}" for name, value in options.items()]
        return self.run("sh", "-c", script, "sh", *definitions)

    def ccache_misses(self) -> int:
        """The compiles that ccache did not serve since this was last asked."""
        counters = dict(line.split("\t") for line in self.run("ccache", "--print-stats").stdout.splitlines())
        self.run("ccache", "--zero-stats")
        handled = ("cache_miss", "direct_cache_hit", "preprocessed_cache_hit")
        require(any(int(counters[it]) for it in handled), "ccache handled none of the baseline's compiles")
        return int(counters["cache_miss"])

    def run(self, *arguments: str) -> Cost:
        mounts: list[str | Path] = ["--ro-bind", self.source, "/src", "--chdir", "/build"]
        for folder, inside in ((self.folder, "/build"), (self.ccache, "/ccache")):
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
                mounts += ["--bind", folder, inside]
        for path in self.more:
            mounts += ["--bind", path, path]
        variables = {"CCACHE_DIR": "/ccache", **self.toolchain.variables, **self.variables}
        return measure([*sandbox(self.root, mounts, variables), *self.prefix, *arguments], self.folder)


def sandbox(root: Path, mounts: Command, variables: Mapping[str, str]) -> Command:
    """Gives the words that run a command in a Debian root, with this machine's ccache on its PATH."""
    command: list[str | Path] = ["bwrap", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--clearenv"]
    for name in ("bin", "etc", "lib", "lib64", "usr"):
        command += ["--ro-bind", root / name, f"/{name}"]
    for file in ccache_files(root):
        command += ["--ro-bind", file, f"/host/{file.name}"]
    for name, value in {"PATH": "/usr/bin:/host", "LD_LIBRARY_PATH": "/host", **variables}.items():
        command += ["--setenv", name, value]
    return [*command, *mounts, "--"]


@functools.cache
def ccache_files(root: Path) -> list[Path]:
    """This machine's ccache, and those of its libraries that the root lacks."""
    program = shutil.which("ccache")
    if program is None:
        raise SystemExit("ccache is not installed; ci/setup installs it")
    libraries = map(Path, re.findall(r"=> (/\S+)", measure(["ldd", program], REPO).stdout))
    return [Path(program), *(path for path in libraries if not any(root.glob(f"usr/lib/*/{path.name}")))]


def toolchain(binary: Path) -> dict[str, Any]:
    """The repository's Debian sid toolchain."""
    plan = json.loads(measure([binary, "plan", "--json", "--target", "debian-sid"], REPO).stdout)
    planned = plan["targets"][0]["toolchain"]
    return {"suite": planned["suite"], "packages": planned["packages"]}


def root_of(built: Built) -> Path:
    """The Debian root that hipwheel used for a build."""
    digest = built.report["libraries"][0]["toolchain"]["digest"]
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    roots = Path(os.environ.get("HIPWHEEL_HOME") or caches / "hipwheel") / "roots"
    return next(mark.parent for mark in roots.glob("*/.hipwheel-digest") if mark.read_text() == digest)
