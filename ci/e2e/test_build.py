"""Probing the SDK, driving CMake, and what a build collects."""

import json
import re

import pytest
from support import Project, executable, run, sha256


def build_cpu(project, **options):
    return project("build", "--target", "cpu", **options)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "the toolchain has no hipconfig"),
        ("echo 'no agents' >&2; exit 3", "no agents"),
        ("printf nonsense", 'printed "nonsense", which is no HIP version'),
        ("true", 'printed "", which is no HIP version'),
        ("printf 7.14.1", "has no clang++"),
        ("printf 'no device' >&2; printf 7.14.1; echo ' found' >&2", "has no clang++"),
    ],
)
def test_a_faulty_sdk_is_named_before_any_work(project, tmp_path, script, message):
    if script:
        executable(tmp_path / "sdk/bin/hipconfig", script)
    failed = project("build", "--engine", "host", env={"ROCM_PATH": tmp_path / "sdk"}, code=1)
    assert message in failed.stderr and "-- The" not in failed.stderr


@pytest.mark.parametrize("place", [".info/version", "core/.info/version", "rocm-sdk"])
def test_the_release_is_read_from_each_place_that_states_it(project, tmp_path, place):
    sdk = tmp_path / "sdk"
    executable(sdk / "bin/hipconfig", "printf 7.15.26333-0000000")
    variables = {"ROCM_PATH": sdk, "HIPCXX": "clang++-19"}
    if place == "rocm-sdk":
        variables |= executable(tmp_path / "bin/rocm-sdk", "echo 10.0.0")
    else:
        (sdk / place).parent.mkdir(parents=True)
        (sdk / place).write_text("10.0.0-9999\n")
    assert "no ROCm device library" in project("build", "--engine", "host", env=variables, code=1).stderr
    (sdk / "amdgcn/bitcode").mkdir(parents=True)
    (sdk / "amdgcn/bitcode/oclc_abi_version_500.bc").touch()
    failed = project("build", "--engine", "host", env=variables, code=1).stderr
    assert "HIP 7.15" in failed and "is ROCm 10.0.0, and the target asks for ROCm 6.4" in failed


def test_an_old_cmake_is_refused(project, tmp_path):
    old = executable(tmp_path / "bin/cmake", "echo 'cmake version 3.18.4'")
    assert (
        "HIP needs 3.21 or newer" in project("build", "--target=cpu", "--engine=host", env=old, code=1).stderr
    )


def test_every_architecture_is_checked_before_anything_compiles(project):
    failed = project("build", "--arch", "gfx90a,gfx1999,gfx1100:xnack+", code=1).stderr
    assert "does not know gfx1999, gfx1100:xnack+\n" in failed and "-- The" not in failed


def test_the_list_reaches_every_variable_that_takes_it(project):
    names = ["CMAKE_HIP_ARCHITECTURES", "AMDGPU_TARGETS", "GPU_TARGETS", "MY_GPUS"]
    project.append("CMakeLists.txt", "".join(f'message("{name}=${{{name}}}")\n' for name in names))
    project.matrix["project"]["cmake"]["MY_GPUS"] = "{architectures}"
    printed = project("build", "--target=hip", "--target=cpu", "--arch", "gfx90a gfx1100").stderr
    for name in names:
        assert f"| {name}=gfx90a;gfx1100\n" in printed
    assert project.record()["architectures"] == ["gfx90a", "gfx1100"]


def test_an_option_that_the_project_never_reads_fails_every_time(project):
    project.matrix["project"]["cmake"]["BAKCEND"] = "hip"
    for _ in range(2):
        assert "never reads the CMake option BAKCEND\n" in build_cpu(project, code=1).stderr


def test_a_failure_shows_the_first_error_and_withdraws_the_old_library(project):
    build_cpu(project)
    project.append("answer.cpp", "int first() { return one; }\nint second() { return two; }")
    message = build_cpu(project, code=1).stderr.split("error: cpu: the build failed\n")[1]
    assert message.lstrip().startswith(f"{project.path}/answer.cpp:3:22: error:")
    assert f"full log: {project.path}/.hipwheel/logs/cpu.log" in message
    assert list(project.output.iterdir()) == []


def test_a_killed_compiler_is_explained(project, tmp_path):
    executable(tmp_path / "bin/cc1plus", "kill -9 $$")
    project.append("CMakeLists.txt", f'target_compile_options(tiny PRIVATE "-B{tmp_path}/bin/")')
    assert "for lack of memory" in project("build", "--target=cpu", "--engine=host", code=1).stderr


def test_a_build_that_makes_no_rocm_library_fails_and_lists_what_it_made(project):
    project.matrix["project"]["cmake"]["BACKEND"] = "cpu"
    failed = project("ci", code=1).stderr
    assert "no library matches *_rocm*.so or *_rocm*.dll; the build made libtiny_cpu.so" in failed
    assert not project.dist.exists()


