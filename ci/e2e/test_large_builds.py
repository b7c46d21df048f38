"""Builds that run into a time limit, the length of a command line, or the size of a library."""

import json

import pytest
from caching import EVERY_UNIT, KERNEL, Cached
from example_projects import Scripted
from support import processes_with

# It writes an object whose device code is a hole of 2,200 MiB.
HUGE_OBJECT = r"""
import struct, sys
size, names = 2200 << 20, b"\0.hip_fatbin\0.shstrtab\0"
def section(name, kind, flags, offset, length):
    return struct.pack("<IIQQQQIIQQ", name, kind, flags, 0, offset, length, 0, 0, 1, 0)
with open(sys.argv[1], "wb") as file:
    file.write(b"\x7fELF" + struct.pack("<3B9xHHIQQQI6H", 2, 1, 1,
        1, 62, 1, 0, 0, 64, 0, 64, 0, 0, 64, 3, 2))
    file.write(bytes(64) + section(1, 1, 2, 4096, size) + section(13, 3, 0, 256, len(names)) + names)
    file.truncate(4096 + size)
"""


def test_a_build_that_is_out_of_time_keeps_its_units_and_goes_on_elsewhere(tmp_path):
    project = Cached(tmp_path / "project")
    # Only the first machine has the variable that makes the build hang after its compiles.
    project.matrix["project"]["pass-env"] = ["PAUSE"]
    project.append("CMakeLists.txt", "add_custom_command(TARGET tiny POST_BUILD COMMAND sleep 0$ENV{PAUSE})")
    stopped = project("build", "--time-limit", "25s", env={"PAUSE": "7654"}, code=75)
    assert "Units 4 compiled" in stopped.stderr
    assert "the time limit has passed" in stopped.stderr
    assert not list(project.output.glob("*.so"))
    assert not processes_with("07654")

    project("cache", "export", tmp_path / "units.tar.gz", "--last-build")
    other = Cached(tmp_path / "other")
    other("cache", "import", tmp_path / "units.tar.gz")
    assert other.build("--time-limit", "1h").reused == EVERY_UNIT


def test_a_file_is_finished_before_the_others_are_half_done(tmp_path):
    project = Cached(tmp_path / "project")
    for name in "abc":
        project.write(f"{name}.hip", KERNEL.replace("tiny_kernel", name))
        project.append("CMakeLists.txt", f"target_sources(tiny PRIVATE {name}.hip)\n")
    project.build("--jobs", 1, "--timings", tmp_path / "trace.json")
    events = [
        it for it in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if it["ph"] == "X"
    ]
    hosts = [it["ts"] for it in events if it["name"].endswith(".hip (host)")]
    front_ends = [it["ts"] for it in events if it["name"].endswith("front end")]
    assert (len(hosts), len(front_ends)) == (4, 8)
    assert min(hosts) < max(front_ends)


def test_a_failed_build_prints_its_counts(tmp_path):
    project = Cached(tmp_path / "project")
    project.append("CMakeLists.txt", "add_custom_command(TARGET tiny POST_BUILD COMMAND false)")
    assert "Units 4 compiled, 0 reused" in project("build", code=1).stderr


@pytest.mark.parametrize("engine", ["bwrap", pytest.param("docker", marks=pytest.mark.full)])
def test_a_link_line_of_three_megabytes_works(tmp_path, engine):
    project = Scripted(tmp_path / "project")
    project.build(
        'sh("hipcc -nogpuinc -fPIC -c device.hip && : >empty.c && gcc -c empty.c")',
        'objects = ["device.o", *["./" * 1500 + "empty.o"] * 1000]',
        'subprocess.run(["c++", "-shared", *objects, "-o", "tiny/libdevice.so", "-lamdhip64"], check=True)',
        arguments=["--engine", engine],
    )
    assert list(project.output.rglob("*.whl"))


@pytest.mark.full
def test_device_code_past_two_gigabytes_gets_its_cause_and_remedies(tmp_path):
    project = Cached(tmp_path / "project")
    project.write("huge.py", HUGE_OBJECT)
    project.append("answer.cpp", "int tiny_count() { static int count; return ++count; }")
    project.append(
        "CMakeLists.txt",
        "add_custom_command(OUTPUT huge.o COMMAND python3 ${CMAKE_SOURCE_DIR}/huge.py huge.o)",
    )
    project.append("CMakeLists.txt", "target_sources(tiny PRIVATE ${CMAKE_BINARY_DIR}/huge.o)")
    printed = project("build", code=1).stderr
    assert "because a library would be larger than 2 GiB" in printed
    assert "--offload-compress" in printed.split("hint:")[-1]
