"""Runs the generated workflow's own commands, with only its declared artifacts passed between jobs."""

import re

import pytest
from runner import Replay
from support import BINARY, Project, run

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def project(sid, tmp_path_factory):
    """In a subfolder of its repository, and with that folder as its source, so stray files would count."""
    repository = tmp_path_factory.mktemp("repository")
    project = Project(repository / "my package")
    project.matrix["architectures"] = [{"add": ["gfx90a", "gfx1100"]}]
    project.matrix["targets"][0]["shards"] = 2
    project.matrix["workflow"] = {
        "install": 'install -D "$BUILT" "$MACHINE/bin/hipwheel"',
        "env": {"BUILT": str(BINARY)},
    }
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-C", repository]
    run([*git, "init"])
    project("workflow")
    run([*git, "add", "."])
    run([*git, "commit", "--message", "Start"])
    return project


@pytest.fixture(scope="module")
def replay(project, tmp_path_factory):
    caches = {}
    return lambda ref: Replay(project.path.parent, tmp_path_factory.mktemp("run"), ref, caches)


@pytest.fixture(scope="module")
def on_main(replay):
    return replay("refs/heads/main").run()


def unsuccessful(run):
    return {name: job.log or job.result for name, job in run.jobs.items() if job.result != "success"}


def compiled(job):
    """How many compilers the job ran, by its summary."""
    return int(re.search(r"^\| hip \| \d+ \| 0 \| (\d+) \|", job.summary, re.MULTILINE)[1])


def wheels(run):
    return run.artifacts["wheel-linux"][1]


def test_a_push_ends_in_an_audited_and_tested_wheel(on_main):
    assert unsuccessful(on_main) == {"publish": "skipped"}
    assert "passed: 0 errors" in on_main.jobs["wheel-linux"].log
    assert "loaded libtiny_cpu.so" in on_main.jobs["test-linux"].log
    assert not [name for name, job in on_main.jobs.items() if "::warning" in job.log]
    # One architecture in each shard. That leaves the host half of the HIP file, and the C++ file.
    assert [compiled(on_main.jobs[name]) for name in ("shard-hip/1", "shard-hip/2", "build-hip")] == [1, 1, 2]


def test_the_wheel_has_the_bytes_that_one_machine_makes(on_main, project):
    project("build", "--all", "--plain")
    project("wheel", "--all")
    assert wheels(on_main) == {project.wheel().name: project.wheel().read_bytes()}


def test_the_next_push_compiles_nothing(on_main, replay):
    again = replay("refs/heads/main").run(until="build-hip")
    assert unsuccessful(again) == {}
    assert [compiled(again.jobs[name]) for name in ("shard-hip/1", "shard-hip/2", "build-hip")] == [0, 0, 0]


def test_a_tag_uses_no_earlier_cache_survives_a_lost_shard_and_publishes_the_same_bytes(on_main, replay):
    release = replay("refs/tags/v1.0.0").run(lose=["shard-hip/2"])
    assert unsuccessful(release) == {"shard-hip/2": "failure", "shard-hip": "failure"}
    assert [compiled(release.jobs[name]) for name in ("shard-hip/1", "build-hip")] == [1, 3]
    assert release.published == wheels(on_main)


def test_a_tag_of_another_version_gives_no_wheel(on_main, replay):
    release = replay("refs/tags/v1.1").run()
    assert {name for name, job in release.jobs.items() if job.result != "skipped"} == {"tool-linux", "plan"}
    assert "the tag `v1.1` names version 1.1" in release.jobs["plan"].log
    # A version that only the backend knows gets this far.
    release.artifacts = {name: it for name, it in on_main.artifacts.items() if name != "wheel-linux"}
    job = release.job("wheel-linux")
    assert job.result == "failure" and "the tag `v1.1` names version 1.1" in job.log
    assert "wheel-linux" not in release.artifacts
