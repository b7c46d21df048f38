"""Runs the generated workflow's own commands, with only its declared artifacts passed between jobs."""

import io
import json
import re
import shutil
import tarfile

import pytest
from emulator import stand_in
from runner import Replay
from static_site import commands_on, install, served
from support import BINARY, REPO, Project, commit, debian, git, run, run_hipwheel

pytestmark = pytest.mark.full

INSTALL = 'install -D "$BUILT" "$MACHINE/bin/hipwheel"'


def commit_with_workflow(repository, folder):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-C", repository]
    run([*git, "init"])
    run_hipwheel("workflow", cwd=folder)
    run([*git, "add", "."])
    run([*git, "commit", "--message", "Start"])


@pytest.fixture(scope="module")
def project(sid, tmp_path_factory):
    """In a subfolder of its repository, and with that folder as its source, so stray files would count."""
    repository = tmp_path_factory.mktemp("repository")
    project = Project(repository / "my package")
    project.matrix["architectures"] = [{"add": ["gfx90a", "gfx1100"]}]
    project.matrix["targets"][0]["shards"] = 2
    project.matrix["workflow"] = {"install": INSTALL, "env": {"BUILT": str(BINARY)}}
    project.save()
    commit_with_workflow(repository, project.path)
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
    # Each shard has one GPU, and one has the C++ file too. That leaves the host half of the HIP file.
    assert [compiled(on_main.jobs[name]) for name in ("shard-hip/1", "shard-hip/2", "build-hip")] == [1, 2, 1]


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


def test_a_pep517_release_tests_each_wheel_and_keeps_local_versions_from_the_index(sid, tmp_path):
    repository = tmp_path / "repository"
    folder = shutil.copytree(REPO / "examples/setuptools", repository / "a package")
    target = {"os": "Linux", "rocm": "6.4", "debian": debian("debian-sid")}
    local = {"architectures": ["gfx942"], "python": ["3.10", "3.13"], "wheel": {"local": "rocm{hip}"}}
    launch = "import os, scaler; 'HIPWHEEL_GPU' in os.environ and scaler.scale([1.0], 2)"
    test = {"run": f'python -c "{launch}"', "gpus": ["gfx942"]}
    # A release that asked this server would be refused for its address.
    env = {"HIPWHEEL_REMOTE_CACHE": "no address", "HIPWHEEL_EMULATOR": str(stand_in(tmp_path / "emulator"))}
    matrix = {
        "version": 1,
        "project": {"package": "scaler", "driver": "pep517", "python": ["3.13"], "test": test},
        "targets": [
            target | local | {"name": "cdna"},
            target | {"name": "rdna", "architectures": ["gfx1100"]},
        ],
        "workflow": {"install": INSTALL, "sdist": True, "env": env | {"BUILT": str(BINARY)}},
    }
    (folder / "matrix.yaml").write_text(json.dumps(matrix))
    commit_with_workflow(repository, folder)
    git(repository, "tag", "v1.0")

    release = Replay(repository, tmp_path / "run", "refs/tags/v1.0", {}).run()
    assert unsuccessful(release) == {}

    def stems(files):
        return sorted(re.sub("-cp3[0-9]+-manylinux.*", "", name) for name in files)

    assert stems(release.published) == ["scaler-1.0-cp313", "scaler-1.0.tar.gz"]
    assert stems(release.attached()) == ["scaler-1.0+rocm6.4-cp310", "scaler-1.0+rocm6.4-cp313"]
    assert "| gfx942 | ran emulated | ran emulated |" in release.jobs["test-cdna-gfx942"].summary
    assert "| gfx1100 | only loaded |\n" in release.jobs["test-rdna"].summary
    with tarfile.open(fileobj=io.BytesIO(release.published["scaler-1.0.tar.gz"])) as sdist:
        assert "scaler-1.0/csrc/core.c" in sdist.getnames()

    # When the job is run again, the release exists. With only local versions, the index gets nothing.
    attached, release.published = release.attached(), {}
    release.artifacts |= {"wheel-linux": ("wheel-linux", attached), "sdist": ("sdist", {})}
    release.folder = release.folder / "again"
    assert [release.job(name).result for name in ("publish", "release")] == ["success", "success"]
    assert (release.published, release.attached()) == ({}, attached)


def test_each_familys_wheel_is_run_on_its_own_gpus_and_published(sid, tmp_path):
    project = Project(tmp_path / "repository")
    launch = "ctypes.CDLL(*glob.glob(tiny.__path__[0] + '/*_rocm*.so')).tiny_scale(None, 1)"
    project.write("check.py", f"import ctypes, glob, os, tiny\nif 'HIPWHEEL_GPU' in os.environ: {launch}\n")
    project.matrix["architectures"] = [{"add": ["gfx942", "gfx1100"]}]
    project.matrix["project"] |= {
        "wheel": {"families": {"cdna": ["gfx9*"], "rdna": ["gfx1*"]}, "name": "{name}-{family}"},
        "test": {"run": "python {source}/check.py", "gpus": ["gfx942"]},
    }
    env = {"BUILT": str(BINARY), "HIPWHEEL_EMULATOR": str(stand_in(tmp_path / "emulator"))}
    project.matrix["workflow"] = {"install": INSTALL, "env": env}
    project.save()
    commit_with_workflow(project.path, project.path)

    release = Replay(project.path, tmp_path / "run", "refs/tags/v1.0", {}).run()
    assert unsuccessful(release) == {}
    assert sorted(name.split("-")[0] for name in release.published) == ["tiny_cdna", "tiny_rdna"]
    grid = "| gfx942 | ran emulated | - |\n| gfx1100 | - | only loaded |\n"
    assert grid in release.jobs["test-linux-gfx942"].summary


