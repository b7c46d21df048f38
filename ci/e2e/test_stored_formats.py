"""What a release stored still opens, whole. releases.py had each release write these files."""

import hashlib
import json
import re
import tarfile

import pytest
from releases import RELEASES, archive_of, within
from support import members, run

# A unit's file holds a digest, then JSON.
SEAL_LENGTH = 64
PROJECTS = [("d711e55", "cmake"), ("40826dc", "cmake"), ("40826dc", "pep517")]


def unpack(archive, folder):
    with tarfile.open(archive) as opened:
        opened.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize(("commit", "driver"), PROJECTS)
def test_a_released_matrix_gives_the_same_plan(commit, driver, hipwheel, tmp_path):
    project = unpack(archive_of(commit), tmp_path) / driver
    planned = json.loads(hipwheel("plan", "--all", "--json", cwd=project).stdout)
    assert within(json.loads(project.with_suffix(".json").read_text()), planned)


@pytest.mark.parametrize(("commit", "driver"), PROJECTS)
def test_a_released_build_gives_a_wheel_with_its_whole_records(commit, driver, hipwheel, tmp_path):
    project = unpack(archive_of(commit), tmp_path) / driver
    records = {path.name: json.loads(path.read_text()) for path in project.rglob("*.so.hipwheel.json")}
    assert len(records) == {"cmake": 2, "pep517": 1}[driver]
    assert any(project.rglob("hipwheel-build.json")) == (driver == "pep517")
    for selection in [["--all"], *[["--libs", "output"]] * (driver == "cmake")]:
        done = hipwheel("wheel", *selection, "--no-isolation", cwd=project)
        assert not re.search("^warning", done.stderr, re.MULTILINE)
        wheel = project / done.stdout.strip()
        packed = members(wheel)
        for name, record in records.items():
            (new,) = (json.loads(text) for path, text in packed.items() if path.endswith(name))
            # A library that needs ROCm gets runpaths, and its record then has both hashes.
            assert within(record, new | {"sha256": new.get("built_sha256", new["sha256"])})
            assert hashlib.sha256(packed[f"tiny/{record['library']}"]).hexdigest() == new["sha256"]
        hipwheel("audit", "--all", wheel, cwd=project)


@pytest.mark.parametrize("commit", RELEASES)
def test_a_released_cache_bundle_opens_whole(commit, hipwheel, tmp_path):
    def entries(folder, kind):
        return {
            path.name: run(["zstd", "-dc", path], errors="surrogateescape").stdout
            for path in folder.rglob(f"*.{kind}")
        }

    bundle, cache = unpack(archive_of(commit), tmp_path) / "bundle.tar.gz", tmp_path / "cache"
    assert "warning" not in hipwheel("cache", "import", bundle, env={"HIPWHEEL_CACHE_DIR": cache}).stderr
    bundled = unpack(bundle, tmp_path / "bundled")
    assert len(entries(bundled, "object")) >= 4 and entries(cache, "object") == entries(bundled, "object")
    old, new = (
        {name: json.loads(text[SEAL_LENGTH:]) for name, text in entries(folder, "unit").items()}
        for folder in (bundled, cache)
    )
    assert len(old) >= 4 and within(old, new)
