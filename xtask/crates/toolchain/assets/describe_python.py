"""Prints what hipwheel needs to know of this interpreter, as one line of JSON."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import sys
import sysconfig

# What the usual backends import.
COMMON = (
    "argparse asyncio concurrent.futures.thread configparser ctypes dataclasses decimal doctest email.policy "
    "importlib.metadata importlib.resources multiprocessing.pool pydoc tarfile tomllib unittest.mock uuid "
    "xml.etree.ElementTree compileall logging.config platform pprint subprocess tempfile zipfile venv"
)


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
    "packages": [folder for folder in sys.path if folder.endswith("-packages")],
}
print(json.dumps(facts))
