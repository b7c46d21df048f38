"""Each way to install hipwheel gives one that does the main job outside this checkout.

They install the dev profile from a copy of its built dependencies, so each compiles only hipwheel itself.
"""

import shutil
import sys

import pytest
from support import BINARY, FIXTURES, REPO, members, run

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


def test_pip_and_uv_install_the_tools_own_wheel(repository, cargo, sid, tmp_path):
    python = [sys.executable, "-m"]
    build = [*python, "maturin", "build", "--locked", "--profile", "dev", "--out", tmp_path]
    run(build, cwd=repository / "xtask", env=cargo)
    (wheel,) = tmp_path.glob("hipwheel-*-py3-none-manylinux_*.whl")
    run([*python, "pip", "install", "--no-index", "--target", tmp_path / "pip", wheel])
    does_the_main_job(tmp_path / "pip/bin/hipwheel", tmp_path)

    tools = {"UV_TOOL_DIR": tmp_path / "tools", "UV_TOOL_BIN_DIR": tmp_path / "uv", "UV_NO_CACHE": "1"}
    run([*python, "uv", "tool", "install", "--offline", "--python", sys.executable, wheel], env=tools)
    assert run([tmp_path / "uv/hipwheel", "--version"]).stdout == f"hipwheel {wheel.name.split('-')[1]}\n"
