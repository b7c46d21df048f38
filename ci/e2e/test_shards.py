"""Shards on separate machines, and the bundles that carry their work."""

import io
import json
import tarfile

import pytest
from caching import Cached
from example_projects import Scripted, own_backend

LIST = ["--arch", "gfx90a:xnack-,gfx942,gfx1100"]


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    """The folder of two shards' bundles, and the library of one machine."""
    folder = tmp_path_factory.mktemp("shards")
    project = Cached(folder / "project")
    digests = project.build(*LIST).digests
    parts = {1: {"scale.hip gfx1100", "scale.hip gfx90a:xnack-"}, 2: {"scale.hip gfx942", "answer.cpp host"}}
    for number, part in parts.items():
        project.cache = folder / f"cache-{number}"
        shard = project.build(*LIST, "--shard", f"{number}/2")
        assert (shard.compiled, shard.reused, shard.digests) == (part, set(), [])
        project("cache", "export", folder / f"bundles/shard-{number}/cache.tar.gz")
    return folder / "bundles", digests


def test_the_link_job_compiles_no_device_code_and_gives_the_same_bytes(sharded, tmp_path):
    bundles, digests = sharded
    project = Cached(tmp_path / "project")
    assert "from 2 bundles" in project("cache", "import", bundles).stdout
    build = project.build(*LIST)
    assert (build.compiled, build.digests) == ({"scale.hip host"}, digests)


def test_a_lost_or_damaged_shard_costs_only_its_compiles(sharded, tmp_path):
    bundles, digests = sharded
    project = Cached(tmp_path / "project")
    cut = tmp_path / "cut.tar.gz"
    cut.write_bytes((bundles / "shard-2/cache.tar.gz").read_bytes()[:900])
    arguments = ["cache", "import", cut, tmp_path / "never-arrived", bundles / "shard-1/cache.tar.gz"]
    assert "never-arrived" in project(*arguments, code=1).stderr
    assert f"warning: {cut}" in project(*arguments, "--keep-going").stderr
    build = project.build(*LIST)
    assert build.compiled == {"answer.cpp host", "scale.hip host", "scale.hip gfx942"}
    assert build.digests == digests

    # The cache now holds everything, and the tree is up to date.
    assert project.build(*LIST, "--shard", "2/2").reused == {"scale.hip gfx942", "answer.cpp host"}
    exported = project("cache", "export", tmp_path / "small.tar.gz", "--last-build", "--json")
    assert json.loads(exported.stdout) == {"units": 2, "objects": 2}
    assert project.build(*LIST, "--shard", "9/9").summary["units"] == []
    assert project.build(*LIST).digests == digests


def test_many_files_are_dealt_out_whole_and_the_last_job_only_links(tmp_path):
    project, one = Cached(tmp_path / "project"), ["--arch", "gfx90a"]
    for number in range(5):
        project.write(f"part {number}/k.hip", f"__attribute__((device)) int part{number};" + " " * 200)
        project.append("CMakeLists.txt", f'target_sources(tiny PRIVATE "part {number}/k.hip")')
    parts = [project.build(*one, "--shard", f"{number}/3") for number in (1, 2, 3)]
    assert [(len(part.compiled), part.reused) for part in parts] == [(5, set()), (4, set()), (4, set())]
    last = project.build(*one)
    assert (last.compiled, last.digests) == (set(), project.build(*one, "--plain").digests)


def test_a_backends_shards_divide_its_files_though_it_fails_without_the_others_objects(tmp_path):
    project, env = Scripted(tmp_path / "project"), {"HIPWHEEL_CACHE_DIR": tmp_path / "cache"}
    for number in range(4):
        project.write(f"kernels/{number}.hip", f"__attribute__((device)) int part{number};")
    steps = "hipcc -nogpuinc -fPIC -c kernels/*.hip && hipcc -shared ?.o -o tiny/libk.so && nm tiny/libk.so"
    project.write("own.py", own_backend(f'sh("{steps}")'))

    def compiled(*arguments):
        (target,) = json.loads(project("build", "--json", *arguments, env=env).stdout)["targets"]
        return target["compile"]["compiled"]

    assert [compiled("--shard=1/2"), compiled("--shard=2/2"), compiled()] == [4, 4, 0]
    for number in range(4):
        project.write(f"kernels/{number}.hip", "nonsense")
    assert "nonsense" in project("build", "--shard=1/2", env=env, code=1).stderr


def test_an_import_checks_every_member_and_writes_only_inside_the_cache(sharded, tmp_path):
    with tarfile.open(sharded[0] / "shard-2/cache.tar.gz") as good:
        header, code, unit, *_ = [(member.name, good.extractfile(member).read()) for member in good]
    outside = tmp_path / "outside"
    bad = [
        ("../../../outside", b"x"),
        (f"../{code[0]}", code[1]),
        (code[0], unit[1]),
        ("0" * 64 + ".unit", unit[1]),
    ]
    with tarfile.open(tmp_path / "bad.tar.gz", "w:gz", format=tarfile.USTAR_FORMAT) as archive:
        for name, content in [header, *bad, (str(outside), b"x"), unit]:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
        link = tarfile.TarInfo(code[0])
        link.type, link.linkname = tarfile.SYMTYPE, "../../../outside"
        archive.addfile(link)
    project = Cached(tmp_path / "project")
    project.save()
    before = set(tmp_path.rglob("*"))
    done = project("cache", "import", tmp_path / "bad.tar.gz", "--json", code=1)
    assert len(json.loads(done.stdout)["faults"]) == 6
    assert [path.name for path in set(tmp_path.rglob("*")) - before if not path.is_dir()] == [unit[0]]
    assert "not a bundle" in project("cache", "import", "matrix.yaml", code=1).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--shard", "3/2"], "K from 1 to N"),
        (["--shard", "1/2", "--plain"], "cannot be used with"),
        (["--shard", "1/2", "--target", "cpu"], "no device code"),
    ],
)
def test_a_shard_that_makes_no_sense_is_a_wrong_call(project, arguments, cause):
    assert cause in project("build", *arguments, code=2).stderr
