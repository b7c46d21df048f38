"""The environments of builds and tests: pip's settings, the shared store, and what a backend sees."""

import json
import os

import pytest
import trustme
from fileserver import FileServer
from sdk_wheels import tar, wheel
from support import Project, members, run_hipwheel, shared_library

BIG = 2_000_003
BACKEND = """\
import os, sys, sysconfig, zipfile
SITE = sysconfig.get_path("purelib")
def get_requires_for_build_wheel(settings=None):
    return {asked!r}
def build_wheel(folder, settings=None, metadata=None):
    seen = None
{body}
    with zipfile.ZipFile(folder + "/tiny-1.0-py3-none-any.whl", "w") as made:
        made.writestr("tiny/__init__.py", __import__("json").dumps(seen))
        made.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\\nName: tiny\\nVersion: 1.0\\n")
        made.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nTag: py3-none-any\\n")
        made.writestr("tiny-1.0.dist-info/RECORD", "")
"""
READ = "import helper; seen = [helper.mark, os.path.getsize(SITE + '/helper/big.bin')]"
SPOIL = """\
for name in ("__init__.py", "big.bin"):
    try:
        with open(f"{SITE}/helper/{name}", "a") as file: file.write("\\nmark = 'spoilt'")
        seen = (seen or []) + [name]
    except OSError: pass
"""


def helper(version, mark=None, big=0):
    files = {"helper/__init__.py": f"mark = {mark or version!r}", "helper/big.bin": bytes(big)}
    return wheel("helper", version, files)


def packed(path, body=READ, *flags, requires=("helper",), asked=(), toolchain="cpu", env=None, code=0):
    """Runs `body` as the base wheel's backend, and gives what it left in `seen`."""
    project = Project(path)
    system = f'requires = {json.dumps(requires)}\nbuild-backend = "own"\nbackend-path = ["."]\n'
    project.write("pyproject.toml", f"[build-system]\n{system}")
    indented = "".join(f"    {line}\n" for line in body.splitlines())
    project.write("own.py", BACKEND.format(asked=list(asked), body=indented))
    project.matrix["project"]["wheel"] = {"toolchain": toolchain} if toolchain else {}
    project.matrix["project"]["pass-env"] = ["WORD"]
    libs = path.parent / "libs"
    if not libs.exists():
        shared_library(libs / "libtiny_rocm72.so")
    done = project("wheel", "--libs", libs, *flags, env=env, code=code)
    return done.stderr if code else json.loads(members(project.wheel())["tiny/__init__.py"])


@pytest.fixture
def env(sid, tmp_path):
    """A store of its own, which shares the Debian root and uv, and none of this machine's pip settings."""
    (tmp_path / "home").mkdir()
    for name in ("roots", "downloads", "probes"):
        (tmp_path / "home" / name).symlink_to(sid.root.parents[1] / name)
    unset = dict.fromkeys(name for name in os.environ if name.startswith("PIP_"))
    return unset | {"HIPWHEEL_HOME": tmp_path / "home", "PIP_CONFIG_FILE": os.devnull}


def test_all_requirements_are_in_the_real_site_packages(env, tmp_path):
    body = """\
import helper, later
folders = {os.path.dirname(os.path.dirname(os.path.realpath(it.__file__))) for it in (helper, later)}
seen = [folders == {SITE}, os.environ.get("PYTHONPATH"), sorted(os.listdir(SITE))]"""
    with FileServer([helper("1"), wheel("later", "1", {"later/__init__.py": ""})]) as index:
        # A passed value is blanked in the log, and this one is part of a file's name.
        env |= {"PIP_INDEX_URL": index.url("simple"), "WORD": "helper"}
        seen = packed(tmp_path / "a", body, asked=["later"], env=env)
    assert seen == [True, None, ["helper", "helper-1.dist-info", "later", "later-1.dist-info"]]


@pytest.mark.parametrize("toolchain", ["cpu", None], ids=["sandbox", "host"])
def test_a_package_is_stored_once_and_no_build_spoils_it_for_another(toolchain, env, tmp_path):
    with FileServer([helper("1", big=BIG), wheel("other", "1", {"other.py": ""})]) as index:
        options = {"toolchain": toolchain, "env": env | {"PIP_INDEX_URL": index.url("simple")}}
        written = packed(tmp_path / "a", SPOIL, **options)
        assert written == (["__init__.py"] if toolchain else ["__init__.py", "big.bin"])
        assert packed(tmp_path / "b", requires=["helper", "other"], **options) == ["1", BIG]
        assert packed(tmp_path / "c", **options) == ["1", BIG]
    assert len({path.stat().st_ino for path in tmp_path.rglob("big.bin")}) == 1
    assert packed(tmp_path / "d", READ, "--offline", **options) == ["1", BIG]


def test_a_new_version_is_taken_at_once_and_offline_keeps_the_last(env, tmp_path):
    with FileServer([helper("1")]) as index:
        env |= {"PIP_INDEX_URL": index.url("simple")}
        assert packed(tmp_path / "a", env=env)[0] == "1"
        index.files.update([helper("2")])
        assert packed(tmp_path / "a", env=env)[0] == "2"
        index.files.update([helper("2", "replaced")])
        assert packed(tmp_path / "a", env=env)[0] == "replaced"
    assert packed(tmp_path / "a", READ + " ", "--offline", env=env | {"PIP_NO_INDEX": "1"})[0] == "replaced"


