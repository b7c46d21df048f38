"""SDKs that come as Python packages, from indices and file servers on loopback."""

import hashlib
import json
import os
import shutil

import pytest
import sdk_wheels
from fileserver import FileServer
from support import BINARY, Project, run, wait_until

RELEASE = "7.14.0"
LOGIN = "me:hunter2"


@pytest.fixture(scope="module")
def public_files(tmp_path_factory):
    files = sdk_wheels.build_tools(tmp_path_factory.mktemp("public"))
    # Anyone can publish the SDK's names on a public index. pip would prefer this wheel to AMD's archive.
    return files | dict([sdk_wheels.wheel("rocm", RELEASE, {})])


@pytest.fixture
def public(public_files):
    with FileServer(public_files) as server:
        yield server


@pytest.fixture
def home(tmp_path):
    return tmp_path / "a home"


@pytest.fixture
def env(home, public, tmp_path):
    (tmp_path / "links").mkdir()
    name, content = sdk_wheels.wheel("rocm", RELEASE, {})
    (tmp_path / "links" / name).write_bytes(content)
    index = public.url("simple/")
    return {
        "HIPWHEEL_HOME": str(home),
        "PIP_INDEX_URL": index,
        "PIP_EXTRA_INDEX_URL": index,
        "PIP_FIND_LINKS": str(tmp_path / "links"),
        "PIP_CONFIG_FILE": os.devnull,
    }


def source(way, server):
    """The `pip:` value that gets the packages of `server` in one of the two ways."""
    if way == "index":
        return {"index": server.url("simple/"), "packages": ["rocm[devel]=={rocm}"]}
    pins = {name: hashlib.sha256(content).hexdigest() for name, content in server.files.items()}
    return {
        "files": [server.url(f"{name.replace(RELEASE, '{rocm}')}#sha256={pin}") for name, pin in pins.items()]
    }


def without_compiler(project, way, server):
    """A CPU target, which the machine's own g++, CMake and Ninja build once the packages are installed."""
    pip = json.loads(json.dumps(source(way, server)).replace("{rocm}", RELEASE)) | {"tools": []}
    project.matrix["targets"] = [
        {"os": "Linux", "backend": "cpu", "default": True, "disk": "1 MB", "pip": pip}
    ]
    return project


def test_a_nightly_sdk_is_named_by_its_version(project, home, env):
    night, files = "7.15.0a20261230", {}
    for version in (RELEASE, night, "7.15.0a20261231"):
        files |= sdk_wheels.packages(version)
    with FileServer(files) as nightlies:
        without_compiler(project, "index", nightlies)
        project.matrix["targets"][0]["pip"]["packages"] = [f"rocm[devel]=={night}"]
        project("build", env=env)
    installed = {
        path.name.split("-", 1)[1] for path in home.glob("sdks/*/lib/*/site-packages/rocm*.dist-info")
    }
    assert installed == {f"{night}.dist-info"}


@pytest.mark.parametrize("way", ["index", pytest.param("files", marks=pytest.mark.full)])
def test_the_real_compiler_inside_wheels_gives_a_tested_wheel(way, sid, project, home, public, env):
    sdk = sdk_wheels.DebianSdk(sid.root)
    # What another SDK's installer leaves behind.
    stale = ["ROCM_PATH", "HIP_PATH", "HIPCXX", "HIP_CLANG_PATH", "HIP_DEVICE_LIB_PATH"]
    env |= dict.fromkeys(stale, "/opt/other")
    # Runpaths take patchelf from conda-forge, which these indices cannot stand in for.
    project.matrix["audit"] = {"waive": [{"rule": "runpath", "reason": "there is no patchelf"}]}

    def hipwheel(*arguments, code=0):
        project.save()
        command = sid.command([BINARY, *arguments], cwd=project.path, env=env)
        at = command.index("--clearenv")
        command[at:at] = [word for folder in sdk.originals for word in ("--tmpfs", folder)]
        return run(command, code=code)

    with FileServer(sdk_wheels.packages(RELEASE, sdk.core, sdk.devel), login=LOGIN) as amd:
        target = {"os": "Linux", "rocm": RELEASE, "default": True, "disk": "1 GB", "pip": source(way, amd)}
        target["name"] = "sdk"
        project.matrix["targets"] = [target]
        # The root's own Python has no pip.
        project.matrix["project"]["wheel"] = {"toolchain": "sdk"}
        printed = hipwheel("ci", "--no-isolation").stderr

    library, record = project.library(), project.record()
    assert f"loaded {library.name}" in printed
    (held,) = json.loads(hipwheel("inspect", "--json", project.wheel()).stdout)["libraries"]
    assert held["architectures"] == ["gfx90a"]
    # The packages' version is the release. The name comes from the compiler inside them.
    assert (record["rocm"], record["toolchain"]["kind"]) == (RELEASE, "pip")
    assert library.name == f"libtiny_rocm{record['hip'].replace('.', '')}.so" != "libtiny_rocm714.so"

    (cache,) = project.path.glob(".hipwheel/targets/*/build/CMakeCache.txt")
    used = dict(line.split("=", 1) for line in cache.read_text().splitlines() if line.startswith("CMAKE_"))
    used = {name.split(":")[0]: value for name, value in used.items()}
    for program in ("CMAKE_COMMAND", "CMAKE_MAKE_PROGRAM", "CMAKE_HIP_COMPILER"):
        assert used[program].startswith(f"{home}/sdks/")

    assert public.projects_asked_for() == {"cmake", "ninja", "setuptools", "uv"}
    assert amd.projects_asked_for() <= {"rocm", "rocm-sdk-core", "rocm-sdk-devel"}
    written = [
        *project.path.glob(".hipwheel/logs/*"),
        *project.output.iterdir(),
        *home.glob("sdks/*/.hipwheel-seal"),
    ]
    assert "hunter2" not in printed
    assert not [path for path in written if b"hunter2" in path.read_bytes()]

    # A new password, and the server gone: the SDK is the same one. Its release is held to the target's.
    pip = json.dumps(target["pip"]).replace("hunter2", "hunter3").replace("{rocm}", RELEASE)
    target.update(rocm="7.2.1", pip=json.loads(pip))
    refused = hipwheel("build", code=1).stderr
    assert f"is ROCm {RELEASE}, and the target asks for ROCm 7.2.1" in refused
    assert "Installing" not in refused


