"""The benchmarks of large builds and of `hipwheel run`. docs/performance.md gives their method."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import garage
import projects
from bench import FOUR, THIRTEEN, TWELVE, Bench
from builders import REPO, Built, CMake
from measuring import measure, require
from rows import Row, at_most, faster

SCCACHE = REPO / "target/ci/sccache"


def sharded(bench: Bench, source: Path, gpus: Sequence[str], count: int, whole: Built) -> float:
    """Gives the time of the slowest shard and the last job."""
    bundles, times = next(bench.folders), []
    for number in range(1, count + 1):
        job = bench.hipwheel(source)
        seconds = job.build(gpus, "--shard", f"{number}/{count}").seconds
        times.append(
            seconds + job.run("cache", "export", bundles / f"{number}.tar.gz", "--last-build").seconds
        )
    job = bench.hipwheel(source)
    imported, linked = job.run("cache", "import", bundles).seconds, job.build(gpus)
    require((linked.device_compiles, linked.digests) == (0, whole.digests), "the last job did other work")
    return max(times) + imported + linked.seconds


def shards(bench: Bench) -> Iterator[Row]:
    whole = bench.ours_with_twelve[1]
    case = "one dominant file, 12 GPUs: the slowest of 4 shards and the last job"
    yield at_most(case, "one job", whole.seconds, sharded(bench, bench.dominant, TWELVE, 4, whole), 0.55)


def shards_by_file(bench: Bench) -> Iterator[Row]:
    source = projects.small(next(bench.folders), 400)
    whole, case = (
        bench.hipwheel(source).build(FOUR[:2]),
        "400 small files, 2 GPUs: the slowest of 8 shards and the last job",
    )
    yield at_most(case, "one job", whole.seconds, sharded(bench, source, FOUR[:2], 8, whole), 0.22)


def resumed(bench: Bench) -> Iterator[Row]:
    source = projects.small(next(bench.folders), 24)
    whole, checkout = bench.hipwheel(source).build(FOUR), bench.hipwheel(source)
    limit = ["build", "--arch", ",".join(FOUR), "--time-limit", f"{whole.seconds / 4:.1f}s"]
    stopped = sum(checkout.run(*limit, code=75).seconds for _ in range(3))
    last = checkout.build(FOUR)
    require(last.digests == whole.digests, "the stopped build gave other bytes")
    yield at_most(
        "24 small files, 4 GPUs, stopped three times", "one run", whole.seconds, stopped + last.seconds, 1.25
    )


def many_files(bench: Bench) -> Iterator[Row]:
    results = []
    for count in (800, 8000):
        first = bench.hipwheel(projects.many(next(bench.folders), count))
        results.append([it.build(FOUR[:2]).cost for it in (first, bench.hipwheel(first.source, first.cache))])
    for state, few, many in zip(("cold", "warm"), *results, strict=True):
        row = at_most(f"8,000 files, 2 GPUs, {state}", "800 files", few.seconds, many.seconds, 11)
        yield row.in_memory(many, 300)


class Pipeline:
    """CMake and Ninja in a new tree, under `hipwheel run` or with sccache as their launcher."""

    def __init__(self, bench: Bench, source: Path, is_ours: bool, variables: Mapping[str, str]) -> None:
        self.bench, self.source, self.is_ours, self.variables = bench, source, is_ours, variables
        self.cache = next(bench.folders)
        self.cache.mkdir(parents=True)

    def tree(self) -> CMake:
        tree, cache = self.bench.cmake(self.source), str(self.cache)
        tree.more = [self.cache, self.bench.binary, SCCACHE]
        tree.variables = {**self.variables, "HIPWHEEL_HOME": cache, "SCCACHE_DIR": cache, "HOME": cache}
        if self.is_ours:
            tree.prefix = [str(self.bench.binary), "run", "--report", f"{cache}/report.json", "--"]
        else:
            tree.options = {
                f"CMAKE_{it}_COMPILER_LAUNCHER": f"{SCCACHE}/bin/sccache" for it in ("CXX", "HIP")
            }
            # Its server has to end with the sandbox, after it has stored everything.
            script = f'"$@" && {SCCACHE}/bin/sccache --stop-server >{cache}/report.txt'
            tree.prefix = ["sh", "-c", f"{SCCACHE}/bin/sccache --start-server && {script}", "sh"]
        return tree

    def misses(self) -> int:
        if self.is_ours:
            return int(json.loads((self.cache / "report.json").read_text())["compiled"])
        lines = [line.split() for line in (self.cache / "report.txt").read_text().splitlines()]
        require(["Non-cacheable", "calls", "0"] in lines, "sccache did not handle the compiles")
        return next(int(words[2]) for words in lines if words[:2] == ["Cache", "misses"])


def pipelines(
    bench: Bench, source: Path, ours: Mapping[str, str], theirs: Mapping[str, str]
) -> list[Pipeline]:
    if not SCCACHE.exists():
        measure(["python", "xtask/crates/toolchain/assets/conda_install.py", SCCACHE, "sccache"], REPO)
    return [Pipeline(bench, source, False, theirs), Pipeline(bench, source, True, ours)]


def run_added(bench: Bench) -> Iterator[Row]:
    times = []
    for side in pipelines(bench, bench.dominant, {}, {}):
        tree = side.tree()
        tree.build(TWELVE)
        times.append(tree.build(THIRTEEN).seconds)
        require(side.misses() in (2, 4), "only the HIP files should compile, and under hipwheel for one GPU")
    yield faster("`run`, a 13th GPU added to 12", "warm sccache", times[0], times[1], 6)


def run_from_s3(bench: Bench) -> Iterator[Row]:
    source, times = projects.small(next(bench.folders), 8), []
    with garage.bucket(next(bench.folders)) as ours:
        theirs = {
            "SCCACHE_BUCKET": "cache",
            "SCCACHE_ENDPOINT": ours["AWS_ENDPOINT_URL"],
            "SCCACHE_REGION": ours["AWS_REGION"],
        }
        for side in pipelines(bench, source, ours, ours | theirs):
            side.tree().build(TWELVE)
            shutil.rmtree(side.cache)
            side.cache.mkdir()
            times.append(side.tree().build(TWELVE).seconds)
            require(side.misses() == 0, "everything should come from the bucket")
    yield faster(
        "`run`, a new checkout of 8 small files, 12 GPUs, all from S3", "sccache", times[0], times[1], 2
    )


CASES = [shards, shards_by_file, resumed, many_files, run_added, run_from_s3]
