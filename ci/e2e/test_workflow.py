"""`hipwheel workflow`: what the file says, and when it is refused. test_workflow_replay.py runs it."""

import json
import re
import shutil

import pytest
from runner import Job, Replay, evaluate, filled, load
from support import REPO, run

FILE = ".github/workflows/wheels.yml"
HIP = {"os": "Linux", "rocm": "7.2", "architectures": ["gfx90a", "gfx942"]}
OWN_WHEELS = {"per": "target", "local": "{target}"}
ADDRESS = "HIPWHEEL_REMOTE_CACHE"
TOKEN, READ_TOKEN = f"{ADDRESS}_TOKEN", f"{ADDRESS}_READ_TOKEN"


@pytest.fixture
def project(project):
    project.matrix["workflow"] = {"install": "cargo install --locked --path tools/hipwheel"}
    return project


@pytest.fixture
def varied(project):
    """A matrix that uses every key of the workflow, with names and text that could be misread."""
    hip, cpu = project.matrix["targets"]
    project.matrix["architectures"] = [{"add": ["gfx90a", "gfx942", "gfx1100"]}]
    project.matrix["targets"] = [
        hip | {"name": "a.b", "shards": 3, "runs-on": ["self-hosted", "linux"]},
        {"name": "a_b", "os": "Linux", "rocm": "7.2", "image": "sdk:7.2", "shards": 2},
        cpu | {"runs-on": {"group": "big ones", "labels": "x64"}},
        {"name": "win", "os": "Windows", "rocm": "7.2", "host": True, "runs-on": "windows-latest"},
        hip | {"name": "local", "release": False},
    ]
    project.matrix["project"]["test"] = {"runs-on": "self-hosted, x64"}
    project.matrix["workflow"] = {
        "install": "echo 'a: b' # c\n\npipx install ./tools/hipwheel.whl",
        "runs-on": {"Linux": "ubuntu-22.04"},
        "tool-runs-on": {"group": "old"},
        "setup": "git lfs pull",
        "timeout-minutes": 600,
        "branches": ["main", "release/**"],
        "tags": ["*", "!nightly"],
        "environment": "yes: no",
        "repository-url": "https://index.example/legacy/",
        "env": {"ODD": "\"'\n  uses: x # y", "NUMBER": "7.10"},
        "secrets": ["HIPWHEEL_REMOTE_CACHE_TOKEN"],
    }
    project("workflow")
    return project


def scripts(job):
    return [step["run"] for step in job["steps"] if "run" in step]


def test_the_linters_accept_a_workflow_that_uses_every_key(varied):
    run(["actionlint", FILE], cwd=varied.path)
    run(["zizmor", "--offline", "--strict-collection", FILE], cwd=varied.path)


@pytest.fixture
def axes(project):
    """A PyTorch extension with a wheel for each target, PyTorch and Python."""
    project.matrix["project"] = {
        "package": "tiny",
        "driver": "pep517",
        "python": ["3.10", "3.13"],
        "torch": ["2.12", "2.13"],
        "torch-index": "https://wheels.example.org/rocm{rocm-minor}",
        "wheel": {"local": "rocm{rocm}.torch{torch}"},
        "test": {"gpus": ["gfx942", "gfx90a:xnack-"]},
    }
    project.matrix["targets"] = [
        HIP | {"name": "new", "rocm": "10.0", "shards": 2},
        HIP | {"name": "rdna", "rocm": "10.1", "torch": ["2.13"], "architectures": ["gfx1100"]},
        HIP | {"name": "win", "os": "Windows", "torch": ["2.13"]},
    ]
    project.matrix["toolchains"] = [{"os": "Linux", "image": "sdk:{rocm}"}, {"pip": {"packages": ["rocm"]}}]
    project.matrix["workflow"] |= {"sdist": True, "secrets": [ADDRESS, TOKEN, READ_TOKEN]}
    assert "warning" not in project("workflow").stderr
    return project


def commands_of(project, verb):
    jobs = load(project.path / FILE)["jobs"]
    found = (
        (name, re.match(f"hipwheel {verb} (.*?)( --time-limit 5h30m)? --with-deps", it))
        for name in jobs
        for it in scripts(jobs[name])
    )
    return {name: match[1] for name, match in found if match}


