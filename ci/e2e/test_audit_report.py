"""The audit's report for people: on the terminal, in annotations and in the job summary."""

import json
import re

import pytest
import wheels
from device_files import code_object
from wheels import compile_c, compile_hip, hip_library, link, stand_in

HOSTILE = "demo/<img src=x>|[a](b) *c*.so"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Twelve modules share two faults, and one library lacks a GPU."""
    needs = stand_in("libhelper.so")
    files = {
        f"m{n}.so": link(compile_c(f"int x{n};"), needs, flags=["-rpath=/opt/rocm/lib"]) for n in range(12)
    }
    files |= {f"{gpu}.co": code_object(gpu) for gpu in ("gfx90a", "gfx1100")}
    files |= {"libwhole.so": hip_library("gfx90a gfx1100"), HOSTILE: link(compile_hip())}
    return wheels.pack(tmp_path_factory.mktemp("report"), files)


def test_the_verdict_and_the_grid_come_first_and_findings_are_grouped(hipwheel, wheel):
    arguments = ["audit", "--no-matrix", "--arch=gfx90a,gfx1100", wheel]
    verdict, grid, *causes, last = hipwheel(*arguments, code=1).stdout.strip().split("\n\n")
    assert verdict == last == f"{wheel.name} failed: 13 errors, 12 warnings (3 causes)"
    assert [re.split(r"  +", line.strip()) for line in grid.splitlines()] == [
        ["gfx90a", "gfx1100"],
        [HOSTILE.removeprefix("demo/"), "yes", "MISSING"],
        ["libwhole.so", "yes", "yes"],
        ["code objects in 2 files", "yes", "yes"],
    ]
    assert [cause.splitlines()[0] for cause in causes] == [
        f"error[missing-architecture] {HOSTILE}",
        "error[platform-tag] 12 files",
        "warning[runpath] 12 files",
    ]
    assert causes[1].count("libhelper.so") == causes[1].count("fix:") == 1 and "and 8 more" in causes[1]
    assert len(json.loads(hipwheel(*arguments, "--json", code=1).stdout)["findings"]) == 25


def test_the_job_summary_has_the_same_report_and_names_stay_text(hipwheel, wheel, tmp_path):
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": tmp_path / "summary.md"}
    done = hipwheel("audit", "--no-matrix", "--arch=gfx90a,gfx1100", wheel, env=env, code=1)
    assert re.findall(r"^::(error|warning) ", done.stdout + done.stderr, re.MULTILINE) == [
        "error",
        "error",
        "warning",
    ]
    summary = (tmp_path / "summary.md").read_text()
    _, verdict, grid, causes, *_ = summary.split("\n\n")
    assert verdict == "The audit failed: 13 errors, 12 warnings (3 causes)."
    assert grid.endswith("| gfx1100 | MISSING | yes | yes |")
    assert re.findall(r"^\| (?:error|warning) \| (\S+)", causes, re.MULTILINE) == [
        "missing-architecture",
        "platform-tag",
        "runpath",
    ]
    assert r"\<img src=x\>\|\[a\](b) \*c\*.so" in grid and not re.search(r"(?<!\\)[<\[*]", summary)
