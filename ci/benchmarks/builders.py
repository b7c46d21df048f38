"""Two ways to build one project in one toolchain: hipwheel, and CMake with Ninja."""

import functools
import json
import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

REPO = Path(__file__).resolve().parents[2]
CLANG_23 = ["clang-23", "clang-tools-23", "libclang-rt-23-dev", "lld-23", "llvm-23"]

# GitHub's runners and the user's own settings would steer the tool.
STEERING = ("RUNNER_", "ROCM_", "GITHUB_", "HIPWHEEL_REMOTE", "HIPWHEEL_CACHE", "AWS_")

T = TypeVar("T")


def environment(variables: Mapping[str, str] | None) -> dict[str, str]:
    own = {name: value for name, value in os.environ.items() if not name.startswith(STEERING)}
    return {**own, **(variables or {})}


def with_cpu_time(work: Callable[[], T]) -> tuple[T, float]:
    """Also gives the CPU time of the whole machine, since a sandbox's processes do not count as children."""

    def spent() -> float:
        user, nice, system, _, _, *interrupts = map(int, Path("/proc/stat").read_text().split()[1:8])
        return (user + nice + system + sum(interrupts)) / os.sysconf("SC_CLK_TCK")

    before = spent()
    return work(), spent() - before


def timed(
    command: Sequence[str | Path], cwd: Path, variables: Mapping[str, str] | None = None, code: int = 0
) -> tuple[float, str]:
    """The wall time and the stdout of a command that must end with `code`."""
    started = time.perf_counter()
    done = subprocess.run(
        command, cwd=cwd, env=environment(variables), capture_output=True, text=True, check=False
    )
    seconds = time.perf_counter() - started
    if done.returncode != code:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return seconds, done.stdout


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
    seconds: float
    report: Any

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

    def run(self, *arguments: str | Path, code: int = 0) -> tuple[float, str]:
        return timed([self.binary, *arguments], self.folder, {"HIPWHEEL_CACHE_DIR": str(self.cache)}, code)

    def start(self, *arguments: str) -> "subprocess.Popen[bytes]":
        variables, quiet = environment({"HIPWHEEL_CACHE_DIR": str(self.cache)}), subprocess.DEVNULL
        return subprocess.Popen(
            [self.binary, *arguments], cwd=self.folder, env=variables, stdout=quiet, stderr=quiet
        )

    def build(self, architectures: Sequence[str], *arguments: str) -> Built:
        seconds, printed = self.run("build", "--json", "--arch", ",".join(architectures), *arguments)
        return Built(seconds, json.loads(printed)["targets"][0])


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

    def build(self, architectures: Sequence[str]) -> float:
        return self.configure(architectures) + self.run("ninja")[0]

    def configure(self, architectures: Sequence[str]) -> float:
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
        return self.run("sh", "-c", script, "sh", *definitions)[0]

    def ccache_misses(self) -> int:
        """The compiles that ccache did not serve since this was last asked."""
        counters = dict(line.split("\t") for line in self.run("ccache", "--print-stats")[1].splitlines())
        self.run("ccache", "--zero-stats")
        if int(counters["cache_miss"]) + int(counters["direct_cache_hit"]) == 0:
            raise SystemExit("ccache handled none of the baseline's compiles")
        return int(counters["cache_miss"])

    def run(self, *arguments: str) -> tuple[float, str]:
        command: list[str | Path] = ["bwrap", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
        for name in ("bin", "etc", "lib", "lib64", "usr"):
            command += ["--ro-bind", self.root / name, f"/{name}"]
        for folder, inside in ((self.folder, "/build"), (self.ccache, "/ccache")):
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
                command += ["--bind", folder, inside]
        command += ["--ro-bind", self.source, "/src", "--chdir", "/build", "--clearenv"]
        command += ["--setenv", "PATH", "/usr/bin:/host", "--setenv", "CCACHE_DIR", "/ccache"]
        for path in self.more:
            command += ["--bind", path, path]
        for name, value in {**self.toolchain.variables, **self.variables}.items():
            command += ["--setenv", name, value]
        if self.ccache:
            command += ["--setenv", "LD_LIBRARY_PATH", "/host"]
            for file in ccache_files(self.root):
                command += ["--ro-bind", file, f"/host/{file.name}"]
        return timed([*command, "--", *self.prefix, *arguments], self.folder)


@functools.cache
def ccache_files(root: Path) -> list[Path]:
    """This machine's ccache, and those of its libraries that the root lacks."""
    program = shutil.which("ccache")
    if program is None:
        raise SystemExit("ccache is not installed; ci/setup installs it")
    libraries = map(Path, re.findall(r"=> (/\S+)", timed(["ldd", program], REPO)[1]))
    return [Path(program), *(path for path in libraries if not any(root.glob(f"usr/lib/*/{path.name}")))]


def toolchain(binary: Path) -> dict[str, Any]:
    """The repository's Debian sid toolchain."""
    plan = json.loads(timed([binary, "plan", "--json", "--target", "debian-sid"], REPO)[1])
    planned = plan["targets"][0]["toolchain"]
    return {"suite": planned["suite"], "packages": planned["packages"]}


def root_of(built: Built) -> Path:
    """The Debian root that hipwheel used for a build."""
    digest = built.report["libraries"][0]["toolchain"]["digest"]
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    roots = Path(os.environ.get("HIPWHEEL_HOME") or caches / "hipwheel") / "roots"
    return next(mark.parent for mark in roots.glob("*/.hipwheel-digest") if mark.read_text() == digest)