def test_each_target_pytorch_and_gpu_has_its_job(axes):
    run(["actionlint", FILE], cwd=axes.path)
    run(["zizmor", "--offline", "--strict-collection", FILE], cwd=axes.path)
    new = [f"--target new --torch {torch}" for torch in ("2.12", "2.13")]
    builds = [it for name, it in commands_of(axes, "build").items() if name.startswith("build")]
    assert builds == [*new, "--target rdna", "--target win"]
    tests = commands_of(axes, "test")
    assert list(tests.values()) == [
        *(f"{flags} --gpu {gpu}" for flags in new for gpu in ("gfx942", "gfx90a:xnack-")),
        "--target rdna --gpu none",
        # No emulator exists for Windows, and the matrix names no runner with a GPU.
        "--target win --gpu none",
    ]
    jobs = load(axes.path / FILE)["jobs"]
    assert jobs["publish"]["needs"] == [*tests, "sdist"] and jobs["release"]["needs"] == ["publish"]
    assert jobs["release"]["permissions"] == {"contents": "write"}
    assert "checkout" not in str(jobs["release"]) + str(jobs["publish"])


def test_the_stable_abi_has_one_build_and_a_test_job_for_each_pytorch(axes):
    axes.matrix["project"] |= {"torch-abi": "stable", "test": {}}
    axes.matrix["targets"] = [HIP | {"name": "new", "shards": 9}]
    axes("workflow")
    assert commands_of(axes, "build")["build-new"] == "--target new"
    assert list(commands_of(axes, "test").values()) == [
        f"--target new --torch {it}" for it in ("2.12", "2.13")
    ]
    # The nine shards are one entry.
    assert (
        json.loads(axes("plan", "--json", "--all").stdout)["jobs"] == len(load(axes.path / FILE)["jobs"]) + 8
    )


@pytest.fixture
def nightly(varied):
    varied.matrix["project"]["wheel"] = {"version": "{version}.dev{date}"}
    varied.matrix["workflow"] |= {"nightly": "0 3 * * *", "index": "pages", "password-secret": "UPLOAD"}
    varied("workflow")
    return varied


def test_the_linters_accept_nightlies_the_index_and_the_manuals_calling_workflow(nightly):
    (caller,) = re.findall(r"(?s)```yml\n(.*?)```", (REPO / "docs/github-actions.md").read_text())
    nightly.write(".github/workflows/all.yml", caller)
    run(["git", "init"], cwd=nightly.path)
    run(["actionlint"], cwd=nightly.path)
    run(["zizmor", "--offline", "--strict-collection", FILE], cwd=nightly.path)
    workflow = load(nightly.path / FILE)
    assert workflow["on"]["schedule"] == [{"cron": "0 3 * * *"}]
    assert workflow["on"]["workflow_call"]["outputs"]["wheels"]["value"] == "wheel-{linux,windows}"
    assert "${{" not in str([scripts(job) for job in workflow["jobs"].values()])


def test_only_the_upload_gets_the_password(nightly):
    jobs = load(nightly.path / FILE)["jobs"]
    publish = jobs.pop("publish")
    given = publish["steps"][-1]["with"]
    assert (given["user"], given["password"]) == ("__token__", "${{ secrets.UPLOAD }}")
    assert publish["permissions"] == {} and "UPLOAD" not in str(jobs)


@pytest.mark.parametrize(
    ("ref", "options", "tonight", "last_jobs"),
    [
        ("refs/heads/main", {"event": "schedule"}, "new", ["test-linux", "nightly"]),
        ("refs/heads/main", {"event": "schedule"}, "", []),
        ("refs/heads/main", {"event": "schedule", "is_called": True}, "", ["test-linux"]),
        ("refs/heads/main", {}, "", ["test-linux"]),
        ("refs/tags/v1", {}, "", ["test-linux", "publish", "release"]),
        ("refs/tags/v1", {"is_called": True}, "", ["test-linux"]),
    ],
)
def test_each_kind_of_run_ends_in_its_own_jobs(nightly, tmp_path, ref, options, tonight, last_jobs):
    replay = Replay(nightly.path, tmp_path, ref, {}, **options)
    replay.job = lambda *_: Job(outputs={"tag": tonight})
    ran = [name for name, job in replay.run().jobs.items() if job.result != "skipped"]
    assert [name for name in ran if name in ("test-linux", "publish", "release", "nightly")] == last_jobs
    assert last_jobs or ran == ["night"]


