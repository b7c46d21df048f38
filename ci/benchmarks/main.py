"""Runs the chosen benchmarks, and prints Markdown tables. Exits with 1 where a compile target is missed."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import compiling
import large
import sharing

CASES = {case.__name__: case for module in (compiling, sharing, large) for case in module.CASES}

# Each runs by itself as `python NAME.py HIPWHEEL`, and prints a table of its own.
SCRIPTS = ["extensions", "scale", "packaging", "audit", "repair", "same_bytes", "publishing"]


def main() -> int:
    known = [*CASES, *SCRIPTS]
    parser = argparse.ArgumentParser(usage="ci/bench [CASE ...]", description=__doc__)
    parser.add_argument("hipwheel", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(known)} (default: all)")
    arguments = parser.parse_args()
    if unknown := [case for case in arguments.cases if case not in known]:
        parser.error(f"no case is named {unknown[0]}; choose from {', '.join(known)}")
    hipwheel = arguments.hipwheel.resolve()

    chosen = arguments.cases or known
    print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.2f}", flush=True)
    reached = True
    if cases := [CASES[name] for name in chosen if name in CASES]:
        print("\n| case | baseline | hipwheel | result | target |\n| --- | --- | --- | --- | --- |")
        with tempfile.TemporaryDirectory(prefix="hipwheel-bench-") as folder:
            bench = compiling.Bench(hipwheel, Path(folder))
            for row in (row for case in cases for row in case(bench)):
                print(row, flush=True)
                reached &= row.reached
    for name in (name for name in chosen if name in SCRIPTS):
        print(flush=True)
        script = Path(__file__).with_name(f"{name}.py")
        reached &= subprocess.run([sys.executable, script, hipwheel], check=False).returncode == 0
    return 0 if reached else 1


if __name__ == "__main__":
    sys.exit(main())
