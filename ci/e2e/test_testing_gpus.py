"""`test --gpu` and `test.timeout`. fixtures/emulator stands in for AMD's emulator, so no device code runs."""

import json
import re
import shlex
import shutil
import sys
import uuid

import pytest
import wheels
from emulator import stand_in
from support import (
    BINARY,
    REPO,
    Project,
    checkout,
    members,
    processes_with,
    run,
    run_hipwheel,
    shared_library,
    wait_until,
)

ENGINES = ["bwrap", "docker", pytest.param("podman", marks=pytest.mark.full), "host"]
BUILT_FOR = ["gfx90a", "gfx942", "gfx1100", "gfx1101"]
# Two demanglers write this kernel's arguments in two ways.
FILL = """
template <unsigned N, bool B> __global__ void fill(int* x) { *x = N; }
extern "C" void tiny_fill(int* x) { fill<8, true><<<1, 1>>>(x); }
"""
SCALE = "scale(float*, float)"
CHECK = """
import ctypes, glob, os, sys, tiny
names = ["HIPWHEEL_GPU", "HIPWHEEL_GPU_EMULATED", "AMD_COMGR_CACHE", "HIP_VISIBLE_DEVICES"]
print("told", *map(os.environ.get, names), os.listdir())
open("left-behind", "w")
gpu = os.environ.get("HIPWHEEL_GPU")
library = ctypes.CDLL(*glob.glob(tiny.__path__[0] + "/*_rocm*.so"))
hip = ctypes.CDLL(None)
if "STEPS" in os.environ:
    exec(os.environ["STEPS"])
elif gpu == os.environ.get("SKIP", ""):
    hip.hipMemset()
elif gpu:
    library.tiny_scale(None, 1, ctypes.c_float(2))
sys.exit(3 if gpu == os.environ.get("FAIL", "") else 0)
"""


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    return stand_in(tmp_path_factory.mktemp("emulator") / "an emulator: 1")


def prepared(path):
    project = Project(path)
    project.write("check.py", CHECK)
    project.append("scale.hip", FILL)
    project.matrix["architectures"] = [{"add": BUILT_FOR}]
    project.matrix["project"]["test"] = {"run": "python {source}/check.py", "env": {}}
    return project


@pytest.fixture(scope="module")
def dist(sid, tmp_path_factory):
    project = prepared(tmp_path_factory.mktemp("built") / "project")
    project("build")
    project("wheel", "--no-isolation")
    return project.dist


@pytest.fixture
def project(dist, tmp_path):
    """With its wheel in dist/."""
    project = prepared(tmp_path / "my project")
    shutil.copytree(dist, project.dist)
    project.test = project.matrix["project"]["test"]
    return project


@pytest.fixture
def under(project, sid):
    """Runs hipwheel under an engine. For `host` the root plays the machine, after `before` has changed it."""

    def call(engine, *arguments, env=None, code=0, before=":"):
        if engine != "host":
            return project(*arguments, "--engine", engine, env=env, code=code)
        project.save()
        argv = ["sh", "-ec", f'{before}; exec "$@"', "sh", BINARY, *arguments, "--engine=host", "--offline"]
        return run(sid.command(argv, cwd=project.path, env=env), code=code)

    return call


def verdicts(done):
    return {cell["gpu"]: cell["result"] for cell in json.loads(done.stdout)["tests"]}


def cell(done, gpu):
    return next(cell for cell in json.loads(done.stdout)["tests"] if cell["gpu"] == gpu)


def told(done):
    return re.findall(r"\| told (.*)", done.stderr)


