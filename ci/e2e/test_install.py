"""Each way to install hipwheel gives one that does the main job outside this checkout.

cargo installs the dev profile from a copy of its built dependencies. The wheel is the one that a release has.
"""

import copy
import shutil

import pytest
from example_projects import Example, gpus_in
from static_site import served
from support import BINARY, FIXTURES, REPO, members, run, sha256, shared_library
from test_install_action import use_action
from uv import find_uv_bin

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed to a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    listed = run(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=REPO).stdout
    for name in filter(lambda name: (REPO / name).is_file(), listed.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPO / name, folder / name)
    for command in (["init"], ["add", "."], ["commit", "--message", "Copy"]):
        run(["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *command], cwd=folder)
    return folder


@pytest.fixture(scope="module")
def cargo(tmp_path_factory):
    """The variables for cargo."""
    target = tmp_path_factory.mktemp("target")
    own = shutil.ignore_patterns("incremental", "*hipwheel*", "cli-*")
    shutil.copytree(BINARY.parent, target / "debug", ignore=own)
    yield {"CARGO_TARGET_DIR": target, "CARGO_INCREMENTAL": "0"}
    shutil.rmtree(target)


def does_the_main_job(program, folder):
    project = shutil.copytree(FIXTURES / "tiny", folder / "project")
    run([program, "init", "--loader"], cwd=project)
    assert "loaded libtiny_rocm" in run([program, "ci", "--arch", "gfx90a"], cwd=project).stderr
    (wheel,) = (project / "dist").iterdir()
    assert "tiny/_loader.py" in members(wheel)


def test_cargo_install_from_git(repository, cargo, sid, tmp_path):
    install = ["cargo", "install", "--debug", "--locked", "--root", tmp_path]
    run([*install, "--git", repository.as_uri(), "hipwheel"], cwd=tmp_path, env=cargo)
    does_the_main_job(tmp_path / "bin/hipwheel", tmp_path)


@pytest.fixture
def old(sid, project, tmp_path):
    """Debian 11, with bubblewrap and pip. Its CMake is too old for a build, so a test makes the root."""
    root = {"suite": "bullseye", "packages": ["bubblewrap", "python3-pip"]}
    project.matrix["targets"] = [{"os": "Linux", "backend": "cpu", "debian": root, "default": True}]
    project("wheel", "--no-isolation", "--libs", shared_library(tmp_path / "libs/libtiny_rocm72.so").parent)
    project("test", "--with-deps")
    old = copy.copy(sid)
    old.root = next(sid.home.glob("roots/bullseye-*/usr/bin/bwrap")).parents[2]
    return old


def test_the_tools_own_wheel_installs_on_debian_11_and_builds_an_example_there(sid, old, tmp_path):
    run([REPO / "ci/tool-wheel", tmp_path / "wheels"])
    (wheel,) = tmp_path.glob("wheels/hipwheel-*-py3-none-manylinux_2_28_x86_64.whl")
    version = wheel.name.split("-")[1]
    assert "2.31" in old.run(["ldd", "--version"]).stdout
    old.run(["sh", "-c", "! command -v cargo rustc"])

    old.run(["python3", "-m", "pip", "install", "--no-index", "--target", tmp_path / "pip", wheel])
    uv = shutil.copy(find_uv_bin(), tmp_path / "uv")
    tools = {"UV_TOOL_DIR": tmp_path / "tools", "UV_TOOL_BIN_DIR": tmp_path / "bin"}
    old.run([uv, "tool", "install", "--offline", wheel], env=tools)
    with served(tmp_path) as server:
        inputs = {"version": version, "sha256": sha256(wheel), "url": f"{server.url}wheels/"}
        _, (of_action,) = use_action(tmp_path, server, inputs)
    for folder in (tmp_path / "pip/bin", tmp_path / "bin", of_action):
        assert old.run([f"{folder}/hipwheel", "--version"]).stdout == f"hipwheel {version}\n"

    # It finds the sid root where this machine's hipwheel has made it, and enters that from Debian 11.
    project = Example("setuptools", tmp_path / "example")
    project.save()
    env = project.index_settings() | {"HIPWHEEL_HOME": sid.home}
    command = old.command([tmp_path / "pip/bin/hipwheel", "ci"], cwd=project.path, env=env)
    at = command.index("--clearenv")
    assert "imported scaler" in run([*command[:at], "--bind", sid.home, sid.home, *command[at:]]).stderr
    assert gpus_in(project.wheel()) == ["gfx90a"]
