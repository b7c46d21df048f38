"""nibble's hipBLASLt handles, with the real headers and a stand-in for the GPU."""

import pytest
from support import FIXTURES, REPO

CSRC = REPO / "kernels/csrc"


@pytest.fixture(scope="module")
def products(sid, tmp_path_factory):
    """Runs one product for each step, and gives what each printed. stand_in.cpp explains the steps."""
    program = tmp_path_factory.mktemp("blas") / "products"
    sources = [CSRC / "gpu/blas_lt.cpp", CSRC / "gpu/memory.cpp", FIXTURES / "blas/stand_in.cpp"]
    sid.run(["g++", "-DBUILD_HIP=1", "-D__HIP_PLATFORM_AMD__", "-I", CSRC, *sources, "-o", program])
    return lambda steps: sid.run([program, *steps.split()]).stdout.splitlines()


def test_each_stream_of_each_device_keeps_a_handle_of_its_own(products):
    steps = "0 1 2 3 4 0d 1d"
    used = products(f"{steps} {steps}")
    assert used[:7] == used[7:] and len(set(used)) == 7
    assert all(line.startswith("handle") for line in used)


def test_a_capture_on_a_new_stream_gets_a_handle_that_was_made_before(products):
    warm_up, first, again, second, later = products("0 1c 1c 2c 1")
    assert first == again == later and len({warm_up, first, second}) == 3
    assert second.startswith("handle")


@pytest.mark.parametrize("before", ["", "0d", "0 2c 3c"])
def test_a_capture_that_finds_no_handle_is_refused_and_the_process_lives(products, before):
    *_, refused, outside, inside = products(f"{before} 1c 1 1c")
    assert refused.startswith("status 4") and "before the capture" in refused
    assert outside == inside and inside.startswith("handle")


def test_another_threads_capture_does_not_end_the_process(products):
    first, _, known, new = products("0 1c 0o 2o")
    assert known == first and new.startswith("status 5")
