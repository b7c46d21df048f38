"""`which` against the loader's table of cases, and against real device code."""

import json

import pytest
import wheels
from device_files import code_object, kpack, kpack_library
from support import REPO
from wheels import DOUBLE, NEGATE, compile_hip, hip_library, link, stand_in

CASES = json.loads((REPO / "kernels/tests/selection_cases.json").read_text())["selections"]


def test_the_loaders_cases(hipwheel, tmp_path):
    library = hip_library()
    for case in CASES:
        tag = "win_amd64" if case["extension"] == ".dll" else "manylinux_2_28_x86_64"
        files = [name for name in case["files"] if name.startswith("libnibble_")]
        wheel = wheels.pack(tmp_path, dict.fromkeys(files, library), tag=tag)
        runtime = next((f"--{key}={case[key]}" for key in ("hip", "cuda") if case[key]), "--no-runtime")
        overrides = [f"--{key}-override={case[f'{key}_override'] or ''}" for key in ("rocm", "cuda")]
        if case["name"] == "unreadable HIP version":
            # Typed on a command line, it is a slip and not a user's machine.
            hipwheel("which", wheel, runtime, code=2)
            continue
        done = hipwheel("which", "--json", wheel, runtime, *overrides, code=int(case["selected"] is None))
        answer = json.loads(done.stdout)
        assert (answer["selected"], answer["match"]) == (case["selected"], case["match"]), case["name"]
        assert len(answer["warnings"]) == len(case["warnings"]), case["name"]


@pytest.mark.parametrize(
    ("os", "arguments", "selected", "code"),
    [
        ("Linux", "--hip 7.13.0 --gpu gfx950", "rocm72.so", 0),
        ("Linux", "--hip 6.4.43484 --gpu gfx950", "rocm64.so", 1),
        ("Linux", "--hip 6.4 --override 714 --gpu GFX1031", "rocm714.so", 0),
        ("Linux", "--cuda 13.0 --override 13.2", "cuda132.so", 0),
        ("Linux", "--cuda 13.0 --gpu gfx1100", "cuda130.so", 1),
        ("Windows", "--hip 7.2 --gpu gfx1030", "rocm72.dll", 1),
    ],
)
def test_bitsandbytes(hipwheel, os, arguments, selected, code):
    done = hipwheel("which", "--json", wheels.bitsandbytes(os), *arguments.split(), code=code)
    assert json.loads(done.stdout)["selected"] == f"libbitsandbytes_{selected}"


def test_gpu_coverage(hipwheel, tmp_path):
    first = compile_hip(DOUBLE, "gfx90a:xnack- gfx1030 gfx11-generic", "-mcode-object-version=6")
    second = compile_hip(NEGATE, "gfx90a gfx1151")
    wheel = wheels.pack(tmp_path, {"libdemo_rocm64.so": link(first, second)})

    def ask(gpu, code):
        return hipwheel("which", wheel, "--hip=6.4", "--gpu", gpu, code=code)

    assert "gfx1151 is covered: it holds code for gfx1151 gfx11-generic" in ask("gfx1151", 0).stdout
    assert "1 of its 2 bundles" in ask("gfx1030", 1).stdout
    assert "holds code only for" in ask("gfx1201", 1).stdout
    assert "gfx90a:xnack-" in ask("gfx90a", 0).stderr
    assert ask("gfx90a:sramecc+:xnack-", 0).stderr == ""
    ask("gfx90a:xnack+", 1)
    assert "did you mean `gfx1100`" in ask("gfx11000", 2).stderr


def test_several_sets_of_libraries(hipwheel, tmp_path):
    wheel = wheels.pack(tmp_path, dict.fromkeys(["liba_rocm64.so", "libb_rocm70.so"], hip_library()))
    assert "demo/a, demo/b" in hipwheel("which", wheel, "--hip=6.4", code=2).stderr
    done = hipwheel("which", wheel, "--hip=6.4", "--name=b")
    assert done.stdout.startswith("libb_rocm70.so: ") and "another major version" in done.stderr


