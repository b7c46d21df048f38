"""Whatever happened before, a build gives what a clean checkout with an empty cache would give."""

import ctypes
import json
import os
import shutil
import subprocess
import tempfile

import pytest
from caching import Cached
from example_projects import gpus_in
from support import BINARY, environment, members, run, sha256, shared_library, wait_until

WAIT_IN_CONFIGURE = """\
if(BACKEND STREQUAL "hip")
  execute_process(COMMAND sh -c "touch waiting; while [ -e waiting ]; do sleep 0.05; done"
    WORKING_DIRECTORY ${CMAKE_BINARY_DIR})
endif()
"""
INCBIN = """\
asm(".section .rodata\\nblob: .incbin \\"" HERE "/input\\"\\n.text");
extern "C" __attribute__((visibility("hidden"))) const char blob[];
#define VALUE (blob[0] - '0')
"""
# Ways for the file `input` to reach the library without Ninja's knowing: CMake's lines, and the source's.
UNKNOWN_INPUTS = {
    "read-by-cmake": ("file(STRINGS input value)\nadd_compile_definitions(VALUE=${value})", ""),
    "read-by-a-command": (
        "add_custom_command(OUTPUT value.h COMMAND cp ${CMAKE_SOURCE_DIR}/input value.h)\n"
        "target_sources(tiny PRIVATE value.h)\ninclude_directories(${CMAKE_BINARY_DIR})",
        'const int VALUE =\n#include "value.h"\n;',
    ),
    "kept-in-cmakes-cache": (
        'file(STRINGS input value)\nset(OLD ${value} CACHE STRING "")\nadd_definitions(-DVALUE=${OLD})',
        "",
    ),
    "read-by-the-assembler": ('add_compile_definitions(HERE="${CMAKE_SOURCE_DIR}")', INCBIN),
}


def build_cpu(project, *arguments, **options):
    return project("build", "--target=cpu", *arguments, **options)


def answer(project):
    # The loader would give the earlier library again for the same path.
    with tempfile.NamedTemporaryFile(suffix=sha256(project.library("*_cpu.so"))) as copy:
        shutil.copy(project.library("*_cpu.so"), copy.name)
        return ctypes.CDLL(copy.name).tiny_answer()


def answers_with(project, value, before=""):
    project.write("answer.cpp", f'{before}\nextern "C" int tiny_answer() {{ return {value}; }}\n')


@pytest.fixture
def libs(tmp_path):
    return shared_library(tmp_path / "libs/libtiny_rocm72.so").parent


@pytest.fixture
def bare(tmp_path):
    return Cached(tmp_path / "bare")


@pytest.mark.parametrize("way", UNKNOWN_INPUTS)
def test_an_input_that_ninja_does_not_know(project, way):
    cmake, source = UNKNOWN_INPUTS[way]
    project.append("CMakeLists.txt", cmake)
    answers_with(project, "VALUE", source)
    for value in (1, 2):
        project.write("input", f"{value}\n")
        build_cpu(project)
        assert answer(project) == value


def test_an_edit_that_keeps_the_size_and_the_time(project):
    for value in (1, 2):
        answers_with(project, value)
        os.utime(project.path / "answer.cpp", (1e9, 1e9))
        build_cpu(project)
        assert answer(project) == value


def test_a_project_that_caches_its_gpu_list_gets_the_new_one(bare):
    bare.append(
        "CMakeLists.txt",
        'set(GPUS "${CMAKE_HIP_ARCHITECTURES}" CACHE STRING "")\n'
        'set_target_properties(tiny PROPERTIES HIP_ARCHITECTURES "${GPUS}")',
    )
    for gpu in ("gfx90a", "gfx1100"):
        bare("build", "--arch", gpu)
        assert gpus_in(bare.library()) == bare.record()["architectures"] == [gpu]


def test_a_project_that_ignores_the_gpu_list_fails_with_the_files_name(bare):
    bare.append("CMakeLists.txt", "set_target_properties(tiny PROPERTIES HIP_ARCHITECTURES gfx90a)")
    failed = bare("build", code=1).stderr.split("error: ")[-1]
    assert "libtiny_rocm" in failed and "gfx1100" in failed
    assert not list(bare.path.glob("output/**/*.so"))


