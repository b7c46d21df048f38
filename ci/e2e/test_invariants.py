"""The invariants of docs/architecture.md that concern processes and files.

test_faults.py has those about whole files and about one writer. test_engines.py stops builds under way.
"""

import contextlib
import os
import stat
import subprocess
import tarfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from caching import Cached
from support import (
    BINARY,
    commit,
    environment,
    executable,
    members,
    processes_with,
    shared_library,
    wait_until,
)

ENGINES = ["bwrap", "docker", "podman", "host"]


def state_of(folder):
    """All that can be seen of the user's files, down to their permissions and their number of links."""
    own = {".hipwheel", "output", "matrix.yaml"}
    paths = (it for it in folder.rglob("*") if it.is_file() and it.relative_to(folder).parts[0] not in own)
    return {path: (path.read_bytes(), path.stat().st_ctime_ns) for path in paths}


@pytest.mark.parametrize("has_repository", [True, False])
@pytest.mark.parametrize("engine", ["bwrap", "host"])
def test_a_build_changes_neither_the_source_nor_its_git(project, engine, has_repository):
    project.write("spoil.sh", "chmod -R a+w .; git tag spoilt; echo >> answer.cpp; git stash; echo spoilt it")
    project.append(
        "CMakeLists.txt", "execute_process(COMMAND sh spoil.sh WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})"
    )
    project.matrix["project"]["git"] = has_repository
    commit(project.path)
    before = state_of(project.path)
    assert "spoilt it" in project("build", "--target=cpu", "--engine", engine).stderr
    assert state_of(project.path) == before


@pytest.mark.parametrize("engine", ENGINES)
def test_no_value_of_a_variable_is_on_a_command_line(project, engine):
    mark = uuid.uuid4().hex
    values = {"HIPFLAGS": f"-D{mark}", "PLAIN": f"{mark}\n'$x", "CXXFLAGS": f"-D_{mark}"}
    project.matrix["project"] |= {"pass-env": list(values), "env": {"FIXED": mark, "HOME": "/nowhere"}}
    script = (
        'echo "$CXXFLAGS|$PLAIN|$FIXED|$HOME|$no_proxy"; echo ready; while [ ! -e done ]; do sleep 0.05; done'
    )
    arguments = ("shell", "--target=cpu", "--engine", engine, "--", "sh", "-c", script)
    with project.start(*arguments, env=values | {"no_proxy": mark}) as tool:
        printed = "".join(iter(lambda: tool.stdout.readline() or "ready\n", "ready\n"))
        showing = processes_with(mark)
        for folder in project.path.glob(".hipwheel/targets/*/build"):
            (folder / "done").touch()
        assert tool.wait(60) == 0, printed
    assert f"-D_{mark}" in printed and f"|{mark}\n'$x|{mark}|/nowhere|{mark}\n" in printed
    assert not showing


def test_a_sandbox_that_has_not_yet_tied_itself_to_hipwheel_ends_with_it(project, tmp_path):
    # For a moment, a sandbox's first process ignores SIGTERM and outlives its parent. This one stays so.
    seconds = f"600.{uuid.uuid4().int % 10**9}"
    starting = executable(tmp_path / "bin/bwrap", f"(trap '' TERM; exec sleep {seconds}) & wait")
    with project.start("build", "--engine=bwrap", env=starting) as tool:
        wait_until(lambda: processes_with(f"sleep\0{seconds}"), "the sandbox")
        tool.kill()
    wait_until(lambda: not processes_with(seconds), "the sandbox to end", seconds=30)


def is_bundle(path):
    with tarfile.open(path) as bundle:
        return bundle.getnames()[0] == "hipwheel-cache.json"


def test_a_link_a_pipe_and_stdout_are_written_through(hipwheel, tmp_path):
    empty = {"HIPWHEEL_CACHE_DIR": tmp_path / "cache"}
    link, pipe, stdout = tmp_path / "link", tmp_path / "pipe", tmp_path / "stdout"
    link.symlink_to("real")
    hipwheel("cache", "export", link, env=empty)
    assert link.is_symlink() and is_bundle(tmp_path / "real")

    os.mkfifo(pipe)
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as writers:
        # A second writer keeps the reader from waiting for ever, whatever becomes of the pipe.
        received = pool.submit(pipe.read_bytes)
        writers.enter_context(pipe.open("wb"))
        hipwheel("cache", "export", pipe, env=empty)
    assert stat.S_ISFIFO(pipe.lstat().st_mode) and received.result() == link.read_bytes()

    stdout.symlink_to("/proc/self/fd/1")
    with open(tmp_path / "redirected", "wb") as file:
        subprocess.run([BINARY, "cache", "export", stdout], env=environment(empty), stdout=file, check=True)
    assert stdout.is_symlink() and Path(file.name).read_bytes() == link.read_bytes()


def test_a_link_in_the_place_of_a_wheel_is_written_through(project, tmp_path):
    libs = shared_library(tmp_path / "libs/libtiny_rocm72.so").parent
    project("wheel", "--no-isolation", "--libs", libs)
    project("repair", project.wheel(), "--out", tmp_path / "repaired")
    (repaired,) = (tmp_path / "repaired").iterdir()
    for path, arguments in [
        (project.wheel(), ("wheel", "--no-isolation", "--libs", libs)),
        (repaired, ("repair", project.wheel(), "--out", repaired.parent)),
    ]:
        path.unlink()
        path.symlink_to(tmp_path / f"{arguments[0]}.whl")
        project(*arguments)
        assert path.is_symlink() and "tiny/libtiny_rocm72.so" in members(path)


def test_a_wheel_that_fails_the_audit_or_its_test_stays_out_of_dist(tmp_path):
    project = Cached(tmp_path / "project")
    project.matrix["project"]["test"] = {"run": "false"}
    for budget, said in [("1 KB", "the audit found a fault"), ("1 MB", "Testing")]:
        project.matrix["audit"] = {"max-wheel-size": budget}
        assert said in project("ci", "--arch=gfx90a", "--no-isolation", code=1).stderr
        assert list(project.path.glob(".hipwheel/wheels/*.whl")) and not project.dist.exists()