def in_actions(folder):
    return {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": folder / "summary"}


def grid(folder):
    tests = (folder / "summary").read_text().split("### Tests")[1].split("###")[0]
    return dict(re.findall(r"\| (gfx\w+) \| (.*) \|", tests))


@pytest.mark.parametrize("engine", ENGINES)
def test_the_test_runs_once_on_each_emulated_gpu(under, emulator, engine):
    done = under(
        engine, "test", "--json", "--gpu", "GFX1100; gfx942,gfx1100", env={"HIPWHEEL_EMULATOR": emulator}
    )
    assert told(done) == ["gfx1100 1 0 None []", "gfx942 1 0 None []"]
    ran = dict.fromkeys(["gfx942", "gfx1100"], "ran emulated")
    assert verdicts(done) == dict.fromkeys(BUILT_FOR, "not tested") | ran
    assert cell(done, "gfx942")["kernels"]["launched"] == [SCALE]


def test_a_failure_a_skip_and_a_missing_configuration_each_have_their_result(project, emulator, tmp_path):
    project.test |= {"gpus": ["gfx942", "gfx90a", "gfx1100"], "env": {"FAIL": "gfx942", "SKIP": "gfx1100"}}
    failed = project("test", env={"HIPWHEEL_EMULATOR": emulator, **in_actions(tmp_path)}, code=1).stderr
    assert "on gfx942: the test failed (exit status: 3)" in failed
    assert "on gfx1100: the test passed without launching a kernel" in failed
    assert "has no configuration for it (it has gfx1100, gfx942)" in failed and "told gfx90a" not in failed
    others = {"gfx90a": "no emulator", "gfx1101": "not tested"}
    assert grid(tmp_path) == dict.fromkeys(BUILT_FOR, "failed") | others
    again = shlex.split(re.search("^reproduce: (.*)", failed, re.MULTILINE)[1])
    wheel = f"dist/{project.wheel().name}"
    assert again == [f"HIPWHEEL_EMULATOR={emulator}", "hipwheel", "test", wheel, "--gpu", "gfx942"]


def test_with_neither_gpu_nor_emulator_nothing_is_run_unless_the_list_is_turned_off(project, tmp_path):
    project.test |= {"gpus": "gfx942", "env": {"AMD_COMGR_CACHE": "1"}}
    failed = project("test", "--json", code=1)
    assert verdicts(failed)["gfx942"] == "no emulator" and json.loads(failed.stdout)["wheels"] == []
    assert "neither this GPU nor an emulator" in failed.stderr and "HIPWHEEL_EMULATOR" in failed.stderr
    assert not told(failed)
    assert told(project("test", "--gpu", "none", env=in_actions(tmp_path))) == ["None None 0 None []"]
    assert grid(tmp_path) == dict.fromkeys(BUILT_FOR, "only loaded")


@pytest.mark.parametrize(("reported", "seen"), [("gfx1100", "gfx1100"), (None, "no GPU")])
def test_the_runtime_must_see_the_gpu_that_was_asked_for(project, emulator, tmp_path, reported, seen):
    project.test["env"] = {"STAND_IN_GPUS": reported or ""}
    if not reported:
        # It takes over nothing, so the real HIP runtime answers.
        emulator = shutil.copytree(emulator, tmp_path / "useless")
        shared_library(emulator / "lib/librocjitsu.so")
    failed = project("test", "--json", "--gpu", "gfx942", env={"HIPWHEEL_EMULATOR": emulator}, code=1)
    assert verdicts(failed)["gfx942"] == "failed"
    assert f"the HIP runtime sees {seen}\n" in failed.stderr and not told(failed)


def test_a_pass_with_no_evidence_of_a_launch_counts_as_only_loaded(project, emulator):
    project.test["env"] = {"STAND_IN_SILENT": "1"}
    done = project("test", "--json", "--gpu", "gfx942", env={"HIPWHEEL_EMULATOR": emulator})
    assert verdicts(done)["gfx942"] == "only loaded" and "logs no kernel launches" in done.stderr


@pytest.fixture
def steps(project, emulator, tmp_path):
    """Tests on one GPU with these lines of Python, which have `library` and the runtime, `hip`."""

    def call(lines, gpu="gfx942", code=0, **variables):
        project.test["env"] = {"STEPS": lines, **variables}
        env = {"HIPWHEEL_EMULATOR": emulator, **in_actions(tmp_path)}
        done = project("test", "--json", "--gpu", gpu, env=env, code=code)
        return cell(done, gpu), done.stderr

    return call


def test_the_kernels_that_never_ran_are_listed_under_inspects_names(project, steps, tmp_path):
    listed = json.loads(project("inspect", project.wheel(), "--kernels", "--json").stdout)["libraries"]
    (fill,) = {kernel["name"] for library in listed for kernel in library["kernels"]} - {SCALE}
    result, printed = steps("library.tiny_fill(None); hip.hipModuleLaunchKernel(b'_ZN2at6native3addEv')")
    assert result["kernels"] == {"launched": [fill], "never_launched": [SCALE]}
    assert re.search(r"1 of 2 kernels launched\n +never launched +scale\(", printed)
    summary = (tmp_path / "summary").read_text()
    assert (
        "| 1 of 2 kernels launched |" in summary and r"| never launched | scale(float\*, float) |" in summary
    )


def test_pytorchs_kernels_do_not_count(steps):
    result, printed = steps("hip.hipModuleLaunchKernel(b'_ZN2at6native3addEv')", code=1)
    assert result["result"] == "failed" and result["kernels"]["launched"] == []
    assert "without launching a kernel of the wheel; the last other one was at::native::add()" in printed


def test_a_graph_counts_only_once_it_is_launched(steps):
    captured = (
        "hip.hipStreamBeginCapture(); library.tiny_fill(None); hip.hipStreamEndCapture(); hip.hipMemset()"
    )
    assert steps(captured, code=1)[0]["kernels"]["launched"] == []
    assert len(steps(f"{captured}; hip.hipGraphLaunch()")[0]["kernels"]["launched"]) == 1

    result, printed = steps(captured, STAND_IN_WINDOWS="1")
    assert result["result"] == "only loaded" and "only captured" in printed
    assert result["kernels"]["never_launched"] == [SCALE] and len(result["kernels"]["unconfirmed"]) == 1
    assert steps("library.tiny_fill(None)", STAND_IN_WINDOWS="1")[0]["result"] == "ran emulated"


@pytest.mark.parametrize("end", ["os.abort()", "import time; time.sleep(600)"])
def test_a_crash_or_a_time_out_names_the_last_kernel_and_keeps_the_log(project, steps, end):
    project.test["timeout"] = "5s"
    launches = "library.tiny_fill(None); library.tiny_scale(None, 1, ctypes.c_float(2)); hip.hipMemset()"
    result, printed = steps(f"{launches}; {end}", code=1)
    assert result["last_launch"] == SCALE and re.search(r"last launch +scale\(", printed)
    kept = project.path / ".hipwheel/logs/wheel.launches.gfx942.log"
    assert result["launch_log"] == str(kept) and f"ShaderName : {SCALE}" in kept.read_text()
    if "abort" in end:
        assert "launch_log" not in steps(launches)[0] and not kept.exists()


def test_a_siblings_configuration_is_used_and_the_result_says_so(steps):
    names = "ROCPROFILER_REGISTER_ENABLED HSA_ENABLE_SDMA HSA_NO_SCRATCH_RECLAIM"
    lines = f"library.tiny_fill(None); print('set', *map(os.environ.get, '{names}'.split()))"
    result, printed = steps(lines, gpu="gfx1101", HSA_ENABLE_SDMA="0")
    assert (result["result"], result["derived_from"]) == ("ran emulated (derived)", "gfx1100")
    assert "told gfx1101 1 " in printed and "| set 0 0 1" in printed


def test_a_wheel_whose_kernels_cannot_be_read_is_only_loaded(project, emulator, tmp_path):
    wheel = wheels.pack(tmp_path, {})
    project.test["run"] = "python -c \"import ctypes; ctypes.CDLL(None).hipModuleLaunchKernel(b'made')\""
    done = project("test", wheel, "--json", "--gpu", "gfx942", env={"HIPWHEEL_EMULATOR": emulator})
    assert (cell(done, "gfx942")["result"], cell(done, "gfx942")["kernels"]) == ("only loaded", None)
    assert "cannot tell whether" in done.stderr


def test_the_machines_own_gpu_is_used_first_and_its_others_are_hidden(project, under, emulator, tmp_path):
    driver = shutil.copy(emulator / "lib/librocjitsu.so", tmp_path)
    project.test["env"] = {"LD_PRELOAD": driver, "STAND_IN_GPUS": "gfx1100 gfx942:sramecc+:xnack-"}
    arguments = ["test", "--json", "--gpu", "gfx942"]
    done = under("host", *arguments, env={"HIPWHEEL_EMULATOR": emulator}, before="touch /dev/kfd")
    assert told(done) == ["gfx942 0 0 1 []"] and verdicts(done)["gfx942"] == "ran on hardware"


def test_the_sdks_own_emulator_needs_no_variable(project, under, emulator, sid, tmp_path):
    sdk = shutil.copytree(emulator, tmp_path / "sdk")
    (sdk / "lib/llvm").symlink_to(sid.run(["hipconfig", "--hipclangpath"]).stdout.strip() + "/..")
    done = under("host", "test", "--json", "--gpu", "gfx942", env={"ROCM_PATH": sdk})
    assert verdicts(done)["gfx942"] == "ran emulated"


def test_ci_holds_back_a_wheel_whose_test_launches_nothing(project, emulator):
    shutil.rmtree(project.dist)
    project.matrix["project"]["test"] = {"gpus": ["gfx942", "gfx1100"]}
    arguments = ["ci", "--arch", "gfx942", "--no-isolation"]
    failed = project(*arguments, env={"HIPWHEEL_EMULATOR": emulator}, code=1).stderr
    assert "no wheel has code for gfx1100" in failed and "the default test only loads" in failed
    assert "hipwheel ci --arch gfx942 --gpu gfx942 --no-isolation\n" in failed and not project.dist.exists()


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["test", "--gpu", "gfx11-generic"], 2, "stands for several GPUs"),
        (["test", "--gpu", "gfx11000"], 2, "did you mean `gfx1100`"),
        (["test", "--gpu", ","], 2, "the list is empty"),
        (["test", "--gpu", "gfx1201"], 1, "the wheels have no code"),
        (["ci", "--gpu", "gfx1201"], 1, "the selected targets build no code"),
    ],
)
def test_a_wrong_gpu_is_refused_before_any_work(project, arguments, code, message):
    refused = project(*arguments, code=code).stderr
    assert message in refused and "Building" not in refused and "Testing" not in refused


