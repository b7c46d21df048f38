"""A wheel finds ROCm where users have it, with no variable, and never beside PyTorch's own."""

import json
import re
import sys
import zipfile

import pytest
import wheels
from example_projects import Example
from support import BINARY, run, shared_library

SONAME = "libamdhip64.so.7"
# It prints the folder of each HIP runtime in the process, after it has loaded its arguments.
RUNTIMES = """
import ctypes, importlib, os, sys
for it in sys.argv[1:]:
    ctypes.CDLL(it) if it.endswith(".so") else importlib.import_module(it)
print(*sorted({os.path.dirname(line.split()[-1]) for line in open("/proc/self/maps") if "amdhip64" in line}))
"""


def runtime(path):
    return shared_library(path, 'extern "C" int hipInit() { return 0; }', f"-Wl,-soname,{SONAME}")


def test_the_real_runtime_is_found_in_pips_packages_and_then_in_opt_rocm(sid, tmp_path):
    project = Example("setuptools", tmp_path / "project").without_hip_headers()
    project("ci")
    site, libraries = tmp_path / "site", "/usr/lib/x86_64-linux-gnu"
    zipfile.ZipFile(project.wheel()).extractall(site)
    # The system keeps all its libraries but ROCm's, which move to where pip puts them.
    system, core = tmp_path / "system", tmp_path / "core"
    system.mkdir()
    (core / "lib").mkdir(parents=True)
    for path in (sid.root / libraries[1:]).iterdir():
        if not re.match(r"lib(amdhip|hsa|amd_comgr|hiprtc)", path.name):
            (system / path.name).symlink_to(f"/tmp/all/{path.name}")
        elif re.fullmatch(r".*\.so\.\d+", path.name):
            (core / "lib" / path.name).write_bytes(path.read_bytes())
            run(["patchelf", "--set-rpath", "$ORIGIN", core / "lib" / path.name])

    def imported(*places, code=0):
        command = sid.command(["python3", "-c", RUNTIMES, "scaler"], env={"PYTHONPATH": str(site)})
        mounts = ["--ro-bind", sid.root / libraries[1:], "/tmp/all", "--ro-bind", system, libraries]
        mounts += ["--ro-bind", system, libraries.removeprefix("/usr"), "--tmpfs", "/opt"]
        mounts += [word for place in places for word in ("--ro-bind", core, place)]
        at = command.index("--clearenv")
        done = run([*command[:at], *mounts, *command[at:]], code=code)
        return done.stderr if code else done.stdout.strip()

    assert re.search(r"libamdhip64.so.\d: cannot open", imported(code=1))
    assert imported("/opt/rocm") == "/opt/rocm/lib"
    assert imported("/opt/rocm", site / "_rocm_sdk_core") == f"{site}/_rocm_sdk_core/lib"


class Machine:
    """It has a wheel with a library that needs HIP, and ROCm from pip."""

    def __init__(self, hipwheel, folder, *, needs=(), flags=(), release=None, **options):
        self.site, self.pips = folder / "site", runtime(folder / f"site/_rocm_sdk_core/lib/{SONAME}").parent
        shared_library(self.site / "torch/lib/libc10.so", "int c10;", "-Wl,-soname,libc10.so")
        link = ["-Wl,--no-as-needed", f"-L{self.site}/torch/lib", f"-L{self.pips}", *needs, f"-l:{SONAME}"]
        library = shared_library(folder / "libdemo.so", "int a;", *link).read_bytes()
        record = wheels.record("libdemo.so", library, rocm=release) if release else {}
        wheel = wheels.pack(folder, {"libdemo.so": library, **record}, tag="linux_x86_64", **options)
        self.wheel = folder / hipwheel("repair", wheel, "--no-strip", *flags, cwd=folder).stdout.strip()
        zipfile.ZipFile(self.wheel).extractall(self.site)
        (self.runpaths,) = (
            it["runpaths"] for it in json.loads(hipwheel("inspect", "--json", self.wheel).stdout)["libraries"]
        )

    def install_pytorch(self, name):
        """PyTorch's libraries ask for its runtime by the file's name, which may lack the version."""
        lib = runtime(self.site / "torch/lib" / name).parent
        hip = shared_library(
            lib / "libtorch_hip.so", "int b;", "-Wl,--no-as-needed,-rpath,$ORIGIN", f"-L{lib}", "-lc10"
        )
        run(["patchelf", "--add-needed", name, hip])
        (lib.parent / "__init__.py").write_text(f"import ctypes\nctypes.CDLL({str(hip)!r})\n")
        return str(lib)

    def runtimes(self, *order, variable=None):
        order = [self.site / "demo/libdemo.so" if it == "demo" else it for it in order]
        env = {"PYTHONPATH": self.site, "LD_LIBRARY_PATH": variable}
        done = run([sys.executable, "-S", "-c", RUNTIMES, *order], env=env, code=None)
        return done.stdout.split() if done.returncode == 0 else None


