"""What was written against a release keeps working. test_stored_formats.py checks what a release stored."""

import ctypes
import json
import re
import shutil

import pytest
from caching import Cached
from releases import RELEASES, built, within
from support import BINARY, REPO, run, run_hipwheel

pytestmark = pytest.mark.full


@pytest.fixture(scope="module", params=RELEASES)
def release(request):
    return built(request.param)


def keys_of(value, path=""):
    """Every key of a JSON document, by its path."""
    if isinstance(value, list):
        return {key for item in value for key in keys_of(item, f"{path}[]")}
    if isinstance(value, dict):
        return {
            key
            for name, item in value.items()
            for key in {f"{path}.{name}", *keys_of(item, f"{path}.{name}")}
        }
    return set()


def test_every_command_and_flag_is_still_there(release):
    def flags(program, command):
        return set(
            re.findall(r"^ +(?:(-\w), )?(--[\w-]+)", run([program, *command, "-h"]).stdout, re.MULTILINE)
        )

    waiting, checked = [[]], 0
    while waiting:
        command = waiting.pop()
        assert flags(release / "hipwheel", command) <= flags(BINARY, command), command
        listed = (
            run([release / "hipwheel", *command, "-h"]).stdout.partition("Commands:\n")[2].split("\n\n")[0]
        )
        waiting += [
            [*command, name] for name in re.findall(r"^  (\S+)", listed, re.MULTILINE) if name != "help"
        ]
        checked += 1
    assert checked > 20


@pytest.mark.parametrize(
    "call",
    [
        "plan",
        "plan --all",
        "plan --all --os windows",
        "plan --rocm 7.2 --arch gfx1100;gfx90a",
        "plan --rocm 7.3",
        "plan --target debian-trixie",
        "plan --rocm 714",
        "plan --os macOS",
        "plan --target absent",
        "audit absent.whl",
    ],
)
def test_the_released_matrix_gives_the_same_plan_and_exit_code(release, call):
    old, new = (
        run([it, *call.split(), "--json"], cwd=release, code=None) for it in (release / "hipwheel", BINARY)
    )
    assert old.returncode == new.returncode, new.stderr
    # CHANGELOG.md lists these two changes to the preset.
    plans = (it.stdout.replace("{rocm-patch}-", "{rocm}-").replace(" virtualenv", "") for it in (old, new))
    assert within(*(json.loads(it or "null") for it in plans))


def test_every_released_matrix_key_is_still_known(release):
    old, new = (json.loads(run([it, "schema"]).stdout) for it in (release / "hipwheel", BINARY))

    def names(schema):
        return {key.rsplit(".", 1)[1] for key in keys_of(schema) if key.rsplit(".", 2)[-2] == "properties"}

    assert len(names(old)) > 50 and names(old) <= names(new)


@pytest.fixture(scope="module")
def stored(release, tmp_path_factory):
    """A project in which the release has run `ci`."""
    project = Cached(tmp_path_factory.mktemp("released") / "project")
    project.save()
    project.old = lambda *arguments, **options: run(
        [release / "hipwheel", *arguments], cwd=project.path, env=project.variables(None), **options
    )
    project.old("ci", "--all", "--no-isolation")
    return project


def test_a_released_wheel_passes_todays_test(stored):
    stored("test", "--all", stored.wheel())


def test_every_json_key_and_exit_code_of_a_finished_run_stays(stored, tmp_path):
    wheel, library = (shutil.copy(path, tmp_path) for path in (stored.wheel(), stored.library()))
    for call in [
        ["inspect", wheel],
        ["inspect", library],
        ["audit", wheel],
        ["audit", wheel, "--arch=gfx942"],
        ["audit", wheel, "--max-wheel-size=1KB", "--waive=size=it is a test"],
        ["diff", wheel, wheel],
        ["which", wheel, "--hip=6.4", "--gpu=gfx90a"],
        ["which", wheel, "--hip=6.4", "--gpu=gfx942"],
        ["check-tag", "v1.0", wheel],
        ["check-tag", "v2.0", wheel],
        ["collect", "--from", tmp_path, "--out", tmp_path / "collected"],
        ["cache", "stats"],
        ["cache", "export", tmp_path / "again.tar.gz"],
        ["doctor"],
        ["clean", "--dry-run", "builds"],
        ["build", "--arch=gfx942"],
        ["ci", "--no-isolation"],
    ]:
        old, new = stored.old(*call, "--json", code=None), stored(*call, "--json", code=None)
        assert old.returncode == new.returncode != 2, (call, old.stderr, new.stderr)
        lost = keys_of(json.loads(old.stdout or "null")) - keys_of(json.loads(new.stdout or "null"))
        assert not lost, call


def test_nibbles_released_c_functions_keep_their_types(release, default_run):
    headers = [(tree / "kernels/csrc/nibble.h").read_text() for tree in (release, REPO)]
    declared = [
        {" ".join(it.split()) for it in re.findall(r"^NIBBLE_API .*?;", text, re.M | re.S)}
        for text in headers
    ]
    assert len(declared[0]) > 10 and declared[0] <= declared[1]
    library = ctypes.CDLL(str(default_run / "output/Linux/X64/libnibble_cpu.so"))
    assert all(hasattr(library, re.search(r"(\w+)\(", declaration)[1]) for declaration in declared[0])


def test_nibbles_released_tests_pass_on_todays_wheel(release, default_wheel):
    printed = run_hipwheel("test", default_wheel, cwd=release).stderr
    assert re.search(r"\d{3} passed", printed)
