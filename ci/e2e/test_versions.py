"""Development versions, and the file names that `plan` foretells."""

import fnmatch
import json
import sys

import pytest
from example_projects import metadata_of
from support import commit, git, members, run, shared_library


@pytest.fixture
def nightly(project, tmp_path, monkeypatch):
    """It was committed late on 30 December in UTC, when the committer already had the 31st."""
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2026-12-31T08:30:00+09:00")
    monkeypatch.setenv("TZ", "JST-9")
    project.matrix["project"]["wheel"] = {"version": "{version}.dev{date}", "local": "g{commit}"}
    libs = shared_library(tmp_path / "libs/libtiny_rocm72.so").parent

    def pack(*flags, code=0):
        done = project("wheel", "--no-isolation", "--libs", libs, *flags, code=code)
        return (project.dist / done.stdout.strip(), done.stderr)

    project.pack = pack
    return project


def test_a_commit_gives_one_version_in_the_name_the_metadata_and_the_plan(nightly, tmp_path):
    assert "need git" in nightly.pack(code=2)[1]
    assert "tiny-1.0.dev*+g*-py3-none-manylinux_*_x86_64.whl" in nightly("plan").stdout
    commit(nightly.path)
    version = f"1.0.dev20261230+g{git(nightly.path, 'rev-parse', 'HEAD')[:7]}"
    wheel, said = nightly.pack()
    assert wheel.name.startswith(f"tiny-{version}-") and "last commit" not in said
    assert f"Version: {version}" in metadata_of(wheel) and f"tiny-{version}.dist-info/RECORD" in members(
        wheel
    )
    (planned,) = json.loads(nightly("plan", "--json").stdout)["wheels"]
    assert version in planned["file"] and fnmatch.fnmatch(wheel.name, planned["file"])
    run([sys.executable, "-m", "pip", "install", "--no-index", "--target", tmp_path / "site", wheel])
    assert nightly.pack("--out", tmp_path / "again")[0].read_bytes() == wheel.read_bytes()

    assert nightly.pack("--no-dev-version")[0].name.startswith("tiny-1.0+g")
    nightly.append("answer.cpp", "// more")
    assert "changes that are not in it" in nightly.pack()[1]


@pytest.mark.parametrize(
    ("own", "template", "version"),
    [
        ("1.1.dev0+abc", "{version}.dev{date}", "1.1.dev20261230+abc"),
        ("1.1rc1", "{version}-DEV{date}+Nightly", "1.1rc1.dev20261230+nightly"),
        ("1.1.dev0", "{version}.post1", None),
    ],
)
def test_the_template_meets_the_backends_own_version(nightly, own, template, version):
    nightly.write("pyproject.toml", f'[project]\nname = "tiny"\nversion = "{own}"\n')
    nightly.matrix["project"]["wheel"] = {"version": template}
    commit(nightly.path)
    wheel, said = nightly.pack(code=0 if version else 1)
    assert wheel.name.split("-")[1] == version if version else "`1.1.dev0.post1`, which is no version" in said
