"""The copy that a build gets: which files it holds, their dates, and its digest."""

import hashlib
import os
import shutil

import pytest
from support import commit, git, members, run, shared_library

OWN = {"CMakeLists.txt", "answer.cpp", "matrix.yaml", "pyproject.toml", "scale.hip", "src/tiny/__init__.py"}


def in_copy(project, script, **options):
    command = ["sh", "-ec", f'cd "$HIPWHEEL_SOURCE"; {script}']
    return project("shell", "--target=cpu", "--", *command, **options).stdout


def copied(project, **options):
    """The files of the copy, less those of the fixture."""
    return set(in_copy(project, "find . ! -type d -printf '%P\\n'", **options).splitlines()) - OWN


def write(project, *names):
    for name in names:
        project.write(name, "")


@pytest.fixture
def libs(tmp_path):
    return shared_library(tmp_path / "libs/libtiny_rocm72.so").parent


def test_every_ignore_rule_of_git_counts(project, tmp_path):
    upstream = tmp_path / "upstream"
    upstream.mkdir()
    commit(upstream)
    commit(project.path)
    git(project.path, "submodule", "add", upstream, "vendor")
    project.write("sub/.gitignore", "*.log\n!wanted.log\n")
    write(project, "sub/tracked.log", "build/lib/tracked.py")
    git(project.path, "add", "--force", "sub", "build")
    commit(project.path)
    project.append(".git/info/exclude", "private.py")
    project.append(".git/modules/vendor/info/exclude", "theirs.txt")
    (tmp_path / "xdg/git").mkdir(parents=True)
    (tmp_path / "xdg/git/ignore").write_text("*.bak\n")
    added = {"sub/wanted.log", "new\tfile.tar.gz", "vendor/new.txt", "src/tiny/fast.abi3.so"}
    write(
        project, *added, "sub/other.log", "src/tiny/private.py", "a.bak", "vendor/b.bak", "vendor/theirs.txt"
    )
    write(project, "env/pyvenv.cfg", "env/lib/a.py", "build/lib/old.py", "src/tiny/__pycache__/a.pyc")
    tracked = {".gitignore", ".gitmodules", "sub/.gitignore", "sub/tracked.log", "build/lib/tracked.py"}
    own_rules = {"XDG_CONFIG_HOME": tmp_path / "xdg"}
    assert copied(project, env=own_rules) == tracked | added | {"vendor/.gitignore"}

    git(project.path, "worktree", "add", "--detach", tmp_path / "linked")
    project.path = tmp_path / "linked"
    write(project, "private.py", "public.py")
    assert copied(project) == tracked | {"public.py"}


def test_a_link_into_another_checkout_brings_nothing_that_it_ignores(project, tmp_path):
    (tmp_path / "other").mkdir()
    commit(tmp_path / "other")
    (tmp_path / "other/.git/info/exclude").write_text("key\n")
    (project.path / "linked").symlink_to("../other")
    write(project, "linked/key", "linked/header.h")
    assert copied(project) == {"linked/.gitignore", "linked/header.h"}


@pytest.mark.parametrize("stub", [".git/HEAD", ".git", "../.git"])
def test_an_sdist_keeps_all_that_it_shipped(project, stub):
    shipped = {
        "PKG-INFO",
        "vendor/build/a.cmake",
        "tiny.egg-info/SOURCES.txt",
        "data/CACHEDIR.TAG",
        "dist/a.js",
    }
    write(project, *shipped)
    project.write(".gitignore", "build/\n*.egg-info\n")
    if stub == "../.git":
        git(project.path.parent, "init", "--quiet")
    else:
        project.write(stub, "gitdir: ../elsewhere\n")
    assert copied(project) == shipped | {".gitignore"}


def test_a_checkout_that_git_cannot_list_is_refused(project, tmp_path):
    commit(project.path)
    refusing = {"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1", "GIT_CONFIG_GLOBAL": "/dev/null"}
    printed = project("build", env=refusing, code=1).stderr
    assert "dubious ownership" in printed and "safe.directory" in printed

    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/bwrap").symlink_to(shutil.which("bwrap"))
    assert "install git" in project("build", env={"PATH": tmp_path / "bin"}, code=1).stderr
    shutil.rmtree(project.path / ".git")
    assert copied(project, env={"PATH": tmp_path / "bin"}) == {".gitignore"}


@pytest.mark.parametrize("tracked", ["nothing", "the sources", "the object too"])
def test_no_leftover_passes_for_up_to_date(project, tracked):
    project.write("Makefile", "a.o: answer.cpp\n\t: object\ntable.h: rows.txt\n\t: header\n")
    write(project, "rows.txt")
    if tracked != "nothing":
        commit(project.path)
    # The object is newer than its source, but may be for other flags. The header is older than its source.
    shared_library(project.path / "a.o")
    if tracked == "the object too":
        commit(project.path)
    write(project, "table.h")
    os.utime(project.path / "table.h", (1e9, 1e9))
    assert in_copy(project, "make a.o table.h") == ": object\n: header\n"


def test_an_ignored_module_that_the_wheel_lacks_is_named(project, libs):
    project.write("setup.py", "open('src/tiny/made.py', 'w')\nimport setuptools\nsetuptools.setup()")
    commit(project.path)
    project.append(".gitignore", "lost.py\nmade.py")
    write(project, "src/tiny/sub/lost.py", "src/tiny/made.py", "tools/lost.py")
    printed = project("wheel", "--no-isolation", "--libs", libs).stderr
    assert "git ignores in the package: src/tiny/sub/lost.py\n" in printed
    assert "tiny/made.py" in members(project.wheel())


def test_the_digest_is_that_of_the_tracked_files_whatever_hipwheel_writes_beside_them(project):
    def digest():
        project("build", "--timings=trace.json", env={"HIPWHEEL_CACHE_DIR": "cache"})
        return project.record("*.so")["source_digest"]

    project.save()
    git(project.path, "init", "--quiet")
    git(project.path, "add", ".")
    listing = run(["sha256sum", *sorted(OWN)], cwd=project.path).stdout
    assert digest() == "sha256:" + hashlib.sha256(listing.encode()).hexdigest()

    before = digest()
    shutil.copytree(project.output, project.path / "artifacts")
    own_cache = {"HIPWHEEL_CACHE_DIR": "cache"}
    project("cache", "export", "shard.tar.gz", env=own_cache)
    packing = ("wheel", "--no-isolation", "--libs=artifacts", "--out=wheelhouse")
    project(*packing, env=own_cache)
    assert digest() == before

    project.matrix["project"]["wheel"] = {"local": "edited"}
    assert "has changed" not in project(*packing, env=own_cache).stderr
