"""The rules about the symbols that a file takes from others."""

import sys

import pytest
import wheels
from support import run, shared_library
from wheels import compile_c, compile_hip, link, only, stand_in

CHECK_FAIL = "_ZN3c106detail14torchCheckFailEPKcS2_jS2_"


@pytest.fixture
def audit(hipwheel, tmp_path):
    return wheels.auditor(hipwheel, tmp_path)


def calling(*functions, needs=(), defines="go"):
    declared = "".join(f"void {name}(void);" for name in functions)
    calls = "".join(f"{name}();" for name in functions)
    return link(compile_c(f"{declared} void {defines}(void) {{ {calls} }}"), *map(stand_in, needs))


def test_a_range_of_pytorch_versions_needs_the_stable_abi(audit):
    unstable = {"libops.so": calling(CHECK_FAIL, "aoti_torch_get_dim", needs=["libc10.so"])}
    finding = only(audit(unstable, requires=["torch>=2.9"]), "torch-abi")
    assert "torch>=2.9" in finding["message"] and finding["message"].endswith(": c10::detail::torchCheckFail")
    only(audit(unstable, requires=["torch>=2.9; extra == 'torch'"]), "torch-abi", "warning")
    for requires in (["torch"], ["torch>=2.1", "torch==2.9.*"], ["torchvision>=0.20"]):
        assert audit(unstable, requires=requires) == []

    stable = {"libops.so": calling("aoti_torch_get_dim", "torch_call_dispatcher", needs=["libtorch_cpu.so"])}
    assert audit(stable, requires=["torch>=2.9"]) == []


def test_a_symbol_that_the_wheel_defines_in_pytorchs_namespace_is_its_own(audit):
    own = "_ZN2at6native4mineEv"
    files = {"libops.so": calling(own, needs=["libown.so"]), "libown.so": calling(defines=own)}
    assert audit(files, requires=["torch>=2.9"]) == []


def test_a_wheel_may_hold_one_build_for_each_pytorch(audit):
    def holding(*versions):
        files = {f"demo/torch-2.{n}/libops.so": calling(CHECK_FAIL, defines=f"go{n}") for n in versions}
        return audit(files, requires=["torch>=2.9,<2.11"])

    assert holding(9, 10) == []
    only(holding(9), "torch-abi")


def test_pytorchs_unstable_symbols_on_windows(audit):
    def findings(symbol):
        source = f'void f(void) __asm__("{symbol}"); void go(void) {{ f(); }}'
        code = compile_c(source, "--target=x86_64-pc-windows-msvc")
        dll = wheels.link_dll(code, "torch_cpu.dll", functions=[symbol])
        return audit({"ops.dll": dll}, tag="win_amd64", requires=["torch>=2.9"])

    assert "dim@TensorBase@at" in only(findings("?dim@TensorBase@at@@QEBA_JXZ"), "torch-abi")["message"]
    assert findings("aoti_torch_get_dim") == []


def test_a_file_that_needs_rocm_may_search_pips_packages_and_the_systems(audit):
    def searching(runpath, needed):
        return audit({"libk.so": link(compile_c(), stand_in(needed), flags=["-rpath", runpath])})

    pip = "$ORIGIN/../_rocm_sdk_core/lib:$ORIGIN/../_rocm_sdk_libraries/lib"
    assert searching(f"{pip}:/opt/rocm/lib", "libamdhip64.so.7") == []
    only(searching("/opt/rocm-7.2.4/lib", "libamdhip64.so.7"), "runpath", "warning")
    only(searching("/opt/rocm/lib", "libm.so.6"), "runpath", "warning")


def test_a_file_that_calls_hip_must_need_it(audit):
    finding = only(audit({"libk.so": link(compile_hip(), runtime=None)}), "unlinked")
    assert "hipLaunchKernel" in finding["message"] and "-lamdhip64" in finding["fix"]
    only(audit({"libk.so": calling("hipMalloc", needs=["libm.so.6", "libhiprtc.so.7"])}), "unlinked")
    for needed in ("libamdhip64.so.7", "libhipblas.so.3", "libc10_hip.so"):
        assert audit({"libk.so": calling("hipMalloc", needs=[needed])}) == []
    assert audit({"libk.so": calling("hipMalloc", needs=["libother.so"])}, "--provided=libother.so") == []


def test_the_runtime_does_not_have_the_functions_of_rocms_libraries(audit):
    files = {"libk.so": calling("hipMalloc", "hipblasCreate", needs=["libamdhip64.so.7"])}
    finding = only(audit(files), "unlinked")
    assert "hipMalloc" not in finding["message"] and "-lhipblas," in finding["fix"]


def test_hip_may_come_through_another_file_of_the_wheel(audit):
    linked = calling("hipFree", needs=["libamdhip64.so.7"])
    assert audit({"liba.so": calling("hipMalloc", needs=["libb.so"]), "libb.so": linked}) == []
    helper = calling("hipMalloc", defines="help")
    assert audit({"liba.so": calling("help", needs=["libb.so", "libamdhip64.so.7"]), "libb.so": helper}) == []
    assert only(audit({"liba.so": linked, "libb.so": helper}), "unlinked")["library"] == "demo/libb.so"


def test_a_weak_or_similar_name_is_no_call_of_hip(audit):
    weak = "__attribute__((weak)) void hipMalloc(void); void go(void) { if (hipMalloc) hipMalloc(); }"
    assert audit({"libk.so": link(compile_c(weak))}) == []
    assert audit({"libk.so": calling("hippo", "hip_replacement")}) == []


