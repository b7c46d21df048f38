"""What the benchmarks share: lists of GPUs, the toolchain, and projects and caches that are made once."""

import itertools
import sys
import zipfile
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import projects
from builders import REPO, Built, CMake, Hipwheel, Toolchain, root_of, toolchain
from measuring import Cost, measure, require

# These are the release matrix for ROCm 6.4, and what 7.0 adds.
TWELVE = ["gfx90a", "gfx942", *(f"gfx{base + n}" for base in (1100, 1150) for n in range(4))]
TWELVE += ["gfx1200", "gfx1201"]
THIRTEEN = [*TWELVE, "gfx950"]
TWENTY_ONE = [*TWELVE, "gfx906", "gfx908", *(f"gfx{1030 + n}" for n in range(7))]
FOUR = ["gfx90a", "gfx942", "gfx1100", "gfx1201"]
SMALL_FILES = 24


class Bench:
    """Makes each project and each warm cache once, for the cases that need them."""

    def __init__(self, binary: Path, folder: Path, chosen: Toolchain | None = None) -> None:
        self.binary = binary
        self.toolchain = chosen or Toolchain(toolchain(binary))
        self.driver = f"{'new' if self.toolchain.new_driver else 'old'} offload driver"
        self.folders = (folder / str(number) for number in itertools.count())

    @cached_property
    def with_new_driver(self) -> "Bench":
        return Bench(self.binary, next(self.folders), self.toolchain.with_new_driver())

    @cached_property
    def for_release(self) -> "Bench":
        return Bench(self.binary, next(self.folders), replace(self.toolchain, build_type="Release"))

    @cached_property
    def root(self) -> Path:
        """Making it also brings the compilers into the page cache, for both sides."""
        source, cache = projects.many(next(self.folders), 1), next(self.folders)
        first = Hipwheel(self.binary, next(self.folders), source, cache, self.toolchain)
        return root_of(first.build(FOUR[:1], "--with-deps"))

    @cached_property
    def dominant(self) -> Path:
        return projects.dominant(next(self.folders), headers=not self.toolchain.new_driver)

    def hipwheel(self, source: Path, cache: Path | None = None, **options: str) -> Hipwheel:
        require(self.root.is_dir(), "the toolchain is not there")
        return Hipwheel(
            self.binary, next(self.folders), source, cache or next(self.folders), self.toolchain, options
        )

    def cmake(self, source: Path, ccache: Path | None = None, **options: str) -> CMake:
        return CMake(self.root, self.toolchain, next(self.folders), source, ccache, options)

    @cached_property
    def ours_with_twelve(self) -> tuple[Hipwheel, Built]:
        checkout = self.hipwheel(self.dominant)
        return checkout, checkout.build(TWELVE)

    @cached_property
    def ccache_with_twelve(self) -> CMake:
        tree = self.cmake(self.dominant, next(self.folders))
        tree.build(TWELVE)
        tree.ccache_misses()
        return tree

    @cached_property
    def small_files(self) -> tuple[Hipwheel, Built, CMake]:
        """Both sides, after a build of the small files for twelve architectures."""
        source = projects.small(next(self.folders), SMALL_FILES)
        ours, theirs = self.hipwheel(source), self.cmake(source, next(self.folders))
        theirs.build(TWELVE)
        return ours, ours.build(TWELVE), theirs

    def from_twelve(self, architectures: list[str]) -> tuple[Cost, Built]:
        """Changes the list in trees that have just built the twelve."""
        ours, theirs = self.ours_with_twelve[0], self.ccache_with_twelve
        ours.build(TWELVE)
        theirs.build(TWELVE)
        return theirs.build(architectures), ours.build(architectures)

    @cached_property
    def bitsandbytes(self) -> Path:
        """This is a published wheel with device code for many GPUs."""
        folder = next(self.folders)
        options = ["--no-deps", "--platform=manylinux_2_24_x86_64", f"--dest={folder}"]
        measure([sys.executable, "-m", "pip", "download", *options, "bitsandbytes==0.50.2"], REPO)
        return next(folder.iterdir())

    def unpacked(self, wheel: Path) -> Path:
        folder = next(self.folders)
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
        return folder