def test_a_wheel_that_github_would_refuse_stops_the_run(nightly, tmp_path):
    (script,) = (it for it in scripts(load(nightly.path / FILE)["jobs"]["wheel-linux"]) if "2 GiB" in it)
    (tmp_path / "hipwheel/wheels").mkdir(parents=True)
    for size, code in [(2**31 - 1, 0), (2**31, 1)]:
        run(["truncate", "--size", size, tmp_path / "hipwheel/wheels/a.whl"])
        run(["bash", "-eo", "pipefail", "-c", script], env={"RUNNER_TEMP": tmp_path}, code=code)


def test_a_shared_wheel_is_tested_apart_from_a_targets_own(project):
    project.matrix["targets"] += [
        HIP | {"name": "own", "host": True, "wheel": {"per": "target", "local": "own"}}
    ]
    project("workflow")
    assert commands_of(project, "test") == {
        "test-linux": "--target hip --target cpu",
        "test-own": "--target own",
    }


def test_a_gpu_is_tested_in_the_newest_toolchain_that_builds_for_it(project):
    project.matrix["project"]["test"] = {"gpus": ["gfx942", "gfx90a"]}
    project.matrix["targets"] += [
        HIP | {"name": "older", "image": "sdk", "runs-on": "a"},
        HIP | {"name": "newer", "image": "sdk", "runs-on": "b", "rocm": "10.0", "architectures": ["gfx90a"]},
    ]
    project("workflow")
    jobs = load(project.path / FILE)["jobs"]
    assert [jobs[f"test-linux-{gpu}"]["runs-on"] for gpu in ("gfx942", "gfx90a")] == ["a", "b"]
    del project.matrix["targets"][2]["runs-on"]
    assert "the SDK of older has no emulator" in project("workflow").stderr


@pytest.mark.parametrize(
    ("local", "settings", "last_jobs", "is_refused"),
    [
        (None, {}, ["publish"], True),
        (None, {"github-release": True}, ["publish", "release"], False),
        (None, {"repository-url": "https://index.example/"}, ["publish"], False),
        ("a", {}, ["release"], False),
        ("a", {"repository-url": "https://test.pypi.org/legacy/"}, ["release"], False),
        ("a", {"repository-url": "https://index.example/"}, ["publish", "release"], False),
        ("a", {"publish": False, "github-release": False}, [], False),
    ],
)
def test_a_local_version_never_goes_to_the_public_index(project, local, settings, last_jobs, is_refused):
    project.matrix["project"]["wheel"] = {"local": local}
    project.matrix["workflow"] |= settings
    project("workflow")
    jobs = load(project.path / FILE)["jobs"]
    assert [name for name in jobs if name in ("publish", "release")] == last_jobs
    assert ("--no-local" in str(jobs["wheel-linux"])) == is_refused


def test_the_warnings_about_the_released_targets_are_shown(project):
    project.matrix["project"]["libraries"] = {"hip": "libtiny.so"}
    project.matrix["targets"] = [HIP | {"rocm": rocm, "image": "sdk"} for rocm in ("7.1", "7.2")]
    assert "each make libtiny.so" in project("workflow").stderr


def test_our_own_workflow_publishes_nothing():
    assert all(job["permissions"] == {"contents": "read"} for job in load(REPO / FILE)["jobs"].values())


URL = "https://cache.example/it's/"
LOGIN = "https://user:password@cache.example/"


