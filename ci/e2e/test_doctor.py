"""`hipwheel doctor` on sound machines and on faulty ones."""

import json
import shutil

from support import BINARY, executable

BLOCKED = "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
DENIED = "echo 'permission denied while trying to connect to the Docker daemon' >&2; exit 1"


def fixes(report, blocking):
    return {it["problem"]: it["fix"] for it in report["problems"] if it["blocking"] == blocking}


def test_it_needs_no_matrix_and_writes_nothing(hipwheel, tmp_path):
    home = {"HIPWHEEL_HOME": tmp_path / "home"}
    report = json.loads(hipwheel("doctor", "--json", cwd=tmp_path, env=home).stdout)
    assert (report["matrix"], report["targets"]) == (None, [])
    assert [engine["name"] for engine in report["engines"] if engine["usable"]] == [
        "bwrap",
        "docker",
        "podman",
    ]
    assert report["disks"][0]["path"] == str(tmp_path / "home")
    assert 0 < report["disks"][0]["free_bytes"] <= shutil.disk_usage(tmp_path).total
    assert not any(tmp_path.iterdir())


def test_a_targets_sdk_is_probed_and_its_release_is_not_guessed(project, sid):
    hip = ".".join(sid.run(["hipconfig", "--version"]).stdout.split(".")[:2])
    assert f"on this machine; ROCm release not stated, HIP version {hip}" in project("doctor").stdout
    assert not (project.path / ".hipwheel").exists()
    assert "does not know gfx1999\n  fix: " in project("doctor", "--arch", "gfx1999", code=1).stdout


def test_the_machines_sdk_shows_its_two_versions_apart(sid, tmp_path):
    sdk = tmp_path / "sdk"
    executable(
        sdk / "bin/hipconfig",
        '[ "$1" = --version ] && printf 7.15.26333-0 || env -u ROCM_PATH hipconfig "$@"',
    )
    (sdk / ".info").mkdir()
    (sdk / ".info/version").write_text("10.0.0\n")
    # The root plays the machine.
    done = sid.run([BINARY, "doctor", "--json"], env={"ROCM_PATH": sdk}, check=False)
    found = json.loads(done.stdout)["sdk"]
    assert (found["rocm"], found["hip"], found["root"]) == ("10.0.0", "7.15", str(sdk))


def test_each_broken_engine_has_its_fix_and_blocks_only_what_needs_it(project, sid, tmp_path):
    executable(tmp_path / "bin/bwrap", BLOCKED)
    broken = executable(tmp_path / "bin/docker", DENIED)
    report = json.loads(project("doctor", "--json", env=broken).stdout)
    assert report["targets"][0]["engine"] == "podman"
    remedies = " ".join(fixes(report, blocking=False).values())
    assert "apparmor_restrict_unprivileged_userns=0" in remedies and "usermod -aG docker" in remedies
    report = json.loads(project("doctor", "--json", "--engine", "docker", env=broken, code=1).stdout)
    assert list(fixes(report, blocking=True)) == ["hip: it needs docker, and none works here"]


def test_a_bare_machine_is_told_what_to_install(hipwheel, tmp_path):
    printed = hipwheel("doctor", cwd=tmp_path, env={"PATH": tmp_path, "ROCM_PATH": tmp_path}, code=1).stdout
    for fix in ("apt-get install bubblewrap", "apt-get install python3", "or set ROCM_PATH to one"):
        assert fix in printed


def test_a_toolchain_that_will_not_fit_is_a_problem_and_none_is_fetched(project, tmp_path):
    home = {"HIPWHEEL_HOME": tmp_path / "home"}
    project.matrix["targets"][0]["disk"] = "1 MB"
    assert "not on this machine yet" in project("doctor", env=home).stdout
    project.matrix["targets"][0]["disk"] = "900 TB"
    assert "not enough disk space" in project("doctor", env=home, code=1).stdout
    assert not (tmp_path / "home/roots").exists()


def test_a_broken_matrix_does_not_hide_the_rest(project):
    project.matrix["tragets"] = []
    printed = project("doctor", code=1).stdout
    assert "fix: did you mean `targets`?" in printed and "bwrap: works" in printed
