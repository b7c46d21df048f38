"""Every way to call a compiler reaches the launcher, and gets the plan's GPUs, flags and paths."""

import re

import pytest
from caching import Cached
from support import debian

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
