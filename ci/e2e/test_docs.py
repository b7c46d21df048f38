"""Runs the commands that the manual shows, and checks their exit codes and the output shown.

xtask/tests/cli/docs.rs parses every one. Those that build are run by the tests of their own commands.
"""

import json
import re
import shlex

import pytest
import yaml
from example_projects import Example
from support import BINARY, REPO, run
from wheels import bitsandbytes

READING = {"plan", "inspect", "audit", "which", "diff"}
PAGES = [REPO / "README.md", *sorted(REPO.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def transcripts():
    """A command exits with 0, unless the manual follows it with `echo $?`."""
    for page in PAGES:
        for block in blocks(page, "console"):
            for entry in re.split(r"^\$ (?!echo)", block, flags=re.MULTILINE)[1:]:
                entry, _, code = entry.partition("$ echo $?\n")
                line, *shown = entry.splitlines()
                variables, found, call = line.partition("hipwheel ")
                if found and call.split()[0] in READING and "dist/" not in call:
                    yield pytest.param(variables, call, shown, int(code or 0), id=f"{page.stem}: {line}")


@pytest.mark.parametrize(("variables", "call", "shown", "code"), list(transcripts()))
def test_a_command_prints_what_the_manual_shows(hipwheel, variables, call, shown, code):
    published = {wheel.name: wheel for wheel in map(bitsandbytes, ["Linux", "Windows"])}
    arguments = [published.get(word, word) for word in shlex.split(call, comments=True)]
    done = hipwheel(*arguments, env=dict(word.split("=") for word in variables.split()), code=code)
    printed = [line.split() for line in done.stdout.splitlines()]
    for line in shown:
        assert line == "..." or line.split() in printed, f"{line}\nis not in\n{done.stdout}"


class VersionsAsText(yaml.SafeLoader):
    pass


VersionsAsText.add_constructor("tag:yaml.org,2002:float", VersionsAsText.construct_scalar)


def matrices():
    for page in PAGES:
        for number, block in enumerate(blocks(page, "yaml")):
            if "…" not in block and (keys := yaml.load(block, VersionsAsText)):
                yield pytest.param(keys, id=f"{page.stem}-{number}")


@pytest.mark.parametrize("keys", list(matrices()))
def test_each_piece_of_a_matrix_that_the_manual_shows_can_be_planned(hipwheel, tmp_path, keys):
    matrix = {"version": 1, "preset": "amd", "targets": [{"os": "Linux", "rocm": "7.2.4"}], **keys}
    matrix["project"] = {"package": "example", **keys.get("project", {})}
    (tmp_path / "matrix.yaml").write_text(json.dumps(matrix))
    first = matrix["targets"][0]
    chosen = ["--target", first["name"]] if "name" in first else ["--all", "--os", first["os"]]
    assert json.loads(hipwheel("plan", "--json", *chosen, cwd=tmp_path).stdout)["targets"]


@pytest.mark.full
def test_the_commands_of_the_guides_work_one_after_another(tmp_path):
    project = Example("ctypes", tmp_path / "project")
    start, compare = re.split(r"(?m)^(?=hipwheel diff )", blocks(REPO / "docs/adopting.md", "sh")[-1])
    (changes,) = re.findall(r"(?m)^\$ (hipwheel diff .*\n)", (REPO / "docs/audit.md").read_text())
    sizes = blocks(REPO / "docs/portable.md", "sh")[-1]
    workflow = re.sub(r"(?m)^ +", "", blocks(REPO / "docs/github-actions.md", "sh")[0])
    old = compare.split()[2]
    copies = f"mkdir old released && cp dist/*.whl {old} && cp dist/*.whl released && cp dist/*.whl new.whl\n"
    install = "echo 'workflow: {install: pip install tools/hipwheel.whl}' >> matrix.yaml\n"
    script = f'hipwheel() {{ "{BINARY}" "$@"; }}\n{start}{copies}{compare}{changes}{sizes}{install}{workflow}'
    printed = run(["bash", "-e", "-c", script], cwd=project.path).stdout
    assert printed.count("No library and no GPU was lost.") == 2
    assert (project.path / ".github/workflows/wheels.yml").exists()


def test_the_readme_shows_the_real_steps_of_the_main_job(default_run):
    (block,) = re.findall(
        r"\$ cargo xtask ci --with-deps\n(.*?)```", (REPO / "README.md").read_text(), re.DOTALL
    )

    def steps(text):
        return re.findall(r"^ +(Building|Collected|Built|Packaging|Audited|Testing) ", text, re.MULTILINE)

    assert steps(block) == steps((default_run / "stderr.txt").read_text()) != []