def test_the_source_is_read_once(bare):
    answers_with(bare, 1)
    bare.write(".answer.cpp.swp", "an editor's")
    bare.append("CMakeLists.txt", WAIT_IN_CONFIGURE)
    bare.matrix["project"]["test"] = {"run": "grep 'return 1' {source}/answer.cpp"}
    waiting = bare.path / ".hipwheel/targets/hip/build/waiting"
    with bare.start("ci", "--target=hip", "--target=cpu", "--no-isolation") as tool:
        wait_until(waiting.exists, "the first configure")
        answers_with(bare, 2)
        bare.append("src/tiny/__init__.py", "edited = True")
        (bare.path / ".answer.cpp.swp").unlink()
        waiting.unlink()
        printed = tool.communicate(timeout=600)[0]
    assert tool.returncode == 0, printed
    assert answer(bare) == 1 and b"edited" not in members(bare.wheel())["tiny/__init__.py"]
    build_cpu(bare)
    assert answer(bare) == 2


def test_the_base_wheel_follows_the_callers_variables(project, libs):
    text = (project.path / "pyproject.toml").read_text()
    project.write("pyproject.toml", text.replace('version = "1.0"', 'dynamic = ["version"]'))
    project.write("setup.py", "import os, setuptools\nsetuptools.setup(version=os.environ['BUILD_VERSION'])")
    for version in ("1.0", "2.0"):
        printed = project("wheel", "--no-isolation", "--libs", libs, env={"BUILD_VERSION": version}).stdout
        assert f"/tiny-{version}-" in printed


def test_what_setuptools_left_behind_stays_out_of_the_wheel(project, libs):
    project.write("src/tiny/kept.py", "new = True")
    for name in ("kept.py", "removed.py"):
        project.write(f"build/lib/tiny/{name}", "old = True")
    project("wheel", "--no-isolation", "--libs", libs)
    content = members(project.wheel())
    assert content["tiny/kept.py"] == b"new = True" and "tiny/removed.py" not in content

    (project.path / "src/tiny/kept.py").unlink()
    project("wheel", "--no-isolation", "--libs", libs)
    assert "tiny/kept.py" not in members(project.wheel())


def test_the_backend_runs_again_offline_with_the_requirements_that_were_kept(project, libs):
    new = {"HIPWHEEL_HOME": project.path.with_name("home")}
    assert "without --offline" in project("wheel", "--offline", "--libs", libs, env=new, code=1).stderr
    project("wheel", "--libs", libs)
    project.append("src/tiny/__init__.py", "edited = True")
    project("wheel", "--offline", "--libs", libs, env={"PIP_INDEX_URL": "http://127.0.0.1:9/"})
    assert b"edited" in members(project.wheel())["tiny/__init__.py"]


@pytest.mark.quick
def test_wheel_refuses_a_build_whose_settings_or_source_have_changed(bare):
    def refusal(*arguments):
        return bare("wheel", "--no-isolation", *arguments, code=1).stderr

    bare.write(".gitignore", "matrix.yaml\n")
    run(["sh", "-c", "git init --quiet && git add ."], cwd=bare.path)
    bare("build")
    as_built = bare.matrix["project"]
    for key, value in {
        "hip-flags": ["-DX=1"],
        "build-type": "Debug",
        "cmake-source": "other",
        "cmake-targets": ["tiny"],
        "pass-env": ["X"],
        "libraries": {"hip": "*.so"},
        "env": {"X": "1"},
    }.items():
        bare.matrix["project"] = as_built | {key: value}
        assert f"the matrix has changed {key}" in refusal()
    assert not bare.dist.exists()

    bare.matrix["project"] = as_built | {"wheel": {"local": "other"}, "test": {"run": "true"}}
    record = bare.record()
    for settings in ({"build-type": "Release", "cmake.BACKEND": record["settings"]["cmake.BACKEND"]}, None):
        bare.library().with_suffix(".so.hipwheel.json").write_text(
            json.dumps(record | {"settings": settings})
        )
        bare("wheel", "--no-isolation")  # Earlier releases wrote such records.
    bare.append("src/tiny/__init__.py", "edited = True")
    assert "the source has changed" in refusal() and "the source has changed" in refusal("--libs=output")


