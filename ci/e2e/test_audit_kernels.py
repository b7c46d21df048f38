"""The rules that read single kernels, on what clang 19 really emits, and through `ci` with a real HIP SDK."""

import json

import pytest
import wheels
from device_files import code_object
from wheels import DOUBLE, compile_hip, link, only, record, stand_in

NAME = "libdemo_rocm64.so"
WINDOWS = "--target=x86_64-pc-windows-msvc"
FILL = """
#ifdef __gfx942__
constexpr int STEP = 16;
#else
constexpr int STEP = 8;
#endif
template <int N> __attribute__((global)) void fill(int *x) { x[LANE] = VALUE; }
void *kernel() { return (void *)fill<ARGUMENT>; }
"""
CHOOSES_THE_KERNEL = FILL.replace("VALUE", "N").replace("ARGUMENT", "STEP")
CHOOSES_IN_THE_BODY = FILL.replace("VALUE", "N * STEP").replace("ARGUMENT", "1")
STUBS = """
KERNEL twice(float *x) {
#ifdef __GFX9__
    x[LANE] *= 2;
#endif
}
KERNEL thrice(float *x) {
#ifdef __GFX9__
    x[LANE] *= 3;
#else
    __builtin_trap();
#endif
}
"""


@pytest.fixture
def audit(hipwheel, tmp_path):
    return wheels.auditor(hipwheel, tmp_path)


@pytest.mark.parametrize("flags", [(), ("-O0",), ("--offload-compress",)])
def test_missing_kernel(audit, flags):
    library = link(compile_hip(CHOOSES_THE_KERNEL, "gfx90a gfx942", *flags), flags=["--strip-all"])
    finding = only(audit({NAME: library}, "--waive=unoptimised=one case is -O0"), "missing-kernel")
    assert finding["message"].endswith("the code for gfx942 lacks fill<8>")
    assert finding["sites"] == [{"architecture": "gfx942", "kernel": "_Z4fillILi8EEvPi", "count": 1}]


def test_missing_kernel_on_the_only_gpu_and_on_windows(audit):
    only(audit({NAME: link(compile_hip(CHOOSES_THE_KERNEL, "gfx942"))}), "missing-kernel")
    dll = wheels.link_dll(compile_hip(CHOOSES_THE_KERNEL, "gfx90a gfx942", WINDOWS), "amdhip64_7.dll")
    assert "lacks fill<8>" in only(audit({"demo.dll": dll}, tag="win_amd64"), "missing-kernel")["message"]


def test_no_kernel_is_missing_where_the_host_does_not_register_it(audit):
    extra = DOUBLE + "\n#ifdef __gfx942__\nKERNEL extra(int *x) { *x = 1; }\n#endif\n"
    for source in (CHOOSES_IN_THE_BODY, extra):
        assert audit({NAME: link(compile_hip(source, "gfx90a gfx942"))}) == []


@pytest.mark.parametrize("gpu", ["gfx1030", "gfx1100", "gfx1201"])
def test_stub_kernel(audit, gpu):
    finding = only(audit({NAME: link(compile_hip(STUBS, f"gfx90a {gpu}"))}), "stub-kernel", "warning")
    assert finding["message"].endswith(f"on {gpu}, twice is empty; on {gpu}, thrice only traps")


def test_stub_kernel_in_loose_code(audit):
    files = {f"{gpu}.hsaco": code_object(gpu, STUBS) for gpu in ("gfx90a", "gfx1100")}
    assert "on gfx1100, twice is empty" in only(audit(files), "stub-kernel", "warning")["message"]


def test_a_kernel_that_is_empty_everywhere_or_only_short_is_no_stub(audit):
    source = """
    KERNEL warm_up() {}
    KERNEL guarded(int *x) {
    #ifndef __GFX9__
        if (*x < 0) __builtin_trap();
    #endif
        *x = 1;
    }"""
    assert audit({NAME: link(compile_hip(source, "gfx90a gfx1100"))}) == []


def test_code_object_version(audit):
    five, six = (compile_hip(DOUBLE, "gfx90a", f"-mcode-object-version={n}") for n in (5, 6))
    finding = only(audit({"libdemo_rocm62.so": link(six)}), "code-object-version")
    assert "named for HIP 6.2" in finding["message"] and "needs ROCm 6.3" in finding["message"]
    assert (
        audit({"libdemo_rocm62.so": link(five), "libdemo_rocm63.so": link(six), "libany.so": link(six)}) == []
    )

    recorded = {"libdemo.so": link(six)} | record("libdemo.so", link(six), rocm="6.1", hip="6.1")
    assert "recorded for HIP 6.1" in only(audit(recorded), "code-object-version")["message"]
    only(audit({"libdemo.so": link(six, stand_in("libamdhip64.so.5"))}), "code-object-version")
    assert audit({"libdemo.so": link(six, stand_in("libamdhip64.so.6"))}) == []


def test_loose_code_is_too_new_only_if_no_library_can_load_it(audit):
    files = {
        "k.co": code_object("gfx90a", DOUBLE, "-mcode-object-version=6"),
        "libdemo_rocm62.so": link(compile_hip()),
    }
    assert only(audit(files), "code-object-version")["library"] == "demo/k.co"
    assert audit(files | {NAME: link(compile_hip())}) == []


def with_kernel(project, source):
    """The tiny project with one more HIP file."""
    project.append("scale.hip", source.replace("LANE", "threadIdx.x").replace("KERNEL", "__global__ void"))
    return project


def test_ci_holds_back_a_wheel_with_a_missing_kernel_and_warns_of_stubs(project, sid):
    launch = 'extern "C" void tiny_fill(int *x) { fill<STEP><<<1, 64>>>(x); }'
    done = with_kernel(project, CHOOSES_THE_KERNEL + STUBS + launch)("ci", "--arch=gfx942,gfx1100", code=1)
    assert "error[missing-kernel]" in done.stderr and "the code for gfx942 lacks fill<8>" in done.stderr
    assert "on gfx1100, twice is empty; on gfx1100, thrice only traps" in done.stderr
    assert not list(project.dist.glob("*.whl"))


def test_hostcall_is_seen_in_a_real_build_and_fails_a_diff(project, hipwheel, sid, tmp_path):
    source = """
    KERNEL chatty(float *x) {
    #ifdef CHATTY
        if (x[LANE] < 0) printf("negative\\n");
    #endif
        x[LANE] += 1;
    }"""
    with_kernel(project, source)("build")
    old = wheels.pack(tmp_path / "old", {NAME: project.library().read_bytes()})
    project.write("scale.hip", "#define CHATTY\n" + (project.path / "scale.hip").read_text())
    project("build")
    new = wheels.pack(tmp_path / "new", {NAME: project.library().read_bytes()})

    (library,) = json.loads(hipwheel("inspect", "--kernels", "--json", new).stdout)["libraries"]
    assert [it["name"] for it in library["kernels"] if it["hostcall"]] == ["chatty(float*)"]
    assert len(library["kernels"]) > 1
    assert "it now needs hostcall" in hipwheel("diff", old, new, "--fail-on-kernels", code=1).stdout
