"""Every way to call a compiler reaches the launcher, and gets the plan's GPUs, flags and paths."""

import itertools
import re

import pytest
from caching import Cached
from support import debian, executable

# Fails unless the flag came. LLVM's own options fail when they come twice.
NEEDS_FLAG = "#ifndef FROM_MATRIX\n#error the flags of the matrix are missing\n#endif"
FLAGS = ["-DFROM_MATRIX", "-nogpuinc", "-mllvm", "-inline-threshold=7"]

CALLS = """\
set(flags -fPIC -Werror -I${CMAKE_SOURCE_DIR}/late -c ${CMAKE_SOURCE_DIR}/scale.hip -o)
add_custom_target(calls ALL VERBATIM
  COMMAND hipcc ${flags} none.o
  COMMAND $ENV{ROCM_PATH}/bin/hipcc --offload-arch=native ${flags} native.o
  COMMAND hipcc "--offload-arch=gfx1100 gfx90a" ${flags} spaces.o
  COMMAND hipcc --offload-arch=gfx942 ${flags} own.o
  COMMAND c++ -c ${CMAKE_SOURCE_DIR}/answer.cpp -o answer.o)
"""


def gpus_in(path):
    return {it.decode() for it in re.findall(rb"amdhsa--(gfx\w+)", path.read_bytes())}


@pytest.mark.parametrize("toolchain", ["debian-sid", pytest.param("debian-trixie", marks=pytest.mark.full)])
def test_hipcc_gets_the_plans_gpus_and_flags_however_it_is_called(tmp_path, toolchain):
    project = Cached(tmp_path / "project")
    project.target.update(debian=debian(toolchain))
    project.matrix["project"]["hip-flags"] = FLAGS
    project.append("scale.hip", NEEDS_FLAG)
    project.append("CMakeLists.txt", CALLS + 'set(CMAKE_HIP_FLAGS "-O1")')
    build = project.build("--with-deps")
    for name in ("none", "native", "spaces"):
        assert gpus_in(project.made(f"{name}.o")) == {"gfx1100", "gfx90a"}
    assert gpus_in(project.made("own.o")) == {"gfx942"}
    assert [unit["file"] for unit in build.summary["units"]].count("answer.cpp") == 2


@pytest.mark.parametrize("mode", [[], ["--plain"]])
def test_hipcc_as_the_cpp_compiler_on_the_host_in_an_awkward_folder(sid, tmp_path, mode):
    project = Cached(tmp_path / "a $b" / "project")
    project.matrix["project"]["hip-flags"] = FLAGS
    project.target["env"] = {"CXX": "hipcc"}
    project.write("answer.cpp", f"{NEEDS_FLAG}\nconst char* tiny_file = __FILE__;")
    project.append("answer.cpp", "\n__attribute__((device)) int tiny_on_device;")
    project.build_inside(sid, *mode)
    library = project.library().read_bytes()
    assert b"/hipwheel/src/answer.cpp" in library
    assert b"a $b" not in library
    assert gpus_in(project.made("answer.cpp.o")) == {"gfx1100", "gfx90a"}


def test_every_form_of_command_is_split_and_cached_with_the_bytes_of_a_plain_build(tmp_path):
    project = Cached(tmp_path / "project")
    hipcc = "hipcc -fPIC -Werror -nogpuinc -I SRC/late"
    project.run_commands(
        f"{hipcc} -c -c SRC/scale.hip -o twice.o",
        f"{hipcc} -MMD -MP -MT goal -MF listed.d -c SRC/scale.hip -o listed.o",
        f"{hipcc} -shared SRC/scale.hip SRC/answer.cpp -lm -o linked.bin",
        f"{hipcc} --genco SRC/scale.hip -o device.bin",
        "c++ -fPIC -shared SRC/answer.cpp -o host.bin",
    )
    results = []
    for mode in (["--plain"], [], []):
        build = project.rebuild(*mode)
        names = ["twice.o", "listed.o", "linked.bin", "device.bin", "host.bin"]
        results.append([project.made(name).read_bytes() for name in names])
    assert results[0] == results[1] == results[2]
    assert (build.compiled, build.summary["warnings"]) == (set(), [])
    assert [unit["architecture"] for unit in build.summary["units"]].count("gfx1100") == 6
    assert gpus_in(project.made("linked.bin")) == {"gfx1100", "gfx90a"}
    listed = project.made("listed.d").read_text()
    assert listed.startswith("goal:")
    assert "/hipwheel/src/rdna.h:\n" in listed


