"""Under pep517, the project's build runs as it would without hipwheel, and the matrix's options reach it."""

import pytest
from example_projects import Scripted
from support import run

KERNEL = Scripted.KERNEL
CLANG = "$(ls /usr/lib/llvm-*/bin/clang++ | head -1)"
# Writes what a configure saw into the wheel.
REPORT = """\
cmake_minimum_required(VERSION 3.21)
%s
project(tiny NONE)
file(WRITE "/hipwheel/src/tiny/${NAME}.txt" "${CMAKE_BUILD_TYPE}|${OPTION}|${FROM_TOOLCHAIN}")
"""


@pytest.fixture
def scripted(tmp_path):
    return Scripted(tmp_path / "project")


@pytest.mark.quick
def test_the_options_reach_the_top_level_whole_and_win_there_and_nowhere_else(scripted):
    own_toolchain = """\
if(NOT DEFINED CMAKE_TOOLCHAIN_FILE)
  set(CMAKE_TOOLCHAIN_FILE ${CMAKE_SOURCE_DIR}/own.cmake CACHE FILEPATH "")
endif()"""
    below = """
set(inner -GNinja -S ${CMAKE_SOURCE_DIR}/inner -DOPTION=inner)
execute_process(COMMAND cmake ${inner} -B first -DNAME=configured)
add_custom_target(second ALL COMMAND cmake ${inner} -B second -DNAME=built)
"""
    scripted.write("own.cmake", "set(FROM_TOOLCHAIN own)")
    scripted.write("CMakeLists.txt", REPORT % own_toolchain + below)
    scripted.write("inner/CMakeLists.txt", REPORT % "")
    value = "-Wall  'a b' \"c\";d\\e ]]"
    scripted.settings |= {"build-type": "MinSizeRel", "cmake": {"OPTION": value}}
    scripted.build(
        'sh("cmake -GNinja -B top -DNAME=top -DOPTION=theirs -DCMAKE_BUILD_TYPE=Debug && ninja -C top")',
        'split = os.environ["CMAKE_ARGS"].split()',
        'subprocess.run(["/usr/bin/cmake", "-GNinja", "-Sinner", "-Bsplit", "-DNAME=split", *split])',
        KERNEL,
    )
    assert scripted.packed("top.txt") == f"MinSizeRel|{value}|own"
    assert scripted.packed("split.txt") == f"MinSizeRel|{value}|"
    assert scripted.packed("configured.txt") == scripted.packed("built.txt") == "|inner|"


def test_without_a_build_type_the_project_keeps_its_own(scripted):
    scripted.write("CMakeLists.txt", REPORT % "")
    scripted.build('sh("cmake -GNinja -B top -DNAME=top -DCMAKE_BUILD_TYPE=Debug $CMAKE_ARGS")', KERNEL)
    assert scripted.packed("top.txt") == "Debug||"


def test_options_that_cannot_reach_the_projects_cmake_fail_the_build(scripted):
    scripted.write("CMakeLists.txt", REPORT % "")
    scripted.settings["cmake"] = {"OPTION": "1"}
    printed = scripted.build('sh("/usr/bin/cmake -GNinja -B top > /dev/null")', KERNEL, code=1)
    assert "ran CMake without the matrix's OPTION" in printed
    assert "ran no CMake" in scripted.build(KERNEL)


def test_a_compile_that_bypasses_the_launcher_counts_whatever_sockets_python_opens(scripted):
    direct = f"{CLANG} -x hip --offload-arch=gfx90a -nogpuinc -fPIC -shared device.hip -o tiny/libdevice.so"
    scripted.build("import socket", 'socket.socket(socket.AF_UNIX).connect_ex("absent")', f'sh("{direct}")')
    assert list(scripted.output.rglob("libdevice.so"))


def test_hip_flags_reach_a_script_that_runs_hipcxx_and_are_never_lost_in_silence(scripted):
    scripted.append("device.hip", "static_assert(FLAG == 1);")
    scripted.settings["hip-flags"] = ["-nogpuinc", "-DFLAG=1"]
    words = "-x hip --offload-arch=gfx90a -nogpuinc -fPIC -shared device.hip -o tiny/libdevice.so"
    scripted.build(f'sh("$HIPCXX {words}")')
    printed = scripted.build(f'sh("{CLANG} -DFLAG=1 {words}")', code=1)
    assert "`hip-flags` did not reach" in printed


def test_a_library_that_was_only_unpacked_is_refused(scripted):
    scripted.build(KERNEL)
    (library,) = scripted.output.rglob("libdevice.so")
    run(["tar", "-czf", scripted.path / "fetched.tgz", "-C", library.parent, library.name])
    printed = scripted.build('sh("tar -xf fetched.tgz -C tiny")', code=1)
    assert "compiled nothing, yet its wheel holds tiny/libdevice.so" in printed


def test_a_library_for_windows_is_only_data_to_a_linux_target(scripted):
    source = scripted.path / "answer.c"
    source.write_text("int answer(void) { return 1; }")
    windows = ["--target=x86_64-pc-windows-msvc", "-shared", "-nostdlib", "-fuse-ld=lld", "-Wl,-noentry"]
    run(["clang-19", *windows, source, "-o", scripted.path / "tiny/tiny_rocm72.dll"])
    assert "holds no native file for Linux" in scripted.build("pass", code=1)
    scripted.build(KERNEL)
    assert [it.name for it in scripted.output.rglob("*.sha256")] == ["libdevice.so.sha256"]