def test_a_compact_runtime_version_is_a_wrong_call(hipwheel):
    assert "dotted" in hipwheel("which", wheels.bitsandbytes(), "--hip=714", code=2).stderr


@pytest.mark.parametrize(
    ("selected", "make"),
    [
        ("libggml-hip.so", lambda: {"libggml-hip.so": hip_library(), "libggml.so": stand_in("ggml")}),
        ("_core.abi3.so", lambda: {"_core.abi3.so": hip_library(), "libx_cuda130.so": stand_in("cuda")}),
        ("a.co", lambda: {"a.co": code_object(), "b.co": code_object()}),
        ("libx_rocm72.so", lambda: {"libx_rocm72.so": stand_in("x"), "a.co": code_object()}),
        (
            "libx_rocm72.so",
            lambda: {
                "libx_rocm72.so": kpack_library("x"),
                "x.kpack": kpack({"x#0": {"gfx90a": code_object()}}),
            },
        ),
    ],
)
def test_any_wheel_with_device_code_gets_an_answer(hipwheel, tmp_path, selected, make):
    wheel = wheels.pack(tmp_path, make())
    answer = json.loads(hipwheel("which", "--json", wheel, "--hip=7.2", "--gpu=gfx90a").stdout)
    assert (answer["selected"], answer["architectures"]) == (selected, ["gfx90a"])
    assert "only for gfx90a" in hipwheel("which", wheel, "--hip=7.2", "--gpu=gfx1100", code=1).stdout


def test_without_versions_in_names_every_file_must_serve_the_gpu(hipwheel, tmp_path):
    first = link(compile_hip(DOUBLE, "gfx90a gfx1100"), stand_in("libamdhip64.so.6"))
    wheel = wheels.pack(tmp_path, {"liba.so": first, "libb.so": hip_library()})
    assert hipwheel("which", wheel, "--gpu=gfx90a").stdout.startswith("liba.so and 1 more file: ")
    assert (
        "libb.so (it holds code only for gfx90a)" in hipwheel("which", wheel, "--gpu=gfx1100", code=1).stdout
    )
    hipwheel("which", wheel, "--gpu=gfx1100", "--name=a")
    assert "liba.so, libb.so" in hipwheel("which", wheel, "--gpu=gfx1100", "--name=c", code=2).stderr
    assert hipwheel("which", wheel, "--hip=6.4").stderr == ""
    assert "needs libamdhip64.so.6" in hipwheel("which", wheel, "--hip=7.2").stderr


def test_a_gpu_alone_does_not_choose_among_versions(hipwheel, tmp_path):
    wheel = wheels.pack(tmp_path, {"libdemo_rocm64.so": hip_library()})
    assert "--hip" in hipwheel("which", wheel, "--gpu=gfx90a", code=2).stderr


@pytest.mark.parametrize("name", ["libk.so", "libk_rocm72.so"])
def test_kernels_that_cannot_be_read_are_not_said_to_be_absent(hipwheel, tmp_path, name):
    loads = wheels.compile_c("void hipModuleLoadData(void); void go(void) { hipModuleLoadData(); }")
    wheel = wheels.pack(tmp_path, {name: link(loads, stand_in("libamdhip64.so.7"))})
    done = hipwheel("which", wheel, "--hip=7.2")
    assert done.stdout.startswith(name) and "cannot tell which GPUs" in done.stderr
    asked = ["which", wheel, "--hip=7.2", "--gpu=gfx1100"]
    assert "cannot tell whether gfx1100 is covered" in hipwheel(*asked, code=1).stdout
    assert json.loads(hipwheel(*asked, "--json", code=1).stdout)["gpu"]["covered"] is None
    findings = wheels.audit(hipwheel, wheel, "--no-matrix", "--arch=gfx1100")
    assert findings and all(it["severity"] == "warning" and "cannot tell" in it["message"] for it in findings)

    wheel = wheels.pack(tmp_path, {name: link(wheels.compile_c())})
    assert "cannot tell" not in hipwheel(*asked, code=1).stdout
    assert wheels.audit(hipwheel, wheel, "--no-matrix", "--arch=gfx1100")[0]["severity"] == "error"