def test_an_unresolved_symbol_fails_the_build(project):
    project.append("answer.cpp", 'extern "C" int absent();\nint call() { return absent(); }')
    failed = build_cpu(project, code=1).stderr
    assert "loading the library failed" in failed and "undefined symbol: absent" in failed


def test_only_outputs_of_the_current_graph_count(project):
    project.append("CMakeLists.txt", "add_library(extra_cpu SHARED EXCLUDE_FROM_ALL answer.cpp)")
    project.append("CMakeLists.txt", "file(TOUCH ${CMAKE_BINARY_DIR}/libstray_cpu.so)")
    build_cpu(project)
    assert project.library("*.so").name == "libtiny_cpu.so"

    project.matrix["project"]["cmake"]["BACKEND"] = "cpu2"
    build_cpu(project)
    assert project.library("*.so").name == "libtiny_cpu2.so"


def test_two_targets_that_make_one_name_are_both_named(project):
    project.matrix["targets"].append({**project.matrix["targets"][1], "name": "twin"})
    failed = project("build", "--target=cpu", "--target=twin", code=1).stderr
    assert "the targets cpu and twin both make libtiny_cpu.so" in failed
    assert project.record("*.so")["target"] == "cpu"


def test_a_cuda_target_gets_its_architectures_and_its_own_pattern(project):
    project.append("CMakeLists.txt", 'message("list=${CMAKE_CUDA_ARCHITECTURES}")')
    project.matrix["targets"][1] |= {"backend": "cuda", "architectures": [80, "90a"]}
    assert "| list=80;90a\n" in build_cpu(project).stderr
    assert project.record("*_cuda.so")["backend"] == "cuda"


def test_a_build_is_fresh_until_an_input_or_its_output_changes(project):
    assert "Fresh" not in build_cpu(project).stderr
    assert "Fresh" in build_cpu(project).stderr
    library = project.library("*.so")
    built = sha256(library)
    library.write_bytes(b"damaged")
    build_cpu(project)
    assert sha256(library) == built
    project.write("answer.cpp", (project.path / "answer.cpp").read_text().replace("42", "43"))
    build_cpu(project)
    assert sha256(library) != built


def test_the_record_and_its_source_digest(project, tmp_path):
    (project.path / "link.txt").symlink_to("answer.cpp")
    (project.path / "answer.cpp").chmod(0o755)
    project.write(".gitignore", "ignored.txt\n")
    windows = Project(tmp_path / "windows")
    windows.write("link.txt", "answer.cpp")
    windows.write(".gitignore", "ignored.txt\n")
    windows.write("ignored.txt", "")
    for name in ("answer.cpp", "CMakeLists.txt", "src/tiny/__init__.py"):
        (windows.path / name).write_bytes((project.path / name).read_bytes().replace(b"\n", b"\r\n"))
    for each in (project, windows):
        run(["git", "init", "--quiet"], cwd=each.path)
        run(["git", "add", "answer.cpp"], cwd=each.path)
        build_cpu(each)

    record = project.record("*.so")
    assert record["source_digest"] == windows.record("*.so")["source_digest"]
    assert (record["format"], record["target"], record["backend"]) == (1, "cpu", "cpu")
    assert record["sha256"] == sha256(project.library("*.so")) and "c++" in record["compiler"]
    assert str(project.path) not in json.dumps(record)
    windows.append("src/tiny/__init__.py", "changed = True")
    build_cpu(windows)
    assert record["source_digest"] != windows.record("*.so")["source_digest"]


def test_a_target_of_the_other_system_is_a_wrong_call(hipwheel):
    assert "is a Windows target" in hipwheel("build", "--os", "Windows", "--rocm", "7.2", code=2).stderr


def test_the_root_keeps_the_blas_libraries_cmake_packages(project):
    project.append("CMakeLists.txt", "find_package(rocblas REQUIRED)\nfind_package(hipblaslt REQUIRED)")
    project("build")
    assert project.record()["backend"] == "hip"


def test_findhip_lies_where_amd_puts_it_and_answers_only_when_asked(project):
    project.write(
        "CMakeLists.txt",
        """cmake_minimum_required(VERSION 3.21)
        project(tiny CXX)
        find_package(HIP MODULE QUIET)
        set(unasked ${HIP_FOUND})
        list(APPEND CMAKE_MODULE_PATH $ENV{ROCM_PATH}/lib/cmake/hip)
        find_package(HIP MODULE REQUIRED)
        message(FATAL_ERROR "unasked=${unasked} version=${HIP_VERSION}")""",
    )
    assert re.search(r"unasked=(0|FALSE)? version=6\.4", project("build", code=1).stderr)
