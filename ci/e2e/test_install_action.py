"""The Action that installs hipwheel, with its own script against a release on loopback."""

import pytest
import sdk_wheels
import yaml
from runner import filled
from static_site import served
from support import REPO, run, sha256

ACTION = REPO / ".github/actions/install"


def use_action(folder, server, inputs, code=0):
    """Gives what it printed, and the folders that it put on PATH."""
    (step,) = yaml.safe_load((ACTION / "action.yml").read_text())["runs"]["steps"]
    context = {"inputs.url": "", "github.action_repository": "owner/hipwheel", "github.repository": "a/b"}
    (folder / "path").write_text("")
    env = filled(step["env"], context | {f"inputs.{name}": value for name, value in inputs.items()})
    env |= {"RUNNER_OS": "Linux", "RUNNER_ARCH": "X64", "RUNNER_TEMP": folder, "GITHUB_PATH": folder / "path"}
    env |= {"GITHUB_ACTION_PATH": ACTION, "GITHUB_SERVER_URL": server.url.rstrip("/")}
    printed = run(["bash", "-eo", "pipefail", "-c", step["run"]], env=env, code=code).stdout
    return printed, (folder / "path").read_text().splitlines()


@pytest.fixture
def release(tmp_path):
    folder = tmp_path / "owner/hipwheel/releases/download/hipwheel-v1.2"
    folder.mkdir(parents=True)
    _, content = sdk_wheels.wheel(
        "hipwheel", "1.2", {"hipwheel-1.2.data/scripts/hipwheel": "#!/bin/sh\necho ran"}
    )
    wheel = folder / "hipwheel-1.2-py3-none-manylinux_2_28_x86_64.whl"
    wheel.write_bytes(content)
    return wheel


def test_only_a_wheel_with_a_listed_hash_is_run(release, tmp_path):
    with served(tmp_path) as server:
        for inputs, said in [
            ({"version": "1.2", "sha256": "0" * 64}, "does not list"),
            ({"version": "1.2", "sha256": ""}, "does not list"),
            ({"version": "1.3", "sha256": sha256(release)}, "could not be downloaded"),
            ({"version": "../1.2", "sha256": sha256(release)}, "must be a version"),
        ]:
            printed, path = use_action(tmp_path, server, inputs, code=1)
            assert said in printed and "ran" not in printed and not path
        both = f"{'0' * 64}\n{sha256(release).upper()}"
        _, (folder,) = use_action(tmp_path, server, {"version": "1.2", "sha256": both})
    assert run([f"{folder}/hipwheel"]).stdout == "ran\n"
    run(["shellcheck", ACTION / "install.sh", REPO / "ci/tool-wheel"])