@pytest.mark.parametrize(
    ("settings", "branch", "pull_request", "tag"),
    [
        ({"env": {ADDRESS: URL}, "secrets": [TOKEN]}, (URL, TOKEN), (URL, ""), ("", "")),
        ({"env": {ADDRESS: URL}, "secrets": [READ_TOKEN, TOKEN]}, (URL, TOKEN), (URL, READ_TOKEN), ("", "")),
        (
            {"env": {ADDRESS: URL}, "secrets": [TOKEN], "release-cache": True},
            (URL, TOKEN),
            (URL, ""),
            (URL, TOKEN),
        ),
        ({"env": {ADDRESS: LOGIN, TOKEN: "typed"}}, (LOGIN, "typed"), ("", ""), ("", "")),
        ({"secrets": [ADDRESS, TOKEN]}, (ADDRESS, TOKEN), ("", ""), ("", "")),
    ],
)
def test_a_release_gets_no_remote_cache_and_a_pull_request_cannot_write_to_it(
    project, settings, branch, pull_request, tag
):
    project.matrix["workflow"] |= settings | {"setup": "true"}
    project("workflow")
    workflow = load(project.path / FILE)
    secrets = {f"secrets.{name}": name for name in (ADDRESS, TOKEN, READ_TOKEN)}
    runs = [("push", "branch", branch), ("pull_request", "branch", pull_request), ("push", "tag", tag)]
    steps = workflow["jobs"]["build-hip"]["steps"]
    for event, kind, expected in runs:
        context = {"github.event_name": event, "github.ref_type": kind, **secrets}
        for step in (step for step in steps if step["name"] in ("Set up", "Build")):
            given = filled(workflow["env"] | step.get("env", {}), context)
            assert (given[ADDRESS], given[TOKEN]) == expected and READ_TOKEN not in given
            assert (given[f"{ADDRESS}_READ_ONLY"] == "false") == ((event, kind) == ("push", "branch"))
    assert ("HIPWHEEL_CACHE_DIR=" in str(steps)) == ("release-cache" not in settings)


def test_each_setting_arrives_as_it_was_typed(varied):
    workflow, settings = load(varied.path / FILE), varied.matrix["workflow"]
    jobs = workflow["jobs"]
    assert workflow["on"]["push"] == {key: settings[key] for key in ("branches", "tags")}
    assert workflow["env"] == settings["env"]
    assert scripts(jobs["tool-windows"])[0] == settings["install"]
    assert jobs["publish"]["environment"] == settings["environment"]
    assert jobs["publish"]["steps"][-1]["with"] == {"repository-url": settings["repository-url"]}
    assert {name: job["runs-on"] for name, job in jobs.items()} == {
        **dict.fromkeys(["plan", "wheel-linux"], "ubuntu-22.04"),
        "tool-linux": {"group": "old"},
        "build-cpu": {"group": "big ones", "labels": ["x64"]},
        **dict.fromkeys(["shard-a_b", "build-a_b"], ["self-hosted", "linux"]),
        **dict.fromkeys(["shard-a_b_", "build-a_b_"], "ubuntu-22.04"),
        **dict.fromkeys(["tool-windows", "wheel-windows"], "windows-2022"),
        **dict.fromkeys(["build-win", "test-windows"], "windows-latest"),
        "test-linux": ["self-hosted", "x64"],
        "publish": "ubuntu-24.04",
    }
    assert {job["timeout-minutes"] for job in jobs.values()} == {600}
    for name, job in jobs.items():
        assert (settings["setup"] in scripts(job)) == name.startswith(("shard", "build", "wheel", "test"))
    assert jobs["shard-a_b"]["strategy"]["matrix"] == {"shard": [1, 2, 3]}
    planned = json.loads(varied("plan", "--json", "--target", "a.b").stdout)["targets"][0]
    assert (planned["shards"], planned["runs_on"]) == (3, ["self-hosted", "linux"])


def test_jobs_get_only_the_rights_and_secrets_that_they_need(varied):
    workflow = load(varied.path / FILE)
    publish = workflow["jobs"].pop("publish")
    assert workflow["permissions"] == {}
    assert publish["permissions"] == {"id-token": "write"} and not scripts(publish)
    for job in workflow["jobs"].values():
        assert job["permissions"] == {"contents": "read"}
        for step in job["steps"]:
            script = step.get("run", "")
            assert "${{" not in script
            assert ("secrets." in str(step)) == bool(re.match("git lfs|hipwheel (build|wheel|test) ", script))
            if "sudo" in script:
                assert step["if"] == "runner.environment == 'github-hosted'"


