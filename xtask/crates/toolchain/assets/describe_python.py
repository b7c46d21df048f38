"""Prints what hipwheel needs to know of this interpreter, as one line of JSON."""

from __future__ import annotations

import contextlib
import glob
import importlib.util
import json
import os
import sys
import sysconfig

# What pip and the usual backends import.
COMMON = (
    "argparse asyncio concurrent.futures.thread configparser ctypes dataclasses decimal doctest email.policy "
    "importlib.metadata importlib.resources multiprocessing.pool pydoc tarfile tomllib unittest.mock uuid "
    "xml.etree.ElementTree pip._internal.commands.install pip._internal.commands.wheel "
    "pip._internal.resolution.resolvelib.resolver venv"
)


def find_pip() -> str | None:
    """The folder of the package, or else the wheel that ensurepip would install."""
    installed, bundled = map(importlib.util.find_spec, ["pip", "ensurepip"])
    if installed and installed.origin:
        return os.path.dirname(installed.origin)
    folders = [sysconfig.get_config_var("WHEEL_PKG_DIR")]
    if bundled and bundled.origin:
        folders.append(os.path.join(os.path.dirname(bundled.origin), "_bundled"))
    wheels = [
        wheel for it in folders if it for wheel in glob.glob(os.path.join(glob.escape(it), "pip-*.whl"))
    ]
    return max(wheels, default=None)


def write_bytecode() -> None:
    """A fetched Python comes without bytecode, and builds get it read-only."""
    last = importlib.util.find_spec("venv")
    if last and last.cached and not os.path.exists(last.cached):
        for name in COMMON.split():
            with contextlib.suppress(ImportError):
                importlib.import_module(name)


if "--write-bytecode" in sys.argv:
    write_bytecode()
facts = {
    "version": "3.{}{}".format(
        sys.version_info[1], "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
    ),
    "banner": sys.version,
    "program": sys.executable,
    "has_headers": os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h")),
    "pip": find_pip(),
    "packages": [folder for folder in sys.path if folder.endswith("-packages")],
}
print(json.dumps(facts))
