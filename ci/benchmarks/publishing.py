"""The benchmark of the pip index. docs/performance.md gives its method."""

import itertools
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path

from bench import THIRTEEN, Bench
from measuring import Cost, in_turns, measure, require
from rows import Row, under

LISTED, RUNS = 3000, 5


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
        archive.writestr(
            f"{info}/hipwheel/a.so.hipwheel.json", json.dumps(record | {"architectures": THIRTEEN})
        )
        archive.writestr(f"{info}/RECORD", "")
    return path


def index(bench: Bench) -> Iterator[Row]:
    folder, numbers = next(bench.folders), itertools.count()
    folder.mkdir()

    def add(count: int) -> Cost:
        wheels = [wheel(folder, next(numbers)) for _ in range(count)]
        return measure([bench.binary, "index", *wheels, "--out", "site"], folder)

    add(LISTED)
    for path in list(folder.rglob("*.whl*")):
        path.unlink()
    (one,) = in_turns(RUNS, lambda: add(1))
    (page,) = folder.glob("site/*/demo/index.html")
    require(page.read_text().count("<a ") == LISTED + RUNS, "the page should list every wheel")
    yield under(f"`index`, one wheel added to {LISTED:,}", one.seconds, 1)


CASES = [index]