@pytest.mark.parametrize(
    ("usual", "of_a_target", "of_the_tool"),
    [
        ({}, "ubuntu-22.04", "ubuntu-22.04"),
        ({}, "ubuntu-latest", "ubuntu-24.04"),
        ("ubuntu-latest", "ubuntu-24.04", "ubuntu-24.04"),
        ("my-rhel-8", "ubuntu-22.04", "my-rhel-8"),
    ],
)
def test_the_tool_is_built_on_the_oldest_ubuntu_that_runs_it(project, usual, of_a_target, of_the_tool):
    project.matrix["workflow"]["runs-on"] = usual
    project.matrix["targets"][0]["runs-on"] = of_a_target
    project("workflow")
    assert load(project.path / FILE)["jobs"]["tool-linux"]["runs-on"] == of_the_tool


def test_a_linux_build_stops_before_its_job_does(varied):
    jobs = load(varied.path / FILE)["jobs"]
    limits = {name: re.findall(r"--time-limit (\w+)", str(job)) for name, job in jobs.items()}
    assert {name: limit for name, limit in limits.items() if limit} == {
        **dict.fromkeys(["shard-a_b", "build-a_b", "build-cpu"], ["9h30m"]),
        # GitHub's own runners end a job after six hours, whatever it asks for.
        **dict.fromkeys(["shard-a_b_", "build-a_b_"], ["5h30m"]),
    }


def test_a_hosted_runner_is_known_to_have_no_sdk(project):
    project.matrix["targets"] = [{"os": "Linux", "rocm": "7.2", "host": True}]
    assert "GitHub's runners have none" in project("workflow").stderr
    project.matrix["targets"][0]["runs-on"] = "self-hosted"
    assert "warning" not in project("workflow").stderr


def test_disk_is_freed_only_before_a_large_toolchain():
    jobs = load(REPO / FILE)["jobs"]
    freeing = {name for name, job in jobs.items() if any("rm -rf" in script for script in scripts(job))}
    assert freeing == {name for name in jobs if name.startswith("build-linux-rocm")} | {"test-linux"}


def test_a_newer_run_cancels_a_branchs_and_never_a_tags():
    def rule(key, kind, run_id, event="push"):
        context = {
            "github.event_name": event,
            "github.workflow": "w",
            "github.ref": "r",
            "github.ref_type": kind,
            "github.run_id": run_id,
        }
        expression = re.findall(r"\$\{\{(.*?)\}\}", load(REPO / FILE)["concurrency"][key])[-1]
        return evaluate(expression, context)

    assert rule("cancel-in-progress", "branch", 1) and not rule("cancel-in-progress", "tag", 1)
    assert rule("group", "branch", 1) == rule("group", "branch", 2)
    assert rule("group", "tag", 1) != rule("group", "tag", 2)
    assert rule("group", "branch", 1, "schedule") != rule("group", "branch", 2)


def test_only_a_pushed_tag_publishes_and_only_a_shard_may_fail(varied, tmp_path):
    def publishes(ref, lose=(), **options):
        replay = Replay(varied.path, tmp_path, ref, {}, **options)
        replay.job = lambda *_: Job()
        return replay.run(lose=lose).jobs["publish"].result == "success"

    assert publishes("refs/tags/v1")
    assert not publishes("refs/heads/main") and not publishes("refs/tags/v1", is_called=True)
    assert not publishes("refs/tags/v1", event="workflow_dispatch")
    assert publishes("refs/tags/v1", lose=["shard-a_b/1", "shard-a_b_/1", "shard-a_b_/2"])
    for name in load(varied.path / FILE)["jobs"]:
        assert name.startswith("shard") or not publishes("refs/tags/v1", lose=[name]), name


def test_check_fails_on_drift_and_writes_nothing(project):
    file = project.path / FILE
    assert "is missing" in project("workflow", "--check", code=1).stderr
    assert not file.exists()
    assert json.loads(project("workflow", "--json").stdout) == {"workflow": str(file), "changed": True}
    written = file.read_bytes()

    file.write_bytes(b"\xef\xbb\xbf" + written.replace(b"\n", b"\r\n"))
    project("workflow", "--check", env={"RUNNER_OS": "Windows", "ROCM_VERSION": "7.2"})
    file.write_bytes(written + b"# more\n")
    assert "- # more" in project("workflow", "--check", code=1).stderr

    project("workflow")
    project.matrix["targets"].pop()
    assert re.search(
        r"wheels.yml:\d+: the workflow has drifted", project("workflow", "--check", code=1).stderr
    )
    assert file.read_bytes() == written


