"""Packaging. The libraries here are small host ones, since `wheel` does not look at device code."""

import base64
import csv
import hashlib
import json
import shutil
import zipfile
from pathlib import Path

import pytest
from support import Project, members, peak_megabytes, sha256, shared_library

NEEDS_GLIBC_2_34 = "#include <dlfcn.h>\nvoid* f() { return dlopen(0, 0); }"
NEEDS_CXXABI_1_3_9 = "void f(int* p) { delete p; }"


@pytest.fixture
def libs(tmp_path):
    shared_library(tmp_path / "libs/libtiny_rocm72.so")
    return tmp_path / "libs"


def pack(project, *folders, **options):
    return project("wheel", "--no-isolation", *(f"--libs={folder}" for folder in folders), **options)


def recorded(project, tmp_path, name, **changes):
    """A library with a record, in a folder of its own."""
    folder = tmp_path / name
    shared_library(tmp_path / "made" / name / f"libtiny_{name}.so")
    project("collect", "--from", tmp_path / "made" / name, "--out", folder, "--target=hip")
    (path,) = folder.glob("*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return folder


def test_layout_and_record(project, libs, tmp_path):
    project.write("src/tiny/libtiny_rocm72.so", "stale")
    project.write("src/tiny/a,b é.txt", "data")
    project.append("pyproject.toml", '[tool.setuptools.package-data]\ntiny = ["*.so", "*.txt"]')
    pack(project, libs, recorded(project, tmp_path, "rocm64"))
    content = members(project.wheel())
    assert content["tiny/libtiny_rocm72.so"] == (libs / "libtiny_rocm72.so").read_bytes()
    assert "tiny-1.0.dist-info/hipwheel/libtiny_rocm64.so.hipwheel.json" in content
    wheel_file = content["tiny-1.0.dist-info/WHEEL"].decode()
    assert "Root-Is-Purelib: false\n" in wheel_file and wheel_file.count("Tag:") == 1
    assert f"Tag: {project.wheel().stem.removeprefix('tiny-1.0-')}\n" in wheel_file

    *rows, last = csv.reader(content["tiny-1.0.dist-info/RECORD"].decode().splitlines())
    assert [row[0] for row in [*rows, last]] == list(content) and "tiny/a,b é.txt" in content
    for name, digest, size in rows:
        expected = base64.urlsafe_b64encode(hashlib.sha256(content[name]).digest()).decode().rstrip("=")
        assert (digest, int(size)) == (f"sha256={expected}", len(content[name]))
    with zipfile.ZipFile(project.wheel()) as archive:
        assert not any(info.flag_bits & 8 for info in archive.infolist()), (
            "the index refuses data descriptors"
        )


def test_the_same_inputs_give_the_same_bytes(project, libs, tmp_path):
    other = Project(tmp_path / "other")
    pack(project, libs)
    pack(other, libs, env={"TZ": "Asia/Tokyo", "RAYON_NUM_THREADS": "1"}, umask=0o077)
    assert sha256(project.wheel()) == sha256(other.wheel())

    pack(project, libs, env={"SOURCE_DATE_EPOCH": "1700000000"})
    with zipfile.ZipFile(project.wheel()) as archive:
        assert {info.date_time for info in archive.infolist()} == {(2023, 11, 14, 22, 13, 20)}
    assert "SOURCE_DATE_EPOCH" in pack(project, libs, env={"SOURCE_DATE_EPOCH": "today"}, code=2).stderr


def test_the_platform_follows_the_libraries_and_a_pin_is_checked(project, libs):
    for source, platform in [(NEEDS_CXXABI_1_3_9, "manylinux_2_24"), (NEEDS_GLIBC_2_34, "manylinux_2_34")]:
        shared_library(libs / "libtiny_cpu.so", source)
        pack(project, libs)
        assert project.wheel().name == f"tiny-1.0-py3-none-{platform}_x86_64.whl"
    project.matrix["project"]["wheel"] = {"platform": "manylinux_2_28_x86_64"}
    assert "libtiny_cpu.so needs manylinux_2_34_x86_64 (GLIBC_2.34" in pack(project, libs, code=1).stderr
    project.matrix["project"]["wheel"] = {"platform": "manylinux_2_39_x86_64"}
    pack(project, libs)
    assert project.wheel().name == "tiny-1.0-py3-none-manylinux_2_39_x86_64.whl"


def test_the_backends_python_tag_stays_unless_the_matrix_widens_it(project, libs):
    project.write(
        "setup.py",
        "from setuptools import *\nDistribution.has_ext_modules = lambda _: True\nsetup()",
    )
    assert "-cp3" in pack(project, libs).stdout
    project.matrix["project"]["wheel"] = {"python-tag": "python3"}
    assert "such as py3 or cp310-abi3" in pack(project, libs, code=2).stderr
    project.matrix["project"]["wheel"] = {"python-tag": "py3"}
    shutil.rmtree(project.dist)
    pack(project, libs)
    assert "-py3-none-" in project.wheel().name
    assert "python-tag" not in project("audit", project.wheel(), code=None).stdout

    shared_library(
        libs / "libhelper.so", 'extern "C" long PyLong_AsLong(void*); long f() { return PyLong_AsLong(0); }'
    )
    pack(project, libs)
    assert "it uses the C API" in project("audit", project.wheel(), code=1).stdout


def test_an_extension_module_narrows_the_tag_of_a_pure_base_wheel(project, libs):
    shared_library(libs / "_core.cpython-312-x86_64-linux-gnu.so", 'extern "C" void PyInit__core() {}')
    assert "-cp312-cp312-" in pack(project, libs).stdout


def test_only_its_own_wheel_of_the_same_platform_is_replaced(project, libs):
    platforms = ["manylinux_2_28_aarch64", "musllinux_1_2_x86_64", "manylinux_2_17_x86_64"]
    theirs = [f"tiny-1.0-py3-none-{platform}.whl" for platform in platforms]
    ours = Path(pack(project, libs).stdout.strip())
    for name in theirs[:2]:
        shutil.copy(project.path / ours, project.dist / name)
    (project.dist / theirs[2]).write_text("made by another tool")
    shared_library(libs / "libtiny_cpu.so", NEEDS_GLIBC_2_34)
    newer = Path(pack(project, libs).stdout.strip())
    assert newer != ours and {it.name for it in project.dist.iterdir()} == {*theirs, newer.name}


def test_a_rename_is_refused_while_the_package_looks_up_its_old_name(project, libs):
    project.matrix["project"]["wheel"] = {"name": "{name}-rocm"}
    project.write("src/tiny/about.py", "from importlib import metadata as m\nV = m.version(__package__)\n")
    assert "tiny/about.py calls `m.version`" in pack(project, libs, code=1).stderr
    project.append("src/tiny/about.py", "V = m.version('tiny-rocm')")
    assert "tiny_rocm-1.0" in pack(project, libs).stdout


def test_a_base_wheel_with_a_module_is_made_again(project, libs):
    project.write("fast.c", "void* PyInit_fast(void) { return 0; }")
    project.write(
        "setup.py", "from setuptools import *\nsetup(ext_modules=[Extension('tiny.fast', ['fast.c'])])"
    )
    pack(project, libs)
    assert "-cp3" in project.wheel().name
    project.append("fast.c", "int more;")
    assert "Reusing" not in pack(project, libs).stderr


def test_the_base_wheel_is_reused_until_the_source_changes(project, libs):
    pack(project, libs)
    assert "Reusing the base wheel" in pack(project, libs).stderr
    project.append("src/tiny/__init__.py", "edited = True")
    pack(project, libs)
    assert b"edited" in members(project.wheel())["tiny/__init__.py"]


def test_the_base_wheel_can_be_made_in_a_toolchain(project, libs):
    project.write(
        "setup.py", "import os, setuptools\nassert os.getcwd().startswith('/hipwheel/')\nsetuptools.setup()"
    )
    assert "AssertionError" in pack(project, libs, code=1).stderr
    project.matrix["project"]["wheel"] = {"toolchain": "cpu"}
    assert (
        Path(project("wheel", "--libs", libs, "--out", "elsewhere").stdout.strip()).parent.name == "elsewhere"
    )


def test_refusals(project, libs, tmp_path):
    def refused(*folders):
        return pack(project, *folders, code=1).stderr

    assert "hip has no library" in refused()
    assert "no ROCm library, only libtiny_cpu.so" in refused(
        shared_library(tmp_path / "cpu/libtiny_cpu.so").parent
    )
    assert "two different files are named" in refused(
        libs, shared_library(tmp_path / "b/libtiny_rocm72.so", "int b;").parent
    )
    one, two = (recorded(project, tmp_path, name, source_digest=name) for name in ("rocm70", "rocm71"))
    assert "built from different sources" in refused(one, two)
    shared_library(one / "libtiny_rocm70.so", "int swapped;")
    assert "is not the file that its record describes" in refused(one)
    assert "upgrade hipwheel" in refused(recorded(project, tmp_path, "rocm99", format=2))
    (libs / "libjunk_rocm64.so").write_text("not a library")
    assert "cannot read the library" in refused(libs)
    assert not project.dist.exists()


def test_a_library_must_match_the_selected_plan(project, tmp_path):
    shutil.copytree(recorded(project, tmp_path, "rocm64"), project.output)
    assert "the plan is for gfx1100" in project("wheel", "--arch=gfx1100", code=1).stderr
    project.matrix["targets"][0]["rocm"] = "6.4.4"
    assert "built for ROCm 6.4, and the plan is for ROCm 6.4.4" in project("wheel", code=1).stderr


def test_a_package_that_the_base_wheel_lacks_is_a_matrix_error(project, libs):
    project.matrix["project"]["package"] = "tinny"
    assert "did you mean `tiny`?" in pack(project, libs, code=2).stderr


def test_a_library_with_links_is_packed_once(project, libs):
    shared_library(libs / "libextra.so.1.2")
    for link in ("libextra.so", "libextra.so.1"):
        (libs / link).symlink_to("libextra.so.1.2")
    pack(project, libs)
    assert [name for name in members(project.wheel()) if "extra" in name] == ["tiny/libextra.so"]


def test_a_library_of_another_platform_than_its_record_is_refused(project, tmp_path):
    folder = recorded(project, tmp_path, "rocm64", os="Windows")
    assert "is not a Windows library" in pack(project, folder, code=1).stderr


def test_a_backend_in_the_tree_gets_its_settings(project, libs):
    hook = "def build_wheel(out, given):\n assert given == {'a': 'b c'}\n return real.build_wheel(out)"
    project.write("tools/own.py", f"import setuptools.build_meta as real\n{hook}")
    project.write("json.py", "raise SystemExit('the project is on the path')")
    text = (project.path / "pyproject.toml").read_text()
    project.write(
        "pyproject.toml", text.replace('"setuptools.build_meta"', '"own"\nbackend-path = ["tools"]')
    )
    project.matrix["project"]["wheel"] = {"config-settings": {"a": "b c"}}
    pack(project, libs)
    assert "tiny/__init__.py" in members(project.wheel())


MANY_FILES = """
import zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(f"{folder}/tiny-1.0-py3-none-any.whl", "w") as wheel:
        for number in range(COUNT):
            wheel.writestr(f"tiny/p{number // 100}/m{number}.py", f"X = {number}\\n" * 20)
        wheel.writestr("tiny/__init__.py", "")
        wheel.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\\nName: tiny\\nVersion: 1.0\\n")
        wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nTag: py3-none-any\\n")
    return "tiny-1.0-py3-none-any.whl"
"""


@pytest.mark.parametrize("count", [3000, pytest.param(50_000, marks=pytest.mark.full)])
def test_many_small_files_take_little_memory(project, libs, count):
    project.write("many.py", MANY_FILES.replace("COUNT", str(count)))
    project.write("pyproject.toml", '[build-system]\nrequires=[]\nbuild-backend="many"\nbackend-path=["."]')
    project.save()
    assert peak_megabytes("wheel", "--no-isolation", f"--libs={libs}", cwd=project.path) < 150
    assert sum(name.endswith(".py") for name in members(project.wheel())) == count + 1
