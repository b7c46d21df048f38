"""`hipwheel wheel` beside `python -m build` and `wheel tags`, on the libraries of bitsandbytes.

Usage: python ci/benchmarks/packaging.py PATH_TO_HIPWHEEL
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

RUNS = 3
PYPROJECT = """\
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "demo"
version = "1.0"
[tool.setuptools.package-data]
demo = ["*.so"]
"""


def measure(commands: list[list[str]], folder: Path) -> tuple[float, float, float]:
    """Seconds, peak memory and the wheel's size, both in MB, from a clean start."""
    for leftover in ("build", "dist", ".hipwheel"):
        shutil.rmtree(folder / leftover, ignore_errors=True)
    peak, start = 0, time.perf_counter()
    for command in commands:
        with tempfile.TemporaryFile("w+") as output:
            process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            output.seek(0)
            if process.returncode:
                sys.exit(f"{command} failed:\n{output.read()}")
        peak = max(peak, usage.ru_maxrss)
    seconds = time.perf_counter() - start
    (wheel,) = (folder / "dist").iterdir()
    return seconds, peak * 1024 / 1e6, wheel.stat().st_size / 1e6


def project(folder: Path) -> Path:
    (folder / "src/demo").mkdir(parents=True)
    (folder / "src/demo/__init__.py").touch()
    (folder / "pyproject.toml").write_text(PYPROJECT)
    (folder / "matrix.yaml").write_text("version: 1\nproject: {package: demo}\n")
    return folder


def main(hipwheel: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", f"--dest={folder}"]
        subprocess.run([*pip, "--platform=manylinux_2_24_x86_64", "bitsandbytes==0.50.2"], check=True)
        theirs, ours = project(folder / "theirs"), project(folder / "ours")
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
            archive.extractall(folder / "libs", [name for name in archive.namelist() if name.endswith(".so")])
        libraries = list((folder / "libs").rglob("*.so"))
        (folder / "tenfold").mkdir()
        for library in libraries:
            os.link(library, theirs / "src/demo" / library.name)
            for copy in range(10):
                os.link(library, folder / "tenfold" / f"{library.stem}_{copy}.so")
        megabytes = sum(library.stat().st_size for library in libraries) / 1e6

        tags = ["tags", "--remove", "--platform-tag=manylinux_2_34_x86_64", "dist/demo-1.0-py3-none-any.whl"]
        baseline = [[sys.executable, "-m", "build", "-n", "--wheel"], [sys.executable, "-m", "wheel", *tags]]
        pack = [str(Path(hipwheel).resolve()), "wheel", "--no-isolation", "--libs"]
        cases = [(baseline, theirs), ([[*pack, "../libs"]], ours), ([[*pack, "../tenfold"]], ours)]
        # In turns, so that a change in the machine's load falls on all of them.
        rounds = [[measure(*case) for case in cases] for _ in range(RUNS)]

    base, usual, tenfold = (
        [statistics.median(x) for x in zip(*runs, strict=True)] for runs in zip(*rounds, strict=True)
    )
    print(f"| packing, median of {RUNS} | time | peak memory | wheel | ratio | aim |")
    print("| --- | --- | --- | --- | --- | --- |")
    faster = f"{base[0] / usual[0]:.1f}x faster, {usual[2] / base[2]:.3f}x the size"
    for label, (seconds, memory, size), ratio, aim in [
        (f"`python -m build -n --wheel`, `wheel tags`; {megabytes:.0f} MB", base, "", ""),
        ("`wheel --no-isolation`", usual, faster, "8x faster, 1.02x the size"),
        ("the same, ten times the bytes", tenfold, f"{tenfold[0] / usual[0]:.1f}x its time", "10x, 500 MB"),
    ]:
        print(f"| {label} | {seconds:.2f} s | {memory:.0f} MB | {size:.1f} MB | {ratio} | {aim} |")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