def test_a_record_is_held_to_the_librarys_own_device_code(bare):
    bare("build", "--arch=gfx90a")
    record = bare.record() | {"architectures": ["gfx1100"]}
    bare.library().with_suffix(".so.hipwheel.json").write_text(json.dumps(record))
    failed = bare("wheel", "--no-isolation", "--arch=gfx1100", code=1).stderr
    assert "is not what its record says" in failed and not bare.dist.exists()


def test_the_copy_has_links_and_empty_folders(project, tmp_path):
    for folder in (tmp_path / "outside", tmp_path / "further", project.path / "empty"):
        folder.mkdir()
    (tmp_path / "further/value.h").write_text("#define VALUE 7\n")
    (tmp_path / "outside/folder").symlink_to("../further")
    (tmp_path / "outside/file.h").symlink_to("../further/value.h")
    (tmp_path / "outside/loop").symlink_to(".")
    (project.path / "linked").symlink_to("../outside")
    answers_with(project, "VALUE", '#include "linked/folder/value.h"\n#include "linked/loop/file.h"')
    project.append(
        "CMakeLists.txt",
        "add_custom_command(TARGET tiny POST_BUILD COMMAND touch ${CMAKE_SOURCE_DIR}/empty/x)",
    )
    build_cpu(project)
    assert answer(project) == 7
    (tmp_path / "further/value.h").write_text("#define VALUE 8\n")
    build_cpu(project)
    assert answer(project) == 8


def test_a_read_only_folder_of_the_last_build_is_removed(project):
    project.append(
        "CMakeLists.txt",
        "file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/locked/inner)\n"
        "execute_process(COMMAND chmod -R a-w ${CMAKE_BINARY_DIR}/locked)",
    )
    build_cpu(project)
    answers_with(project, 2)
    # Root is made to obey permissions.
    obey = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.geteuid() == 0)
    run([*obey, BINARY, "build", "--target=cpu"], cwd=project.path)
    assert answer(project) == 2
    run([*obey, BINARY, "clean", "builds"], cwd=project.path)
    assert not list(project.path.rglob("locked"))


def test_a_dollar_in_the_checkouts_path_does_not_reach_the_library(tmp_path):
    project = Cached(tmp_path / "a$b")
    project.append("answer.cpp", 'extern "C" const char* file() { return __FILE__; }')
    build_cpu(project, "--engine=host")
    assert b"a$b" not in project.library("*_cpu.so").read_bytes()


def test_a_package_under_purelib_gets_its_libraries_beside_it(project, libs):
    project.write(
        "setup.py",
        "from setuptools import setup\nfrom setuptools.command.bdist_wheel import bdist_wheel\n"
        "class Impure(bdist_wheel):\n"
        " def finalize_options(self):\n  super().finalize_options()\n  self.root_is_pure = False\n"
        "setup(cmdclass={'bdist_wheel': Impure})",
    )
    project("wheel", "--libs", libs)
    (base,) = project.path.glob(".hipwheel/targets/*/build/dist/*.whl")
    assert "tiny-1.0.data/purelib/tiny/__init__.py" in members(base)
    assert {"tiny/__init__.py", "tiny/libtiny_rocm72.so"} <= set(members(project.wheel()))


@pytest.mark.parametrize(
    "arguments", [["plan"], ["plan", "--json"], ["schema"], ["completions", "bash"], ["-h"]]
)
def test_a_failed_write_to_stdout_fails_the_command(project, arguments):
    project.save()
    with open("/dev/full", "w") as full:
        pipes = {"stdout": full, "stderr": subprocess.PIPE, "text": True}
        done = subprocess.run([BINARY, *arguments], cwd=project.path, env=environment(), **pipes)
    assert done.returncode == 1 and "error" in done.stderr and "panic" not in done.stderr
