"""The Windows build of hipwheel under Wine, with Windows' Python, CMake and Ninja, and bitsandbytes' DLLs."""

import json
import os

import pytest
import sdk_wheels
from fileserver import FileServer
from support import REPO, members, processes_with, run, wait_until
from wine import ROCM_72, TOOLSETS, WindowsProject, dll, dos, unix

pytestmark = pytest.mark.full


@pytest.fixture
def project(tmp_path, wine, windows_tools):
    return WindowsProject(tmp_path, wine, windows_tools)


def test_the_shipped_targets_are_planned_as_on_linux(wine, hipwheel):
    planned = json.loads(wine.hipwheel("plan", "--all", "--json", cwd=REPO).stdout)
    assert planned == json.loads(hipwheel("plan", "--all", "--json", "--os", "Windows").stdout)
    assert {target["toolchain"]["kind"] for target in planned["targets"]} == {"pip", "host"}
    refused = wine.hipwheel("build", "--target", "debian-sid", cwd=REPO, code=2).stderr
    assert "this machine runs Windows" in refused


def test_real_dlls_are_collected_packed_inspected_and_audited(project, hipwheel, tmp_path):
    project.matrix["targets"] = [{"os": "Windows", "rocm": "7.2.1", "host": True, "default": True}]
    built = tmp_path / "a build/Release"
    built.mkdir(parents=True)
    for suffix in ("rocm72", "rocm714"):
        (built / f"libtiny_{suffix}.dll").write_bytes(dll(suffix))
    project("collect", "--from", dos(built.parent) + "\\", "--out", "my libs\\")
    project("wheel", "--libs", ".\\my libs\\")

    wheel = project.wheel()
    assert wheel.name == "tiny-1.0-py3-none-win_amd64.whl"
    assert members(wheel)["tiny/libtiny_rocm72.dll"] == dll("rocm72")
    assert not [name for name in members(wheel) if "\\" in name]
    inspected = json.loads(project("inspect", "--json", dos(wheel)).stdout)["libraries"]
    assert inspected == json.loads(hipwheel("inspect", "--json", wheel).stdout)["libraries"]
    held = {library["path"]: library["architectures"] for library in inspected}
    assert held["tiny/libtiny_rocm72.dll"] == ROCM_72
    assert len(held["tiny/libtiny_rocm714.dll"]) == 22

    project("audit", "--no-matrix", "dist\\*.whl")
    project.matrix["architectures"].append({"add": ["gfx942"]})
    findings = json.loads(project("audit", "--all", "--json", dos(wheel), code=1).stdout)["findings"]
    assert any(it["rule"] == "missing-architecture" and "gfx942" in it["message"] for it in findings)


def test_a_cpu_target_gets_cmake_ninja_and_visual_studio_and_its_wheel_is_tested(project):
    target = {"os": "Windows", "backend": "cpu", "default": True}
    project.matrix["targets"] = [target]
    project.matrix["project"]["test"] = {"run": 'python {source}/check.py "two words" && echo passed too'}
    project.write("check.py", "import sys, tiny\nprint(sys.argv[1:], 'site-packages' in tiny.__file__)\n")
    project.put("ready/libtiny_cpu.bin", dll("cpu"))
    project.put("elsewhere/libtiny_rocm72.dll", dll("rocm72"))
    project("build", env={"CXXFLAGS": "/stray"})
    project("wheel", "--libs", "output", "elsewhere")
    printed = project("test").stderr
    assert "['two words'] True" in printed
    assert "passed too" in printed
    assert members(project.wheel())["tiny/libtiny_cpu.dll"] == dll("cpu")
    assert TOOLSETS[0] in project.record("*.dll")["compiler"]

    given = project.given()
    assert (given["CXX"], given["CXXFLAGS"], given["DISTUTILS_USE_SDK"]) == ("cl", "", "1")
    assert all(TOOLSETS[0] in given[name] for name in ("CL", "INCLUDE", "LIB"))
    assert all("Windows Kits" in given[name] for name in ("RC", "INCLUDE", "LIB"))
    assert unix(given["CMAKE_COMMAND"]).is_relative_to(project.home)
    # CMake gives this one in 8.3 form when its path holds a space.
    assert unix(given["CMAKE_MAKE_PROGRAM"]).match("sdks/*/Scripts/ninja.exe")

    target["env"] = {"VCToolsVersion": "14.38"}
    assert "Installing" not in project("build", "--offline").stderr
    assert TOOLSETS[1] in project.given()["CL"]
    target["env"] = {"VCToolsVersion": "14.99.0"}
    assert "no Visual Studio C++ tools of version 14.99.0" in project("build", code=1).stderr