@pytest.mark.parametrize("name", [SONAME, "libamdhip64.so"])
@pytest.mark.parametrize("use", [{"needs": ["-lc10"]}, {"requires": ["torch>=2"], "release": "7.2"}])
def test_a_wheel_that_uses_pytorch_never_loads_a_second_runtime(hipwheel, tmp_path, use, name):
    machine = Machine(hipwheel, tmp_path, **use)
    own = machine.install_pytorch(name)
    assert "/opt/rocm/lib" not in machine.runpaths
    assert machine.runtimes("torch", "demo") == [own]
    can_come_first = name == SONAME and "requires" in use
    assert machine.runtimes("demo", "torch") == ([own] if can_come_first else None)


def test_it_shares_pips_runtime_with_a_pytorch_that_has_none(hipwheel, tmp_path):
    machine = Machine(hipwheel, tmp_path, requires=["torch"], release="7.14")
    assert machine.runtimes("demo") == [str(machine.pips)]


def test_any_other_wheel_prefers_the_users_variable_and_then_pytorchs_runtime(hipwheel, tmp_path):
    machine = Machine(hipwheel, tmp_path, requires=["torch; extra == 'more'"])
    assert machine.runtimes("demo") == [str(machine.pips)] and machine.runpaths[-1] == "/opt/rocm/lib"
    chosen = runtime(tmp_path / "chosen" / SONAME).parent
    assert machine.runtimes("demo", variable=chosen) == [str(chosen)]
    assert [machine.install_pytorch(SONAME)] == machine.runtimes("demo", "torch")
    again = hipwheel("repair", machine.wheel, "--no-strip", "--out", "again", cwd=tmp_path).stdout.strip()
    assert (tmp_path / again).read_bytes() == machine.wheel.read_bytes()
    assert Machine(hipwheel, tmp_path / "waived", flags=["--waive", "runpath=our own"]).runpaths == []


@pytest.mark.parametrize(("root", "holder"), [("an sdk", "an sdk"), ("_rocm_sdk_devel", "_rocm_sdk_core")])
def test_the_test_has_no_variable_of_the_build_and_still_finds_the_sdk(project, sid, tmp_path, root, holder):
    sdk, folder = tmp_path / root, runtime(tmp_path / holder / "lib" / SONAME).parent
    (sdk / "lib").mkdir(parents=True, exist_ok=True)
    (sdk / "lib/llvm").symlink_to(sid.run(["hipconfig", "--hipclangpath"]).stdout.strip() + "/..")
    link = ["-Wl,--no-as-needed", f"-L{folder}", f"-l:{SONAME}"]
    libs = shared_library(tmp_path / "libs/libtiny_rocm72.so", "int a;", *link).parent
    project.matrix["project"]["env"] = {"ROCM_PATH": str(sdk), "FOR_THE_BUILD": "1"}

    def pack_and_test(code):
        project("wheel", "--no-isolation", "--libs", libs)
        done = sid.run([BINARY, "test", "--engine=host", "--offline"], cwd=project.path, check=False)
        assert done.returncode == code, done.stderr
        return done.stderr

    assert "loaded libtiny_rocm72.so" in pack_and_test(0)
    project.matrix["audit"] = {"waive": [{"rule": "runpath", "reason": "so it gets none"}]}
    assert f"{SONAME}: cannot open" in pack_and_test(1)
    unset = "$ROCM_PATH$HIP_PATH$HIPCXX$LD_LIBRARY_PATH$FOR_THE_BUILD"
    command = f'test -z "{unset}" && test -d "$ASKED/lib" && test -d "{{sdk}}/lib"'
    project.matrix["project"]["test"] = {"run": command, "env": {"ASKED": "{sdk}"}}
    pack_and_test(0)