def test_a_persons_own_workflow_is_left_alone(project):
    project.write(FILE, "name: mine\n")
    assert "workflow.name" in project("workflow", code=1).stderr
    project.matrix["workflow"] |= {"name": "rocm", "publish": False, "pull-requests": False, "tags": []}
    project("workflow")
    assert (project.path / FILE).read_text() == "name: mine\n"
    workflow = load(project.path / ".github/workflows/rocm.yml")
    del workflow["on"]["workflow_call"]
    assert workflow["on"] == {"push": {"branches": ["main"]}, "workflow_dispatch": {}}
    assert "publish" not in workflow["jobs"]


def test_a_renamed_workflow_takes_the_place_of_the_old_one(project):
    project("workflow")
    old = (project.path / FILE).read_bytes()
    project.matrix["workflow"]["name"] = "release"
    assert "Removed" in project("workflow").stderr
    assert [path.name for path in (project.path / FILE).parent.iterdir()] == ["release.yml"]
    (project.path / FILE).write_bytes(old)
    assert "both would run" in project("workflow", "--check", code=1).stderr


def test_another_matrixs_workflow_is_replaced_only_once_that_matrix_is_gone(project, hipwheel):
    project("workflow")
    shutil.copy(project.path / "matrix.yaml", project.path / "other.yaml")
    other = ["workflow", "--matrix", project.path / "other.yaml"]
    assert "is the workflow of matrix.yaml" in hipwheel(*other, code=1).stderr
    (project.path / "matrix.yaml").unlink()
    hipwheel(*other)
    hipwheel(*other, "--check")


def test_a_matrix_of_another_name_in_a_subfolder(project, hipwheel):
    top = project.path.parent
    (top / ".git").mkdir()
    project.save()
    (project.path / "matrix.yaml").rename(project.path / "my rocm.yaml")
    hipwheel("workflow", "--matrix", "project/my rocm.yaml", cwd=top)
    workflow = load(top / FILE)
    assert workflow["defaults"]["run"]["working-directory"] == "project"
    assert "hipwheel --matrix './my rocm.yaml' workflow --check" in scripts(workflow["jobs"]["plan"])
    paths = [step["with"].get("path") for step in workflow["jobs"]["test-linux"]["steps"] if "with" in step]
    assert paths[-2:] == ["project/dist", "project/.hipwheel/logs"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"workflow": {}}, "how to install hipwheel"),
        ({"workflow": {"install": "echo ${{ github.head_ref }}"}}, "would evaluate the expression"),
        ({"workflow": {"instal": "x"}}, "did you mean `install`"),
        ({"workflow": {"install": "x", "secrets": ["a}}b"]}}, "not the name of a variable"),
        ({"workflow": {"install": "x", "tags": []}}, "nothing is ever published"),
        ({"workflow": {"install": "x", "tags": ["!v0*"]}}, "only exclude"),
        ({"workflow": {"install": "x", "secrets": ["1A"]}}, "starts with a digit"),
        ({"workflow": {"install": "x", "repository-url": "index.example"}}, "the whole URL"),
        (
            {"workflow": {"runs-on": "windows-2025"}, "targets": [HIP | {"os": "Windows"}]},
            "{Windows: RUNNER}",
        ),
        ({"targets": [HIP | {"runs-on": {"grup": "x"}}]}, "did you mean `group`"),
        ({"workflow": {"runs-on": {"macOS": "x"}}}, "not a supported OS"),
        ({"targets": [HIP | {"runs-on": []}]}, "a list of labels"),
        (
            {"project": {"package": "tiny", "test": {"gpus": "gfx1201"}}},
            "no released target builds for gfx1201",
        ),
        (
            {"project": {"package": "a", "wheel": {"local": "a"}}, "workflow": {"github-release": False}},
            "have nowhere to go",
        ),
        ({"targets": [HIP | {"release": False}]}, "no target for release"),
        ({"targets": [HIP, {"os": "Windows", "backend": "cpu"}]}, "Windows wheel would hold no ROCm library"),
        ({"targets": [HIP | {"shards": 0}]}, "nonzero"),
        ({"workflow": {"install": "x", "nightly": "@daily"}}, "not a cron line"),
        ({"workflow": {"install": "x", "nightly": "0 3 * * *"}}, "the same version every night"),
        ({"workflow": {"install": "x", "index": "s3"}}, "is not `pages`"),
        ({"workflow": {"install": "x", "index": "pages", "github-release": False}}, "links to the wheels"),
        ({"workflow": {"install": "x", "username": "me"}}, "has no password"),
        ({"workflow": {"install": "x", "password-secret": "p@ss"}}, "not the name of a variable"),
        (
            {
                "project": {
                    "package": "a",
                    "python": [f"3.{it}" for it in range(10, 20)],
                    "wheel": OWN_WHEELS,
                },
                "targets": [HIP | {"name": f"t{n}"} for n in range(51)],
                "workflow": {"install": "x", "index": "pages"},
            },
            "1020 files",
        ),
        ({"targets": [HIP | {"os": "Windows", "shards": 2}]}, "only a HIP target for Linux"),
        ({"targets": [HIP | {"name": f"t{n}", "shards": 2} for n in range(129)]}, "256 matrix jobs"),
        ({"targets": [HIP | {"name": f"t{n}"} for n in range(400)]}, "limit of 500 KB"),
    ],
)
def test_what_would_fail_on_github_is_refused_here(project, change, message):
    project.matrix |= change
    refused = project("workflow", code=2).stderr
    assert message in refused and re.search(r"matrix.yaml:\d+:\d+: ", refused)
    assert not (project.path / ".github").exists()


