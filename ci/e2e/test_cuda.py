"""CUDA targets, with the real nvcc from NVIDIA's packages on the Python index."""

import json

import pytest
from support import checkout, members, run

pytestmark = pytest.mark.full

CMAKE = """
cmake_minimum_required(VERSION 3.21)
project(tiny CXX CUDA)
add_library(tiny_cuda SHARED scale.cu)
"""
KERNEL = '#include "factor.h"\n__global__ void scale(float* x) { x[threadIdx.x] *= FACTOR; }\n'


def test_nibble_is_built_and_tested_beside_hip(hipwheel, sid, tmp_path):
    folder = checkout(tmp_path)
    # What another toolkit's installer leaves behind.
    env = dict.fromkeys(["CUDACXX", "CUDA_HOME", "CUDA_PATH"], "/opt/other")
    targets = [f"--target={name}" for name in ("cuda", "debian-sid", "cpu")]
    printed = hipwheel("ci", "--with-deps", "--arch=gfx1100", *targets, cwd=folder, env=env).stderr
    assert "in cuda on Python" in printed and " passed in" in printed
    (wheel,) = (folder / "dist").iterdir()
    assert "nibble/libnibble_cuda130.so" in members(wheel)
    libraries = json.loads(hipwheel("inspect", wheel, "--json").stdout)["libraries"]
    assert sum("sm_90" in library["cuda_architectures"] for library in libraries) == 1


def test_the_projects_ccache_serves_nvcc(hipwheel, project, tmp_path):
    (planned,) = json.loads(hipwheel("plan", "--json", "--target", "cuda").stdout)["targets"]
    pip = {"packages": planned["toolchain"]["packages"]}
    target = {"os": "Linux", "backend": "cuda", "architectures": [90], "pip": pip, "disk": "3 GB"}
    project.matrix["targets"] = [
        target | {"default": True, "cmake": {"CMAKE_CUDA_COMPILER_LAUNCHER": "ccache"}}
    ]
    project.matrix["project"] = {"package": "tiny", "pass-env": ["CCACHE_DIR"]}
    project.write("CMakeLists.txt", CMAKE)
    project.write("scale.cu", KERNEL)
    env = {"CCACHE_DIR": tmp_path / "ccache"}

    def build(factor):
        """Gives the library, and ccache's hits and misses."""
        project.write("factor.h", f"#define FACTOR {factor}\n")
        run(["ccache", "--zero-stats"], env=env)
        project("build", "--with-deps", env=env)
        counts = dict(map(str.split, run(["ccache", "--print-stats"], env=env).stdout.splitlines()))
        hits = int(counts["direct_cache_hit"]) + int(counts["preprocessed_cache_hit"])
        return project.library("*_cuda*.so").read_bytes(), (hits, int(counts["cache_miss"]))

    first, edited, again = build(2), build(3), build(2)
    assert [counts for _, counts in (first, edited, again)] == [(0, 1), (0, 1), (1, 0)]
    assert first[0] == again[0] != edited[0]