def test_device_code_is_compiled_once_for_all_pythons_unless_it_reads_their_headers(tmp_path):
    project = Cached(tmp_path / "project")
    project.append("scale.hip", "#ifdef NEVER\n#include <Python.h>\n#endif")
    project.write("reads.hip", "#include <Python.h>\n__attribute__((device)) int minor = MINOR;")
    project.write("asks.hip", "#ifdef Py_LIMITED_API\n__attribute__((device)) int limited;\n#endif")
    start, builds = (project.path / "CMakeLists.txt").read_text(), []
    for minor, random, macro in [(10, "tmpa1b2c3d4", ""), (13, "tmp_x9y8z7w", "-DPy_LIMITED_API=0x030C0000")]:
        folder = f"{random}/temp.linux-x86_64-cpython-3{minor}"
        project.write(f"python3.{minor}/Python.h", f"#define MINOR {minor}")
        project.write("CMakeLists.txt", f"{start}file(MAKE_DIRECTORY ${{CMAKE_BINARY_DIR}}/{folder})\n")
        flags = f"-g -nogpuinc {macro} -I SRC/late -I SRC/python3.{minor} -I ${{CMAKE_BINARY_DIR}}/{random}"
        project.run_commands(
            f"cmake -E chdir {folder} hipcc {flags} -c SRC/scale.hip SRC/reads.hip SRC/asks.hip"
        )
        builds.append(project.build("--arch", "gfx90a"))
    assert {unit.split()[0] for unit in builds[1].compiled} == {"reads.hip", "asks.hip"}
    cached = project.made("scale.o").read_bytes()
    project.build("--arch", "gfx90a", "--plain")
    assert project.made("scale.o").read_bytes() == cached


IN_TEMPORARY_FOLDERS = """\
set -e
export TMPDIR=$PWD/tmp; mkdir tmp
for name in half single twin twin; do
  folder=$(mktemp -d); echo "static int made;" >$folder/made.h
  flags="-nogpuinc -fPIC -g -ffile-prefix-map=$PWD=. -DNAME=$name -I$folder"
  hipcc $flags -c /hipwheel/src/k.hip -o $folder/k.o
  objects="$objects $folder/k.o"
done
hipcc -shared $objects -o all.bin
"""


def test_compiles_in_temporary_folders_link_together_hit_and_give_the_same_bytes(tmp_path):
    project = Cached(tmp_path / "project")
    project.write("k.hip", '#include "made.h"\n__attribute__((weak)) int* NAME = &made;')
    project.write("make.sh", IN_TEMPORARY_FOLDERS)
    project.run_commands("sh SRC/make.sh")
    results = []
    for mode in (["--plain"], [], []):
        build = project.rebuild("--arch", "gfx90a", *mode)
        results.append(project.made("all.bin").read_bytes())
    assert results[0] == results[1] == results[2] and b"./tmp/tmpXXXXXXXX" in results[0]
    assert build.compiled == set()


def test_hip_flags_win_over_the_build_types(tmp_path):
    project = Cached(tmp_path / "project")
    project.matrix["project"]["hip-flags"] = ["-UNDEBUG", "-O0"]
    project.append("scale.hip", "#if defined(NDEBUG) || defined(__OPTIMIZE__)\n#error they lost\n#endif")
    assert "scale.hip gfx90a" in project.build("--arch", "gfx90a").compiled


