"""`inspect` on published wheels and on really built libraries."""

import hashlib
import json
import re
import struct
import zlib
from pathlib import Path

import pytest
import wheels
from device_files import bundle, code_object, embedded, kpack, kpack_library
from support import members, run
from wheels import DOUBLE, NEGATE, compile_c, compile_hip, link, with_section


def gfx(numbers):
    return {f"gfx{number}" for number in numbers.split()}


ROCM64 = gfx("908 90a 942 1030 1100 1101 1102 1103 1150 1151 1152 1153 1200 1201")
ROCM70 = ROCM64 | gfx("950")
ROCM714 = ROCM70 | gfx("1010 1011 1012 1031 1032 1033 1034 1035 1036 1250")
PUBLISHED = {
    "Linux": {"64": ROCM64, "70": ROCM70, "71": ROCM70, "72": ROCM70, "714": ROCM714, "715": ROCM714},
    "Windows": {
        "72": gfx("1100 1101 1102 1150 1151 1200 1201"),
        "714": ROCM714 - gfx("942 950 1250"),
        "715": ROCM714 - gfx("942 950 1250"),
    },
}


@pytest.fixture
def inspect(hipwheel, tmp_path):
    def of_library(contents):
        (tmp_path / "libx.so").write_bytes(contents)
        (library,) = json.loads(hipwheel("inspect", "--json", tmp_path / "libx.so").stdout)["libraries"]
        return library

    return of_library


@pytest.mark.parametrize("os", PUBLISHED)
def test_bitsandbytes(hipwheel, os):
    wheel = wheels.bitsandbytes(os)
    listed = json.loads(hipwheel("inspect", "--json", wheel).stdout)["libraries"]
    assert {library["path"] for library in listed} == {
        n for n in members(wheel) if n.endswith((".so", ".dll"))
    }
    with_code = {Path(it["path"]).stem.split("_rocm")[1]: it for it in listed if it["architectures"]}
    assert {tag: set(library["architectures"]) for tag, library in with_code.items()} == PUBLISHED[os]
    cuda = {
        Path(it["path"]).stem.split("_")[1]: it["cuda_architectures"]
        for it in listed
        if it["cuda_architectures"]
    }
    assert set(cuda) == {Path(it["path"]).stem.split("_")[1] for it in listed if "_cuda" in it["path"]}
    assert "sm_120" in cuda["cuda130"] and "sm_90" in cuda["cuda118"] and "sm_120" not in cuda["cuda118"]
    if os == "Linux":
        assert [with_code[tag]["packing"] for tag in ("70", "71")] == [["zstd v2"], ["zstd v3"]]
        assert "/opt/rocm/core-10.0/lib" in with_code["715"]["runpaths"]
        assert (with_code["64"]["glibc"], with_code["64"]["manylinux"]) == ("2.4", "manylinux_2_24")
    else:
        assert "amdhip64_7.dll" in with_code["72"]["needed"]


def test_features_generic_targets_and_several_bundles(inspect):
    targets = "gfx90a:xnack+ gfx90a:xnack- gfx11-generic"
    plain = compile_hip(DOUBLE, targets, "-mcode-object-version=6")
    library = inspect(link(plain, compile_hip(NEGATE, "gfx1030", "--offload-compress")))
    assert library["architectures"] == ["gfx90a:xnack+", "gfx90a:xnack-", "gfx1030", "gfx11-generic"]
    assert (library["bundles"], library["packing"]) == (2, ["plain", "zstd v2"])


@pytest.mark.parametrize("version", [1, 2])
def test_zlib_bundles_read_as_llvm_reads_them(inspect, tmp_path, version):
    raw = wheels.device_section(wheels.hip_library())
    payload = zlib.compress(raw)
    sizes = struct.pack("<I", len(raw)) if version == 1 else struct.pack("<II", 24 + len(payload), len(raw))
    bundle = b"CCOB" + struct.pack("<HH", version, 0) + sizes + hashlib.md5(raw).digest()[:8] + payload
    (tmp_path / "bundle").write_bytes(bundle)
    listed = run(["clang-offload-bundler-19", "--list", "--type=o", f"--input={tmp_path / 'bundle'}"]).stdout
    library = inspect(with_section(link(compile_c()), ".hip_fatbin", bundle.ljust(4096, b"\0") + bundle))
    assert library["architectures"] == re.findall(r"gfx\w+", listed) == ["gfx90a"]
    assert (library["bundles"], library["packing"]) == (2, [f"zlib v{version}"])


def test_device_code_is_found_wherever_it_is(hipwheel, tmp_path):
    files = {
        "a.co": code_object("gfx90a:xnack-"),
        "b.dat": bundle("gfx90a gfx1100"),
        "c.kpack": kpack({"lib/libd.so#0": {"gfx942": code_object("gfx942")}}),
        "libd.so": kpack_library("lib/libd.so"),
        "libe.so": link(compile_hip(), embedded(code_object("gfx1100"), code_object()[:20])),
    }
    listed = json.loads(hipwheel("inspect", "--json", wheels.pack(tmp_path, files)).stdout)["libraries"]
    assert [(it["path"], it["kind"], it["architectures"]) for it in listed] == [
        ("demo/a.co", "code-object", ["gfx90a:xnack-"]),
        ("demo/b.dat", "bundle", ["gfx90a", "gfx1100"]),
        ("demo/c.kpack", "kpack", ["gfx942"]),
        ("demo/libd.so", "library", ["gfx942"]),
        ("demo/libe.so", "library", ["gfx90a", "gfx1100"]),
    ]
    many = wheels.pack(tmp_path, {f"k{number}.co": code_object() for number in range(20)})
    assert re.search(r"gfx90a\n20 files of device code +\d+\n", hipwheel("inspect", many).stdout)


