"""The steps around a build: `before-build`, `build-requires`, `include` and `downloads`."""

import hashlib
import io
import json
import stat
import tarfile
import zipfile

import pytest
import sdk_wheels
import trustme
from caching import Cached
from example_projects import OWN_BACKEND, Scripted, gpus_in, own_backend
from fileserver import FileServer
from support import members, run

KERNEL = Scripted.KERNEL
CORE = """\
cmake_minimum_required(VERSION 3.21)
project(core HIP)
add_library(core SHARED core.hip)
target_compile_options(core PRIVATE -nogpuinc)
install(TARGETS core)
install(FILES core.h DESTINATION include)
"""


@pytest.fixture
def scripted(tmp_path):
    return Scripted(tmp_path / "project")


def tar_of(files, mode="w:gz"):
    """A value is a file's text, or a pair of a member's type and the target of its link."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                (member.type, member.linkname), content, member.mode = content, "", 0o555
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content.encode()))
    return packed.getvalue()


def zip_of(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            member = zipfile.ZipInfo(name)
            if isinstance(content, tuple):
                member.external_attr, content = (stat.S_IFLNK | 0o777) << 16, content[1]
            archive.writestr(member, content)
    return packed.getvalue()


def download(server, name, content, into):
    server.files[name] = content
    return {"url": server.url(name), "sha256": hashlib.sha256(content).hexdigest(), "into": into}


def two_stages(project):
    project.write("core/CMakeLists.txt", CORE)
    project.write("core/core.h", "int core(void);")
    project.write("core/core.hip", '__attribute__((device)) int value;\nextern "C" int core() { return 7; }')
    project.write("module.c", "#include <core.h>\nint module(void) { return core(); }")
    project.settings["before-build"] = [
        "cmake -S core -B made && cmake --build made && cmake --install made --prefix {prefix}"
    ]
    project.write("own.py", own_backend('sh("cc -shared -fPIC module.c -lcore -o tiny/libmodule.so")'))


@pytest.mark.quick
def test_a_library_from_the_prefix_is_split_cached_and_bundled(scripted, tmp_path):
    two_stages(scripted)
    scripted.settings["test"] = {
        "run": "python -c 'import ctypes, tiny; "
        'assert ctypes.CDLL(tiny.__path__[0] + "/libmodule.so").module() == 7\''
    }
    own = {"HIPWHEEL_CACHE_DIR": tmp_path / "cache"}
    scripted("build", env=own)
    printed = scripted("ci", "--arch=gfx90a,gfx1100", env=own).stderr
    assert "2 compiled, 2 reused" in printed and "\nwarning" not in printed
    assert gpus_in(scripted.wheel()) == ["gfx1100", "gfx90a"]
    assert [name for name in members(scripted.wheel()) if name.startswith("tiny.libs/libcore-")]
    assert not (scripted.path / "made").exists()


def test_a_library_from_the_prefix_is_held_to_the_targets_gpus(scripted):
    two_stages(scripted)
    scripted.append("core/CMakeLists.txt", "set_target_properties(core PROPERTIES HIP_ARCHITECTURES gfx90a)")
    assert (
        "libcore.so is missing code for gfx1100" in scripted("build", "--arch=gfx90a,gfx1100", code=1).stderr
    )


@pytest.mark.parametrize("engine", ["bwrap", "docker"])
def test_pyproject_is_read_after_the_steps_and_build_requires_replaces_its_entries(scripted, engine):
    wheels = [sdk_wheels.wheel(name, it, {f"{name}.py": f"version = {it!r}"}) for name in "ab" for it in "12"]
    for name, content in wheels:
        (scripted.path.with_name("wheels")).mkdir(exist_ok=True)
        (scripted.path.with_name("wheels") / name).write_bytes(content)
    local = {"PIP_FIND_LINKS": scripted.path.with_name("wheels"), "PIP_NO_INDEX": "1"}
    scripted.write("pyproject.toml", '[build-system]\nrequires = ["only-for-cuda"]')
    scripted.write("rocm.toml", OWN_BACKEND.replace("[]", '["a==2", "b"]'))
    scripted.write(
        "own.py", own_backend(f'import a, b\nsh(f"echo {{a.version}}{{b.version}} >> tiny/seen")\n{KERNEL}')
    )
    scripted.settings["build-requires"] = ["A<2"]
    scripted.settings["before-build"] = ["false"]
    scripted.matrix["targets"][0]["before-build"] = [
        "cp rocm.toml pyproject.toml",
        """python -c 'import a; print(a.version, "{architectures}", end=" ")' > tiny/seen""",
    ]
    arguments = ["build", "--arch=gfx90a,gfx1100", "--engine", engine]
    scripted(*arguments, env=local)
    assert scripted.packed("seen") == "1 gfx90a;gfx1100 12\n"
    assert "only-for-cuda" in (scripted.path / "pyproject.toml").read_text()
    assert "Fresh" in scripted(*arguments, env=local).stderr


def test_a_step_that_fails_is_named(scripted):
    scripted.settings["before-build"] = ["true", "echo no such tool >&2; false; true"]
    printed = scripted.build(KERNEL, code=1).split("\nerror: ")[-1]
    assert "`before-build` failed" in printed and "no such tool" in printed


def test_all_four_serve_the_cmake_driver_its_base_wheel_and_its_shell(tmp_path):
    project = Cached(tmp_path / "project")
    project.write(".gitignore", "/src/tiny/_version.py\n/generated/\n")
    run(["sh", "-c", "git init --quiet && git add ."], cwd=project.path)
    project.write("src/tiny/_version.py", "version = 1")
    project.write("generated/deep/one.h", "#define ONE 1")
    project.append(
        "answer.cpp", '#include "generated/deep/one.h"\n#include "vendor/two.h"\n#include "three.h"'
    )
    project.append(
        "CMakeLists.txt", 'execute_process(COMMAND python -c "import six" COMMAND_ERROR_IS_FATAL ANY)'
    )
    with FileServer() as server:
        project.matrix["project"] |= {
            "include": ["src/tiny/_version.py", "generated/**"],
            "downloads": [download(server, "v2", tar_of({"two-2.0/two.h": "#define TWO 2"}), "vendor")],
            "build-requires": ["six"],
            "before-build": ["echo '#define THREE 3' > three.h", "cp vendor/two.h src/tiny/made.py"],
        }
        project("ci", "--arch=gfx90a")
        assert len(server.requests) == 1
    assert {"tiny/_version.py", "tiny/made.py"} <= set(members(project.wheel()))
    assert not (project.path / "three.h").exists() and not (project.path / "vendor").exists()

    project.write("generated/deep/one.h", "#error it is read again")
    assert "it is read again" in project("build", "--offline", "--arch=gfx90a", code=1).stderr
    look = 'cd "$HIPWHEEL_SOURCE" && cat three.h vendor/two.h src/tiny/_version.py && python -c "import six"'
    assert project("shell", "--offline", "--", "sh", "-c", look).stdout.count("#define") == 2
    project.matrix["project"]["include"].append("absent/*.h")
    assert "no file of the source matches `absent/*.h`" in project("build", code=2).stderr


def test_downloads_of_each_format_are_unpacked_over_the_source(scripted):
    files = {"top": (tarfile.DIRTYPE, ""), "top/a/file": "new", "top/link": (tarfile.SYMTYPE, "a/file")}
    archives = {mode: tar_of(files, f"w:{mode}") for mode in ("gz", "xz", "bz2", "")}
    archives["zip"] = zip_of({"a/file": "new", "link": (None, "a/file")})
    scripted.write("tiny/gz/a/file", "old")
    scripted.write("tiny/gz/a/own", "kept")
    with FileServer() as server:
        scripted.settings["downloads"] = [
            download(server, f"get-{kind}", content, f"tiny/{kind or 'tar'}")
            for kind, content in archives.items()
        ]
        scripted.build(KERNEL)
    assert {
        scripted.packed(f"{kind or 'tar'}/{name}") for kind in archives for name in ("a/file", "link")
    } == {"new"}
    assert scripted.packed("gz/a/own") == "kept"


def test_a_download_that_is_wrong_or_reaches_out_is_refused(scripted, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (scripted.path / "linked").symlink_to("tiny")
    link, huge = (tarfile.SYMTYPE, str(outside)), tarfile.TarInfo("huge")
    huge.size = 1 << 40
    with FileServer() as server:
        for name, (content, changes, said) in enumerate(
            [
                (tar_of({"a": ""}), {"sha256": "0" * 64}, "the pin is 0000"),
                (b"<html>Sign in</html>", {}, "neither a zip file nor a tar file"),
                (tar_of({"../../escaped": ""}), {}, "lies outside"),
                (tar_of({f"{outside}/escaped": ""}), {}, "lies outside"),
                (tar_of({"link": link, "link/escaped": ""}), {}, "cannot unpack"),
                (tar_of({"a": "", "link": (tarfile.SYMTYPE, "../x")}), {}, "leads out of the archive"),
                (tar_of({"a": "", "hard": (tarfile.LNKTYPE, "/etc/hostname")}), {}, "cannot unpack"),
                (zip_of({"../escaped": ""}), {}, "cannot unpack"),
                (zip_of({"link": link, "link/escaped": ""}), {}, "cannot unpack"),
                (huge.tobuf(tarfile.GNU_FORMAT), {}, "unpacks to more than"),
                (tar_of({"a": ""}), {"into": "linked/x"}, "leads through the link"),
            ]
        ):
            scripted.settings["downloads"] = [download(server, str(name), content, "vendor") | changes]
            assert said in scripted.build(KERNEL, code=1), name
    assert not list(tmp_path.rglob("escaped"))
    scripted.settings["downloads"][0]["into"] = "../x"
    assert "is not inside" in scripted("plan", code=2).stderr


def test_git_cargo_and_cmake_trust_the_machines_certificates(tmp_path):
    project, authority = Cached(tmp_path / "project"), trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    trusting = dict.fromkeys(["SSL_CERT_DIR", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "CURL_CA_BUNDLE"])
    trusting["SSL_CERT_FILE"] = tmp_path / "authority.pem"
    files = {"file": b"text", "repository/info/refs": b"", "repository/HEAD": b"ref: refs/heads/main\n"}
    with FileServer(files, certificate=authority.issue_cert("127.0.0.1")) as server:
        project.append(
            "CMakeLists.txt",
            f"file(DOWNLOAD {server.url('file')} ${{CMAKE_BINARY_DIR}}/file TLS_VERIFY ON "
            f"EXPECTED_HASH SHA256={hashlib.sha256(b'text').hexdigest()})\n"
            f"execute_process(COMMAND git ls-remote {server.url('repository')} COMMAND_ERROR_IS_FATAL ANY)\n"
            "file(COPY_FILE $ENV{CARGO_HTTP_CAINFO} ${CMAKE_BINARY_DIR}/cargo.pem)",
        )
        assert json.loads(project("build", "--target=cpu", "--json", env=trusting).stdout)["targets"]
    assert project.made("cargo.pem").read_text() == (tmp_path / "authority.pem").read_text()
