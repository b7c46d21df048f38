"""The test of a project that names none. Its argument names a JSON file; see `testing/default.rs`."""

import ctypes
import importlib
import importlib.metadata
import json
import os
import sys


def is_imported(file: str) -> bool:
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    return any(isinstance(it, str) and os.path.realpath(it) == os.path.realpath(file) for it in files)


with open(sys.argv[1], encoding="utf-8") as text:
    request = json.load(text)
# Windows does not search PATH for the DLLs that a module needs, and the package may import one.
programs = os.path.join(os.environ.get("ROCM_PATH", ""), "bin")
if sys.platform == "win32" and os.path.isabs(programs) and os.path.isdir(programs):
    os.add_dll_directory(programs)
distribution = importlib.metadata.distribution(request["distribution"])
for name in request["imports"]:
    importlib.import_module(name)
    print("imported", name)
for path in request["libraries"]:
    file = str(distribution.locate_file(path))
    library = ctypes.CDLL(file)
    *folders, name = path.split("/")
    print("loaded", name)
    parts = [*folders, name.split(".")[0]]
    is_module = any(hasattr(library, start + parts[-1]) for start in ["PyInit_", "PyModExport_"])
    if request["modules"] and is_module and all(map(str.isidentifier, parts)) and not is_imported(file):
        print("imported", importlib.import_module(".".join(parts)).__name__)