RESOURCES = """
template <int N> __attribute__((global)) void tile(float *x, int i) {
    __attribute__((shared)) volatile float common[N];
    volatile float own[N];
    own[i] = common[LANE] = x[i];
    x[LANE] = common[i] + own[LANE];
}
template __attribute__((global)) void tile<96>(float *, int);
__attribute__((global, amdgpu_num_vgpr(24))) void crowded(volatile float *x) {
    float values[64];
    for (int i = 0; i < 64; i++) values[i] = x[i];
    for (int i = 0; i < 64; i++) x[i] = values[i];
}
"""
FIGURES = {
    "vgprs": "vgpr_count",
    "sgprs": "sgpr_count",
    "lds": "group_segment_fixed_size",
    "scratch": "private_segment_fixed_size",
    "vgpr_spills": "vgpr_spill_count",
    "wave_size": "wavefront_size",
}


@pytest.mark.parametrize("gpu", ["gfx90a", "gfx1100"])
def test_each_kernels_resources_are_what_llvm_reads(hipwheel, tmp_path, gpu):
    path = tmp_path / "k.co"
    path.write_bytes(code_object(gpu, RESOURCES))
    (listed,) = json.loads(hipwheel("inspect", "--kernels", "--json", path).stdout)["libraries"]
    crowded, tile = listed["kernels"]
    notes = run(["llvm-readelf-19", "--notes", path]).stdout
    for kernel in (crowded, tile):
        (note,) = [part for part in notes.split("\n  - ") if kernel["symbol"] in part]
        assert {key: kernel[key] for key in FIGURES} == {
            key: int(re.search(rf"\.{name}: +(\d+)", note)[1]) for key, name in FIGURES.items()
        }
        assert kernel["name"] == run(["llvm-cxxfilt-19", kernel["symbol"]]).stdout.strip()
        assert (kernel["architecture"], kernel["hostcall"]) == (gpu, False)
    assert tile["lds"] == 384 and tile["scratch"] >= 384 and crowded["spills"] > 0


def test_kernels_are_chosen_by_name_and_gpu(hipwheel, tmp_path):
    wheel = wheels.pack(tmp_path, {"libdemo.so": link(compile_hip(RESOURCES, "gfx90a gfx1100"))})

    def rows(*flags):
        text = hipwheel("inspect", "--kernels", wheel, *flags).stdout
        return re.findall(r"^  (gfx\w+) .* (32|64) +no  (?:void )?(\w+)", text, re.MULTILINE)

    assert len(rows()) == 4
    assert rows("--filter=TILE<96>") == [("gfx90a", "64", "tile"), ("gfx1100", "32", "tile")]
    assert rows("--filter=crowd", "--arch=gfx1100") == [("gfx1100", "32", "crowded")]
    assert hipwheel("inspect", "--kernels", "--filter=absent", wheel).stdout == "no kernel found\n"
    assert "kernels" not in json.loads(hipwheel("inspect", "--json", wheel).stdout)["libraries"][0]


def test_text_for_people(hipwheel, tmp_path):
    needs = [wheels.stand_in("libamdhip64.so.6")]
    files = {
        "libdemo_rocm64.so": link(compile_hip(), *needs, flags=["-rpath=$ORIGIN"]),
        "libdemo_rocm70.so": wheels.hip_library("gfx90a gfx1100"),
        "libdemo_rocm71.so": with_section(wheels.hip_library(), ".rocm_kpack_ref", b"\x80"),
        "libdemo.so": b"INPUT(libdemo_rocm64.so)\n",
        "kernel.o": compile_c(),
    }
    text = hipwheel("inspect", wheels.pack(tmp_path, files)).stdout
    assert re.search(r"gfx90a +gfx1100\nlibdemo_rocm64.so +\d+ +-\nlibdemo_rocm70.so +\d+ +\d+\n\n", text), (
        text
    )
    assert re.search(r"needs +libamdhip64.so.6\n +runpath +\$ORIGIN\n", text)
    assert re.search(r"libdemo_rocm71.so .*\n.*kpack", text)
    assert "libdemo.so" not in text and "kernel.o" not in text


def test_a_bad_bundle_is_an_error_and_not_an_empty_list(hipwheel, tmp_path):
    damaged = wheels.hip_library().replace(b"__CLANG_OFFLOAD_BUNDLE__", b"__CLANG_OFFLOAD_BUNGLE__")
    done = hipwheel("inspect", "--json", wheels.pack(tmp_path, {"libdemo_rocm64.so": damaged}), code=1)
    assert done.stdout == ""
    assert "demo/libdemo_rocm64.so" in done.stderr and "offload bundle 1" in done.stderr


def test_a_path_that_is_no_file_is_a_wrong_call(hipwheel, tmp_path):
    assert "absent.so" in hipwheel("inspect", tmp_path / "absent.so", code=2).stderr
    assert "not a file" in hipwheel("inspect", tmp_path, code=2).stderr


@pytest.mark.parametrize(
    ("flags", "kind"),
    [(["--disable-new-dtags", "-rpath=$ORIGIN"], "rpath"), (["-rpath=$ORIGIN"], "runpath"), ([], None)],
)
def test_an_rpath_is_told_from_a_runpath(hipwheel, tmp_path, flags, kind):
    library = tmp_path / "libk.so"
    library.write_bytes(wheels.link(wheels.compile_c(), flags=flags))
    assert json.loads(hipwheel("inspect", library, "--json").stdout)["libraries"][0]["runpath_kind"] == kind
    assert re.findall(r"(\w+) +\$ORIGIN", hipwheel("inspect", library).stdout) == [kind] * bool(kind)