@pytest.mark.full
@pytest.mark.parametrize("way", ["files", "index"])
def test_the_password_may_come_from_netrc(way, project, env, tmp_path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password hunter2\n")
    with FileServer(sdk_wheels.packages(RELEASE)) as amd:
        without_compiler(project, way, amd)
        amd.login = LOGIN
        project("build", env=env, code=1)
        project("build", env=env | {"NETRC": tmp_path / "netrc"})
    assert project.record("*_cpu.so")["toolchain"]["kind"] == "pip"


@pytest.mark.parametrize("way", ["files", pytest.param("index", marks=pytest.mark.full)])
def test_offline_installs_from_the_download_cache(way, project, home, public, env):
    with FileServer(sdk_wheels.packages(RELEASE)) as amd:
        without_compiler(project, way, amd)
        assert "run once without --offline" in project("build", "--offline", env=env, code=1).stderr
        assert not amd.requests and not public.requests
        project("build", env=env)
        online = project.record("*_cpu.so")

        # A virtual environment does not survive a move.
        moved = shutil.move(home, home.with_name("moved"))
        asked = len(amd.requests + public.requests)
        assert "Installing" in project("build", "--offline", env=env | {"HIPWHEEL_HOME": moved}).stderr
        assert len(amd.requests + public.requests) == asked
    assert project.record("*_cpu.so") == online


def test_a_failed_install_leaves_nothing(project, home, env):
    with FileServer(sdk_wheels.packages(RELEASE, before_init="sys.exit('no devel here')")) as amd:
        printed = without_compiler(project, "files", amd)("build", env=env, code=1).stderr
    assert "`rocm-sdk init` failed" in printed
    assert "no devel here" in printed
    assert not list((home / "sdks").iterdir())


@pytest.mark.full
def test_a_killed_install_is_redone_and_two_runs_share_one(project, tmp_path, home, env):
    starts, hold = tmp_path / "starts", tmp_path / "hold"
    script = f"""open({str(starts)!r}, "a").write("x")
            while Path({str(hold)!r}).exists(): __import__("time").sleep(0.05)"""
    hold.touch()
    with FileServer(sdk_wheels.packages(RELEASE, before_init=script)) as amd:
        with without_compiler(project, "files", amd).start("build", env=env) as killed:
            wait_until(lambda: starts.exists() and starts.read_text() == "x", "the first init")
            killed.kill()
        assert list(home.glob("sdks/*/bin/rocm-sdk"))

        other = without_compiler(Project(tmp_path / "other"), "files", amd)
        with project.start("build", env=env) as first:
            wait_until(lambda: starts.read_text() == "xx", "the second init")
            with other.start("build", env=env) as second:
                waited = any("Waiting" in line for line in second.stdout)
                hold.unlink()
                printed = first.stdout.read() + second.stdout.read()
    assert (waited, first.returncode, second.returncode) == (True, 0, 0), printed
    assert starts.read_text() == "xx"


def test_free_disk_is_checked_before_anything_is_downloaded(project, env):
    with FileServer(sdk_wheels.packages(RELEASE)) as amd:
        without_compiler(project, "files", amd).matrix["targets"][0]["disk"] = "900 PB"
        assert "not enough disk space: the pip SDK" in project("build", env=env, code=1).stderr
    assert not amd.requests


@pytest.mark.parametrize(
    ("pip", "message"),
    [
        ({"files": ["https://me:hunter/2@sdk.invalid/x.whl"]}, "percent-encode a password"),
        ({"files": ["https://me:hunter2@sdk.invalid/x.whl#sha256=1"]}, "64 hex digits"),
        ({"files": ["https://sdk.invalid/x-{rcom}.whl"]}, "did you mean `rocm`"),
        ({"index": "sdk.invalid/simple", "packages": ["rocm"]}, "not a URL"),
        ({"index": "https://sdk.invalid", "files": ["https://sdk.invalid/x.whl"]}, "needs `packages`"),
        ({"packages": ["--pre"]}, "must be a requirement"),
        ({"packages": ["rocm @ https://me:hunter2@sdk.invalid/x.whl"]}, "URL under `files`"),
    ],
)
def test_plan_refuses_a_wrong_sdk_without_showing_its_password(project, pip, message):
    project.matrix["targets"] = [{"os": "Linux", "rocm": RELEASE, "default": True, "pip": pip}]
    printed = project("plan", code=2).stderr
    assert message in printed
    assert "hunter" not in printed
