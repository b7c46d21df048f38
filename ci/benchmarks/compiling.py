"""The compile benchmarks. docs/performance.md gives their method."""

import itertools
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from statistics import median

import projects
from builders import REPO, Built, CMake, Hipwheel, Toolchain, root_of, toolchain, with_cpu_time

# The release matrix for ROCm 6.4, and what 7.0 adds.
TWELVE = ["gfx90a", "gfx942", *(f"gfx{base + n}" for base in (1100, 1150) for n in range(4))]
TWELVE += ["gfx1200", "gfx1201"]
THIRTEEN = [*TWELVE, "gfx950"]
TWENTY_ONE = [*TWELVE, "gfx906", "gfx908", *(f"gfx{1030 + n}" for n in range(7))]
FOUR = ["gfx90a", "gfx942", "gfx1100", "gfx1201"]
KERNELS_OPTIONS = {"COMPUTE_BACKEND": "hip"}
SMALL_FILES = 24


@dataclass
class Row:
    case: str
    baseline: str
    ours: float
    result: str
    target: str
    reached: bool

    def __str__(self) -> str:
        target = self.target if self.reached else f"{self.target}: **missed**"
        return f"| {self.case} | {self.baseline} | {self.ours:.2f} s | {self.result} | {target} |"


def at_most(case: str, baseline: str, theirs: float, ours: float, limit: float) -> Row:
    ratio = ours / theirs
    return Row(
        case, f"{baseline}: {theirs:.2f} s", ours, f"{ratio:.2f}x", f"at most {limit}x", ratio <= limit
    )


def faster(case: str, theirs: float, ours: float, factor: float, baseline: str = "warm ccache") -> Row:
    result, target = f"{theirs / ours:.1f}x faster", f"{factor}x faster"
    return Row(case, f"{baseline}: {theirs:.2f} s", ours, result, target, theirs / ours >= factor)


def require(condition: bool, fault: str) -> None:
    """A figure for the wrong work is worse than none."""
    if not condition:
        raise SystemExit(f"the benchmark is void: {fault}")


class Bench:
    """Makes each project and each warm cache once, for the cases that need them."""

    def __init__(self, binary: Path, folder: Path, chosen: Toolchain | None = None) -> None:
        self.binary = binary
        self.toolchain = chosen or Toolchain(toolchain(binary))
        self.driver = f"{'new' if self.toolchain.new_driver else 'old'} offload driver"
        self.folders = (folder / str(number) for number in itertools.count())

    @cached_property
    def with_new_driver(self) -> "Bench":
        return Bench(self.binary, next(self.folders), self.toolchain.with_new_driver())

    @cached_property
    def for_release(self) -> "Bench":
        return Bench(self.binary, next(self.folders), replace(self.toolchain, build_type="Release"))

    @cached_property
    def root(self) -> Path:
        """Making it also brings the compilers into the page cache, for both sides."""
        source, cache = projects.many(next(self.folders), 1), next(self.folders)
        first = Hipwheel(self.binary, next(self.folders), source, cache, self.toolchain)
        return root_of(first.build(FOUR[:1], "--with-deps"))

    @cached_property
    def dominant(self) -> Path:
        return projects.dominant(next(self.folders), headers=not self.toolchain.new_driver)

    def hipwheel(self, source: Path, cache: Path | None = None, **options: str) -> Hipwheel:
        require(self.root.is_dir(), "the toolchain is not there")
        return Hipwheel(
            self.binary, next(self.folders), source, cache or next(self.folders), self.toolchain, options
        )

    def cmake(self, source: Path, ccache: Path | None = None, **options: str) -> CMake:
        return CMake(self.root, self.toolchain, next(self.folders), source, ccache, options)

    @cached_property
    def ours_with_twelve(self) -> tuple[Hipwheel, Built]:
        checkout = self.hipwheel(self.dominant)
        return checkout, checkout.build(TWELVE)

    @cached_property
    def ccache_with_twelve(self) -> CMake:
        tree = self.cmake(self.dominant, next(self.folders))
        tree.build(TWELVE)
        tree.ccache_misses()
        return tree

    @cached_property
    def small_files(self) -> tuple[Hipwheel, Built, CMake]:
        """Both sides, after a build of the small files for twelve architectures."""
        source = projects.small(next(self.folders), SMALL_FILES)
        ours, theirs = self.hipwheel(source), self.cmake(source, next(self.folders))
        theirs.build(TWELVE)
        return ours, ours.build(TWELVE), theirs

    def from_twelve(self, architectures: list[str]) -> tuple[float, Built]:
        """Changes the list in trees that have just built the twelve."""
        ours, theirs = self.ours_with_twelve[0], self.ccache_with_twelve
        ours.build(TWELVE)
        theirs.build(TWELVE)
        return theirs.build(architectures), ours.build(architectures)


def cold(bench: Bench) -> Iterator[Row]:
    theirs, ours = bench.cmake(bench.dominant).build(FOUR), bench.hipwheel(bench.dominant).build(FOUR)
    yield at_most("cold, one dominant file, 4 architectures", "CMake and Ninja", theirs, ours.seconds, 0.8)


