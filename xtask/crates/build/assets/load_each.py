"""Loads each library in a process of its own. Its first argument names a request of `build/load.rs`."""

import ctypes
import importlib
import importlib.util
import json
import os
import subprocess
import sys

# A child ends with this where the fault lies in Python code, and not in the library.
BROKEN_PACKAGE = 78

with open(sys.argv[1], encoding="utf-8") as text:
    request = json.load(text)


def locate(path: str) -> str:
    if not request["distribution"]:
        return path
    metadata = importlib.import_module("importlib.metadata")
    return str(metadata.distribution(request["distribution"]).locate_file(path))


def is_imported(file: str) -> bool:
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    return any(isinstance(it, str) and os.path.realpath(it) == os.path.realpath(file) for it in files)


def load(path: str, with_package: bool) -> None:
    """Runs in the child. ctypes binds every symbol at once."""
    if with_package:
        importlib.import_module(request["package"])
    *folders, name = path.split("/")
    try:
        library = ctypes.CDLL(locate(path))
    except OSError as error:
        sys.exit(f"error: {name}: {error}")
    parts = [*folders, name.split(".")[0]]
    is_module = any(hasattr(library, start + parts[-1]) for start in ["PyInit_", "PyModExport_"])
    if not (request["package"] and is_module and all(map(str.isidentifier, parts))):
        return
    module = ".".join(parts)
    if with_package:
        try:
            importlib.util.find_spec(module)  # This imports the packages above it.
        except Exception:
            sys.excepthook(*sys.exc_info())
            sys.exit(BROKEN_PACKAGE)
        importlib.import_module(module)
    else:
        spec = importlib.util.spec_from_file_location(module, locate(path))
        assert spec and spec.loader
        spec.loader.exec_module(importlib.util.module_from_spec(spec))
    print("imported", module)


def in_child(path: str, how: str) -> "subprocess.CompletedProcess[bytes]":
    command = [sys.executable, *(["-I", "-S"] if sys.flags.isolated else []), *sys.argv[:2], path, how]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def check(path: str) -> None:
    """A library passes if it loads after its package, or else alone.

    It may need what the package loads first. Or the package may have chosen another library, beside which
    this one cannot live, as where both register the same operators.
    """
    name = os.path.basename(path)
    if not is_imported(locate(path)):
        done = in_child(path, "with-package" if request["package"] else "alone")
        if request["package"] and done.returncode not in (0, BROKEN_PACKAGE):
            alone = in_child(path, "alone")
            done = done if alone.returncode else alone
        sys.stdout.buffer.write(done.stdout)
        sys.stdout.flush()
        if done.returncode < 0:
            sys.exit(f"error: loading {name} ended in signal {-done.returncode}")
        if done.returncode:
            sys.exit(f"error: {name} does not load")
    print("loaded", name, flush=True)


# Windows does not search PATH for the DLLs that a module needs, and the package may import one.
programs = os.path.join(os.environ.get("ROCM_PATH", ""), "bin")
if sys.platform == "win32" and os.path.isabs(programs) and os.path.isdir(programs):
    os.add_dll_directory(programs)
if request["torch"]:
    importlib.import_module("torch")
if sys.argv[2:]:
    load(sys.argv[2], with_package=sys.argv[3] == "with-package")
    sys.stdout.flush()
    # Only the loading is checked here, and not the library's destructors.
    os._exit(0)
if request["package"]:
    importlib.import_module(request["package"])
    print("imported", request["package"], flush=True)
for library_path in request["libraries"]:
    check(library_path)
