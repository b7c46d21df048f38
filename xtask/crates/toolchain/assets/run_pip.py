"""Runs pip in an environment that has none.

The arguments are pip's folder or wheel, a folder in which to keep an unpacked wheel, and then pip's own.
"""

import importlib.util
import os
import runpy
import sys
import tempfile
import zipfile

sys.path = [folder for folder in sys.path if folder]
place, kept = sys.argv.pop(1), sys.argv.pop(1)
if place.endswith(".whl"):
    unpacked = os.path.join(kept, os.path.basename(place)[: -len(".whl")])
    if not os.path.isdir(unpacked):
        partial = tempfile.mkdtemp(dir=kept)
        with zipfile.ZipFile(place) as wheel:
            wheel.extractall(partial)
        os.rename(partial, unpacked)
    place = os.path.join(unpacked, "pip")

# Only pip itself is imported from there. It must not take its neighbours for installed packages.
spec = importlib.util.spec_from_file_location("pip", os.path.join(place, "__init__.py"))
assert spec and spec.loader
sys.modules["pip"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["pip"])
runpy.run_module("pip", run_name="__main__", alter_sys=True)
