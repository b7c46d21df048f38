"""The rules about the symbols that a file takes from others."""

import pytest
import wheels
from wheels import compile_c, link, only, stand_in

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
