"""What the tests of the split, the cache, shards and the remote share."""

import json
import shutil

from support import BINARY, Project, debian, sha256

# Compiled without HIP's headers, a pass takes a twentieth of the time.
PRELUDE = """\
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, decltype(sizeof 0), struct ihipStream_t*);
"""

KERNEL = """\
#include "prelude.h"
#include <factor.h>
#if defined(__gfx1100__)
#include "rdna.h"
#else
#define BIAS 0
#endif
static __attribute__((global)) void scale(float* values) { *values = *values * FACTOR + BIAS; }
void* tiny_kernel = (void*)scale;
"""

BARE = """\
if(BACKEND STREQUAL "hip")
  target_compile_options(tiny PRIVATE "$<$<COMPILE_LANGUAGE:HIP>:-nogpuinc>")
endif()
target_include_directories(tiny PRIVATE early late)
"""

BITCODE = "/usr/lib/llvm-21/lib/clang/21/amdgcn/bitcode"
CLANG_23 = ["clang-23", "clang-tools-23", "libclang-rt-23-dev", "lld-23", "llvm-23"]

ARCHITECTURES = ["gfx1100", "gfx90a"]
EVERY_UNIT = {"answer.cpp host", "scale.hip gfx1100", "scale.hip gfx90a", "scale.hip host"}


class Build:
    """What one `build --json` did."""

    def __init__(self, done):
        (self.target,) = json.loads(done.stdout)["targets"]
        self.stderr = done.stderr
        self.summary = self.target["compile"]
        self.digests = [library["sha256"] for library in self.target["libraries"]]

    def reasons(self, *outcomes):
        units = [unit for unit in self.summary["units"] if unit["outcome"] in outcomes]
        return {f"{unit['file']} {unit['architecture'] or 'host'}": unit["reason"] for unit in units}

    @property
    def compiled(self):
        return set(self.reasons("compiled", "unsplit"))

    @property
    def reused(self):
        return set(self.reasons("reused", "downloaded"))


class Cached(Project):
    """The tiny project for two architectures, with a cache of its own unless it is given one."""

    def __init__(self, path, cache=None, bare=True):
        super().__init__(path)
        self.cache = cache or path.with_name(f"{path.name}-cache")
        self.matrix["architectures"] = [{"add": ARCHITECTURES}]
        self.target = self.matrix["targets"][0]
        if bare:
            self.write("prelude.h", PRELUDE)
            self.write("scale.hip", KERNEL)
            self.write("rdna.h", "#define BIAS 1\n")
            self.write("late/factor.h", "#define FACTOR 2\n")
            self.append("CMakeLists.txt", BARE)

    def variables(self, env):
        return {"HIPWHEEL_CACHE_DIR": self.cache, **(env or {})}

    def __call__(self, *arguments, env=None, **options):
        return super().__call__(*arguments, env=self.variables(env), **options)

    def start(self, *arguments, env=None):
        return super().start(*arguments, env=self.variables(env))

    def build(self, *arguments, **options):
        build = Build(self("build", "--json", *arguments, **options))
        assert build.digests == [sha256(library) for library in self.output.glob("*.so")]
        return build

    def rebuild(self, *arguments, **options):
        """Builds although nothing has changed."""
        shutil.rmtree(self.path / "output", ignore_errors=True)
        return self.build(*arguments, **options)

    def build_inside(self, root, *arguments):
        """Builds with the host engine on a machine that is `root`."""
        self.save()
        command = [BINARY, "build", "--json", "--engine", "host", *arguments]
        return Build(root.run(command, cwd=self.path, env=self.variables(None)))

    def use_new_driver(self):
        """Debian's clang 23, which has no device libraries and cannot read HIP 6.4's headers."""
        sid = debian("debian-sid")
        self.target["debian"] = {**sid, "packages": [*sid["packages"], *CLANG_23]}
        self.target["env"] = {"HIPCXX": "/usr/lib/llvm-23/bin/clang++", "HIP_DEVICE_LIB_PATH": BITCODE}
        self.matrix["project"].setdefault("hip-flags", []).extend(["-nogpuinc", "-nogpulib"])

    def run_commands(self, *commands):
        """Has the build run these, from its own folder. `SRC` stands for the source folder."""
        steps = "".join(f"\n  COMMAND {it}" for it in commands).replace("SRC", "${CMAKE_SOURCE_DIR}")
        self.append("CMakeLists.txt", f"add_custom_target(commands ALL VERBATIM{steps})")

    def made(self, name):
        """A file in the build tree."""
        (found,) = self.path.glob(f".hipwheel/targets/*/build/**/{name}")
        return found

    def entries(self, kind):
        return sorted(self.cache.glob(f"v1/*/*.{kind}"))

    def wrap(self, variable, compiler, before="", after=""):
        """Makes the compiler in `variable` a script around the real one. `$mine` is set when it compiles."""
        self.write(
            "compiler.sh",
            f'#!/bin/sh\ncase "$*" in *.hip | *.cpp) mine=1 ;; esac\n'
            f'{before}\n{compiler} "$@" || exit\n{after}\nexit 0\n',
        )
        (self.path / "compiler.sh").chmod(0o755)
        self.target["env"] = {variable: "/hipwheel/src/compiler.sh"}

    def wrap_clang(self, before="", after=""):
        self.wrap("HIPCXX", '"$(ls -d /usr/lib/llvm-*/bin/clang++ | tail -n 1)"', before, after)
