"""Random edits to a generated project and to its matrix, which lies outside the source.

After each, the build must equal a clean `--plain` build.

RANDOM_EDITS_SEED and RANDOM_EDITS_SECONDS make a longer run: `RANDOM_EDITS_SECONDS=900 pytest -s THIS_FILE`.
"""

import itertools
import json
import os
import random
import shutil
import time

import pytest
from caching import PRELUDE, Build, Cached
from example_projects import OWN_BACKEND, own_backend
from support import run_hipwheel, sha256

GPUS = ["gfx90a", "gfx942", "gfx1030", "gfx1100"]
CMAKE = """\
cmake_minimum_required(VERSION 3.21)
project(tiny CXX HIP)
file(GLOB sources *.cpp *.hip)
file(STRINGS read.txt read)
set(GPUS "${CMAKE_HIP_ARCHITECTURES}" CACHE STRING "")
add_custom_command(OUTPUT made.h COMMAND cp ${PROJECT_SOURCE_DIR}/undeclared.txt made.h)
add_library(tiny_rocm64 SHARED ${sources} made.h)
set_target_properties(tiny_rocm64 PROPERTIES HIP_ARCHITECTURES "${GPUS}")
target_include_directories(tiny_rocm64 PRIVATE early late ${PROJECT_BINARY_DIR})
target_compile_definitions(tiny_rocm64 PRIVATE READ=${read} OPTION=${OPTION} HERE="${PROJECT_SOURCE_DIR}")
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
# A second folder for `cmake-source` and `wheel.source`, which builds the same files with another value.
OTHER = (
    "cmake_minimum_required(VERSION 3.21)\nproject(other NONE)\nset(OPTION 9)\nadd_subdirectory(.. tiny)\n"
)
BACKEND = own_backend("""
sh("cmake -GNinja -B /hipwheel/build/tree && ninja -C /hipwheel/build/tree")
sh("mkdir -p tiny && cp $(find /hipwheel/build/tree -name '*.so') tiny && echo $EXTRA > tiny/extra.txt")
""")


class Generated(Cached):
    """Each method named `edit_…` makes one kind of change. Values are few, so earlier states come back."""

    def __init__(self, path, chance, driver):
        super().__init__(path / "source", bare=False)
        self.chance, self.top, self.folder = chance, path, "."
        del self.matrix["targets"][1:]
        for name in ("answer.cpp", "scale.hip"):
            (self.path / name).unlink()
        self.matrix["project"] |= {"source": "source", "driver": driver, "cmake": {"OPTION": 0}}
        texts = {"CMakeLists.txt": CMAKE, "other/CMakeLists.txt": OTHER, "sum.h": SUM, "blob.cpp": BLOB}
        for folder in (".", "other"):
            texts |= {f"{folder}/pyproject.toml": OWN_BACKEND, f"{folder}/own.py": BACKEND}
        for name, text in texts.items():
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

    def edit_folder(self):
        """Changes only the matrix, so no file of the source shows it."""
        project = self.matrix["project"]
        folder = self.folder = "." if self.folder == "other" else "other"
        if project["driver"] == "cmake":
            project["cmake-source"] = folder
        else:
            project["wheel"] = {"source": folder, "env": {"EXTRA": self.value()}}

    def edit_gpus(self):
        self.matrix["architectures"] = [{"add": self.chance.sample(GPUS, self.value() + 1)}]

    def edit_link(self):
        target = self.chance.choice(["late/one.h", "late/two.h", "../outside.h"])
        self.define(target, "LINKED")
        (self.path / "linked.h").unlink(missing_ok=True)
        (self.path / "linked.h").symlink_to(target)

    def build_in(self, top, cache, *arguments):
        """Gives what the build did, and the hash of each file that it left."""
        (top / "matrix.yaml").write_text(json.dumps(self.matrix))
        done = run_hipwheel("build", "--json", *arguments, cwd=top, env={"HIPWHEEL_CACHE_DIR": cache})
        left = sorted(path for path in (top / "output").rglob("*") if path.suffix in (".so", ".whl"))
        return Build(done), tuple(map(sha256, left))

    def clean_plain_build(self):
        clean = self.top.with_name("clean")
        shutil.rmtree(clean, ignore_errors=True)
        leftovers = shutil.ignore_patterns(".hipwheel", "output", self.cache.name)
        shutil.copytree(self.top, clean, symlinks=True, ignore=leftovers)
        return self.build_in(clean, clean / "cache", "--plain")[1]


@pytest.mark.parametrize("driver", ["cmake", "pep517"])
def test_every_build_equals_a_clean_plain_one(tmp_path, driver):
    seed = int(os.environ.get("RANDOM_EDITS_SEED", "1"))
    end = time.monotonic() + float(os.environ.get("RANDOM_EDITS_SECONDS", "0"))
    project = Generated(tmp_path / "project", random.Random(seed), driver)
    kinds = sorted(name for name in vars(Generated) if name.startswith("edit_"))
    seen, reused = {project.build_in(project.top, project.cache)[1]}, 0
    for step in itertools.count(1):
        # The first rounds go through every kind, and the next two change only the matrix, and only one file.
        edits = kinds[step - 1 :: 4] if step <= 4 else project.chance.choices(kinds, k=project.value() + 1)
        edits = {5: ["edit_folder"], 6: ["edit_sources"]}.get(step, edits)
        for edit in edits:
            getattr(project, edit)()
        built, files = project.build_in(project.top, project.cache)
        assert files == project.clean_plain_build(), f"seed {seed}, round {step}, after {edits}"
        seen.add(files)
        reused += len(built.reused)
        if step >= 6 and time.monotonic() > end:
            break
    print(f"{step} rounds, {len(seen)} different libraries, {reused} units from the cache")
    assert len(seen) > 3 and reused
