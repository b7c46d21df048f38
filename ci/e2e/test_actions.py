"""What commands report inside GitHub Actions: groups, annotations, outputs and the summary."""

import json
import re
import shlex

import pytest
from runner import commands
from support import Project, run, run_hipwheel

FORGED = ["::set-output name=a::b", "x ##[add-path]/tmp", "x\\r::stop-commands::b"]


class Step:
    """Runs hipwheel as a step would, in a project that lies in an oddly named folder of the checkout."""

    def __init__(self, folder):
        self.workspace, self.output, self.summary = folder / "checkout", folder / "output", folder / "summary"
        self.project = Project(self.workspace / "a,b 100%")
        run(["git", "init", self.workspace])

    def __call__(self, *arguments, code=0, **env):
        self.output.write_text("")
        self.summary.write_text("")
        env = {
            "GITHUB_ACTIONS": "true",
            "GITHUB_WORKSPACE": self.workspace,
            "GITHUB_OUTPUT": self.output,
            "GITHUB_STEP_SUMMARY": self.summary,
            **env,
        }
        done = self.project(*arguments, env=env, code=code)
        done.commands = commands(done.stdout + done.stderr)
        done.errors = [(where, text) for name, where, text in done.commands if name == "error"]
        pairs = (line.split("=", 1) for line in self.output.read_text().splitlines())
        done.outputs = {name: json.loads(value) for name, value in pairs}
        done.summary = self.summary.read_text()
        return done


@pytest.fixture
def step(sid, tmp_path):
    return Step(tmp_path)


def test_a_build_reports_its_grid_and_nothing_that_it_prints_is_a_command(step):
    for line in FORGED:
        step.project.append("CMakeLists.txt", f'message("{line}")')
    built = step("build", "--json", "--arch", "gfx90a,gfx1100")
    library = step.project.library()
    assert json.loads(built.stdout)["targets"][0]["target"] == "hip"
    assert built.outputs == {"libraries": [str(library)]}
    names = [name for name, *_ in built.commands]
    assert names and names == ["group", "endgroup"] * (len(names) // 2)
    assert "add-path" in built.stderr and "stop-commands" in built.stderr
    assert re.search(r"\| cache hits \|.*\n.*\n\| hip \| \d+ \|", built.summary)
    assert re.search(rf"\| {library.name} \| [\d.]+ KiB \| 2 \|", built.summary)
    assert re.findall(r"\| (gfx\w+) \| [\d.]+ KiB \|", built.summary) == ["gfx90a", "gfx1100"]

    (wheel,) = step("wheel", "--arch", "gfx90a,gfx1100").outputs["wheels"]
    audited = step("audit", wheel, "--all", "--max-wheel-size", "1", "--waive", "size=<b>|*", code=1)
    assert audited.outputs == {"passed": False}
    assert "audit: missing-library" in [where["title"] for where, _ in audited.errors]
    assert "audit: size" not in [where.get("title") for _, where, _ in audited.commands]
    assert "The audit failed" in audited.summary and "| gfx1100 |" in audited.summary
    assert re.search(r"\| waived \| size \|.* \| \\<b\\>\\\|\\\* \|\n", audited.summary)


def test_a_compile_error_is_shown_at_its_line_with_the_command_that_repeats_it(step):
    step.project.write("detail/gpu.h", "\n#ifdef __gfx942__\n#error 50%0A ##[group]no\n#endif\n")
    step.project.append("scale.hip", '#include "detail/../detail/gpu.h"')
    failed = step("build", "--arch", "gfx942", code=1)
    ((where, text),) = failed.errors
    assert where == {"file": "a,b 100%/detail/gpu.h", "line": "3", "col": "2"}
    assert "50%0A ##[group]no" in text
    assert [name for name, *_ in failed.commands][-2:] == ["endgroup", "error"]

    command = re.search("^reproduce: (.*)", failed.stderr, re.MULTILINE)[1]
    assert command == "hipwheel build --matrix 'a,b 100%/matrix.yaml' --target hip --arch gfx942"
    assert f"\n    {command}\n" in failed.summary
    again = run_hipwheel(*shlex.split(command)[1:], cwd=step.workspace, code=1)
    assert "gpu.h:3:2: error" in again.stderr and f"reproduce: {command}\n" in again.stderr
    assert "::error" not in again.stderr and "::group" not in again.stderr


def test_each_error_is_annotated_and_the_command_has_the_variables_that_are_no_secret(step):
    step.project.matrix["project"]["pass-env"] = ["STRICT", "LOGIN", "UNSET"]
    step.project.matrix["workflow"] = {"env": {"STRICT": "a b"}}
    step.project.write("answer.cpp", "int a = one;\n\nint b = two;\n")
    failed = step("build", "--target", "cpu", code=1, STRICT="a b", LOGIN="hunter2")
    assert [where["line"] for where, _ in failed.errors] == ["1", "3"]
    assert "reproduce: STRICT='a b' hipwheel build " in failed.stderr
    assert "--target cpu\n# with the same LOGIN\n" in failed.stderr
    assert "hunter2" not in failed.stderr + failed.summary


def test_a_toolchain_that_cannot_be_had_gives_a_command_too(step, tmp_path):
    failed = step("build", "--offline", code=1, HIPWHEEL_HOME=tmp_path / "empty")
    assert re.search("^reproduce: hipwheel build .* --target hip$", failed.stderr, re.MULTILINE)
    assert "is an image" in step("build", "--image-digest", "sha256:" + "0" * 64, code=2).stderr


def test_a_cmake_error_is_shown_at_its_line_without_secrets(step):
    step.project.matrix["project"]["pass-env"] = ["MY_TOKEN"]
    step.project.write("CMakeLists.txt", 'project(x NONE)\n\nmessage(FATAL_ERROR "got $ENV{MY_TOKEN}")\n')
    failed = step("build", "--target", "cpu", code=1, MY_TOKEN="hunter2hunter2")
    assert [where for where, _ in failed.errors] == [{"file": "a,b 100%/CMakeLists.txt", "line": "3"}]
    assert "got ***" in failed.summary and "hunter2" not in failed.stderr + failed.summary


def test_a_matrix_error_is_shown_at_its_line_and_its_text_stays_text(step):
    step.project.matrix["targets"][0]["os"] = "x\n::warning::a ##[group]b"
    failed = step("plan", code=2)
    lines = (step.project.path / "matrix.yaml").read_text().splitlines()
    ((name, where, _),) = failed.commands
    assert (name, where["file"]) == ("error", "a,b 100%/matrix.yaml")
    assert "::warning::a" in lines[int(where["line"]) - 1]


def test_plan_gives_its_targets_and_its_json_keeps_every_value(step):
    step.project.matrix["project"]["env"] = {"ODD": "##[error]x"}
    planned = step("plan", "--all", "--json")
    assert planned.outputs == {"targets": ["hip", "cpu"]}
    assert json.loads(planned.stdout)["targets"][0]["env"] == {"ODD": "##[error]x"}
    assert not planned.commands and "| hip | debian sid | gfx90a |" in planned.summary
    assert [name for name, *_ in step("plan", "--rocm", "9.9").commands] == ["warning"]


def test_a_summary_that_cannot_be_written_fails_nothing(step):
    (warning,) = step("plan", GITHUB_STEP_SUMMARY=step.workspace).commands
    assert warning[0] == "warning" and "GITHUB_STEP_SUMMARY" in warning[2]


def test_outside_actions_the_runners_files_are_left_alone(step):
    planned = step("plan", GITHUB_ACTIONS=None)
    assert (planned.outputs, planned.summary) == ({}, "")
