"""Projects that are laid out, named or versioned unlike the tiny one. See docs/projects.md and steps.md."""

import ctypes
import json
import shutil

import pytest
from support import Project, commit, git, members, sha256, shared_library

SEVERAL = """\
cmake_minimum_required(VERSION 3.21)
project(tiny CXX HIP)
set(top ${PROJECT_SOURCE_DIR}/..)
add_library(base SHARED ${top}/answer.cpp)
add_library(device SHARED ${top}/scale.hip)
add_library(front SHARED front.cpp)
add_library(unused SHARED ${top}/answer.cpp)
target_link_libraries(front PRIVATE base device)
set_target_properties(base device front unused PROPERTIES VERSION 1.2.3 SOVERSION 1)
set_target_properties(base PROPERTIES LIBRARY_OUTPUT_DIRECTORY deep/down)
set_target_properties(front PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${top}/src/tiny/lib)
set_target_properties(device PROPERTIES HIP_ARCHITECTURES "${TINY_GPUS}")
"""
FRONT = """\
extern "C" int tiny_answer();
extern "C" void tiny_scale(float*, int, float);
extern "C" int front(float* values) { if (values) tiny_scale(values, 1, 2); return tiny_answer(); }
"""
CALL_FRONT = """\
import ctypes
assert ctypes.CDLL(__path__[0] + "/lib/libfront.so").front(None) == 42
"""
DESCRIBE = """\
execute_process(COMMAND git describe --tags --always --dirty WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/%s
  OUTPUT_VARIABLE described OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
message("described: ${described}.")
"""
DYNAMIC = '[project]\nname = "tiny"\ndynamic = ["version"]\n[build-system]\n'
PLUG_INS = {
    "setuptools-scm": DYNAMIC + 'requires = ["setuptools", "setuptools_scm>=8"]\n'
    'build-backend = "setuptools.build_meta"\n[tool.setuptools_scm]\nroot = "{root}"\n',
    "hatch-vcs": DYNAMIC + 'requires = ["hatchling", "hatch-vcs"]\nbuild-backend = "hatchling.build"\n'
    '[tool.hatch.version]\nsource = "vcs"\nraw-options.root = "{root}"\n',
}