def kernels(bench: Bench) -> Iterator[Row]:
    source = REPO / "kernels"
    theirs = bench.cmake(source, None, **KERNELS_OPTIONS).build(TWELVE)
    checkout = bench.hipwheel(source, None, **KERNELS_OPTIONS)
    ours = checkout.build(TWELVE)
    yield at_most("cold, kernels/, 12 architectures", "CMake and Ninja", theirs, ours.seconds, 1.05)
    again = median(checkout.build(TWELVE).seconds for _ in range(9))
    yield Row("nothing changed, kernels/", "", again, f"{again * 1000:.0f} ms", "under 0.3 s", again < 0.3)


def added(bench: Bench) -> Iterator[Row]:
    theirs, ours = bench.from_twelve(THIRTEEN)
    require(ours.device_compiles == 2, "each of the two HIP files should compile for one architecture")
    yield faster("a 13th architecture added to 12", theirs, ours.seconds, 6)


def subset(bench: Bench) -> Iterator[Row]:
    theirs, ours = bench.from_twelve(FOUR)
    row = faster("12 architectures cut to 4", theirs, ours.seconds, 4)
    row.result += f", {ours.device_compiles} device compiles"
    row.target += ", no device compile"
    row.reached &= ours.device_compiles == 0
    yield row


def new_checkouts(bench: Bench, first: Hipwheel, built: Built, warm: CMake) -> tuple[float, float]:
    """Their time and ours, for another checkout of what both have built for twelve architectures."""
    theirs, ours = [], []
    warm.run("ccache", "--zero-stats")
    for _ in range(3):
        theirs.append(bench.cmake(first.source, warm.ccache).build(TWELVE))
        ours.append(bench.hipwheel(first.source, first.cache).build(TWELVE))
    require(warm.ccache_misses() == 0, "ccache was not warm")
    require(all(it.digests == built.digests for it in ours), "the cache gave other bytes")
    return median(theirs), median(it.seconds for it in ours)


def checkout(bench: Bench) -> Iterator[Row]:
    theirs, ours = new_checkouts(bench, *bench.ours_with_twelve, bench.ccache_with_twelve)
    yield at_most("new checkout, warm cache", "warm ccache", theirs, ours, 1)


def small_checkout(bench: Bench) -> Iterator[Row]:
    theirs, ours = new_checkouts(bench, *bench.small_files)
    yield at_most(f"new checkout of {SMALL_FILES} small files, warm cache", "warm ccache", theirs, ours, 0.7)


def small_edit(bench: Bench) -> Iterator[Row]:
    checkout, _, tree = bench.small_files
    original = (tree.source / "fill_0.hip").read_text()
    for source in (tree.source, checkout.folder / "source"):
        (source / "fill_0.hip").write_text(original.replace("= value", "= value + 1"))
    theirs, printed = tree.run("env", "CCACHE_DISABLE=1", "ninja")
    ours = checkout.build(TWELVE)
    (tree.source / "fill_0.hip").write_text(original)
    touched = {unit["file"] for unit in ours.report["compile"]["units"] if unit["outcome"] != "reused"}
    require((printed.count("Building HIP"), touched) == (1, {"fill_0.hip"}), "one file should be compiled")
    case = f"one of {SMALL_FILES} small files edited, 12 architectures"
    yield at_most(case, "Ninja in its tree", theirs, ours.seconds, 0.7)


def added_22nd(bench: Bench) -> Iterator[Row]:
    tree, checkout = bench.cmake(bench.dominant, next(bench.folders)), bench.hipwheel(bench.dominant)
    tree.build(TWENTY_ONE)
    checkout.build(TWENTY_ONE)
    theirs, ours = tree.build([*TWENTY_ONE, "gfx950"]), checkout.build([*TWENTY_ONE, "gfx950"])
    require(ours.device_compiles == 2, "each of the two HIP files should compile for one architecture")
    yield faster(f"a 22nd architecture added to 21, {bench.driver}", theirs, ours.seconds, 12)


def added_22nd_new(bench: Bench) -> Iterator[Row]:
    yield from added_22nd(bench.with_new_driver)


def cores(bench: Bench) -> Iterator[Row]:
    for each in (bench, bench.with_new_driver):
        source = projects.heavy(next(each.folders), headers=not each.toolchain.new_driver)
        tree, checkout = each.cmake(source), each.hipwheel(source)
        tree.configure(FOUR)
        _, cpu_time = with_cpu_time(partial(tree.run, "ninja", "CMakeFiles/bench_rocm.dir/tiles.hip.o"))
        ideal = cpu_time / min(len(os.sched_getaffinity(0)), len(FOUR))
        require(checkout.build(FOUR, "--timings").device_compiles == len(FOUR), "the file was not split")
        events = json.loads((checkout.folder / ".hipwheel/timings.json").read_text())["traceEvents"]
        spans = [(event["ts"], event["ts"] + event["dur"]) for event in events if event["ph"] == "X"]
        ours = (max(end for _, end in spans) - min(start for start, _ in spans)) / 1e6
        case = f"the compilers of one heavy file, cold, 4 architectures, {each.driver}"
        yield at_most(case, "a plain build's CPU time for each core", ideal, ours, 1.1)


CASES = [
    cold,
    cores,
    kernels,
    added,
    added_22nd,
    added_22nd_new,
    subset,
    checkout,
    small_checkout,
    small_edit,
]
