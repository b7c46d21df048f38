"""`diff` between wheels of really built libraries."""

import json

import pytest
import wheels
from device_files import code_object, kpack, kpack_library
from wheels import DOUBLE, NEGATE, compile_hip, hip_library, link

NAME = "libdemo_rocm64.so"


@pytest.fixture
def diff(hipwheel, tmp_path):
    def between(old, new, *flags, code):
        paths = wheels.pack(tmp_path / "old", old), wheels.pack(tmp_path / "new", new)
        return hipwheel("diff", *paths, *flags, code=code).stdout

    return between


def test_a_gpu_gained_and_lost(diff):
    one, two = hip_library("gfx90a"), hip_library("gfx90a gfx1100")
    assert "GPUs gained: gfx1100\n" in diff({NAME: one}, {NAME: two}, code=0)
    assert "GPUs lost: gfx1100\n" in diff({NAME: two}, {NAME: one}, code=1)
    (change,) = json.loads(diff({NAME: two}, {NAME: one}, "--json", code=1))["libraries"]
    assert (change["old_size"], change["new_size"]) == (len(two), len(one))
    assert (change["lost_architectures"], change["gained_architectures"]) == (["gfx1100"], [])


def test_a_library_gained_and_lost(diff):
    old, new = {NAME: hip_library()}, {NAME: hip_library(), "libdemo_cpu.so": wheels.stand_in("cpu")}
    assert diff(old, new, code=0).startswith("gained   demo/libdemo_cpu.so")
    assert diff(new, old, code=1).startswith("lost     demo/libdemo_cpu.so")


def test_nothing_changed(diff):
    files = {NAME: hip_library()}
    assert json.loads(diff(files, files, "--json", code=0))["libraries"] == []


def test_a_bundled_library_keeps_its_identity_under_a_new_hash(diff):
    old, new = ({f"demo.libs/libz-{digest}.so.1": hip_library()} for digest in ("0a1b2c3d", "4e5f6a7b"))
    assert json.loads(diff(old, new, "--json", code=0))["libraries"] == []


def scratch(name, floats):
    return f"KERNEL {name}(float *x, int i) {{ volatile float a[{floats}]; a[i] = 1; *x = a[LANE]; }}"


def test_kernels_are_listed_worst_first_and_fail_only_when_asked(diff):
    old = {NAME: hip_library("gfx90a gfx1100", DOUBLE + scratch("a", 8) + scratch("b", 8) + scratch("c", 64))}
    new = {
        NAME: hip_library("gfx90a gfx1100", NEGATE + scratch("a", 32) + scratch("b", 256) + scratch("c", 8))
    }
    changes = json.loads(diff(old, new, "--json", code=0))["kernels"]
    assert list(dict.fromkeys((it["status"], it["name"]) for it in changes)) == [
        ("vanished", "twice"),
        ("worse", "b"),
        ("worse", "a"),
        ("appeared", "negate"),
    ]
    assert changes[0]["architectures"] == ["gfx90a", "gfx1100"]
    assert changes[1]["old"]["scratch"] < 1024 <= changes[1]["new"]["scratch"]
    text = diff(old, new, "--fail-on-kernels", code=1)
    assert "vanished twice\n" in text and "scratch " in text and "3 kernels vanished or got worse" in text


def test_new_and_better_kernels_are_no_regression(diff):
    old, new = (
        hip_library("gfx90a", scratch("a", 64)),
        hip_library("gfx90a gfx1100", scratch("a", 8) + NEGATE),
    )
    assert "appeared negate" in diff({NAME: old}, {NAME: new}, "--fail-on-kernels", code=0)


def test_spills_are_a_regression(diff):
    source = """__attribute__((global, amdgpu_num_vgpr(LIMIT))) void copy(volatile float *x) {
        float values[64];
        for (int i = 0; i < 64; i++) values[i] = x[i];
        for (int i = 0; i < 64; i++) x[i] = values[i];
    }"""
    old, new = ({NAME: hip_library("gfx1100", source.replace("LIMIT", limit))} for limit in ("128", "24"))
    assert "VGPR spills 0 -> " in diff(old, new, "--fail-on-kernels", code=1)


def test_kernels_are_followed_to_a_generic_target(diff):
    def generic(source):
        return {NAME: link(compile_hip(source, "gfx11-generic", "-mcode-object-version=6"))}

    diff({NAME: hip_library("gfx1100")}, generic(DOUBLE), "--fail-on-kernels", code=0)
    diff({NAME: hip_library("gfx1100")}, generic(NEGATE), "--fail-on-kernels", code=1)


def test_loose_code_is_compared_as_a_whole(diff):
    old = {"a.co": code_object(), "b.co": code_object("gfx1100")}
    diff(old, {"c.co": code_object(), "d.co": code_object("gfx1100")}, "--fail-on-kernels", code=0)
    assert "GPUs lost: gfx1100\n" in diff(old, {"a.co": code_object()}, code=1)
    changed = old | {"a.co": code_object("gfx90a", NEGATE)}
    assert "vanished twice" in diff(old, changed, "--fail-on-kernels", code=1)


def test_code_that_moves_to_a_kpack_archive_is_lost_only_without_the_archive(diff):
    old, new = {NAME: hip_library()}, {NAME: kpack_library("demo")}
    assert "GPUs lost: gfx90a" in diff(old, new, code=1)
    archive = {"k.kpack": kpack({"demo#0": {"gfx90a": code_object()}})}
    assert "moved to kpack" in diff(old, new | archive, "--fail-on-kernels", code=0)


def test_needed_libraries_are_compared_without_a_repair_tools_hash(diff):
    def needing(*names):
        return {NAME: link(compile_hip(), *map(wheels.stand_in, names))}

    old = needing("libhipblaslt.so.0", "libgomp-0a1b2c3d.so.1")
    new = needing("libhipblaslt.so.1", "libgomp-ffffffff.so.1")
    assert "needs gained: libhipblaslt.so.1\n" in diff(old, new, code=0)
    (change,) = json.loads(diff(old, new, "--json", code=0))["libraries"]
    assert change["needed"] == {"gained": ["libhipblaslt.so.1"], "lost": ["libhipblaslt.so.0"]}


def test_requirements_and_tags_are_compared_whatever_their_spelling(hipwheel, tmp_path):
    old = wheels.pack(tmp_path, {}, requires=["NumPy (<3, >=2)", "a_b[y, x];extra=='c'", "torch>=2.9"])
    requires = ["numpy>=2,<3", 'a-b[x,y] ; extra == "c"', "torch==2.9.*"]
    new = wheels.pack(tmp_path, {}, requires=requires, tag="manylinux_2_34_x86_64")
    changes = json.loads(hipwheel("diff", old, new, "--json").stdout)
    assert changes["requirements"] == {"gained": ["torch==2.9.*"], "lost": ["torch>=2.9"]}
    assert changes["tags"]["lost"] == ["py3-none-manylinux_2_28_x86_64"]
    text = hipwheel("diff", old, new).stdout
    assert "requirements gained: torch==2.9.*\n" in text and "tags gained: py3-none-manylinux_2_34" in text
    assert "gained" not in hipwheel("diff", old, old).stdout
