"""Making Debian roots: adding a package, old keyrings, and what is printed meanwhile."""

import os
import shutil

import pytest
from support import BINARY, debian, executable, run

NOISY = '[ "$1" = --unshare-helper ] && exit; seq -f "Unpacking %g" 500 >&2; '


@pytest.fixture
def home(project, tmp_path):
    """The variables for a home with no root, once the project has a target that needs one."""
    project.matrix["targets"] = [
        {"os": "Linux", "backend": "cpu", "debian": {"suite": "sid"}, "default": True, "disk": "1 GB"}
    ]
    return {"HIPWHEEL_HOME": tmp_path / "home"}


def test_apts_lines_are_kept_for_a_failure_or_verbose(project, home, tmp_path):
    empty_root = tmp_path / "root"
    for name in ("etc/hosts", "var/lib/dpkg/status"):
        (empty_root / name).parent.mkdir(parents=True)
        (empty_root / name).touch()

    def lines(ending, *flags):
        shutil.rmtree(home["HIPWHEEL_HOME"], ignore_errors=True)
        env = home | executable(tmp_path / "bin/mmdebstrap", NOISY + ending)
        # Nothing can be built in such a root.
        printed = project("build", *flags, env=env, code=1).stderr
        (log,) = project.path.glob(".hipwheel/logs/*.toolchain.log")
        assert log.read_text().count("Unpacking") == 500
        return printed.count("| Unpacking")

    succeeding = f"tar --create --directory '{empty_root}' ."
    assert lines(succeeding) < 10
    assert lines(succeeding, "--verbose") == 500
    assert lines("exit 1") == 500


@pytest.mark.full
def test_a_machine_with_ubuntu_22_04s_keys_can_verify_sid(project, home, tmp_path):
    # apt names this package only after it has verified the suite. To be quick, it installs nothing.
    project.matrix["targets"][0]["debian"]["packages"] = ["no-such-package"]
    project.save()
    simulating = (
        f'[ "$1" = --unshare-helper ] || set -- --simulate "$@"; exec {shutil.which("mmdebstrap")} "$@"'
    )
    env = home | executable(tmp_path / "bin/mmdebstrap", simulating)
    # That release has the keys up to bullseye's. The mounts are private to this command.
    script = """
        mount --bind /usr/share/keyrings/debian-archive-bullseye-automatic.gpg \\
            /usr/share/keyrings/debian-archive-keyring.gpg &&
        mount -t tmpfs none /etc/apt/trusted.gpg.d && "$@"
        status=$?; chown -R "$0" . "$HIPWHEEL_HOME"; exit $status
    """
    sudo = ["sudo"] if os.geteuid() else []
    command = [*sudo, "env", *(f"{name}={value}" for name, value in env.items()), "unshare", "--mount"]
    command += ["sh", "-c", script, os.geteuid(), BINARY, "build"]
    refused, retried = run(command, cwd=project.path, code=1).stderr.split("Adding the archive keys")
    assert "NO_PUBKEY" in refused and "NO_PUBKEY" not in retried
    assert "Unable to locate package no-such-package" in retried


@pytest.mark.full
def test_a_package_is_added_to_a_copy_of_the_root(project, sid, tmp_path):
    def files(root):
        return {path: path.lstat().st_mtime_ns for path in root.rglob("*")}

    before = files(sid.root)
    # A home of its own, in which the usual root is already there.
    roots = tmp_path / "home/roots"
    roots.mkdir(parents=True)
    (roots / sid.root.name).symlink_to(sid.root)
    env = {"HIPWHEEL_HOME": roots.parent} | executable(tmp_path / "bin/mmdebstrap", "exit 1")
    usual = debian("debian-sid")
    project.matrix["targets"][0]["debian"] = usual | {"packages": [*usual["packages"], "librocthrust-dev"]}
    project.append("CMakeLists.txt", "find_package(rocthrust REQUIRED)")
    printed = project("build", env=env).stderr
    assert "Extending" in printed and "Creating" not in printed
    assert "Extending" not in project("shell", "--offline", "--", "dpkg", "--audit", env=env).stderr
    assert files(sid.root) == before

    project.matrix["targets"][0]["debian"]["packages"].append("no-such-package")
    assert "Unable to locate package no-such-package" in project("build", env=env, code=1).stderr
    assert len(list(roots.iterdir())) == 2