def files_of(folder):
    return {path: (sha256(path), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def libraries_in(wheel):
    return sorted(name for name in members(wheel) if ".so" in name and "dist-info" not in name)


@pytest.fixture(scope="module")
def libs(tmp_path_factory):
    return shared_library(tmp_path_factory.mktemp("libs") / "libtiny_rocm72.so").parent


def pack(project, libs, *arguments, **options):
    """Gives the version of the wheel, and what was printed."""
    shutil.rmtree(project.dist, ignore_errors=True)
    printed = project("wheel", "--libs", libs, *(arguments or ["--no-isolation"]), **options).stderr
    return next((wheel.name.split("-")[1] for wheel in project.dist.glob("*")), None), printed


def several(project):
    (project.path / "CMakeLists.txt").unlink()
    project.write("native/CMakeLists.txt", SEVERAL)
    project.write("native/front.cpp", FRONT)
    project.matrix["project"] = {
        "package": "tiny.lib",
        "cmake-source": "native",
        "cmake": {"TINY_GPUS": "{architectures}"},
        "libraries": {"hip": ["libfront.so"]},
    }


def test_libraries_with_sonames_from_several_folders_and_no_rocm_in_their_names(project):
    several(project)
    project.write("src/tiny/__init__.py", CALL_FRONT)
    project.matrix["architectures"] = [{"add": ["gfx90a", "gfx1100"]}]
    project("ci", "--no-isolation")
    names = ["libbase.so.1", "libdevice.so.1", "libfront.so"]
    assert libraries_in(project.wheel()) == [f"tiny/lib/{name}" for name in names]
    assert not (project.path / "src/tiny/lib").exists()
    assert json.loads(project("audit", "--json", "--target=hip", project.wheel()).stdout)["findings"] == []
    listed = json.loads(project("inspect", "--json", project.wheel()).stdout)["libraries"]
    assert [library["architectures"] for library in listed] == [[], ["gfx90a", "gfx1100"], []]


def test_a_library_that_cannot_find_its_sibling_is_refused(project):
    project.append(
        "CMakeLists.txt",
        "add_library(base SHARED answer.cpp)\ntarget_link_libraries(tiny PRIVATE -Wl,--no-as-needed base)\n"
        'set_target_properties(tiny PROPERTIES INSTALL_RPATH "")',
    )
    assert "libtiny_cpu.so: libbase.so: cannot open" in project("build", "--target=cpu", code=1).stderr


def test_which_of_a_librarys_names_are_collected(project, tmp_path):
    made = tmp_path / "made"
    base = shared_library(made / "a/libbase.so.1.2", "int base() { return 1; }", "-Wl,-soname,libbase.so.1")
    front = shared_library(
        made / "b/libfront.so.1.2", "int base(); int f() { return base(); }", "-xnone", base
    )
    for library in (base, front):
        for name in (library.stem, library.stem.removesuffix(".1")):
            library.with_name(name).symlink_to(library.name)
    for index, (patterns, expected) in enumerate(
        [
            (["lib*.so*"], ["libbase.so.1", "libfront.so"]),
            (["libfront.so.1"], ["libbase.so.1", "libfront.so.1"]),
            (["libfront.so", "LibBase.so"], ["libbase.so", "libbase.so.1", "libfront.so"]),
        ]
    ):
        project.matrix["project"]["libraries"] = {"hip": patterns}
        out = tmp_path / f"out{index}"
        project("collect", "--from", made, "--out", out)
        collected = sorted(path for path in out.iterdir() if path.suffix not in (".json", ".sha256"))
        assert [path.name for path in collected] == expected
        assert not any(path.is_symlink() for path in collected)


def test_an_old_library_in_the_package_stays_out_of_the_wheel(project, libs):
    project.append("pyproject.toml", '[tool.setuptools.package-data]\ntiny = ["*.so"]')
    for name in ("libtiny_rocm60.so", "libvendored.so"):
        shared_library(project.path / "src/tiny" / name)
    pack(project, libs)
    assert libraries_in(project.wheel()) == ["tiny/libtiny_rocm72.so", "tiny/libvendored.so"]


def test_a_folder_without_its_build_file_is_refused_with_the_one_that_has_it(project, libs):
    several(project)
    for typed, said in [(".", "`native` has one; name it in `project.cmake-source`"), ("../x", "not inside")]:
        project.matrix["project"]["cmake-source"] = typed
        assert said in project("build", code=2).stderr
    project.matrix["project"] = {"package": "tiny", "wheel": {"source": "native"}}
    assert "native has no pyproject.toml" in pack(project, libs, code=2)[1]


def test_the_backend_gets_its_folder_and_variables(project, libs):
    (project.path / "bindings/python").mkdir(parents=True)
    (project.path / "src").rename(project.path / "bindings/python/src")
    (project.path / "pyproject.toml").unlink()
    project.write("MAJOR", "3")
    project.write(
        "bindings/python/setup.py",
        "import os, setuptools\n"
        "setuptools.setup(name='tiny', version=open('../../MAJOR').read() + os.environ['MINOR'])\n",
    )
    for minor in (".1", ".10"):
        project.matrix["project"]["wheel"] = {"source": ".\\bindings/python/", "env": {"MINOR": minor}}
        assert pack(project, libs)[0] == f"3{minor}"


def test_a_backend_that_runs_cmake_can_be_told_not_to(project, libs):
    text = (project.path / "pyproject.toml").read_text()
    text = text.replace("setuptools>=70.1", "scikit-build-core")
    project.write("pyproject.toml", text.replace("setuptools.build_meta", "scikit_build_core.build"))
    project.write("CMakeLists.txt", 'message(FATAL_ERROR "this machine has no SDK")')
    assert "`wheel.cmake: false`" in pack(project, libs, code=1)[1]
    project.matrix["project"]["wheel"] = {"config-settings": {"wheel.cmake": False}}
    assert pack(project, libs)[0] == "1.0"


def test_the_test_can_do_without_the_wheels_dependencies(project, libs):
    project.append("pyproject.toml", 'dependencies = ["heavy"]')
    project.write("src/tiny/__init__.py", "import heavy")
    pack(project, libs)
    assert "heavy" in project("test", "--offline", code=1).stderr
    project.matrix["project"]["test"] = {"no-deps": True}
    assert "loaded libtiny_rocm72.so" in project("test", "--offline").stderr


def test_a_submodule_is_built_and_describes_itself(project, tmp_path):
    upstream = tmp_path / "upstream"
    upstream.mkdir()
    (upstream / "more.cpp").write_text('extern "C" int more() { return 7; }')
    commit(upstream, "v9")
    project.append("CMakeLists.txt", "target_sources(tiny PRIVATE vendor/more.cpp)\n" + DESCRIBE % "vendor")
    project.matrix["project"]["git"] = True
    commit(project.path)
    git(project.path, "submodule", "add", upstream, "vendor")
    commit(project.path, "v1")
    assert "described: v9." in project("build", "--target=cpu").stderr
    assert ctypes.CDLL(str(project.library("*_cpu.so"))).more() == 7

    git(project.path, "submodule", "deinit", "vendor")
    assert "vendor is not checked out" in project("build", "--target=cpu", code=1).stderr


@pytest.fixture
def nested(tmp_path):
    """A project in a subfolder of its repository, which is at the tag v1.2."""
    project = Project(tmp_path / "top/sub folder")
    project.top = project.path.parent
    project.append("CMakeLists.txt", DESCRIBE % ".")
    project.write("pyproject.toml", PLUG_INS["setuptools-scm"].format(root=".."))
    (project.top / "NOTES").write_text("outside the source")
    commit(project.top, "v1.2")
    return project


def test_cmake_follows_tags_commits_and_edits(nested):
    def build():
        before = files_of(nested.top / ".git")
        # As inside a git hook.
        printed = nested("build", "--target=cpu", env={"GIT_INDEX_FILE": nested.top / ".git/index"}).stderr
        assert files_of(nested.top / ".git") == before
        return printed

    (nested.top / "NOTES").touch()
    assert "described: v1.2." in build()
    assert "Fresh" in build()
    commit(nested.top)
    assert f"described: v1.2-1-g{git(nested.top, 'rev-parse', '--short', 'HEAD')}." in build()
    git(nested.top, "tag", "v1.3")
    git(nested.top, "gc", "--quiet")
    assert "described: v1.3." in build()
    (nested.top / "NOTES").write_text("edited")
    assert "described: v1.3-dirty." in build()


@pytest.mark.parametrize("engine", ["docker", pytest.param("podman", marks=pytest.mark.full), "host"])
def test_git_works_under_the_other_engines(nested, engine):
    assert "described: v1.2." in nested("build", "--target=cpu", "--engine", engine).stderr


@pytest.mark.parametrize(("plug_in", "root"), [("setuptools-scm", ".."), ("hatch-vcs", ".")])
def test_the_wheels_version_follows_git(tmp_path, libs, plug_in, root):
    project = Project(tmp_path / "top" / ("sub" if root == ".." else ""))
    project.write("pyproject.toml", PLUG_INS[plug_in].format(root=root))
    top = tmp_path / "top"
    commit(top, "v1.2")
    before = files_of(top / ".git")
    assert pack(project, libs)[0] == "1.2"
    assert "Reusing" in pack(project, libs)[1]
    assert files_of(top / ".git") == before
    commit(top)
    assert pack(project, libs)[0].startswith("1.3.dev1+g")
    git(top, "tag", "v2.0")
    assert pack(project, libs)[0] == "2.0"
    assert pack(project, libs, env={"SETUPTOOLS_SCM_PRETEND_VERSION": "7"})[0] == "7"


def test_a_linked_work_tree_of_a_borrowing_clone_with_crlf_is_clean(nested, tmp_path):
    git(tmp_path, "clone", "--quiet", "--shared", "--config", "core.autocrlf=true", nested.top, "clone")
    git(tmp_path / "clone", "worktree", "add", "--detach", tmp_path / "linked")
    nested.path = tmp_path / "linked/sub folder"
    assert b"\r\n" in (nested.path / "answer.cpp").read_bytes()
    assert "described: v1.2." in nested("build", "--target=cpu").stderr


def test_a_checkout_that_cannot_give_the_version_says_so(nested, libs, tmp_path):
    commit(nested.top)
    git(tmp_path, "clone", "--quiet", "--depth=1", nested.top.as_uri(), "shallow")
    nested.path = tmp_path / "shallow/sub folder"
    nested.dist = nested.path / "dist"
    assert "reaches no tag" in pack(nested, libs, code=1)[1]
    assert pack(nested, libs, env={"SETUPTOOLS_SCM_PRETEND_VERSION": "7"})[0] == "7"

    shutil.rmtree(tmp_path / "shallow/.git")
    assert "is no checkout" in pack(nested, libs, code=1)[1]
    nested.write("pyproject.toml", PLUG_INS["setuptools-scm"].format(root="."))
    nested.write("PKG-INFO", "Metadata-Version: 2.1\nName: tiny\nVersion: 4.5\n")
    version, printed = pack(nested, libs)
    assert version == "4.5" and "is no checkout" not in printed
    nested.matrix["project"]["git"] = True
    assert "is no checkout" in pack(nested, libs, code=2)[1]


def test_the_workflow_fetches_the_history_only_for_a_project_that_reads_it(nested):
    nested.matrix["workflow"] = {"install": "pip install hipwheel"}
    for reads in (None, False):
        nested.matrix["project"]["git"] = reads
        nested("workflow")
        (workflow,) = (nested.top / ".github/workflows").iterdir()
        assert ("fetch-depth: 0" in workflow.read_text()) == (reads is None)


@pytest.mark.full
def test_a_backend_inside_a_toolchain_reads_git(nested, libs):
    nested.matrix["project"]["wheel"] = {"toolchain": "cpu"}
    assert pack(nested, libs, "--engine=docker")[0] == "1.2"
