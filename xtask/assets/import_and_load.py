"""The test of a project that names none. Its argument is JSON; see `testing/default.rs`."""

import ctypes
import importlib
import importlib.metadata
import json
import os
import sys


def is_imported(file: str) -> bool:
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    return any(isinstance(it, str) and os.path.realpath(it) == os.path.realpath(file) for it in files)


request = json.loads(sys.argv[1])
distribution = importlib.metadata.distribution(request["distribution"])
for name in request["imports"]:
    importlib.import_module(name)
    print("imported", name)
if os.name == "nt" and "ROCM_PATH" in os.environ:
    os.add_dll_directory(os.path.join(os.environ["ROCM_PATH"], "bin"))  # type: ignore[attr-defined]
for path in request["libraries"]:
    file = str(distribution.locate_file(path))
    library = ctypes.CDLL(file)
    *folders, name = path.split("/")
    print("loaded", name)
    parts = [*folders, name.split(".")[0]]
    is_module = any(hasattr(library, start + parts[-1]) for start in ["PyInit_", "PyModExport_"])
    if request["modules"] and is_module and all(map(str.isidentifier, parts)) and not is_imported(file):
        print("imported", importlib.import_module(".".join(parts)).__name__)
