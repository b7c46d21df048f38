"""The rule `metadata`."""

import sys

import pytest
import wheels
from support import run
from wheels import only

USUAL = "Metadata-Version: 2.4\nName: demo\nVersion: 1.0\n"
BY_URL = "far @ https://user:hidden@example.invalid/far-1.0.tar.gz ; extra == 'fast'"
MATRIX = (
    "version: 1\nproject: {package: demo}\ntargets: [{os: Linux, backend: cpu, image: a, default: true}]\n"
)


@pytest.fixture
def audit(hipwheel, tmp_path):
    return wheels.auditor(hipwheel, tmp_path)


@pytest.mark.parametrize(
    ("wrong", "right", "said"),
    [
        (USUAL.replace("1.0", "1.0+rocm7"), USUAL.replace("1.0", "1.0.0"), "its Version is `1.0+rocm7`"),
        (USUAL.replace("demo", "other"), USUAL.replace("demo", "Demo"), "its Name is `other`"),
        (USUAL.replace("Name: demo\n", "\nName: demo\n"), USUAL.replace("\n", "\r\n"), "it has no Name"),
        ("\ufeff" + USUAL, USUAL + "Author: \u00c5sa\n", "byte order mark"),
        (USUAL.replace("2.4", "3.0"), USUAL.replace("2.4", "1.2"), "Metadata-Version is not valid"),
        (USUAL + "Requires-Dist: a>=1.*\n", USUAL + "Requires-Dist: a (==1.*)\n", "`a>=1.*`"),
        (USUAL + "Requires-Python: 3.9\n", USUAL + "Requires-Python: >=3.9, <4\n", "Requires-Python"),
        (USUAL + f"Requires-Dist: {BY_URL}\n", USUAL + f"\nRequires-Dist: {BY_URL}\n", "by URL: `far @"),
        (USUAL + f"Summary: {'x' * 513}\n", USUAL + f"Summary: {'x' * 512}\n", "512 characters"),
        (USUAL + "Classifier: Private :: No\n", USUAL + "Classifier: Typing :: Typed\n", "private"),
        (USUAL + f"Project-URL: {'x' * 33}, u\n", USUAL + f"Project-URL: x, {'u' * 33}\n", "label"),
        (USUAL + "License-File: A\n", USUAL.replace("2.4", "2.1") + "License-File: A\n", "licenses"),
        (USUAL + "License: A\nLicense-Expression: MIT\n", USUAL + "License-Expression: MIT\n", "beside"),
        (USUAL + "Description-Content-Type: md\n", USUAL + "Description-Content-Type: text/x-rst\n", "`md`"),
    ],
)
def test_a_fault_and_its_near_miss(audit, wrong, right, said):
    findings = audit({}, metadata=wrong.encode())
    assert {(it["rule"], it["severity"]) for it in findings} == {("metadata", "error")}
    assert said in findings[0]["message"] and "hidden" not in findings[0]["message"]
    assert audit({}, metadata=right.encode()) == []


def test_pip_refuses_what_disagrees_with_the_name(hipwheel, tmp_path):
    wheel = wheels.pack(tmp_path, {}, tag="any", metadata=USUAL.replace("1.0", "1.1").encode())
    pip = [sys.executable, "-m", "pip", "install", "--dry-run", "--no-index", f"--find-links={tmp_path}"]
    assert "inconsistent version" in run([*pip, "demo"], code=1).stdout
    only(wheels.audit(hipwheel, "--no-matrix", wheel), "metadata")


def test_only_a_wheel_for_pypi_is_held_to_pypis_rules(hipwheel, audit, tmp_path):
    def under(workflow):
        return audit({}, requires=[BY_URL], matrix=f"{MATRIX}workflow: {{{workflow}}}\n")

    only(under(""), "metadata")
    only(under("repository-url: 'https://test.pypi.org/legacy/'"), "metadata")
    assert under("publish: false") == [] and under("repository-url: 'https://example.invalid/'") == []

    local = USUAL.replace("1.0", "1.0+rocm7") + f"Requires-Dist: {BY_URL}\n"
    wheel = wheels.pack(tmp_path / "local", {}, metadata=local.encode())
    wheel = wheel.rename(wheel.with_name(wheel.name.replace("1.0", "1.0+rocm7")))
    assert "metadata" not in {it["rule"] for it in wheels.audit(hipwheel, "--no-matrix", wheel)}


def test_the_fix_for_a_wheel_that_was_renamed_to_another_tag_works(hipwheel, tmp_path):
    built = wheels.pack(tmp_path, {})
    renamed = built.rename(built.with_name(built.name.replace("2_28", "2_34")))
    fix = only(wheels.audit(hipwheel, "--no-matrix", renamed), "platform-tag")["fix"]
    assert fix.index("name that fits") < fix.index("`wheel tags`")
    retag = [sys.executable, "-m", "wheel", "tags", "--platform-tag=manylinux_2_34_x86_64"]
    run([*retag, renamed.rename(built)])
    assert wheels.audit(hipwheel, "--no-matrix", renamed) == []