@pytest.mark.parametrize("name", ["libk_rocm64.so", "libk.so"])
def test_a_soname_that_amds_release_lacks(audit, name):
    def needing(soname):
        return {name: link(compile_hip(), stand_in("libamdhip64.so.6"), stand_in(soname))}

    message = only(audit(needing("libhipblaslt.so.1")), "suffix-mismatch", "warning")["message"]
    assert "needs libhipblaslt.so.1" in message and "has libhipblaslt.so.0" in message
    assert audit(needing("libhipblaslt.so.0")) == []


def in_process(folder, script):
    return run([sys.executable, "-c", f"from ctypes import CDLL\n{script}"], cwd=folder).stdout.strip()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("lib*")}


def test_threads_of_one_openmp_runtime_that_ask_another(audit, tmp_path):
    folder = tmp_path / "files"
    helper = '#include <omp.h>\nextern "C" int who() { return omp_get_thread_num(); }'
    shared_library(folder / "libhelper.so", helper, "-fopenmp", "-Wl,-soname,libhelper.so,-rpath,$ORIGIN")
    threads = """extern "C" int who(); extern "C" int seen() { int bits = 0;
        _Pragma("omp parallel num_threads(2) reduction(| : bits)") bits |= 1 << who(); return bits; }"""
    shared_library(
        folder / "libmain.so", threads, "-fopenmp", f"-L{folder}", "-lhelper", "-Wl,-rpath,$ORIGIN"
    )
    script = "CDLL('./libhelper.so'); print(CDLL('./libmain.so').seen())"
    options = {"tag": "manylinux_2_41_x86_64"}
    assert in_process(folder, script) == "3"
    assert audit(contents(folder), "--provided=libgomp.so.1", **options) == []

    copy = folder / "libgomp-0a1b2c3d.so.1"
    original = run(["gcc", "-print-file-name=libgomp.so.1"]).stdout.strip()
    run(["patchelf", "--set-soname", copy.name, "--output", copy, original])
    run(["patchelf", "--replace-needed", "libgomp.so.1", copy.name, folder / "libhelper.so"])
    assert in_process(folder, script) == "1"
    finding = only(audit(contents(folder), "--provided=libgomp.so.1", **options), "second-runtime")
    assert finding["library"] == "demo/libmain.so" and "demo/libhelper.so" in finding["message"]


def test_an_openmp_runtime_is_a_second_one_only_beside_another(audit):
    def carrying(name):
        return {"libk.so": calling("GOMP_parallel", needs=[name]), f"demo.libs/{name}": stand_in(name)}

    renamed = carrying("libgomp-0a1b2c3d.so.1")
    finding = only(audit(renamed, requires=["torch"]), "second-runtime", "warning")
    assert "PyTorch's libgomp.so.1" in finding["message"]
    assert audit(renamed) == [] and audit(renamed, requires=["torch; extra == 'test'"]) == []
    assert audit(carrying("libgomp.so.1"), requires=["torch"]) == []


def test_an_error_code_that_passes_between_two_cxx_runtimes(audit, tmp_path):
    def built(*flags):
        folder = tmp_path / str(len(flags))
        missing = "std::errc::no_such_file_or_directory"
        start = "#include <system_error>\nvoid fail(std::error_code &code);"
        callee = f"{start} void fail(std::error_code &code) {{ code = make_error_code({missing}); }}"
        shared_library(folder / "liba.so", callee, "-Wl,-soname,liba.so", *flags)
        caller = (
            f'{start} extern "C" int same() {{ std::error_code code; fail(code); return code == {missing}; }}'
        )
        shared_library(folder / "libb.so", caller, f"-L{folder}", "-la", "-Wl,-rpath,$ORIGIN")
        same = in_process(folder, "print(CDLL('./libb.so').same())")
        return same, audit(contents(folder), tag="manylinux_2_41_x86_64")

    assert built() == ("1", [])
    same, findings = built("-static-libstdc++", "-Wl,--exclude-libs,ALL")
    assert same == "0" and "calls fail in demo/liba.so" in only(findings, "second-runtime")["message"]


def test_a_cxx_runtime_that_others_can_meet(audit, tmp_path):
    def static(*flags):
        source = 'extern "C" void go() { throw 1; }'
        library = shared_library(tmp_path / "libk.so", source, "-static-libstdc++", *flags)
        return audit({"libk.so": library.read_bytes()}, tag="manylinux_2_41_x86_64")

    assert "exports it" in only(static(), "second-runtime", "warning")["message"]
    assert static("-Wl,--exclude-libs,ALL") == []
    for name in ("libstdc++.so.6", "libstdc++-0a1b2c3d.so.6"):
        only(audit({f"demo.libs/{name}": stand_in(name)}), "second-runtime", "warning")


def test_the_fix_for_a_library_that_is_needed_by_its_path_works(audit, tmp_path):
    path, library = "/opt/rocm/lib/libamdhip64.so.7", tmp_path / "libk.so"
    library.write_bytes(calling("hipMalloc", needs=[path]))
    fix = only(audit({"libk.so": library.read_bytes()}), "platform-tag")["fix"]
    assert "patchelf --replace-needed" in fix and "repair" not in fix
    run(["patchelf", "--replace-needed", path, "libamdhip64.so.7", library])
    assert audit({"libk.so": library.read_bytes()}) == []
