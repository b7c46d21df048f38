"""Packages shaped like AMD's: a core wheel, a devel wheel that holds an archive, and `rocm` as source."""

import io
import os
import sys
import tarfile
import zipfile
from pathlib import Path

from support import FIXTURES, UV, run

MULTIARCH = "lib/x86_64-linux-gnu"


def build_tools(folder, *options):
    """The real packages that hipwheel takes from the usual index, by file name."""
    tools = ["cmake==3.31.6", "ninja", "setuptools"]
    run([sys.executable, "-m", "pip", "download", "--no-deps", "--dest", folder, *options, *tools])
    platform = options or ["--platform=musllinux_1_1_x86_64"]
    run([sys.executable, "-m", "pip", "download", "--no-deps", "--dest", folder, *platform, f"uv=={UV}"])
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def wheel(name, version, files, entry_points="", requires=()):
    """Gives the file's name and its bytes. Every member is executable."""
    info = f"{name}-{version}.dist-info"
    files = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {it}\n" for it in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": entry_points,
    }
    files[f"{info}/RECORD"] = "".join(f"{member},,\n" for member in [*files, f"{info}/RECORD"])
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for member, content in files.items():
            entry = zipfile.ZipInfo(member)
            entry.external_attr = 0o100755 << 16
            archive.writestr(entry, content)
    return f"{name}-{version}-py3-none-any.whl", packed.getvalue()


def tar(files, mode="w"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def packages(release, core=None, devel=None, before_init=""):
    """The three packages, by file name. `before_init` is Python that `rocm-sdk init` runs first."""
    source = {path.name: path.read_text() for path in (FIXTURES / "rocm_sdk").glob("*.*")}
    source["pyproject.toml"] = source["pyproject.toml"].replace("RELEASE", release)
    source["rocm_sdk.py"] = source["rocm_sdk.py"].replace("# BEFORE_INIT", before_init)
    sdist = tar({f"rocm-{release}/{name}": text.encode() for name, text in source.items()}, "w:gz")
    core = {f"_rocm_sdk_core/{name}": content for name, content in (core or {"README": b""}).items()}
    return dict(
        [
            wheel("rocm_sdk_core", release, core),
            wheel("rocm_sdk_devel", release, {"rocm_sdk_devel/_devel.tar": tar(devel or {})}),
            (f"rocm-{release}.tar.gz", sdist),
        ]
    )


class DebianSdk:
    """A Debian root's compiler, headers and CMake files, rearranged as a pip SDK has them."""

    def __init__(self, root):
        self.root = root
        (bitcode,) = {path.parent for path in root.glob("usr/lib/llvm-*/**/oclc_abi_version_*.bc")}
        llvm = "/".join(bitcode.relative_to(root).parts[:3])
        (resources,) = (root / llvm / "lib/clang").glob("*/include")
        programs = ("clang", "clang++", "lld", "ld.lld", "clang-offload-bundler", "llvm-objcopy")
        self.core = {
            **{f"lib/llvm/bin/{name}": self.read(f"{llvm}/bin/{name}") for name in programs},
            **self.tree(resources, f"lib/llvm/{resources.relative_to(root / llvm)}"),
            **self.tree(bitcode, "lib/llvm/amdgcn/bitcode"),
            **self.tree(root / "usr/share/hip", "share/hip"),
            "bin/hipconfig": self.read("usr/bin/hipconfig"),
        }
        for path in resources.parent.glob("lib/**/*clang_rt.*"):
            if any(part in path.name for part in ("builtins", "crtbegin", "crtend")):
                self.core[f"lib/llvm/{path.relative_to(root / llvm)}"] = self.locate(path).read_bytes()
        (runtime,) = (root / "usr" / MULTIARCH).glob("libamdhip64.so.*.*")
        self.devel = {
            **self.tree(root / "usr/include/hip", "include/hip"),
            **self.tree(root / "usr" / MULTIARCH / "cmake/hip-lang", f"{MULTIARCH}/cmake/hip-lang"),
            f"{MULTIARCH}/{runtime.name}": runtime.read_bytes(),
        }
        # With these out of sight, only the wheels' own copies can build anything.
        self.originals = [f"/{llvm}/bin", f"/{llvm}/lib/clang", "/usr/include/hip", "/usr/share/hip"]
        self.originals.append(f"/usr/{MULTIARCH}/cmake/hip-lang")

    def locate(self, path):
        """Follows links as the root itself would."""
        while path.is_symlink():
            target = path.readlink()
            path = self.root / target.relative_to("/") if target.is_absolute() else path.parent / target
        return path

    def read(self, name):
        return self.locate(self.root / name).read_bytes()

    def tree(self, folder, prefix):
        folder = self.locate(folder)
        paths = [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]
        return {f"{prefix}/{path.relative_to(folder)}": self.locate(path).read_bytes() for path in paths}
