"""The rules about what a process loads: `unloadable`, `bundled-runtime` and `duplicate-library`."""

import struct
import sys

import pytest
import wheels
from support import run, shared_library
from wheels import NEGATE, compile_c, compile_hip, hip_library, link, only, stand_in


@pytest.fixture
def audit(hipwheel, tmp_path):
    return wheels.auditor(hipwheel, tmp_path)


def test_an_executable_stack(audit, tmp_path):
    def built(*flags):
        path = shared_library(tmp_path / "libdemo.so", "int x;", *flags)
        return {"libdemo.so": path.read_bytes()}

    assert "executable stack" in only(audit(built("-Wl,-z,execstack")), "unloadable")["message"]
    assert audit(built("-Wl,-z,noexecstack")) == []
    no_header = link(compile_c(), flags=["-z", "nognustack"])
    assert "no GNU_STACK" in only(audit({"libdemo.so": no_header}), "unloadable")["message"]


def test_a_program_may_have_an_executable_stack(audit):
    assert audit({"tool": wheels.link_program(compile_c(), "-z", "execstack")}) == []


def with_last_segment(library, field, change):
    """`library` with a field of its last PT_LOAD header changed, as a faulty strip or patchelf leaves it."""
    data = bytearray(library)
    (start,), (count,) = struct.unpack_from("<Q", data, 32), struct.unpack_from("<H", data, 56)
    header = max(at for at in range(start, start + 56 * count, 56) if data[at : at + 4] == b"\1\0\0\0")
    at = header + {"offset": 8, "align": 48}[field]
    struct.pack_into("<Q", data, at, change(struct.unpack_from("<Q", data, at)[0]))
    return bytes(data)


def test_a_segment_that_the_systems_loader_refuses(audit, tmp_path):
    def load(library, code):
        (tmp_path / "libdemo.so").write_bytes(library)
        return run(
            [sys.executable, "-c", "import ctypes; ctypes.CDLL('./libdemo.so')"], cwd=tmp_path, code=code
        )

    sound = link(compile_c())
    load(sound, 0)
    assert audit({"libdemo.so": sound}) == []
    shifted = with_last_segment(sound, "offset", lambda offset: offset - 8)
    assert "align" in load(shifted, 1).stderr
    assert "not aligned to the same page" in only(audit({"libdemo.so": shifted}), "unloadable")["message"]


def test_what_only_an_old_glibc_refuses_depends_on_the_tag(audit):
    files = {"libdemo.so": with_last_segment(link(compile_c()), "align", lambda _: 1 << 21)}
    assert "before 2.35" in only(audit(files), "unloadable")["message"]
    assert audit(files, tag="manylinux_2_35_x86_64") == []


def test_bundled_runtime(audit):
    for name, runtime in [("libamdhip64-0a1b2c3d.so.7.2.0", "HIP"), ("libhsa-runtime64.so.1", "HSA")]:
        files = {"libdemo.so": link(compile_hip(), stand_in(name)), f"demo.libs/{name}": stand_in(name)}
        finding = only(audit(files), "bundled-runtime", "warning")
        assert finding["library"] == f"demo.libs/{name}" and f"the {runtime} runtime" in finding["message"]
    only(audit({"libgpu.so": stand_in("libamdhip64.so.7")}), "bundled-runtime", "warning")
    dll = wheels.link_dll(compile_c("int x;", "--target=x86_64-pc-windows-msvc"), "KERNEL32.dll")
    only(audit({"amdhip64_7.dll": dll}, tag="win_amd64"), "bundled-runtime", "warning")


def test_needing_the_runtime_or_a_similar_name_is_not_bundling_it(audit):
    files = {
        "libdemo.so": link(compile_hip(), stand_in("libamdhip64.so.7")),
        "libamdhip64_shim.so": stand_in("libamdhip64_shim.so"),
        "libhiprtc.so.7": stand_in("libhiprtc.so.7"),
    }
    assert audit(files) == []


def test_duplicate_library(audit):
    finding = only(
        audit(dict.fromkeys(["libk.so", "libk.so.1"], hip_library())), "duplicate-library", "warning"
    )
    assert finding["library"] == "demo/libk.so.1" and "same bytes as demo/libk.so," in finding["message"]

    library = link(compile_hip(), flags=["--build-id"])
    renamed = {
        "libk.so": library,
        "demo.libs/libk-0a1b2c3d.so": wheels.with_section(library, ".edited", b"x"),
    }
    assert "same build id" in only(audit(renamed), "duplicate-library", "warning")["message"]


def test_libraries_that_only_look_alike_are_no_duplicates(audit):
    assert audit({"demo/a/libk.so": hip_library(), "demo/b/libk.so": hip_library("gfx90a", NEGATE)}) == []
    assert audit(dict.fromkeys(["libk_rocm70.so", "libk_rocm71.so"], hip_library())) == []
