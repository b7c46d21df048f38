"""`missing-architecture` on device code outside a library's fat binaries."""

import pytest
import wheels
from device_files import bundle, code_object, embedded, kpack, kpack_library
from wheels import DOUBLE, NEGATE, compile_c, compile_hip, hip_library, link, only, stand_in

RULE = "missing-architecture"


@pytest.fixture
def audit(hipwheel, tmp_path):
    return wheels.auditor(hipwheel, tmp_path)


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"a.co": code_object("gfx942"), "demo/hsa/b.HSACO": code_object("gfx90a")},
        lambda: {"kernels.bin": bundle("gfx90a gfx942", DOUBLE, "--offload-compress")},
        lambda: {"libdemo.so": link(embedded(code_object("gfx90a"), bundle("gfx942")))},
        lambda: {"libdemo.so": link(embedded(code_object("gfx90a"))), "a.co": code_object("gfx942")},
        lambda: {"a.kpack": kpack({"a#0": {"gfx90a": code_object()}}), "a.co": code_object("gfx942")},
    ],
    ids=["loose", "bundle", "embedded", "embedded and loose", "kpack and loose"],
)
def test_loose_code_counts_together(audit, make):
    assert audit(make()) == audit(make(), "--arch=gfx90a,gfx942") == []
    message = only(audit(make(), "--arch=gfx90a,gfx1100"), RULE)["message"]
    assert message.startswith("missing code for gfx1100:") and message.endswith("gfx90a gfx942")


def test_a_rocm_library_may_keep_its_kernels_in_loose_files(audit):
    loader = {"libdemo_rocm72.so": link(compile_c(), stand_in("libamdhip64.so.7"))}
    only(audit(loader), "no-device-code")
    assert audit(loader | {"k.co": code_object()}, "--arch=gfx90a") == []
    only(audit({"libdemo_rocm72.so": link(compile_c()), "k.co": code_object()}), "no-device-code", "warning")


def test_loose_code_does_not_excuse_a_fat_binary(audit):
    files = {"libdemo.so": hip_library(), "k.co": bundle("gfx90a gfx1100")}
    assert only(audit(files, "--arch=gfx90a,gfx1100"), RULE)["library"] == "demo/libdemo.so"


def test_the_helper_kernels_of_a_bundled_runtime_are_not_the_wheels_code(audit):
    runtime = {"libhsa-runtime64.so.1": link(embedded(code_object("gfx1100")))}
    waiver = "--waive=bundled-runtime=on purpose"
    only(audit(runtime, "--arch=gfx1100", waiver), RULE)
    assert audit(runtime | {"libdemo.so": hip_library()}, "--arch=gfx90a", waiver) == []


def test_fat_binaries_in_a_program_and_a_windows_module(audit):
    program = {"demo/bin/tool": wheels.link_program(compile_hip())}
    module = wheels.link_dll(
        compile_hip(DOUBLE, "gfx90a", "--target=x86_64-pc-windows-msvc"), "amdhip64_7.dll"
    )
    for files, tag in [(program, "manylinux_2_28_x86_64"), ({"demo/_core.pyd": module}, "win_amd64")]:
        assert audit(files, "--arch=gfx90a", tag=tag) == []
        assert only(audit(files, "--arch=gfx1100", tag=tag), RULE)["library"] in files


def test_a_wheel_that_compiles_when_it_runs_needs_a_waiver(audit):
    files = {"libdemo.so": link(compile_c(), stand_in("libhiprtc.so.7")), "script.co": b"define flow\n"}
    assert audit(files) == []
    assert "cannot tell whether" in only(audit(files, "--arch=gfx1100"), RULE)["message"]
    assert audit(files, "--arch=gfx1100", f"--waive={RULE}=it uses hipRTC") == []


@pytest.mark.parametrize("compressed", [True, False])
def test_kpack_archives_serve_each_fat_binary_of_their_library(audit, compressed):
    def archive(gpu, *sources):
        code = {f"lib/libdemo.so#{n}": {gpu: code_object(gpu, it)} for n, it in enumerate(sources)}
        return {f"demo/.kpack/demo_{gpu}.kpack": kpack(code, compressed=compressed)}

    files = {"libdemo_rocm714.so": kpack_library("lib/libdemo.so")} | archive("gfx90a", DOUBLE, NEGATE)
    assert audit(files, "--arch=gfx90a") == []
    assert "missing code for gfx1100" in only(audit(files, "--arch=gfx1100"), RULE)["message"]
    assert audit(files | archive("gfx1100", DOUBLE, NEGATE), "--arch=gfx90a,gfx1100") == []
    partly = only(audit(files | archive("gfx1100", DOUBLE), "--arch=gfx90a,gfx1100"), RULE)
    assert "1 of its 2 bundles: gfx1100" in partly["message"]


def test_the_dpp_fault_is_found_in_loose_code(audit):
    faulty = code_object("gfx90a", "KERNEL sum(float *x) { x[LANE] += SHIFT(x[LANE]); }")
    for files in ({"k.hsaco": faulty}, {"k.kpack": kpack({"a#0": {"gfx90a": faulty}})}):
        only(audit(files), "dpp-float-truncation")


@pytest.mark.parametrize(("name", "shown"), [("rocblas", "rocBLAS"), ("hipblaslt", "hipBLASLt")])
def test_the_kernel_files_of_a_bundled_blas_cover_the_wheels_gpus(audit, name, shown):
    def kernel_files(gpu):
        folder = f"demo.libs/{name}/library"
        return {
            f"{folder}/Kernels.so-000-{gpu}.hsaco": code_object(gpu),
            f"{folder}/TensileLibrary_lazy_{gpu}.dat": b"\x80",
        }

    own = {"libdemo.so": hip_library("gfx90a gfx1100")}
    carried = own | {f"demo.libs/lib{name}-0a1b2c3d.so.4": stand_in(f"lib{name}-0a1b2c3d.so.4")}
    assert f"{shown} without kernels for gfx90a gfx1100" in only(audit(carried), RULE)["message"]
    assert "kernels for gfx1100:" in only(audit(carried | kernel_files("gfx90a")), RULE)["message"]
    whole = carried | kernel_files("gfx90a") | kernel_files("gfx1100")
    assert audit(whole) == []
    del whole[f"demo.libs/{name}/library/Kernels.so-000-gfx1100.hsaco"]
    assert "kernels for gfx1100:" in only(audit(whole), RULE)["message"]
    # Bindings have the library's name, and are not the library.
    assert audit(own | {f"{name}.so": link(compile_c())}) == []