def test_a_requirement_may_be_a_source_archive_or_a_folder_of_the_project(env, tmp_path):
    def source(mark):
        name, content = helper("1", mark)
        write = f"open(to + '/{name}', 'wb').write({content!r})"
        backend = f"def build_wheel(to, *_, **__):\n  {write}\n  return '{name}'"
        system = '[build-system]\nrequires = []\nbuild-backend = "make"\nbackend-path = ["."]\n'
        return {"make.py": backend, "pyproject.toml": system}

    archive = tar({f"helper-1/{name}": text.encode() for name, text in source("archive").items()}, "w:gz")
    with FileServer({"helper-1.tar.gz": archive}) as index:
        assert packed(tmp_path / "a", env=env | {"PIP_INDEX_URL": index.url("simple")})[0] == "archive"
    for mark in ("first", "edited"):
        for name, text in source(mark).items():
            Project(tmp_path / "b").write(f"vendored/{name}", text)
        assert packed(tmp_path / "b", requires=["./vendored"], env=env)[0] == mark


def test_pips_files_and_variables_choose_the_package(env, tmp_path):
    def chosen(**more):
        return packed(tmp_path / "a", env=env | more)[0]

    (tmp_path / "my links").mkdir()
    name, content = helper("0.5")
    (tmp_path / "my links" / name).write_bytes(content)
    (tmp_path / "pins.txt").write_text("helper<3\n")
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password hunter%2\n")
    with FileServer([helper("3")]) as main, FileServer([helper("2")]) as extra:
        settings = f"index-url = {main.url('simple')}\nextra-index-url =\n  {extra.url('simple')}\n"
        (tmp_path / "pip.conf").write_text(f"[global]\n{settings}")
        extra.login = "me:hunter%2"
        env |= {"PIP_CONFIG_FILE": tmp_path / "pip.conf", "NETRC": tmp_path / "netrc"}
        assert chosen() == "3"
        assert chosen(PIP_CONSTRAINT=tmp_path / "pins.txt") == "2"
        assert chosen(PIP_NO_INDEX="true", PIP_FIND_LINKS=(tmp_path / "my links").as_uri()) == "0.5"


def test_pips_certificate_trusted_host_and_proxy_are_used(env, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with (
        FileServer([helper("1")], certificate=authority.issue_cert("127.0.0.1")) as index,
        FileServer() as proxy,
    ):
        env |= {"PIP_INDEX_URL": index.url("simple"), "PIP_RETRIES": "0", "no_proxy": None, "NO_PROXY": None}
        assert "certificate" in packed(tmp_path / "a", env=env, code=1)
        assert packed(tmp_path / "a", env=env | {"PIP_TRUSTED_HOST": "127.0.0.1"})[0] == "1"
        assert not proxy.requests
        own = {"PIP_CERT": tmp_path / "ca.pem", "PIP_PROXY": proxy.url()}
        assert packed(tmp_path / "b", env=env | own)[0] == "1"
        assert proxy.requests


def test_uv_comes_from_the_users_index_and_is_held_to_its_hash(env, sid, tmp_path):
    real = next(sid.uv.parent.glob(f"*/{sid.uv.name}-*.whl"))
    options = {"requires": [], "toolchain": None}
    with FileServer([(real.name, helper("1")[1])], login="me:hunter2") as index:
        env |= {"HIPWHEEL_HOME": tmp_path / "empty", "PIP_INDEX_URL": index.url("simple")}
        refused = packed(tmp_path / "a", "pass", env=env, code=1, **options)
        assert "its sha256 is" in refused and "hunter2" not in refused
        index.files[real.name] = real.read_bytes()
        assert packed(tmp_path / "a", "seen = 1", env=env, **options) == 1
        (program,) = (tmp_path / "empty").glob("downloads/uv-*/uv")
        os.truncate(program, 1000)
        assert packed(tmp_path / "a", "seen = 2", env=env, **options) == 2


def test_a_damaged_conda_package_is_fetched_again(tmp_path):
    source = 'extern "C" int omp_get_max_threads(); int threads() { return omp_get_max_threads(); }'
    library = shared_library(tmp_path / "libo.so", source, "-lgomp")
    name, content = wheel("tiny", "1.0", {"tiny/libo.so": library.read_bytes()})
    given = tmp_path / name.replace("-any", "-linux_x86_64")
    given.write_bytes(content)
    home = {"HIPWHEEL_HOME": tmp_path / "home"}
    run_hipwheel("repair", given, cwd=tmp_path, env=home)
    (repaired,) = (tmp_path / "wheelhouse").iterdir()
    before = repaired.read_bytes()
    unpacked, installed = tmp_path.glob("home/**/bin/patchelf")
    for program in (unpacked, installed):
        os.truncate(program, 1000)
    run_hipwheel("repair", given, cwd=tmp_path, env=home)
    assert repaired.read_bytes() == before
