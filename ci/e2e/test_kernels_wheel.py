"""The repository's own matrix puts libraries from several real compilers in one wheel."""

import json
import zipfile

import pytest
from support import Root, checkout

pytestmark = pytest.mark.full


def test_one_wheel_serves_three_real_hip_versions(hipwheel, sid, trixie, run_folder, tmp_path):
    folder = checkout(tmp_path)
    # The wheel is tested in the first target's toolchain.
    targets = [f"--target={name}" for name in ("debian-experimental", "debian-sid", "debian-trixie", "cpu")]
    printed = hipwheel("ci", "--with-deps", "--arch", "gfx90a,gfx1100", *targets, cwd=folder).stderr
    assert "in debian-experimental on Python" in printed and " passed in" in printed
    (wheel,) = (folder / "dist").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")

    roots = (trixie, sid, Root("debian-experimental", run_folder))
    versions = [root.run(["hipconfig", "--version"], cwd=folder).stdout for root in roots]
    files = ["libnibble_rocm{}{}.so".format(*version.split(".")) for version in versions]
    assert [version[0] for version in versions] == ["5", "6", "7"]
    for root, version, file in zip(roots, versions, files, strict=True):
        (tmp_path / "site/torch.py").write_text(f"class version: hip = {version!r}")
        done = root.run(["python3", "-B", "-m", "nibble", "--json"], cwd=tmp_path / "site")
        report = json.loads(done.stdout)
        assert report["files"] == ["libnibble_cpu.so", *files]
        assert (report["selected"], report["match"]) == (file, "exact")
        assert report["gpu"]["loads"], report["gpu"]