@pytest.mark.parametrize("mode", [[], ["--plain"]])
def test_code_for_this_cpu_is_found_however_the_compiler_is_named(tmp_path, mode):
    ways = {
        "gcc_path": "/usr/bin/gcc -march=native",
        "clang_path": "/usr/lib/llvm-21/bin/clang @SRC/outer.rsp",
        "version": "clang-21 -march=native",
        "listed": "gcc @SRC/outer.rsp",
        "script": "g++",
        "tool": "/usr/bin/gcc -march=native",
        "undone": "/usr/bin/gcc -march=native -march=x86-64-v2",
    }
    project = Cached(tmp_path / "project")
    project.write("outer.rsp", "-DA=\\# @/hipwheel/src/inner.rsp")
    project.write("inner.rsp", "-march=native\r\n")
    script = 'case "$*" in *script.c*) more=-march=native ;; esac; exec /usr/bin/g++ "$@" $more'
    executable(project.path / "tools/g++", script)
    project.matrix["targets"][1]["env"] = {"PATH": "/hipwheel/src/tools:/usr/bin"}
    for name in ways:
        project.write(f"{name}.c", f"int {name};")
    compiles = [f"{way} -fPIC -c SRC/{name}.c -o {name}.o" for name, way in ways.items()]
    project.run_commands(*compiles, "/usr/bin/gcc -shared tool.o -o tool")
    objects = " ".join(f"${{CMAKE_BINARY_DIR}}/{name}.o" for name in ways if name != "tool")
    project.append(
        "CMakeLists.txt", f"add_dependencies(tiny commands)\ntarget_link_options(tiny PRIVATE {objects})"
    )
    project.build("--target", "cpu", *mode)
    found = {it["file"] for it in project.record("*_cpu.so")["native_cpu"]}
    assert found == {f"{name}.c" for name in ways} - {"tool.c", "undone.c"}


NESTED = """\
include(ExternalProject)
ExternalProject_Add(inner SOURCE_DIR ${CMAKE_SOURCE_DIR}/inner INSTALL_COMMAND ""
  BUILD_COMMAND cmake --build . -j 8)
add_custom_target(made ALL COMMAND make -j8 -f ${CMAKE_SOURCE_DIR}/inner/Makefile)
"""


def test_jobs_bounds_the_compiles_and_links_of_nested_builds(tmp_path):
    project = Cached(tmp_path / "project")
    mark = 'case "$*" in *-###*) ;; *part*) echo {} >>/hipwheel/build/running; sleep 0.1 ;; esac'
    executable(project.path / "tools/c++", f'{mark.format(1)}\n/usr/bin/g++ "$@" || exit\n{mark.format(-1)}')
    project.matrix["targets"][1]["env"] = {"PATH": "/hipwheel/src/tools:/usr/bin"}
    project.write("inner/part.cpp", "int part = NUMBER;")
    project.write(
        "inner/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.21)\nproject(inner CXX)\n"
        "foreach(n 1 2 3 4)\n  add_library(part${n} SHARED part.cpp)\n"
        "  target_compile_definitions(part${n} PRIVATE NUMBER=${n})\nendforeach()\n",
    )
    rule = "part%.bin:\n\tc++ -DNUMBER=1$* -shared -fPIC /hipwheel/src/inner/part.cpp -o $@\n"
    project.write("inner/Makefile", f"all: part1.bin part2.bin part3.bin part4.bin\n{rule}")
    project.append("CMakeLists.txt", NESTED)
    project.matrix["project"]["libraries"] = {"cpu": ["libtiny_cpu.so"]}
    project.build("--target", "cpu", "--jobs", 2)
    steps = [int(step) for step in project.made("running").read_text().split()]
    assert steps.count(1) == 16
    assert max(itertools.accumulate(steps)) <= 2


def test_jobs_bounds_commands_that_go_past_the_launcher(tmp_path):
    project = Cached(tmp_path / "project")
    project.write("step.sh", "echo 1 >>running; sleep 0.2; echo -1 >>running")
    for number in range(3):
        project.append("CMakeLists.txt", f"add_custom_target(step{number} ALL sh /hipwheel/src/step.sh)")
    project.build("--arch", "gfx90a", "--jobs", 1)
    assert project.made("running").read_text().split() == ["1", "-1"] * 3
