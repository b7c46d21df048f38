"""What was written against a release keeps working, and what it stored still opens.

The release is built from the repository's history, so these tests need a clone that has it.
"""

import ctypes
import fcntl
import hashlib
import json
import re
import shutil

import pytest
from caching import Cached
from support import BINARY, REPO, members, run, run_hipwheel, sha256

pytestmark = pytest.mark.full

# It released version 1 of the matrix, of library records and of cache bundles.
RELEASE = "d711e55"
# A unit's file holds a digest, then JSON.
SEAL_LENGTH = 64


@pytest.fixture(scope="module")
def release():
    """The release's tree, with its binary as `hipwheel`. It is built once, and kept in target/ci."""
    folder = (REPO / "target/ci").resolve() / f"release-{RELEASE}"
    folder.mkdir(exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "hipwheel").exists():
            run(["git", "archive", "--output", folder / "tree.tar", RELEASE], cwd=REPO)
            run(["tar", "--extract", "--file", "tree.tar"], cwd=folder)
            own = shutil.ignore_patterns("incremental", "*hipwheel*", "cli-*")
            shutil.copytree(BINARY.parent, folder / "target/debug", ignore=own, dirs_exist_ok=True)
            variables = {"CARGO_TARGET_DIR": folder / "target", "CARGO_INCREMENTAL": "0"}
            run(["cargo", "build", "--locked"], cwd=folder, env=variables)
            (folder / "target/debug/hipwheel").rename(folder / "hipwheel")
            shutil.rmtree(folder / "target")
    return folder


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


def within(old, new):
    """Whether `new` says all that `old` does. It may have further keys."""
    if isinstance(old, dict):
        return all(name in new and within(value, new[name]) for name, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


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
    assert within(json.loads(old.stdout or "null"), json.loads(new.stdout or "null"))


def test_every_released_matrix_key_is_still_known(release):
    old, new = (json.loads(run([it, "schema"]).stdout) for it in (release / "hipwheel", BINARY))

    def names(schema):
        return {key.rsplit(".", 1)[1] for key in keys_of(schema) if key.rsplit(".", 2)[-2] == "properties"}

    assert len(names(old)) > 50 and names(old) <= names(new)


@pytest.fixture(scope="module")
def stored(release, tmp_path_factory):
    """A project in which the release has run `ci` and written a cache bundle."""
    project = Cached(tmp_path_factory.mktemp("released") / "project")
    project.save()
    project.old = lambda *arguments, **options: run(
        [release / "hipwheel", *arguments], cwd=project.path, env=project.variables(None), **options
    )
    project.old("ci", "--all", "--no-isolation")
    project.old("cache", "export", project.path.with_name("bundle.tar.gz"))
    return project


def test_released_records_open_whole(stored, tmp_path):
    records = {path.name: json.loads(path.read_text()) for path in stored.output.glob("*.json")}
    assert len(records) == 2
    for selection in (["--all"], ["--libs", stored.output]):
        done = stored("wheel", *selection, "--no-isolation", "--out", tmp_path)
        assert not re.search("^warning", done.stderr, re.MULTILINE)
        packed = members(done.stdout.strip())
        for name, record in records.items():
            # A library that needs ROCm gets runpaths, and its record then has both hashes.
            new = json.loads(packed[f"tiny-1.0.dist-info/hipwheel/{name}"])
            assert within(record, new | {"sha256": new.get("built_sha256", new["sha256"])})
            assert hashlib.sha256(packed[f"tiny/{record['library']}"]).hexdigest() == new["sha256"]
    stored("audit", "--all", stored.wheel())
    stored("test", "--all", stored.wheel())


def test_a_released_cache_bundle_opens_whole(stored, tmp_path):
    def objects(cache):
        return {path.name: sha256(path) for path in cache.glob("v1/*/*.object")}

    def variants(unit):
        return json.loads(run(["zstd", "--decompress", "--stdout", unit]).stdout[SEAL_LENGTH:])

    done = stored(
        "cache", "import", stored.path.with_name("bundle.tar.gz"), env={"HIPWHEEL_CACHE_DIR": tmp_path}
    )
    assert "warning" not in done.stderr
    assert len(objects(tmp_path)) >= 4 and objects(tmp_path) == objects(stored.cache)
    assert len(stored.entries("unit")) >= 4
    for unit in stored.entries("unit"):
        assert within(variants(unit), variants(tmp_path / unit.relative_to(stored.cache)))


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
