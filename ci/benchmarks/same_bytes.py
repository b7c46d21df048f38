"""Compiles real files with shared work and plainly, and compares every object."""

import argparse
import re
import sys
import tempfile
from pathlib import Path

import real
from builders import Hipwheel, Toolchain, toolchain

# The files take these in turn. The first three are twins, and the last only shares a front end.
PAIRS = ["gfx1030;gfx1036", "gfx1150;gfx1153", "gfx1200;gfx1201", "gfx1100;gfx1102"]
SOURCES = ["llama-cpp-python", "pywhispercpp", "headers"]
SUITES = {"21": ("sid", "6.4"), "22": ("experimental", "7.2")}


def outcome(checkout: Hipwheel, *arguments: str) -> tuple[dict[str, bytes], set[str], int]:
    """Gives the objects, the warnings, and the number of units that took another GPU's front end or code."""
    report = checkout.build(["gfx90a"], "--with-deps", *arguments).report["compile"]
    state = checkout.folder / ".hipwheel"
    objects = {path.name: path.read_bytes() for path in state.glob("targets/*/build/CMakeFiles/pair*/**/*.o")}
    printed = "".join(path.read_text() for path in state.glob("logs/*.log"))
    warnings = {*re.findall(r"\S+: warning: .*", printed), *report["warnings"]}
    return objects, warnings, sum(bool(it["front_end_of"] or it["code_of"]) for it in report["units"])


def compare(binary: Path, folder: Path, clang: str, name: str, every: int) -> bool:
    source = folder / "source"
    files = (real.headers(source) if name == "headers" else real.ggml(source, name))[::every]
    lines = [
        f"add_library(pair{number} OBJECT {' '.join(files[number :: len(PAIRS)])})\n"
        f'set_property(TARGET pair{number} PROPERTY HIP_ARCHITECTURES "{pair}")\n'
        for number, pair in enumerate(PAIRS)
    ]
    real.as_objects(source, files, "".join(lines))
    packages = [*toolchain(binary)["packages"], *["librocthrust-dev"] * (name == "headers")]
    chosen = Toolchain(
        {"suite": SUITES[clang][0], "packages": packages}, rocm=SUITES[clang][1], build_type="Release"
    )
    checkout = Hipwheel(binary, folder / "checkout", source, folder / "cache", chosen)
    (ours, warnings, shared), (plain, plain_warnings, _) = outcome(checkout), outcome(checkout, "--plain")
    differing = sorted(name for name in plain if ours.get(name) != plain[name])
    cells = [clang, name, len(plain), shared, " ".join(differing) or 0, len(warnings ^ plain_warnings)]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return len(plain) == len(files) and shared > 0 and not differing and warnings == plain_warnings


def main() -> int:
    parser = argparse.ArgumentParser(prog="ci/bench same_bytes", description=__doc__)
    parser.add_argument("hipwheel", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--clang", choices=SUITES, action="append")
    parser.add_argument("--sources", choices=SOURCES, action="append")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth file")
    arguments = parser.parse_args()
    print("| clang | sources | files | units that shared work | objects that differ | warnings that differ |")
    print("| --- | --- | --- | --- | --- | --- |")
    same = True
    for clang in arguments.clang or SUITES:
        for name in arguments.sources or SOURCES:
            with tempfile.TemporaryDirectory(prefix="hipwheel-bench-") as folder:
                same &= compare(arguments.hipwheel.resolve(), Path(folder), clang, name, arguments.every)
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