def test_nightlies_and_a_tag_reach_an_index_that_pip_installs_from(sid, tmp_path, monkeypatch):
    project, github, caches = Project(tmp_path / "repository"), tmp_path / "github", {}
    del project.matrix["targets"][1]
    project.matrix["project"]["wheel"] = {"version": "{version}.dev{date}", "local": "rocm{rocm}.g{commit}"}
    # What a target that is never released leaves in dist/ must go nowhere.
    stray = "mkdir -p dist && touch dist/tiny-1.0+unreleased-py3-none-any.whl"
    settings = {"nightly": "0 3 * * *", "keep-nightlies": 2, "index": "pages", "setup": stray}
    project.matrix["workflow"] = {"install": INSTALL, "env": {"BUILT": str(BINARY)}, **settings}
    project.save()
    commit_with_workflow(project.path, project.path)
    runs = (tmp_path / f"run{number}" for number in range(9))

    with served(github) as server:

        def replay(ref="refs/heads/main", event="schedule"):
            return Replay(
                project.path, next(runs), ref, caches, event=event, github=github, server=server.url
            )

        def new_commit(day):
            monkeypatch.setenv("GIT_COMMITTER_DATE", f"2027-01-0{day}T12:00:00Z")
            commit(project.path)
            return f"1.0.dev2027010{day}+rocm6.4.g{git(project.path, 'rev-parse', 'HEAD')[:7]}"

        def listed():
            return re.findall(r">tiny-(.*?)-", (github / "pages/whl/rocm6.4/tiny/index.html").read_text())

        first = new_commit(1)
        assert unsuccessful(replay().run()) == {"release": "skipped"} and listed() == [first]
        assert "nightly" not in git(project.path, "describe", "--tags", "--always")
        idle = replay().run()
        assert [name for name, job in idle.jobs.items() if job.result != "skipped"] == ["night"]

        # A release is published while the next nightly is between reading the index and pushing it.
        second = new_commit(1)
        git(project.path, "tag", "v1.0")
        night, release = replay().run(until="test-linux"), replay("refs/tags/v1.0", "push")
        assert unsuccessful(release.run()) == {"night": "skipped", "nightly": "skipped"}
        with_release = git(project.path, "rev-parse", "gh-pages")
        git(project.path, "branch", "--force", "gh-pages", "gh-pages~")
        race = f'git -C "$REMOTE" branch --force gh-pages {with_release}'
        steps = night.workflow["jobs"]["nightly"]["steps"]
        steps.insert([step["name"] for step in steps].index("Push the index"), {"run": race})
        assert unsuccessful(night.run()) == {"release": "skipped"}
        released = second.replace(".dev20270101", "")
        assert listed() == [first, released, second]

        project.write(
            "pyproject.toml", (project.path / "pyproject.toml").read_text().replace('"1.0"', '"1.1"')
        )
        third = new_commit(3).replace("1.0.dev", "1.1.dev")
        assert unsuccessful(replay().run()) == {"release": "skipped"}
        assert listed() == [released, second, third]
        tags = git(project.path, "tag").split()
        assert tags == sorted(it.name for it in release.releases.iterdir()) and len(tags) == 3
        assert not list(github.rglob("*unreleased*")) and not list(github.glob("pages/**/*.whl"))

        of_release, _ = commands_on((github / "pages/whl/index.html").read_text())
        channel = f"{server.url}pages/whl/rocm6.4/"
        assert install("pip", of_release, tmp_path / "a", public=channel) == [f"tiny-{released}"]
        newest = f"pip install --index-url {channel} --pre tiny"
        assert install("uv", newest, tmp_path / "b", public=channel) == [f"tiny-{third}"]
        assert any(path.endswith(".metadata") for path in server.paths)


# With HANG set, the build never ends, but only after every file has been compiled.
HANGS = """add_custom_command(TARGET tiny PRE_LINK COMMAND sh -c "test -z $HANG || sleep 600" VERBATIM)"""


def test_a_release_that_runs_out_of_time_goes_on_in_its_second_attempt(sid, tmp_path, monkeypatch):
    project = Project(tmp_path / "repository")
    del project.matrix["targets"][1]
    project.append("CMakeLists.txt", HANGS)
    project.matrix["project"]["pass-env"] = ["HANG"]
    project.matrix["workflow"] = {"install": INSTALL, "env": {"BUILT": str(BINARY)}, "timeout-minutes": 1}
    project.save()
    commit_with_workflow(project.path, project.path)
    caches = {}
    earlier = Replay(project.path, tmp_path / "push", "refs/heads/main", caches).run(until="wheel-linux")
    assert caches

    monkeypatch.setenv("HANG", "yes")
    release = Replay(project.path, tmp_path / "tag", "refs/tags/v1.0", caches).run()
    first = release.jobs["build-hip"]
    assert first.result == "failure" and "time limit" in first.log and not release.published
    # The push's cache has every unit, and the tag's run has taken none of them.
    assert "3 compiled, 0 reused" in first.log
    assert any(name.endswith(".log") for name in release.artifacts["logs-build-hip-1"][1])

    monkeypatch.delenv("HANG")
    assert unsuccessful(release.rerun_failed_jobs()) == {}
    assert compiled(release.jobs["build-hip"]) == 0 and release.published == wheels(earlier)
