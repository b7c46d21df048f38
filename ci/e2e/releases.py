"""Builds an earlier release from the repository's history, and has it write the files that users store.

After a release that changes a stored format, add its commit to RELEASES. Then run
`python ci/e2e/releases.py COMMIT`, and commit the archive that it writes.
"""

import fcntl
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from caching import Cached
from example_projects import Scripted, own_backend
from support import BINARY, FIXTURES, REPO, run

RELEASES = ["d711e55", "40826dc"]


def built(commit):
    """The release's tree, with its binary as `hipwheel`. It is built once, and kept in target/ci."""
    folder = (REPO / "target/ci").resolve() / f"release-{commit}"
    folder.mkdir(exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "hipwheel").exists():
            run(["git", "archive", "--output", folder / "tree.tar", commit], cwd=REPO)
            run(["tar", "--extract", "--file", "tree.tar"], cwd=folder)
            own = shutil.ignore_patterns("incremental", "*hipwheel*", "cli-*")
            shutil.copytree(BINARY.parent, folder / "target/debug", ignore=own, dirs_exist_ok=True)
            variables = {"CARGO_TARGET_DIR": folder / "target", "CARGO_INCREMENTAL": "0"}
            run(["cargo", "build", "--locked"], cwd=folder, env=variables)
            (folder / "target/debug/hipwheel").rename(folder / "hipwheel")
            shutil.rmtree(folder / "target")
    return folder


def within(old, new):
    """Whether `new` says all that `old` does. It may have further keys."""
    if isinstance(old, dict):
        return all(name in new and within(value, new[name]) for name, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


def archive_of(commit):
    return FIXTURES / f"stored/{commit}.tar.gz"


def store(commit, folder):
    """Archives a built project for each driver that the release has, their plans, and a cache bundle."""

    def release(project, *arguments):
        variables = {"HIPWHEEL_CACHE_DIR": folder / "cache"}
        return run([built(commit) / "hipwheel", *arguments], cwd=project.path, env=variables).stdout

    projects = [Cached(folder / "cmake")]
    if "pep517" in release(projects[0], "schema"):
        projects.append(Scripted(folder / "pep517"))
        projects[-1].write("own.py", own_backend(Scripted.KERNEL))
    for project in projects:
        project.save()
        project.path.with_suffix(".json").write_text(release(project, "plan", "--all", "--json"))
        release(project, "build", "--all", "--with-deps")
        shutil.rmtree(project.path / ".hipwheel")
    release(projects[0], "cache", "export", folder / "bundle.tar.gz")
    shutil.rmtree(folder / "cache")
    archive_of(commit).parent.mkdir(exist_ok=True)
    with tarfile.open(archive_of(commit), "w:gz") as archive:
        archive.add(folder, ".")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        store(sys.argv[1], Path(scratch))
