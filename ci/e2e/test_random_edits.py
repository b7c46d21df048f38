"""Random edits to a generated project. After each, the build must equal a clean `--plain` build.

RANDOM_EDITS_SEED and RANDOM_EDITS_SECONDS make a longer run: `RANDOM_EDITS_SECONDS=900 pytest -s THIS_FILE`.
"""

import itertools
import os
import random
import shutil
import time

from caching import PRELUDE, Cached
from support import sha256

GPUS = ["gfx90a", "gfx942", "gfx1030", "gfx1100"]
CMAKE = """\
cmake_minimum_required(VERSION 3.21)
project(tiny CXX HIP)
file(GLOB sources *.cpp *.hip)
file(STRINGS read.txt read)
set(GPUS "${CMAKE_HIP_ARCHITECTURES}" CACHE STRING "")
add_custom_command(OUTPUT made.h COMMAND cp ${CMAKE_SOURCE_DIR}/undeclared.txt made.h)
add_library(tiny_rocm64 SHARED ${sources} made.h)
set_target_properties(tiny_rocm64 PROPERTIES HIP_ARCHITECTURES "${GPUS}")
target_include_directories(tiny_rocm64 PRIVATE early late ${CMAKE_BINARY_DIR})
target_compile_definitions(tiny_rocm64 PRIVATE READ=${read} OPTION=${OPTION} HERE="${CMAKE_SOURCE_DIR}")
target_compile_options(tiny_rocm64 PRIVATE $<$<COMPILE_LANGUAGE:HIP>:-nogpuinc>)
"""
SUM = """\
#include <shadowed.h>
#include "linked.h"
#if __has_include("optional.h")
#include "optional.h"
#else
#define OPTIONAL 0
#endif
#ifdef __gfx1100__
#include "rdna.h"
#else
#define RDNA 0
#endif
#ifndef FLAG
#define FLAG 0
#endif
constexpr int made =
#include "made.h"
;
#define SUM (READ + 3*OPTION + 5*SHADOWED + 7*LINKED + 11*OPTIONAL + 13*RDNA + 17*FLAG + 19*made)
"""
BLOB = 'asm(".section .rodata\\n.globl blob\\nblob: .incbin \\"" HERE "/blob.txt\\"\\n.text");\n'


class Generated(Cached):
    """Each method named `edit_…` makes one kind of change. Values are few, so earlier states come back."""

    def __init__(self, path, chance):
        super().__init__(path, bare=False)
        self.chance = chance
        for name in ("answer.cpp", "scale.hip"):
            (path / name).unlink()
        self.matrix["project"]["cmake"] = {"OPTION": 0}
        for name, text in {"CMakeLists.txt": CMAKE, "sum.h": SUM, "blob.cpp": BLOB}.items():
            self.write(name, text)
        for name, macro in [("late/shadowed.h", "SHADOWED"), ("rdna.h", "RDNA")]:
            self.define(name, macro)
        for name in ("read.txt", "undeclared.txt", "blob.txt"):
            self.write(name, "0\n")
        self.edit_kernel()
        self.edit_link()

    def value(self):
        return self.chance.randrange(3)

    def define(self, name, macro):
        self.write(name, f"#define {macro} {self.value()}\n")

    def toggle(self, name, text):
        if (self.path / name).exists():
            (self.path / name).unlink()
        else:
            self.write(name, text)

    def edit_kernel(self):
        body = f"__attribute__((global)) void kernel(int* out) {{ *out = SUM * 4 + {self.value()}; }}"
        self.write("kernel.hip", f'{PRELUDE}#include "sum.h"\n{body}\n')

    def edit_sources(self):
        self.toggle("more.cpp", f'#include "sum.h"\nint more() {{ return SUM * 4 + {self.value()}; }}\n')

    def edit_header(self):
        self.define(*self.chance.choice([("late/shadowed.h", "SHADOWED"), ("rdna.h", "RDNA")]))

    def edit_which_headers_exist(self):
        name, macro = self.chance.choice([("early/shadowed.h", "SHADOWED"), ("optional.h", "OPTIONAL")])
        self.toggle(name, f"#define {macro} {self.value() + 3}\n")

    def edit_data(self):
        """Keeps the file's size and time."""
        path = self.path / self.chance.choice(["read.txt", "undeclared.txt", "blob.txt"])
        before = path.stat()
        path.write_text(f"{self.value()}\n")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def edit_options(self):
        self.matrix["project"] |= self.chance.choice(
            [
                {"cmake": {"OPTION": self.value()}},
                {"hip-flags": [f"-DFLAG={self.value()}", *["--offload-compress"][: self.value()]]},
                {"build-type": self.chance.choice(["Release", "MinSizeRel", "RelWithDebInfo"])},
            ]
        )

    def edit_gpus(self):
        self.matrix["architectures"] = [{"add": self.chance.sample(GPUS, self.value() + 1)}]

    def edit_link(self):
        target = self.chance.choice(["late/one.h", "late/two.h", "../outside.h"])
        self.define(target, "LINKED")
        (self.path / "linked.h").unlink(missing_ok=True)
        (self.path / "linked.h").symlink_to(target)

    def clean_plain_build(self):
        clean = Cached(self.path.with_name("clean"), bare=False)
        for folder in (clean.path, clean.cache):
            shutil.rmtree(folder, ignore_errors=True)
        leftovers = shutil.ignore_patterns(".hipwheel", "output")
        shutil.copytree(self.path, clean.path, symlinks=True, ignore=leftovers)
        clean.matrix = self.matrix
        clean("build", "--plain")
        return sha256(clean.library())


def test_every_build_equals_a_clean_plain_one(tmp_path):
    seed = int(os.environ.get("RANDOM_EDITS_SEED", "1"))
    end = time.monotonic() + float(os.environ.get("RANDOM_EDITS_SECONDS", "0"))
    project = Generated(tmp_path / "project", random.Random(seed))
    kinds = sorted(name for name in vars(Generated) if name.startswith("edit_"))
    seen, reused = set(project.build().digests), 0
    for step in itertools.count(1):
        # The first rounds go through every kind.
        edits = kinds[step - 1 :: 4] if step <= 4 else project.chance.choices(kinds, k=project.value() + 1)
        for edit in edits:
            getattr(project, edit)()
        built = project.build()
        assert built.digests == [project.clean_plain_build()], f"seed {seed}, round {step}, after {edits}"
        seen.update(built.digests)
        reused += len(built.reused)
        if step >= 6 and time.monotonic() > end:
            break
    print(f"{step} rounds, {len(seen)} different libraries, {reused} units from the cache")
    assert len(seen) > 3 and reused
