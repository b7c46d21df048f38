"""The benchmarks of packing and repairing wheels. docs/performance.md gives their method."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from bench import FOUR, Bench
from measuring import Command, Cost, in_turns, measure, require
from rows import Row, at_most, faster

PROVIDED = ["libamd*", "libhip*", "libroc*", "libcu*", "libnv*"]
FAMILIES = {"families": {"cdna": ["gfx9*"], "rdna": ["gfx1*"]}, "local": "{family}"}
PYPROJECT = """\
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "bench"
version = "1.0"
[tool.setuptools]
packages = ["bench"]
package-data = {bench = ["*.so"]}
"""


def empty_package(folder: Path) -> Path:
    (folder / "bench").mkdir(parents=True)
    (folder / "bench/__init__.py").touch()
    (folder / "pyproject.toml").write_text(PYPROJECT)
    return folder


def size_ratio(ours: Path, theirs: Path) -> float:
    """Each folder holds one wheel."""
    return next(ours.iterdir()).stat().st_size / next(theirs.iterdir()).stat().st_size


def packing(bench: Bench) -> Iterator[Row]:
    theirs, ours, tenfold = (empty_package(next(bench.folders)) for _ in range(3))
    libraries = list(bench.unpacked(bench.bitsandbytes).rglob("*.so"))
    for folder in (ours, tenfold):
        (folder / "matrix.yaml").write_text("version: 1\nproject: {package: bench}\n")
        folder.with_suffix(".libs").mkdir()
    for library in libraries:
        os.link(library, theirs / "bench" / library.name)
        os.link(library, ours.with_suffix(".libs") / library.name)
        for copy in range(10):
            os.link(library, tenfold.with_suffix(".libs") / f"{library.stem}_{copy}.so")

    def clean(folder: Path) -> Path:
        for leftover in ("build", "dist", ".hipwheel"):
            shutil.rmtree(folder / leftover, ignore_errors=True)
        return folder

    def baseline() -> Cost:
        tags = ["tags", "--remove", "--platform-tag=manylinux_2_34_x86_64", "dist/bench-1.0-py3-none-any.whl"]
        built = measure([sys.executable, "-m", "build", "-n", "--wheel"], clean(theirs))
        return built + measure([sys.executable, "-m", "wheel", *tags], theirs)

    def pack(folder: Path) -> Cost:
        command: Command = [bench.binary, "wheel", "--no-isolation", "--libs", folder.with_suffix(".libs")]
        return measure(command, clean(folder))

    base, usual, large = in_turns(3, baseline, lambda: pack(ours), lambda: pack(tenfold))
    case = f"packing {sum(it.stat().st_size for it in libraries) / 1e6:.0f} MB of libraries"
    row = faster(case, "`python -m build`, then `wheel tags`", base.seconds, usual.seconds, 8)
    ratio = size_ratio(ours / "dist", theirs / "dist")
    yield row.also(f"{ratio:.3f}x the size", "1.02x the size", ratio <= 1.02)
    yield at_most("ten times the bytes", "the row above", usual.seconds, large.seconds, 10).in_memory(
        large, 500
    )


def repair(bench: Bench) -> Iterator[Row]:
    """Each library is made to need OpenMP, so that both tools have to edit and compress every one."""
    tree = bench.unpacked(bench.bitsandbytes)
    for library in list(tree.rglob("*.so")):
        if "xpu" in library.name:
            library.unlink()
            continue
        measure(["patchelf", "--add-needed", "libgomp.so.1", library], tree)
        for copy in ("second", "third"):
            (library.parent / copy).mkdir(exist_ok=True)
            shutil.copy(library, library.parent / copy)
    folder = next(bench.folders)
    folder.mkdir()
    measure([sys.executable, "-m", "wheel", "pack", tree], folder)
    wheel, excluded = next(folder.iterdir()), [f"--exclude={pattern}" for pattern in PROVIDED]

    def ours() -> Cost:
        return measure([bench.binary, "repair", "--no-strip", "--out=ours", wheel], folder)

    ours()  # This fetches patchelf.
    auditwheel: Command = ["auditwheel", "repair", *excluded, "--wheel-dir=theirs", wheel]
    base, cost = in_turns(3, lambda: measure(auditwheel, folder), ours)
    case = f"`repair`, a wheel of {wheel.stat().st_size / 1e6:.0f} MB"
    row = faster(case, "`auditwheel repair`", base.seconds, cost.seconds, 4).in_memory(cost, 500)
    ratio = size_ratio(folder / "ours", folder / "theirs")
    yield row.also(f"{ratio:.3f}x the size", "1.02x the size", ratio <= 1.02)


def families(bench: Bench) -> Iterator[Row]:
    def cold_wheels(settings: object, count: int) -> float:
        checkout = bench.hipwheel(bench.dominant)
        empty_package(checkout.folder / "source")
        matrix = json.loads((checkout.folder / "matrix.yaml").read_text())
        matrix["project"]["wheel"] = settings
        matrix["architectures"] = [{"add": FOUR}]
        (checkout.folder / "matrix.yaml").write_text(json.dumps(matrix))
        built, packed = checkout.run("build", "--json"), checkout.run("wheel")
        compiled = sum(build["compile"]["device_compiled"] for build in json.loads(built.stdout)["targets"])
        require(compiled == 2 * len(FOUR), "each of the two HIP files should compile once for each GPU")
        require(len(packed.stdout.splitlines()) == count, f"there should be {count} wheels")
        return (built + packed).seconds

    one, two = cold_wheels({}, 1), cold_wheels(FAMILIES, 2)
    yield at_most("two family wheels, cold, 4 GPUs", "one wheel", one, two, 1.25)


CASES = [packing, repair, families]
