"""`hipwheel clean`. The shared roots and images are only listed; what is removed is the test's own."""

import fcntl
import json
import tarfile
import uuid

import pytest
from images import image_names
from support import run, start_hipwheel, wait_until


def listed(project, *words, **options):
    items = json.loads(project("clean", "--json", "--dry-run", *words, **options).stdout)["items"]
    return {item["name"]: item for item in items}


@pytest.fixture
def home(tmp_path):
    """A home with a file in each kind of folder."""
    for folder in ("roots/sid-1", "roots/sid-2", "roots/.partial-sid-3", "sdks/a", "downloads/b", "cache/c"):
        (tmp_path / "home" / folder).mkdir(parents=True)
        (tmp_path / "home" / folder / "file").write_bytes(bytes(1000))
    return tmp_path / "home"


def folders(home):
    return sorted(str(path.parent.relative_to(home)) for path in home.glob("*/*/file"))


def test_build_trees_go_and_the_next_build_works(project, sid):
    project("build", "--target", "cpu")
    assert sid.root.name in project("clean").stdout
    assert listed(project, "builds")["cpu"]["bytes"] > project.library("*_cpu.so").stat().st_size
    project("clean", "builds")
    assert listed(project, "builds") == {} and project.library("*_cpu.so").exists()
    assert "Built" in project("build", "--target", "cpu").stderr


def test_only_what_is_named_goes(project, home, tmp_path):
    # With no engine on PATH, `--all` cannot reach this machine's images.
    env = {"HIPWHEEL_HOME": home, "PATH": home}
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/file").write_text("kept")
    (home / "roots/sid-1/link").symlink_to(tmp_path / "outside")
    (home / "roots/linked").symlink_to(tmp_path / "outside")
    before = folders(home)
    assert listed(project, "--all", env=env)["sid-1"]["bytes"] == 1000
    project("clean", env=env)
    assert "did you mean `roots`" in project("clean", "sid-2", "root", env=env, code=2).stderr
    project("clean", "../outside", env=env, code=2)
    assert folders(home) == before

    project("clean", "sid-1", "Downloads", env=env)
    assert sorted(set(before) - set(folders(home))) == ["downloads/b", "roots/sid-1"]
    project("clean", "--all", env=env)
    assert folders(home) == ["cache/c"] and (tmp_path / "outside/file").exists()


def test_it_waits_for_a_root_that_is_being_made(project, home):
    (home / "locks").mkdir()
    with open(home / "locks/sid-3", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        clean = project.start("clean", "roots", env={"HIPWHEEL_HOME": home})
        assert "Waiting" in clean.stdout.readline()
        assert "roots/.partial-sid-3" in folders(home)
    clean.communicate()
    assert clean.returncode == 0 and folders(home) == ["cache/c", "downloads/b"]


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_a_derived_image_goes_and_another_is_not_listed(project, engine, tmp_path):
    with tarfile.open(tmp_path / "layer.tar", "w") as layer:
        layer.add(project.path / "scale.hip", "scale.hip")
    derived, other = (f"localhost/{name}:{uuid.uuid4().hex}" for name in ("hipwheel-setup", "users-own"))
    run([engine, "import", tmp_path / "layer.tar", other])
    try:
        run([engine, "tag", other, derived])
        images = listed(project, "images")
        assert images[derived]["location"] == engine and images[derived]["bytes"] > 0
        assert other not in images
        project("clean", derived)
        assert {name for name, _ in image_names(engine)} & {derived, other} == {other}
    finally:
        run([engine, "rmi", derived, other], code=None)


def test_it_waits_for_a_build_that_uses_the_root(project, sid, tmp_path):
    env = {"HIPWHEEL_HOME": tmp_path / "home"}
    root = tmp_path / "home/roots" / sid.root.name
    root.parent.mkdir(parents=True)
    root.symlink_to(sid.root)
    script = "touch gate; while [ -e gate ]; do sleep 0.1; done"
    project.append("CMakeLists.txt", f'execute_process(COMMAND sh -c "{script}")')
    with project.start("build", "--target", "cpu", env=env) as build:
        wait_until(lambda: list(project.path.glob(".hipwheel/**/gate")), "the configure")
        with start_hipwheel("clean", "roots", cwd=tmp_path, env=env) as clean:
            said, was_kept = clean.stdout.readline(), root.exists()
            next(project.path.glob(".hipwheel/**/gate")).unlink()
            printed = build.stdout.read() + clean.stdout.read()
    assert "Waiting" in said and was_kept and not root.exists()
    assert (build.returncode, clean.returncode) == (0, 0), printed
