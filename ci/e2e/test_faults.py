"""After any fault, the next run succeeds with no cleaning, and output/ and dist/ hold only whole files."""

import contextlib
import os
import random
import shutil
import signal
import zipfile

import pytest
from support import Project, executable, processes_with, run, sha256, shared_library, wait_until

SUDO = [] if os.geteuid() == 0 else ["sudo"]


@contextlib.contextmanager
def small_disk(folder):
    """Gives a function that sets how many bytes are free."""

    def leave(free):
        run([*SUDO, "mount", "-o", f"remount,size={shutil.disk_usage(folder).used + free}", folder])

    folder.mkdir()
    run([*SUDO, "mount", "-t", "tmpfs", "tmpfs", folder])
    try:
        yield leave
    finally:
        run([*SUDO, "umount", "--lazy", folder])


def large_library(folder, megabytes):
    library = shared_library(folder / "libtiny_rocm72.so")
    with library.open("ab") as file:
        file.write(random.Random(1).randbytes(1 << 20) * megabytes)
    return library


def kill_while_writing(project, *arguments):
    """Kills the tool while a large file is under its temporary name."""

    def writing():
        assert tool.poll() is None, "it finished first"
        with contextlib.suppress(FileNotFoundError):
            return any(
                path.stat().st_size > 1 << 20 for path in project.path.glob(".hipwheel/staging/**/.partial-*")
            )

    with project.start(*arguments) as tool:
        while not writing():
            pass
        tool.kill()


@pytest.fixture
def bare(project, tmp_path):
    """A project whose root has yet to be made, and the variables for a home without it."""
    project.matrix["targets"] = [
        {"os": "Linux", "backend": "cpu", "debian": {"suite": "trixie"}, "default": True}
    ]
    return {"HIPWHEEL_HOME": tmp_path / "home"}


def start_bootstrap(project, variables):
    tool = project.start("build", "--with-deps", "--verbose", env=variables)
    for line in tool.stdout:
        if "using /var/tmp/" in line:
            return tool, next(word for word in line.split() if word.startswith("/var/tmp/"))
    raise AssertionError("mmdebstrap never started")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=lambda stop: stop.name)
def test_a_stopped_bootstrap_leaves_no_root_and_no_process(project, bare, stop):
    tool, scratch = start_bootstrap(project, bare)
    with tool:
        wait_until(lambda: os.path.exists(f"{scratch}/var/lib/apt/lists/partial"), "apt")
        tool.send_signal(stop)
        tool.communicate(timeout=60)
    wait_until(
        lambda: not processes_with(scratch) and not os.path.exists(os.path.dirname(scratch)),
        "mmdebstrap to tidy up",
    )
    roots = [path.name for path in (bare["HIPWHEEL_HOME"] / "roots").iterdir()]
    assert all(name.startswith(".partial-") for name in roots) and (stop == signal.SIGKILL or not roots)


@pytest.mark.full
def test_the_run_after_a_killed_bootstrap_succeeds(project, bare):
    tool, _ = start_bootstrap(project, bare)
    with tool:
        tool.kill()
    project("build", "--with-deps", env=bare)
    assert [path.name[:7] for path in (bare["HIPWHEEL_HOME"] / "roots").iterdir()] == ["trixie-"]


def test_a_bootstrap_that_fails_or_cannot_fit_leaves_nothing(project, bare, tmp_path):
    failing = executable(
        tmp_path / "bin/mmdebstrap", '[ "$1" = --unshare-helper ] || { echo "E: no mirror" >&2; exit 1; }'
    )
    assert "mmdebstrap failed:\n    E: no mirror" in project("build", env=bare | failing, code=1).stderr
    assert "has not been made yet" in project("build", "--offline", env=bare, code=1).stderr
    project.matrix["targets"][0]["disk"] = "900 TB"
    assert "not enough disk space" in project("build", env=bare, code=1).stderr
    assert list((bare["HIPWHEEL_HOME"] / "roots").iterdir()) == []


def test_killed_while_compiling(project, tmp_path):
    project.append("scale.hip", f"// {tmp_path}, so that no cache has it")
    with project.start("build") as tool:
        wait_until(
            lambda: list(project.path.glob(".hipwheel/targets/hip/build/**/answer.cpp.o")), "the compile"
        )
        tool.kill()
    assert not list(project.path.glob("output/**/*.so"))
    project("build")
    assert project.record()["sha256"] == sha256(project.library())


def test_killed_while_collecting_and_while_packing(project, tmp_path):
    library = large_library(tmp_path / "build", 150)
    kill_while_writing(project, "collect", "--from", library.parent)
    assert [path.suffix for path in project.output.iterdir()] == [".json"]
    project("collect", "--from", library.parent)
    assert sha256(project.library()) == sha256(library)

    packing = ("wheel", "--no-isolation", "--libs", project.output)
    kill_while_writing(project, *packing)
    assert not project.dist.exists()
    project(*packing)
    assert zipfile.ZipFile(project.wheel()).testzip() is None
    assert not list(project.path.rglob(".partial-*"))


def test_a_full_disk(tmp_path):
    library = large_library(tmp_path / "build", 8)
    with small_disk(tmp_path / "disk") as leave:
        project = Project(tmp_path / "disk/project")
        for arguments, too_little in [
            (("build", "--target=cpu"), 80 << 10),
            (("collect", "--from", library.parent), 4 << 20),
            (("wheel", "--no-isolation", "--libs", project.output), 4 << 20),
        ]:
            leave(too_little)
            assert "the disk is full" in project(*arguments, code=1).stderr
            assert not project.dist.exists()
            for stored in project.output.glob("*.so"):
                assert project.record(stored.name)["sha256"] == sha256(stored)
            leave(200 << 20)
            project(*arguments)


def test_the_engine_stops(project, tmp_path):
    dead = {"DOCKER_HOST": f"unix://{tmp_path}/none.sock"}
    assert "docker does not answer" in project("build", "--engine=docker", env=dead, code=1).stderr

    project.append("CMakeLists.txt", "add_custom_target(slow ALL COMMAND sleep $ENV{SECONDS_ASLEEP})")
    project.matrix["project"]["pass-env"] = ["SECONDS_ASLEEP"]
    arguments = ("build", "--target=cpu", "--engine=docker")
    with project.start(*arguments, env={"SECONDS_ASLEEP": "600.25"}) as tool:
        wait_until(lambda: processes_with("sleep\x00600.25"), "the build")
        run(["docker", "kill", *project.containers()])
        assert "the container stopped" in tool.communicate(timeout=60)[0] and tool.returncode == 1
    project(*arguments, env={"SECONDS_ASLEEP": "0"})


def test_two_runs_at_once_take_turns(project):
    tools = [project.start("ci", "--no-isolation")]
    assert "Building" in tools[0].stdout.readline()
    tools.append(project.start("ci", "--no-isolation"))
    printed = [tool.communicate(timeout=600)[0] for tool in tools]
    assert [tool.returncode for tool in tools] == [0, 0], printed
    assert "Waiting for another hipwheel" in printed[1] and "Fresh" in printed[1]
    assert zipfile.ZipFile(project.wheel()).testzip() is None