def test_check_tag_holds_every_wheel_to_the_tag(project):
    wheels = ["tiny-1.0rc1-py3-none-win_amd64.whl", "tiny-1.0-py3-none-manylinux_2_28_x86_64.whl"]
    for wheel in wheels:
        project.write(wheel, "")
    project("check-tag", "v1.0.0-rc.1", wheels[0])
    assert f"{wheels[1]} has version 1.0" in project("check-tag", "v1.0rc1", *wheels, code=1).stderr
    assert "names no version" in project("check-tag", "latest", wheels[0], code=1).stderr
    project("check-tag", "v1.0", "pyproject.toml", code=2)


def test_one_tag_releases_every_local_version_and_the_sdist(project):
    files = [f"tiny-1.0+rocm{hip}-cp313-cp313-linux_x86_64.whl" for hip in ("6.4", "7.2.torch2.13")]
    for file in [*files, "tiny_rocm72-1.0-py3-none-win_amd64.whl", "ti-ny-1.0.tar.gz"]:
        project.write(f"dist/{file}", "")
    every = sorted(project.dist.iterdir())
    assert len(project("check-tag", "v1.0", *every).stdout.splitlines()) == 4
    assert "has version 1.0+rocm7.2" in project("check-tag", "v1.0+rocm6.4", *every[1:3], code=1).stderr
    assert "ti-ny-1.0.tar.gz has version 1.0" in project("check-tag", "v1.1", *every, code=1).stderr
    assert "PyPI refuses" in project("check-tag", "v1.0", "--no-local", *every, code=1).stderr
    project("check-tag", "v1.0", "--no-local", every[0], every[3])


def test_check_tag_needs_no_wheel_where_the_source_states_the_version(project):
    project("check-tag", "v1.0", code=2)
    project("check-tag", "v1.0", "--source")
    project.write("pyproject.toml", '\ufeff[project]\r\nversion = "1.1"\r\n')
    assert "pyproject.toml has version 1.1" in project("check-tag", "v1.0", "--source", code=1).stderr
    for template, code in [("{version}.dev{date}", 1), ("1.0", 0)]:
        project.matrix["project"]["wheel"] = {"version": template}
        project("check-tag", "v1.0", "--source", code=code)
    del project.matrix["project"]["wheel"]
    project.write("pyproject.toml", '[project]\ndynamic = ["version"]\n')
    assert "states no version" in project("check-tag", "v1.0", "--source").stderr
