"""The benchmarks of the split and the cache. docs/performance.md gives their method."""

import json
import os
import shutil
from collections.abc import Iterator

import projects
from bench import FOUR, SMALL_FILES, THIRTEEN, TWELVE, TWENTY_ONE, Bench
from builders import REPO, Built, CMake, Hipwheel
from measuring import Cost, in_turns, measure, require
from rows import Row, at_most, faster, under

KERNELS_OPTIONS = {"COMPUTE_BACKEND": "hip"}


def cold(bench: Bench) -> Iterator[Row]:
    theirs, ours = bench.cmake(bench.dominant).build(FOUR), bench.hipwheel(bench.dominant).build(FOUR)
    yield at_most("cold, one dominant file, 4 GPUs", "Ninja", theirs.seconds, ours.seconds, 0.8)


def kernels(bench: Bench) -> Iterator[Row]:
    source = REPO / "kernels"
    theirs = bench.cmake(source, None, **KERNELS_OPTIONS).build(TWELVE)
    checkout = bench.hipwheel(source, None, **KERNELS_OPTIONS)
    ours = checkout.build(TWELVE)
    yield at_most("cold, `kernels/`, 12 GPUs", "Ninja", theirs.seconds, ours.seconds, 1.05)
    (again,) = in_turns(9, lambda: checkout.build(TWELVE).cost)
    yield under("nothing changed, `kernels/`", again.seconds, 0.1)


def added(bench: Bench) -> Iterator[Row]:
    theirs, ours = bench.from_twelve(THIRTEEN)
    require(ours.device_compiles == 2, "each of the two HIP files should compile for one GPU")
    yield faster("a 13th GPU added to 12", "warm ccache", theirs.seconds, ours.seconds, 6)


def subset(bench: Bench) -> Iterator[Row]:
    theirs, ours = bench.from_twelve(FOUR)
    row = faster("12 GPUs cut to 4", "warm ccache", theirs.seconds, ours.seconds, 4)
    yield row.also(f"{ours.device_compiles} device compiles", "no device compile", ours.device_compiles == 0)


def new_checkouts(bench: Bench, first: Hipwheel, built: Built, warm: CMake) -> list[float]:
    """Gives their time and ours, for another checkout of what both have built for twelve GPUs."""

    def ours() -> Cost:
        again = bench.hipwheel(first.source, first.cache).build(TWELVE)
        require(again.digests == built.digests, "the cache gave other bytes")
        return again.cost

    warm.run("ccache", "--zero-stats")
    costs = in_turns(3, lambda: bench.cmake(first.source, warm.ccache).build(TWELVE), ours)
    require(warm.ccache_misses() == 0, "ccache was not warm")
    return [it.seconds for it in costs]


def checkout(bench: Bench) -> Iterator[Row]:
    theirs, ours = new_checkouts(bench, *bench.ours_with_twelve, bench.ccache_with_twelve)
    yield at_most("a new checkout, warm cache", "warm ccache", theirs, ours, 1)


def small_checkout(bench: Bench) -> Iterator[Row]:
    theirs, ours = new_checkouts(bench, *bench.small_files)
    yield at_most(f"a new checkout of {SMALL_FILES} small files", "warm ccache", theirs, ours, 0.7)


def small_edit(bench: Bench) -> Iterator[Row]:
    checkout, _, tree = bench.small_files
    original = (tree.source / "fill_0.hip").read_text()
    for source in (tree.source, checkout.folder / "source"):
        (source / "fill_0.hip").write_text(original.replace("= value", "= value + 1"))
    theirs, ours = tree.run("env", "CCACHE_DISABLE=1", "ninja"), checkout.build(TWELVE)
    (tree.source / "fill_0.hip").write_text(original)
    touched = {unit["file"] for unit in ours.report["compile"]["units"] if unit["outcome"] != "reused"}
    require((theirs.stdout.count("Building HIP"), touched) == (1, {"fill_0.hip"}), "one file should compile")
    case = f"one of {SMALL_FILES} small files edited, 12 GPUs"
    yield at_most(case, "Ninja in its tree", theirs.seconds, ours.seconds, 0.7)


def added_22nd(bench: Bench) -> Iterator[Row]:
    for each in (bench, bench.with_new_driver):
        # With any other list, ccache misses both HIP files. So the shortest one warms it as well as the 21.
        tree, checkout = each.cmake(each.dominant, next(each.folders)), each.hipwheel(each.dominant)
        tree.build(TWENTY_ONE[:1])
        checkout.build(TWENTY_ONE)
        theirs, ours = tree.build([*TWENTY_ONE, "gfx950"]), checkout.build([*TWENTY_ONE, "gfx950"])
        require(ours.device_compiles == 2, "each of the two HIP files should compile for one GPU")
        yield faster(
            f"a 22nd GPU added to 21, {each.driver}", "warm ccache", theirs.seconds, ours.seconds, 12
        )


def cores(bench: Bench) -> Iterator[Row]:
    for each in (bench, bench.with_new_driver):
        source = projects.heavy(next(each.folders), headers=not each.toolchain.new_driver)
        tree, checkout = each.cmake(source), each.hipwheel(source)
        tree.configure(FOUR)
        plain = tree.run("ninja", "CMakeFiles/bench_rocm.dir/tiles.hip.o")
        ideal = plain.cpu_seconds / min(len(os.sched_getaffinity(0)), len(FOUR))
        require(checkout.build(FOUR, "--timings").device_compiles == len(FOUR), "the file was not split")
        events = json.loads((checkout.folder / ".hipwheel/timings.json").read_text())["traceEvents"]
        spans = [(event["ts"], event["ts"] + event["dur"]) for event in events if event["ph"] == "X"]
        ours = (max(end for _, end in spans) - min(start for start, _ in spans)) / 1e6
        case = f"the compilers of one heavy file, 4 GPUs, {each.driver}"
        yield at_most(case, "CPU time for each core", ideal, ours, 1.1)


def python_files(bench: Bench) -> Iterator[Row]:
    folder = shutil.copytree(REPO / "examples/ctypes", next(bench.folders))
    target = {"os": "Linux", "rocm": "6.4", "architectures": ["gfx90a"], "debian": bench.toolchain.debian}
    project = {"package": "scaler", "libraries": {"hip": ["libscaler.so"]}}
    matrix = {"version": 1, "project": project, "targets": [target | {"default": True}]}
    (folder / "matrix.yaml").write_text(json.dumps(matrix))
    for number in range(50_000):
        path = folder / f"src/scaler/p{number // 100}/m{number}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"X = {number}\n" * 20)

    measure([bench.binary, "build", "--with-deps"], folder)
    (again,) = in_turns(9, lambda: measure([bench.binary, "build"], folder))
    yield under("nothing changed, 50,000 Python files", again.seconds, 1.5)
    (packed,) = in_turns(2, lambda: measure([bench.binary, "wheel", "--no-isolation"], folder))
    yield Row(
        "`wheel` for them", "", f"{packed.megabytes:.0f} MB", "", "under 150 MB", packed.megabytes < 150
    )


CASES = [cold, kernels, cores, added, added_22nd, subset, checkout, small_checkout, small_edit, python_files]
