"""The benchmarks of work that GPUs share. docs/performance.md gives their method."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import real
from bench import TWELVE, TWENTY_ONE, Bench
from measuring import Cost, require
from rows import Row, at_most, faster


def of_ggml(bench: Bench, count: int) -> Path:
    """Takes files at even steps through the alphabet, so that nobody has chosen them."""
    source = next(bench.folders)
    files = real.ggml(source)
    return real.as_objects(source, files[:: len(files) // 10][:count])


def cold_ggml(bench: Bench, gpus: Sequence[str]) -> tuple[Cost, Cost]:
    source = of_ggml(bench, 10)
    return bench.for_release.cmake(source).build(gpus), bench.for_release.hipwheel(source).build(gpus).cost


def ggml_21(bench: Bench) -> Iterator[Row]:
    theirs, ours = cold_ggml(bench, TWENTY_ONE)
    yield faster("cold, ten of ggml's files, 21 GPUs", "Ninja", theirs.seconds, ours.seconds, 1.8)
    yield faster("the same, in CPU time", "Ninja", theirs.cpu_seconds, ours.cpu_seconds, 1.8)


def ggml_12(bench: Bench) -> Iterator[Row]:
    theirs, ours = cold_ggml(bench, TWELVE)
    yield faster("cold, ten of ggml's files, 12 GPUs", "Ninja", theirs.seconds, ours.seconds, 1.5)


def ggml_1(bench: Bench) -> Iterator[Row]:
    theirs, ours = cold_ggml(bench, TWELVE[:1])
    yield at_most("cold, ten of ggml's files, 1 GPU", "Ninja", theirs.seconds, ours.seconds, 1.05)


def dominant_21(bench: Bench) -> Iterator[Row]:
    theirs = bench.cmake(bench.dominant).build(TWENTY_ONE)
    ours = bench.hipwheel(bench.dominant).build(TWENTY_ONE)
    yield faster("cold, one dominant file, 21 GPUs", "Ninja", theirs.seconds, ours.seconds, 3)


def host_edit(bench: Bench) -> Iterator[Row]:
    checkout, tree = bench.ours_with_twelve[0], bench.ccache_with_twelve
    checkout.build(TWELVE)
    tree.build(TWELVE)
    original, copies = (tree.source / "tiles.hip").read_text(), (tree.source, checkout.folder / "source")
    for source in copies:
        (source / "tiles.hip").write_text(original.replace("<<<1, 64>>>", "<<<2, 64>>>"))
    theirs, ours = tree.run("ninja"), checkout.build(TWELVE)
    for source in copies:
        (source / "tiles.hip").write_text(original)
    case, generated = "host code edited in the dominant file, 12 GPUs", ours.code_generations
    row = faster(case, "warm ccache", theirs.seconds, ours.seconds, 6)
    yield row.also(f"{generated} code generations", "no code generation", generated == 0)


def comment_edit(bench: Bench) -> Iterator[Row]:
    source = of_ggml(bench, 3)
    tree, checkout = bench.cmake(source, next(bench.folders)), bench.hipwheel(source)
    tree.build(TWELVE)
    checkout.build(TWELVE)
    tree.ccache_misses()
    for copy in (source, checkout.folder / "source"):
        with (copy / "src/ggml-cuda/common.cuh").open("a") as header:
            header.write("// A comment\n")
    theirs, ours = tree.run("ninja"), checkout.build(TWELVE)
    require((tree.ccache_misses(), ours.device_compiles) == (0, 0), "both sides should hit")
    case = "a comment edited in a header of three ggml files, 12 GPUs"
    yield at_most(case, "warm ccache", theirs.seconds, ours.seconds, 1)


CASES = [ggml_21, ggml_12, ggml_1, dominant_21, host_edit, comment_edit]
