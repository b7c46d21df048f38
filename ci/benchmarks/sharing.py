"""The benchmarks of work that GPUs share. docs/performance.md gives their method."""

from collections.abc import Iterator
from pathlib import Path

import real
from builders import with_cpu_time
from compiling import TWELVE, TWENTY_ONE, Bench, Row, at_most, faster, require


def ten_of_ggml(bench: Bench, count: int = 10) -> Path:
    """Takes files at even steps through the alphabet, so that nobody has chosen them."""
    source = next(bench.folders)
    files = real.ggml(source)
    return real.as_objects(source, files[:: len(files) // 10][:count])


def ggml_21(bench: Bench) -> Iterator[Row]:
    source = ten_of_ggml(bench.for_release)
    tree, checkout = bench.for_release.cmake(source), bench.for_release.hipwheel(source)
    theirs, their_cpu = with_cpu_time(lambda: tree.build(TWENTY_ONE))
    ours, our_cpu = with_cpu_time(lambda: checkout.build(TWENTY_ONE))
    yield faster("cold, ten of ggml's files, 21 GPUs", theirs, ours.seconds, 1.8, "Ninja")
    yield faster("the same, in CPU time", their_cpu, our_cpu, 1.8, "Ninja")


def ggml_12(bench: Bench) -> Iterator[Row]:
    source = ten_of_ggml(bench.for_release)
    theirs, ours = (
        bench.for_release.cmake(source).build(TWELVE),
        bench.for_release.hipwheel(source).build(TWELVE),
    )
    yield faster("cold, ten of ggml's files, 12 GPUs", theirs, ours.seconds, 1.5, "Ninja")


def one_gpu(bench: Bench) -> Iterator[Row]:
    source = ten_of_ggml(bench.for_release)
    theirs, ours = (
        bench.for_release.cmake(source).build(TWELVE[:1]),
        bench.for_release.hipwheel(source).build(TWELVE[:1]),
    )
    yield at_most("cold, ten of ggml's files, 1 GPU", "Ninja", theirs, ours.seconds, 1.05)


def dominant_21(bench: Bench) -> Iterator[Row]:
    theirs, ours = (
        bench.cmake(bench.dominant).build(TWENTY_ONE),
        bench.hipwheel(bench.dominant).build(TWENTY_ONE),
    )
    yield faster("cold, one dominant file, 21 GPUs", theirs, ours.seconds, 3, "Ninja")


def host_edit(bench: Bench) -> Iterator[Row]:
    checkout, tree = bench.ours_with_twelve[0], bench.ccache_with_twelve
    checkout.build(TWELVE)
    tree.build(TWELVE)
    original, copies = (tree.source / "tiles.hip").read_text(), (tree.source, checkout.folder / "source")
    for source in copies:
        (source / "tiles.hip").write_text(original.replace("<<<1, 64>>>", "<<<2, 64>>>"))
    theirs, ours = tree.run("ninja")[0], checkout.build(TWELVE)
    for source in copies:
        (source / "tiles.hip").write_text(original)
    row, generated = (
        faster("host code edited in the dominant file, 12 GPUs", theirs, ours.seconds, 6),
        ours.code_generations,
    )
    row.result += f", {generated} code generations"
    row.target += ", no code generation"
    row.reached &= generated == 0
    yield row


def comment_edit(bench: Bench) -> Iterator[Row]:
    source = ten_of_ggml(bench, 3)
    tree, checkout = bench.cmake(source, next(bench.folders)), bench.hipwheel(source)
    tree.build(TWELVE)
    checkout.build(TWELVE)
    tree.ccache_misses()
    for copy in (source, checkout.folder / "source"):
        with (copy / "src/ggml-cuda/common.cuh").open("a") as header:
            header.write("// A comment\n")
    theirs, ours = tree.run("ninja")[0], checkout.build(TWELVE)
    require((tree.ccache_misses(), ours.device_compiles) == (0, 0), "both sides should hit")
    yield at_most(
        "a comment edited in a header of three ggml files, 12 GPUs", "warm ccache", theirs, ours.seconds, 1
    )


CASES = [ggml_21, ggml_12, one_gpu, dominant_21, host_edit, comment_edit]
