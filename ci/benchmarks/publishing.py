"""`hipwheel index` adding one wheel to 3,000, beside making that index from all its wheels.

Usage: python ci/benchmarks/publishing.py PATH_TO_HIPWHEEL
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

LISTED, RUNS, AIM = 3000, 5, 1.0
GPUS = [f"gfx{it}" for it in ("90a", 942, 950, 1100, 1101, 1102, 1103, 1150, 1151, 1152, 1153, 1200, 1201)]


def wheel(folder: Path, number: int) -> Path:
    """All go onto one page, which is the worst case."""
    name, tag = f"demo-1.0.dev{number // 5}+rocm7.2.torch2.13", f"cp31{number % 5}"
    tags, info = f"{tag}-{tag}-manylinux_2_28_x86_64", f"{name}.dist-info"
    fields = f"Name: demo\nVersion: {name[5:]}\nRequires-Python: >=3.10\nRequires-Dist: torch==2.13.*\n"
    record = {"format": 1, "library": "a.so", "os": "Linux", "backend": "hip", "rocm": "7.2", "sha256": ""}
    path = folder / f"{name}-{tags}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("demo/__init__.py", "")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\n{fields}Summary: Multiplies numbers\n")
        archive.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nTag: {tags}\n")
        archive.writestr(f"{info}/hipwheel/a.so.hipwheel.json", json.dumps(record | {"architectures": GPUS}))
        archive.writestr(f"{info}/RECORD", "")
    return path


def main(hipwheel: str) -> bool:
    with tempfile.TemporaryDirectory() as name:
        folder, site = Path(name), Path(name, "site")

        def add(wheels: list[Path]) -> float:
            start = time.perf_counter()
            subprocess.run([hipwheel, "index", *wheels, "--out", site], check=True, stdout=subprocess.DEVNULL)
            return time.perf_counter() - start

        whole = add([wheel(folder, number) for number in range(LISTED)])
        for path in list(folder.rglob("*.whl*")):
            path.unlink()
        one = statistics.median(add([wheel(folder, LISTED + run)]) for run in range(RUNS))
        (page,) = site.glob("*/demo/index.html")
        assert page.read_text().count("<a ") == LISTED + RUNS
    print("| index | time | aim |\n| --- | --- | --- |")
    print(f"| made from {LISTED:,} wheels | {whole:.2f} s | |")
    print(f"| one more, with only the pages at hand; median of {RUNS} | {one:.2f} s | under {AIM:.0f} s |")
    return one < AIM


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(not main(sys.argv[1]))
