"""Runs the chosen benchmarks, and prints a Markdown table. Exits with 1 if a target is missed."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import audit
import compiling
import extensions
import large
import packing
import publishing
import sharing
from bench import Bench
from measuring import VoidError
from rows import HEADER

MODULES = (sharing, compiling, large, extensions, packing, audit, publishing)
CASES = {case.__name__: case for module in MODULES for case in module.CASES}


def main() -> int:
    known = ", ".join(CASES)
    parser = argparse.ArgumentParser(usage="ci/bench [CASE ...]", description=__doc__)
    parser.add_argument("hipwheel", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{known} (default: all)")
    arguments = parser.parse_args()
    if unknown := [case for case in arguments.cases if case not in CASES]:
        parser.error(f"no case is named {unknown[0]}; choose from {known}")

    print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.2f}\n\n{HEADER}", flush=True)
    reached = True
    with tempfile.TemporaryDirectory(prefix="hipwheel-bench-") as folder:
        bench = Bench(arguments.hipwheel.resolve(), Path(folder))
        for name in arguments.cases or CASES:
            try:
                for row in CASES[name](bench):
                    print(row, flush=True)
                    reached &= row.reached
            except VoidError as fault:
                print(f"{name} is void: {fault}", file=sys.stderr, flush=True)
                reached = False
    return 0 if reached else 1


if __name__ == "__main__":
    sys.exit(main())
