"""The loader without PyTorch. Small libraries stand in for the HIP runtime, since there is no GPU."""

import json
import shutil
import sys

import pytest
from support import REPO, run, shared_library

LOADER = REPO / "kernels/src/nibble/_loader.py"
RUNTIME = """
#include <cstdio>
#include <cstdlib>
extern "C" int hipRuntimeGetVersion(int *version) { *version = VERSION; return 0; }
extern "C" int hipGetDeviceCount(int *count) {
    const char *gpus = getenv("GPUS");
    puts("a runtime may print");
    if (*gpus == 'x') abort();
    *count = atoi(gpus);
    return *count ? 0 : 100;
}
"""
LIBRARY = """
extern "C" int hipRuntimeGetVersion(int *), blas();
extern "C" int version() { int found; hipRuntimeGetVersion(&found); return found + blas(); }
"""
SCRIPT = """
import json, pathlib, sys, warnings
from _loader import Loader
warnings.simplefilter("ignore")
loader = Loader("x", "X", pathlib.Path("package"))
chosen = loader.select()
loaded = "libamdhip64" in open("/proc/self/maps").read()
version = chosen.file and loader.load_gpu(chosen).version()
source = chosen.runtime and chosen.runtime.source
print(json.dumps({**vars(chosen), "runtime": source, "loaded": loaded, "version": version}), file=sys.stderr)
"""
NO_TORCH = "raise ModuleNotFoundError(name='torch')"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runtimes")
    blas = shared_library(
        folder / "pip/_rocm_sdk_libraries/lib/libhipblas.so.3",
        'extern "C" int blas() { return 0; }',
        "-Wl,-soname,libhipblas.so.3",
    )
    for place, version in {"pip/_rocm_sdk_core": 71400001, "rocm": 70200002, "next": 80000003}.items():
        name = f"libamdhip64.so.{version // 10**7}"
        shared_library(folder / place / "lib" / name, RUNTIME, f"-DVERSION={version}", f"-Wl,-soname,{name}")
    shutil.copy(blas, folder / "rocm/lib")
    needs = [f"-L{folder}/rocm/lib", "-l:libamdhip64.so.7", "-l:libhipblas.so.3"]
    shared_library(folder / "package/libx_rocm714.so", LIBRARY, *needs)
    shutil.copy(LOADER, folder)
    return folder


@pytest.fixture
def choose(built, tmp_path):
    def choose(*, pip=False, torch=NO_TORCH, before="", **variables):
        (tmp_path / "torch.py").write_text(torch)
        path = f"{tmp_path}:{built / 'pip'}" if pip else tmp_path
        env = {"PYTHONPATH": path, "GPUS": "1", "LD_LIBRARY_PATH": None, "HIP_PATH": None, **variables}
        return json.loads(run([sys.executable, "-BS", "-c", before + SCRIPT], cwd=built, env=env).stderr)

    return choose


def test_pips_runtime_comes_first_and_is_loaded_with_what_the_library_needs(choose, built):
    for variables in ({}, {"LD_LIBRARY_PATH": built / "rocm/lib"}):
        chosen = choose(pip=True, **variables)
        assert (chosen["file"], chosen["match"], chosen["warnings"]) == ("libx_rocm714.so", "exact", [])
        assert (chosen["runtime"], chosen["version"], chosen["loaded"]) == ("pip", 71400001, False)
        assert "LD_LIBRARY_PATH" not in chosen["reason"]


@pytest.mark.parametrize(("variable", "value"), [("LD_LIBRARY_PATH", "rocm/lib"), ("ROCM_PATH", "rocm")])
def test_the_variable_that_decided_is_named(choose, built, variable, value):
    chosen = choose(**{variable: built / value})
    assert (chosen["match"], chosen["version"], chosen["runtime"]) == ("newer-minor", 70200002, variable)
    assert f"{built}/rocm/lib/libamdhip64.so.7 (found through {variable})" in chosen["reason"]


def test_a_runtime_that_is_already_loaded_gets_no_second_beside_it(choose, built):
    preload = "import ctypes; ctypes.CDLL('{}')"
    chosen = choose(pip=True, before=preload.format(built / "rocm/lib/libamdhip64.so.7"))
    assert (chosen["runtime"], chosen["version"]) == ("process", 70200002)
    chosen = choose(pip=True, before=preload.format(built / "next/lib/libamdhip64.so.8"))
    assert (chosen["match"], chosen["runtime"]) == ("cpu", "process")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, "no HIP 7 runtime was found"),
        ({"LD_LIBRARY_PATH": "next/lib"}, "no HIP 7 runtime was found"),
        ({"pip": True, "GPUS": "0"}, "reports no GPU"),
        ({"pip": True, "GPUS": "x"}, "crashed"),
        ({"pip": True, "torch": "raise OSError('broken')"}, "could not be imported"),
        ({"pip": True, "torch": "class version: hip = cuda = None"}, "neither ROCm nor CUDA"),
    ],
)
def test_anything_else_gives_the_cpu_with_no_warning_and_no_runtime(choose, options, reason):
    chosen = choose(**options)
    assert (chosen["file"], chosen["match"], chosen["warnings"], chosen["loaded"]) == (None, "cpu", [], False)
    assert reason in chosen["reason"]


def test_an_override_needs_no_gpu_and_finds_its_runtime(choose):
    chosen = choose(pip=True, GPUS="0", X_ROCM_VERSION="7.14")
    assert (chosen["match"], chosen["version"]) == ("override", 71400001)


def test_debians_runtime_is_found_and_has_no_gpu(sid, tmp_path):
    shutil.copytree(LOADER.parent, tmp_path / "nibble")
    for tag in (64, 72):
        (tmp_path / f"nibble/libnibble_rocm{tag}.so").touch()
    report = json.loads(sid.run(["python3", "-m", "nibble", "--json"], cwd=tmp_path).stdout)
    assert (report["hip"], report["match"]) == (None, "cpu")
    assert (report["runtime"]["source"], report["runtime"]["gpus"]) == ("system", 0)
    assert report["runtime"]["path"].startswith(("/usr/lib/", "/lib/"))


@pytest.mark.parametrize(
    ("tags", "before", "is_blamed"),
    [
        ("--enable-new-dtags", "", True),
        ("--disable-new-dtags", "", False),
        ("--enable-new-dtags", "import ctypes; ctypes.CDLL('{older}/libamdhip64.so.7');", True),
        ("--enable-new-dtags", "import ctypes; ctypes.CDLL('{pip}/libamdhip64.so.7');", False),
    ],
)
def test_the_error_names_ld_library_path_only_if_that_chose_the_runtime(
    built, tmp_path, tags, before, is_blamed
):
    older, pip = built / "rocm/lib", built / "pip/_rocm_sdk_core/lib"
    source = 'extern "C" int hipNewCall(); int go() { return hipNewCall(); }'
    needs = ["-Wl,--no-as-needed", f"-L{pip}", "-l:libamdhip64.so.7", f"-Wl,-z,now,{tags},-rpath,{pip}"]
    shared_library(tmp_path / "libx_rocm714.so", source, *needs)
    load = f"import _loader as it; it.Loader('x', 'X', it.Path({str(tmp_path)!r})).load('libx_rocm714.so')"
    script = before.format(older=older, pip=pip) + load
    failed = run([sys.executable, "-BS", "-c", script], cwd=built, env={"LD_LIBRARY_PATH": older}, code=1)
    assert "does not provide hipNewCall" in failed.stderr
    assert (f"Take {older} out of LD_LIBRARY_PATH" in failed.stderr) == is_blamed
