import fcntl
import os
import shutil

import pytest
import sdk_wheels
from fileserver import FileServer
from support import Project, Root, checkout, run_hipwheel
from wine import TOOLSETS, Wine


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory):
    """Holds every temporary folder of this run, whichever worker made it."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session", autouse=True)
def _own_compile_cache(run_folder):
    """One cache for the run. A test that counts hits sets HIPWHEEL_CACHE_DIR itself."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HIPWHEEL_CACHE_DIR", str(run_folder / "compile-cache"))
        yield


@pytest.fixture(scope="session")
def hipwheel():
    """hipwheel(*arguments, cwd=REPO, env=None, code=0)"""
    return run_hipwheel


@pytest.fixture(scope="session")
def sid(run_folder):
    return Root("debian-sid", run_folder)


@pytest.fixture(scope="session")
def trixie(run_folder):
    return Root("debian-trixie", run_folder)


@pytest.fixture
def project(tmp_path):
    """A tiny HIP project with the targets `hip` (the default) and `cpu`, both in the sid root."""
    return Project(tmp_path / "project")


@pytest.fixture(scope="session")
def default_run(run_folder):
    """The folder in which the README's first command has run on the repository's own matrix."""
    folder = run_folder / "default"
    with open(run_folder / "default.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "stderr.txt").exists():
            printed = run_hipwheel("ci", "--with-deps", cwd=checkout(folder)).stderr
            (folder / "stderr.txt").write_text(printed)
    return folder


@pytest.fixture(scope="session")
def default_wheel(default_run):
    (wheel,) = (default_run / "dist").iterdir()
    return wheel


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("wine")
    with Wine(prefix).running() as wine:
        wine.install_visual_studio(TOOLSETS)
        yield wine
    shutil.rmtree(prefix, ignore_errors=True)


@pytest.fixture(scope="session")
def windows_tools(tmp_path_factory):
    """An index that has Windows' CMake and Ninja."""
    tools = sdk_wheels.build_tools(tmp_path_factory.mktemp("public"), "--platform=win_amd64")
    with FileServer(tools) as server:
        yield server
