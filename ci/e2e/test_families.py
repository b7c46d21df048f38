"""`wheel.families`: one wheel for each family of GPUs."""

import json
import shutil

import pytest
from portable import DRIVERS, use_driver
from support import assert_auditwheel_agrees, members

FAMILIES = {"cdna": ["gfx9*"], "rdna": ["gfx1*"]}


def gpus_in(project, wheel):
    printed = json.loads(project("inspect", "--json", wheel).stdout)
    return sorted({gpu for library in printed["libraries"] for gpu in library["architectures"]})


@pytest.mark.parametrize("driver", DRIVERS)
def test_each_family_gets_a_wheel_from_the_same_cached_units(project, driver, tmp_path):
    if driver == "pep517":
        use_driver(project, driver)
    project.matrix["architectures"] = [{"add": ["gfx90a", "gfx1100"]}]
    project("build", "--all")
    project.matrix["project"]["wheel"] = {
        "families": FAMILIES,
        "name": "{name}-{family}",
        "local": "{family}",
    }
    planned = json.loads(project("plan", "--all", "--json").stdout)["wheels"]
    assert [(it["family"], it["architectures"]) for it in planned] == [
        ("cdna", ["gfx90a"]),
        ("rdna", ["gfx1100"]),
    ]

    built = json.loads(project("build", "--all", "--json").stdout)["targets"]
    units = [unit for build in built for unit in build["compile"]["units"] if unit["architecture"]]
    assert [(unit["architecture"], unit["outcome"]) for unit in units] == [
        ("gfx90a", "reused"),
        ("gfx1100", "reused"),
    ]

    project("ci", "--all")
    cdna, rdna = sorted(project.dist.iterdir())
    assert cdna.name.startswith("tiny_cdna-1.0+cdna-")
    assert (gpus_in(project, cdna), gpus_in(project, rdna)) == (["gfx90a"], ["gfx1100"])
    for wheel in (cdna, rdna):
        assert ("tiny/libtiny_cpu.so" in members(wheel)) == (driver == "cmake")
        assert_auditwheel_agrees(wheel)

    project("audit", "--all", cdna, rdna)
    assert (
        "family-rdna is planned, and is not among those given"
        in project("audit", "--all", cdna, code=1).stdout
    )
    project("check-tag", "v1.0", cdna, rdna)
    assert project("test", "--all", "--arch=gfx1100").stdout.split() == [str(rdna)]

    libs = shutil.move(project.path / "output", tmp_path / "libs")
    if driver == "pep517":
        assert "other `wheel.families`" in project("wheel", "--libs", libs, code=1).stderr
        shutil.rmtree(libs / "Linux/X64/hip")
    again = project("wheel", "--all", "--libs", libs, "--out", tmp_path / "again").stdout.split()
    assert [members(wheel) for wheel in again] == [members(cdna), members(rdna)]

    # The matrix moves a GPU to a family whose wheel lacks it.
    project.matrix["project"]["wheel"]["families"] = {"cdna": ["gfx*"], "rdna": ["gfx1*"]}
    assert "gfx1100" in project("audit", "--all", cdna, rdna, code=1).stdout


def test_a_gpu_in_no_family_is_refused(project):
    project.matrix["project"]["wheel"] = {"families": {"cdna": ["gfx9*"]}, "local": "{family}"}
    project("plan")
    refused = project("plan", "--arch=gfx90a,gfx1100", code=None)
    assert refused.returncode
    assert "no family holds gfx1100" in refused.stderr