def test_a_pip_sdk_is_installed_and_handed_to_cmake(project, wine):
    core = {
        **wine.stand_in("bin/hipconfig.exe", "7.2.53211-158bd99533"),
        **wine.stand_in("lib/llvm/bin/clang++.exe", "clang version 22.0.0git\n"),
        "lib/llvm/amdgcn/bitcode/oclc_abi_version_600.bc": b"",
    }
    project.put("ready/libtiny_rocm72.bin", dll("rocm72"))
    with FileServer(sdk_wheels.packages("7.2.1", core)) as amd:
        pip = {"files": [amd.url(name) for name in amd.files]}
        project.matrix["targets"] = [{"os": "Windows", "rocm": "7.2.1", "pip": pip, "disk": "1 GB"}]
        # As AMD's installer for Windows leaves it.
        project("build", "--rocm", "7.2", env={"HIP_PATH": "C:\\Program Files\\AMD\\ROCm\\6.4\\"})

    record = project.record("*.dll")
    assert (record["rocm"], record["hip"], record["toolchain"]["kind"]) == ("7.2.1", "7.2", "pip")
    (root,) = project.home.glob("sdks/*/Lib/site-packages/_rocm_sdk_devel")
    expected = {
        **dict.fromkeys(["ROCM_PATH", "HIP_PATH", "CMAKE_HIP_COMPILER_ROCM_ROOT"], f"Z:{root}"),
        **dict.fromkeys(["CMAKE_HIP_COMPILER", "CMAKE_CXX_COMPILER"], f"Z:{root}/lib/llvm/bin/clang++.exe"),
        "CMAKE_C_COMPILER": f"Z:{root}/lib/llvm/bin/clang.exe",
        "HIP_DEVICE_LIB_PATH": f"Z:{root}/lib/llvm/amdgcn/bitcode",
    }
    given = project.given()
    assert {name: given[name] for name in expected} == expected
    assert TOOLSETS[2] in given["INCLUDE"] and given["CMAKE_GENERATOR"] == "Ninja"

    project.matrix["targets"][0]["env"] = {"VCToolsVersion": TOOLSETS[0]}
    assert "may not compile with the MSVC toolset" in project("build", "--rocm", "7.2").stderr
    assert TOOLSETS[0] in project.given()["INCLUDE"]


def test_the_shell_has_the_targets_own_commands(project):
    project.matrix["targets"] = [{"os": "Windows", "backend": "cpu", "default": True}]
    project.matrix["project"]["cmake"] = {"CMAKE_C_COMPILER": "thé & (more)"}
    project.put("ready/libtiny_cpu.bin", dll("cpu"))
    project("shell", "--", "build")
    assert project.given()["CMAKE_C_COMPILER"] == "thé & (more)"
    assert list(project.path.glob(".hipwheel/targets/*/build/bin/libtiny_cpu.dll"))
    assert not project.output.exists()
    project("shell", "--", "configure", "-DCMAKE_HIP_COMPILER=two words")
    assert project.given()["CMAKE_HIP_COMPILER"] == "two words"
    project("shell", "--", "python", "-c", "raise SystemExit(7)", code=7)


def test_no_child_outlives_a_killed_run(project):
    marker = f"sleeper-{os.getpid()}"
    project.matrix["targets"] = [{"os": "Windows", "backend": "cpu", "default": True}]
    project.append(
        "CMakeLists.txt", f'execute_process(COMMAND python -c "import time; time.sleep(600)" {marker})'
    )
    with project.start("build") as running:
        wait_until(lambda: processes_with(marker), "the configure", seconds=300)
        running.kill()
    wait_until(lambda: not processes_with(marker), "the children to end", seconds=30)


def test_the_rust_tests_pass(wine):
    run([REPO / "ci/cargo-windows", "test"], env=wine.env, input="")
