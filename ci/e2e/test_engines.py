"""What every engine promises: isolation, awkward paths, ownership, and nothing left behind."""

import os
import shutil
import signal
import tempfile
import uuid
from pathlib import Path

import pytest
from images import image_names
from support import BINARY, Project, executable, processes_with, run, sha256, wait_until

CONTAINED = ["bwrap", "docker", "podman"]
ENGINES = [*CONTAINED, "host"]
AWKWARD = 'a b,c:d é "q'
BLOCKED = "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1"


def test_an_awkward_path_gives_the_same_library_under_each_engine(tmp_path):
    hashes = set()
    for engine in CONTAINED:
        project = Project(tmp_path / engine / AWKWARD)
        assert f"under {engine}" in project("build", "--engine", engine).stderr
        hashes.add(sha256(project.library()))
    assert len(hashes) == 1


def test_the_host_engine_uses_the_machines_sdk_to_the_same_bytes(project, sid, tmp_path):
    project("build")
    awkward = Project(tmp_path / "a b,c:d é")
    awkward.save()
    # The root plays the machine.
    built = sid.run([BINARY, "build", "--engine", "host"], cwd=awkward.path)
    assert "under host" in built.stderr and "states no release" in built.stderr
    assert sha256(awkward.library()) == sha256(project.library())


@pytest.mark.parametrize("release", [True, False])
def test_a_host_sdk_that_states_no_release_passes_for_a_release_only_with_a_warning(project, sid, release):
    project.matrix["targets"] = [
        {"name": "t", "os": "Linux", "rocm": "7.2.4", "host": True, "release": release}
    ]
    # The SDK is judged before the configure, so nothing need be compiled.
    project.write("CMakeLists.txt", 'message(FATAL_ERROR "far enough")')
    project.save()
    printed = sid.run([BINARY, "build", "--target", "t"], cwd=project.path, check=False).stderr
    assert "far enough" in printed
    assert ("states no release, so it is taken on trust to be ROCm 7.2.4" in printed) == release


@pytest.mark.parametrize("engine", ENGINES)
def test_only_named_variables_reach_the_build(project, engine):
    project.append("CMakeLists.txt", "execute_process(COMMAND env)")
    project.matrix["project"] |= {"env": {"FIXED": "a b $c;'d"}, "pass-env": ["NAMED", "MY_TOKEN", "UNSET"]}
    caller = {"NAMED": "1", "MY_TOKEN": "hunter2hunter2", "OTHER": "1", "CXXFLAGS": "-bad", "no_proxy": "x"}
    printed = project("build", "--target", "cpu", "--engine", engine, env=caller).stderr
    for line in ("FIXED=a b $c;'d", "NAMED=1", "MY_TOKEN=***"):
        assert f"| {line}\n" in printed
    for absent in ("OTHER=", "-bad", "no_proxy=", "UNSET=", "hunter2"):
        assert absent not in printed + (project.path / ".hipwheel/logs/cpu.log").read_text()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_a_stopped_build_leaves_nothing_running(project, engine, stop):
    seconds = f"600.{uuid.uuid4().int % 10**9}"
    project.append("CMakeLists.txt", f"add_custom_target(slow ALL COMMAND sleep {seconds})")
    with project.start("build", "--target", "cpu", "--engine", engine) as tool:
        wait_until(lambda: processes_with(f"sleep\0{seconds}") or tool.poll() is not None, "the build")
        tool.send_signal(stop)
        assert tool.wait(60) == (-9 if stop == signal.SIGKILL else 130)

    def gone():
        return not processes_with(seconds) and not (
            engine in ("docker", "podman") and project.containers(engine)
        )

    if stop != signal.SIGKILL and engine in ("docker", "podman"):
        assert gone()
    wait_until(gone, "the build to end", seconds=30)


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_a_roots_image_is_made_once(project, engine):
    def identifiers():
        project("shell", "--target=cpu", "--engine", engine, "--", "true")
        return {image for image in image_names(engine) if "hipwheel-root" in image[0]}

    assert identifiers() == identifiers() != set()


def test_a_failed_build_leaves_no_container(project):
    project.append("answer.cpp", "broken")
    project("build", "--target", "cpu", "--engine", "docker", code=1)
    assert project.containers() == []


def test_blocked_bubblewrap_gives_way_to_another_engine_or_the_remedy(project, tmp_path):
    blocked = executable(tmp_path / "bin/bwrap", BLOCKED)
    fallback = project("build", "--target", "cpu", env=blocked).stderr
    assert "using docker, because bubblewrap is blocked" in fallback and "under docker" in fallback
    alone = project("build", "--target", "cpu", env={"PATH": tmp_path / "bin"}, code=1).stderr
    assert "apparmor_restrict_unprivileged_userns=0" in alone and "docker is not installed" in alone


def test_missing_packages_are_installed_only_under_with_deps(project, tmp_path):
    calls = tmp_path / "calls"
    executable(tmp_path / "bin/apt-get", f"echo \"$@\" >> '{calls}'")
    executable(tmp_path / "bin/sudo", 'exec "$@"')
    (tmp_path / "bin/env").symlink_to(shutil.which("env"))
    bare = {"PATH": tmp_path / "bin", "http_proxy": None, "https_proxy": None, "no_proxy": None}
    assert "apt-get install bubblewrap mmdebstrap" in project("build", env=bare, code=1).stderr
    assert not calls.exists()
    project("build", "--with-deps", env=bare, code=1)
    assert "install --yes --no-install-recommends bubblewrap" in calls.read_text()


@pytest.mark.parametrize("engine", ["bwrap", "docker"])
def test_outputs_belong_to_a_user_who_is_not_root(sid, engine):
    uid, gid = (65534, 65534) if os.geteuid() == 0 else (os.getuid(), os.getgid())
    user = {"user": uid, "group": gid, "extra_groups": [os.stat("/var/run/docker.sock").st_gid]}
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = Path(name)
        project = Project(folder / "project")
        project.save()
        shutil.copy(BINARY, folder)
        (folder / "home/roots").mkdir(parents=True)
        run(["chown", "-R", f"{uid}:{gid}", folder])
        same_disk = sid.root.stat().st_dev == folder.stat().st_dev
        run(["cp", "-al" if same_disk else "-a", sid.root, folder / "home/roots"])
        own = {
            "HIPWHEEL_HOME": folder / "home",
            "HIPWHEEL_CACHE_DIR": None,
            "HOME": folder,
            "PATH": "/usr/bin",
        }
        argv = [folder / "hipwheel", "build", "--engine", engine]
        run(argv, cwd=project.path, env=own, **(user if os.geteuid() == 0 else {}))
        assert project.library().is_file()
        assert {path.lstat().st_uid for path in project.path.rglob("*")} == {uid}


REMAPPED = """case " $* " in
*" info "*) {docker} "$@" && echo "[name=userns]"; exit ;;
*" --userns=host "*) ;;
*" --network=host "*) echo "cannot share the host's network namespace"; exit 125 ;;
esac
exec {docker} "$@"
"""


def test_docker_with_remapped_users_can_still_download(project, tmp_path):
    docker = executable(tmp_path / "bin/docker", REMAPPED.format(docker=shutil.which("docker")))
    shell = ["shell", "--target=cpu", "--engine=docker", "--"]
    inside = project(*shell, "readlink", "/proc/self/ns/net", env=docker).stdout
    assert inside.strip() == os.readlink("/proc/self/ns/net")
