"""A project of 50,000 small files. docs/performance.md gives the method."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from builders import REPO, timed, toolchain

FILES = 50_000


def peak_megabytes(command: list[str | Path], folder: Path) -> float:
    """Of the largest process, which may be the project's backend."""
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise SystemExit(f"{command} failed")
    return usage.ru_maxrss * 1024 / 1e6


def main(binary: Path, folder: Path) -> int:
    shutil.copytree(REPO / "examples/ctypes", folder, dirs_exist_ok=True)
    target = {"os": "Linux", "rocm": "6.4", "architectures": ["gfx90a"], "debian": toolchain(binary)}
    project = {"package": "scaler", "libraries": {"hip": ["libscaler.so"]}}
    matrix = {"version": 1, "project": project, "targets": [target | {"default": True}]}
    (folder / "matrix.yaml").write_text(json.dumps(matrix))

    def unchanged() -> float:
        timed([binary, "build", "--with-deps"], folder)
        return median(timed([binary, "build"], folder)[0] for _ in range(9))

    few = unchanged()
    for number in range(FILES):
        path = folder / f"src/scaler/p{number // 100}/m{number}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"X = {number}\n" * 20)
    many = unchanged()
    packing: list[str | Path] = [binary, "wheel", "--no-isolation"]
    first, again = peak_megabytes(packing, folder), peak_megabytes(packing, folder)
    rows = [
        ("`build` with nothing changed, 5 files", few, 0.1, "s"),
        (f"the same with {FILES:,} files", many, 1.5, "s"),
        ("peak memory of `wheel` for them, with the backend's run", first, 150, "MB"),
        ("the same, when the base wheel is reused", again, 150, "MB"),
    ]
    print("| case | result | target |\n| --- | --- | --- |")
    for case, value, limit, unit in rows:
        print(
            f"| {case} | {value:.3g} {unit} | under {limit} {unit}{'' if value < limit else ': **missed**'} |"
        )
    return 0 if all(value < limit for _, value, limit, _ in rows) else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="hipwheel-bench-") as scratch:
        sys.exit(main(Path(sys.argv[1]).resolve(), Path(scratch)))
