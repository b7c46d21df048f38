"""Makes a test import the installed wheel, even when a copy of the sources comes first on `sys.path`.

pytest puts the project's folder there if `tests/` is a package or has a `conftest.py` above it. Each Python
of the test's environment calls `install` when it starts. A copy that the test itself makes is left alone.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder

SITE = os.path.dirname(os.path.abspath(__file__))


def is_test(name: str) -> bool:
    return name in ("test", "tests", "conftest") or name.startswith("test_") or name.endswith("_test")


def as_prefix(path: str) -> str:
    """Spelled so that it starts every path inside it."""
    return os.path.join(os.path.normcase(os.path.realpath(path)), "")


class Finder:
    def __init__(self, names: Sequence[str], sources: str) -> None:
        self.names = {name for name in names if not is_test(name)}
        self.sources = as_prefix(sources)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        *packages, module = parts = name.split(".")
        if parts[0] not in self.names:
            return None
        if not packages:
            first = PathFinder.find_spec(name)
            is_source = first and first.origin and as_prefix(first.origin).startswith(self.sources)
            return PathFinder.find_spec(name, [SITE]) if is_source else None
        # Tests that lie inside the package are often left out of the wheel.
        sources = [os.path.join(folder, *packages) for folder in sys.path if folder != SITE]
        return PathFinder.find_spec(name, sources) if is_test(module) else None


def install(names: Sequence[str], sources: str) -> None:
    """`names` are the wheel's top-level packages and modules."""
    sys.meta_path.insert(0, Finder(names, sources))
    # Or else pytest refuses the wheel's own copy of such a test.
    os.environ.setdefault("PY_IGNORE_IMPORTMISMATCH", "1")
