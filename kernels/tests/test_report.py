"""The loader as users meet it, in a copy of the package whose libraries are all broken."""

import json
import os
import shutil
import subprocess
import sys

import nibble
import pytest
from nibble._loader import Loader, Runtime, explain_load_failure
from nibble._native import LOADER

ROCM64, ROCM715 = (f"libnibble_rocm{tag}{LOADER.extension}" for tag in (64, 715))
NO_TORCH = "raise ModuleNotFoundError(name='torch')"


def torch_with(hip=None, cuda=None, rocm=None):
    return f"class version: hip, cuda, rocm = {hip!r}, {cuda!r}, {rocm!r}"


@pytest.fixture
def python(tmp_path):
    package = tmp_path / "nibble"
    shutil.copytree(nibble.__path__[0], package, ignore=shutil.ignore_patterns("lib*"))
    for file in (ROCM64, ROCM715, ROCM715 + ".bak"):
        (package / file).write_text("not a library")

    def run(*arguments, torch=NO_TORCH, status=0, **variables):
        (tmp_path / "torch.py").write_text(torch)
        env = {name: value for name, value in os.environ.items() if not name.startswith("BNB_")}
        env.update(variables, PYTHONPATH=str(tmp_path), PYTHONDONTWRITEBYTECODE="1")
        # Without PyTorch the loader asks HIP for a GPU, and these tests expect none.
        env["HIP_VISIBLE_DEVICES"] = "-1"
        command = [sys.executable, *arguments]
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done

    return run


def test_the_three_versions_are_reported_apart_and_hip_selects(python):
    torch = torch_with(hip="7.15.26333", rocm="10.0.0")
    report = json.loads(python("-m", "nibble", "--json", torch=torch).stdout)
    assert (report["cuda"], report["rocm"], report["hip"]) == (None, "10.0.0", "7.15.26333")
    assert (report["selected"], report["warnings"]) == (ROCM715, [])
    assert report["files"] == [ROCM64, ROCM715]
    assert not report["gpu"]["loads"]


def test_the_text_gives_the_choice_its_warning_and_a_failures_cause_and_fix(python):
    text = python("-m", "nibble", torch=torch_with(hip="8.0.1")).stdout
    assert f"Selected: {ROCM715}" in text
    assert "Neither ABI compatibility nor GPU coverage is promised" in text
    assert "the file is damaged" in text
    assert "Fix:      Reinstall the package." in text


@pytest.mark.parametrize(
    ("torch", "reason"),
    [
        (NO_TORCH, "PyTorch is not installed"),
        ("raise OSError('no libtorch')", "PyTorch could not be imported (no libtorch)"),
        (torch_with(), "PyTorch was built for neither ROCm nor CUDA"),
    ],
)
def test_without_a_runtime_the_cpu_is_used_and_the_reason_is_given(python, torch, reason):
    report = json.loads(python("-m", "nibble", "--json", torch=torch).stdout)
    assert report["selected"] is None
    assert report["reason"].startswith(reason)


def test_the_report_needs_no_other_package(python):
    assert f"Selected: {ROCM64}" in python("-S", "-m", "nibble", BNB_ROCM_VERSION="6.4").stdout


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"BNB_ROCM_VERSION": "7.14rc1"}, "dotted (7.14) or compact (714)"),
        ({"BNB_CUDA_VERSION": "x"}, "dotted (12.8) or compact (128)"),
        ({"BNB_ROCM_VERSION": "64", "BNB_CUDA_VERSION": "128"}, "are both set"),
    ],
)
def test_a_wrong_override_is_an_error(python, variables, message):
    done = python("-m", "nibble", "--json", status=2, **variables)
    assert json.loads(done.stdout)["selected"] is None
    assert message in done.stderr


def test_only_an_override_forbids_falling_back_to_the_cpu(python):
    script = "import nibble; print(nibble._native.default_device())"
    done = python("-c", script, torch=torch_with(hip="7.16.0"))
    assert done.stdout.strip() == "cpu"
    assert f"LibraryWarning: Using {ROCM715}" in done.stderr
    assert "LibraryWarning: Using the CPU" in done.stderr
    done = python("-c", script, status=1, BNB_ROCM_VERSION="7.16")
    assert "not installed. Unset it, or name an installed version (installed: 6.4, 7.15)" in done.stderr


def test_the_loader_works_alone_under_other_names(python, tmp_path):
    shutil.copy(tmp_path / "nibble" / "_loader.py", tmp_path / "alone.py")
    (tmp_path / f"libc++x_rocm72{LOADER.extension}").touch()
    script = "import alone; print(alone.Loader('c++x', 'X', alone.Path()).select().file)"
    done = python("-S", "-c", script, X_ROCM_VERSION="7.2", BNB_ROCM_VERSION="64")
    assert done.stdout.strip() == f"libc++x_rocm72{LOADER.extension}"


def test_a_folder_with_a_librarys_name_is_not_a_candidate(tmp_path):
    (tmp_path / ROCM64).mkdir()
    assert Loader("nibble", "BNB", tmp_path).select(Runtime(hip="6.4"), {}).file is None


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("libhipblaslt.so.1: cannot open shared object file: No such", "needs libhipblaslt.so.1,"),
        ("/lib/libc.so.6: version `GLIBC_2.38' not found (required", "old to provide GLIBC_2.38"),
        ("/lib/libamdhip64.so: version `hip_6.5' not found (required", "not provide hip_6.5"),
        ("/x/libx.so: undefined symbol: hipMalloc", "not provide hipMalloc"),
        ("Could not find module 'x.dll' (or one of its dependencies).", "a DLL that it needs"),
        ("something {new}", "does not load: something {new}"),
    ],
)
def test_load_failures_are_explained(message, cause):
    assert cause in explain_load_failure("libx.so", message).cause
