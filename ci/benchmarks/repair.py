"""`hipwheel repair` beside `auditwheel repair`, and two family wheels beside one wheel.

Usage: python ci/benchmarks/repair.py PATH_TO_HIPWHEEL [COPIES]

The wheel to repair holds COPIES (3) sets of bitsandbytes' libraries. Each is made to need OpenMP, so that
both tools have to edit and compress every one.

The families are timed from an empty cache to finished wheels, on the project with one dominant file.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from compiling import FOUR, Bench, at_most, require

RUNS = 3
TOOLS = Path(sys.executable).parent
PROVIDED = ["libamd*", "libhip*", "libroc*", "libcu*", "libnv*"]
FAMILIES = {"families": {"cdna": ["gfx9*"], "rdna": ["gfx1*"]}, "local": "{family}"}
PYPROJECT = '[project]\nname = "bench"\nversion = "1.0"\n[tool.setuptools]\npackages = ["bench"]\n'


def measure(command: list[str | Path], folder: Path, **variables: str) -> tuple[float, float]:
    """Seconds, and the peak memory of its largest process in MB."""
    env = {**os.environ, "PATH": f"{TOOLS}:{os.environ['PATH']}", **variables}
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed:\n{output.read()}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def large_wheel(folder: Path, copies: int) -> Path:
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", f"--dest={folder}"]
    subprocess.run([*pip, "--platform=manylinux_2_24_x86_64", "bitsandbytes==0.50.2"], check=True)
    tree = folder / "tree"
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        archive.extractall(tree)
    for library in list(tree.rglob("*.so")):
        if "xpu" in library.name:
            library.unlink()
            continue
        measure(["patchelf", "--add-needed", "libgomp.so.1", library], folder)
        for copy in range(1, copies):
            (library.parent / f"copy{copy}").mkdir(exist_ok=True)
            shutil.copy(library, library.parent / f"copy{copy}")
    (folder / "dist").mkdir()
    measure([sys.executable, "-m", "wheel", "pack", tree, "--dest-dir=dist"], folder)
    return next((folder / "dist").iterdir())


def repairing(hipwheel: Path, folder: Path, copies: int) -> bool:
    wheel = large_wheel(folder, copies)
    excluded = [f"--exclude={pattern}" for pattern in PROVIDED]
    theirs: list[str | Path] = ["auditwheel", "repair", *excluded, "--wheel-dir=theirs", wheel]
    ours: list[str | Path] = [hipwheel, "repair", "--no-strip", "--out=ours", wheel]
    measure(ours, folder)  # Fetches patchelf.
    # In turns, so that a change in the machine's load falls on both.
    rounds = [[measure(command, folder) for command in (theirs, ours)] for _ in range(RUNS)]
    (base, _), (seconds, memory) = (
        [statistics.median(x) for x in zip(*runs, strict=True)] for runs in zip(*rounds, strict=True)
    )
    sizes = [next((folder / name).iterdir()).stat().st_size for name in ("ours", "theirs")]
    print(
        f"| `repair`, a wheel of {wheel.stat().st_size / 1e6:.0f} MB | `auditwheel repair`: {base:.1f} s "
        f"| {seconds:.1f} s, {memory:.0f} MB | {base / seconds:.1f}x faster, "
        f"{sizes[0] / sizes[1]:.3f}x the size | 4x faster, 500 MB |",
        flush=True,
    )
    return bool(base / seconds >= 4 and memory < 500)


def cold_wheels(bench: Bench, settings: object, count: int) -> float:
    checkout = bench.hipwheel(bench.dominant)
    (checkout.folder / "source/pyproject.toml").write_text(PYPROJECT)
    (checkout.folder / "source/bench").mkdir()
    (checkout.folder / "source/bench/__init__.py").touch()
    matrix = json.loads((checkout.folder / "matrix.yaml").read_text())
    matrix["project"]["wheel"] = settings
    matrix["architectures"] = [{"add": FOUR}]
    (checkout.folder / "matrix.yaml").write_text(json.dumps(matrix))
    building, report = checkout.run("build", "--json")
    packing, wheels = checkout.run("wheel")
    compiled = sum(build["compile"]["device_compiled"] for build in json.loads(report)["targets"])
    require(compiled == 2 * len(FOUR), "each of the two HIP files should compile once for each GPU")
    require(len(wheels.splitlines()) == count, f"there should be {count} wheels")
    return building + packing


def families(bench: Bench) -> bool:
    one, two = cold_wheels(bench, {}, 1), cold_wheels(bench, FAMILIES, 2)
    row = at_most("two family wheels, cold, 4 architectures", "one wheel", one, two, 1.25)
    print(row, flush=True)
    return row.reached


def main(hipwheel: str, copies: str = "3") -> int:
    print("| case | baseline | hipwheel | result | target |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory(prefix="hipwheel-bench-") as name:
        binary = Path(hipwheel).resolve()
        reached = [
            repairing(binary, Path(name), int(copies)),
            families(Bench(binary, Path(name, "families"))),
        ]
    return 0 if all(reached) else 1


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))
