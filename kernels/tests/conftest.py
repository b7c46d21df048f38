import os
from importlib.util import find_spec

import ml_dtypes
import nibble
import numpy as np
import pytest

DTYPES = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


def pytest_sessionstart():
    # `hipwheel test --gpu` names the GPU. Without this, its absence would only drop the GPU's cases.
    expected = os.environ.get("HIPWHEEL_GPU")
    if expected and "gpu" not in nibble.available_devices():
        pytest.exit(f"nibble cannot use the expected {expected}; `python -m nibble` says why", returncode=1)


def pytest_generate_tests(metafunc):
    # A wheel may hold only a GPU library, on a machine with no GPU. The tests of numbers then
    # have no cases, and test_libraries.py holds that library to what it can do there.
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", nibble.available_devices())


def pytest_report_header():
    return f"nibble: {nibble.__path__[0]}, devices: {nibble.available_devices()}"


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.getreports("passed"):
        for name, value in report.user_properties:
            terminalreporter.write_line(f"{report.head_line}: {name} {value:.2e}")


@pytest.fixture(params=DTYPES)
def dtype(request):
    return DTYPES[request.param]


@pytest.fixture
def normal():
    """Makes seeded, normally distributed arrays."""
    generator = np.random.default_rng(4)
    return lambda shape, dtype=np.float32: np.asarray(generator.standard_normal(shape), dtype)


@pytest.fixture
def relative_l1():
    def measure(actual, expected):
        assert actual.shape == expected.shape
        return float(np.abs(actual.astype(np.float32) - expected).sum() / np.abs(expected).sum())

    return measure


def pytest_ignore_collect(collection_path):
    return True if collection_path.name == "test_torch.py" and not find_spec("torch") else None
