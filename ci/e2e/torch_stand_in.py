"""A wheel that stands in for ROCm's PyTorch, which is on no index that the tests can reach.

It is conda-forge's CPU build with three changes that send the real `torch.utils.cpp_extension` down its HIP
path: `torch.version.hip` is set, `torch.cuda._is_compiled()` is true, and the HIP libraries exist, empty.
"""

import fcntl
import re
import sys
import tempfile
import zipfile
from pathlib import Path

from support import REPO, run, shared_library

PYTHON, TORCH, HIP = "3.12", "2.13", "6.4.43484"
VERSION = f"{TORCH}.0+rocm6.4"
METADATA = f"""\
Metadata-Version: 2.1
Name: torch
Version: {VERSION}
Requires-Dist: setuptools
Requires-Dist: typing-extensions
"""
WHEEL = "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: cp312-cp312-linux_x86_64\n"


def index():
    """A folder that pip can read as an index. It is made once, and kept in target/ci."""
    folder = REPO / "target/ci/torch-index"
    wheel = folder / f"torch/torch-{VERSION}-cp312-cp312-linux_x86_64.whl"
    wheel.parent.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock, tempfile.TemporaryDirectory(dir=folder) as scratch:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not wheel.exists():
            prefix, packed = Path(scratch, "prefix"), Path(scratch, "wheel")
            run(
                [
                    sys.executable,
                    REPO / "xtask/crates/toolchain/assets/conda_install.py",
                    prefix,
                    f"pytorch =={TORCH}.0 cpu_generic_py312*",
                ]
            )
            pack(members(prefix), packed)
            (wheel.parent / "index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
            packed.rename(wheel)
    return folder.resolve()


def members(prefix):
    """By their names in the wheel. conda keeps headers and libraries outside the package."""
    site = prefix / f"lib/python{PYTHON}/site-packages"
    folders = {name: site / name for name in ("torch", "torchgen", "functorch")}
    folders |= {
        f"torch/include/{name}": prefix / "include" / name
        for name in ("ATen", "c10", "torch", "pybind11", "fmt")
    }
    found = {
        f"{name}/{path.relative_to(folder)}": path
        for name, folder in folders.items()
        for path in folder.rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }
    linked = re.findall(r"(\S+) => (\S+)", run(["ldd", prefix / "lib/libtorch_python.so"]).stdout)
    # The toolchain's own C++ library is newer, and the HIP runtime needs it.
    own = [
        (name, path) for name, path in linked if str(prefix) in path and not re.match("libstdc|libgcc", name)
    ]
    found |= {f"torch/lib/{name}": Path(path) for name, path in own}
    # ldd shows one name of a library that is loaded under several.
    found |= {f"torch/lib/{name}": prefix / "lib" / name for name in ("libblas.so.3", "libcblas.so.3")}
    for name in ("libc10_hip.so", "libtorch_hip.so"):
        found[f"torch/lib/{name}"] = shared_library(prefix / name, "", f"-Wl,-soname,{name}")
    for name, line in [
        ("torch/version.py", f"hip, __version__ = {HIP!r}, {VERSION!r}"),
        (
            "torch/cuda/__init__.py",
            "def _is_compiled(): return 'torch.utils.cpp_extension' in __import__('sys').modules",
        ),
        (
            "torch/__init__.py",
            "for _name in ('c10', 'torch'): ctypes.CDLL(f'{__path__[0]}/lib/lib{_name}_hip.so')",
        ),
    ]:
        found[name] = f"{found[name].read_text()}\n{line}\n"
    return found


def pack(files, wheel):
    info = f"torch-{VERSION}.dist-info"
    files = {**files, f"{info}/METADATA": METADATA, f"{info}/WHEEL": WHEEL}
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(wheel, "w", strict_timestamps=False) as archive:
        for name, content in files.items():
            if isinstance(content, Path):
                archive.write(content, name)
            else:
                archive.writestr(name, content)


if __name__ == "__main__":
    print(index())