def test_a_wrong_setting_is_refused_before_any_work(project, tmp_path):
    refused = project("ci", "--gpu", "gfx942", env={"HIPWHEEL_EMULATOR": tmp_path}, code=1).stderr
    assert "has no lib/librocjitsu.so" in refused and "Building" not in refused
    project.test["timeout"] = 30
    assert re.search(r"matrix.yaml:\d+:\d+: .* not a time with its unit", project("plan", code=2).stderr)


@pytest.mark.parametrize("engine", ENGINES)
def test_nothing_outlives_the_time_limit(project, engine):
    seconds = f"600.{uuid.uuid4().int % 10**9}"
    daemon = f"env -i setsid sh -c 'trap \"\" TERM; sleep {seconds} & wait' >/dev/null 2>&1 &"
    project.test |= {"run": f"{daemon} echo started; exec sleep {seconds} >&- 2>&-", "timeout": "2s"}
    project.test["toolchain"] = "cpu"
    failed = project("test", "--engine", engine, code=1).stderr
    assert "| started" in failed and "the test was stopped after 2s" in failed
    wait_until(lambda: not processes_with(seconds), "the test's processes to end", seconds=10)


def test_nibbles_tests_fail_when_the_expected_gpu_is_absent(default_wheel, tmp_path):
    for name, content in members(default_wheel).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    tests = [
        sys.executable,
        "-B",
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        REPO / "kernels/tests/test_quantize.py",
    ]
    failed = run(tests, env={"PYTHONPATH": tmp_path, "HIPWHEEL_GPU": "gfx942"}, code=1)
    assert "cannot use the expected gfx942" in failed.stdout + failed.stderr


def test_nibbles_tests_of_its_loader_pass_on_a_machine_with_a_gpu(default_wheel, emulator, tmp_path):
    """The stand-in computes nothing, so the tests of numbers are left out, and nothing is launched."""
    folder = checkout(tmp_path)
    sees_it = "python -m nibble | grep 'Selected: libnibble_rocm'"
    tests = f"{sees_it} && env -u HIPWHEEL_GPU pytest -q {{source}}/tests/test_report.py"
    matrix = folder / "matrix.yaml"
    matrix.write_text(matrix.read_text().replace("pytest -q {source}/tests", json.dumps(tests)))
    env = {"HIPWHEEL_EMULATOR": emulator}
    failed = run_hipwheel("test", default_wheel, "--gpu=gfx1100", cwd=folder, env=env, code=1).stderr
    assert re.search(r"\| \d+ passed in", failed) and "passed without launching a kernel" in failed
