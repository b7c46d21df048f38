"""The native libraries: their functions, their errors, and which one is the default."""

from __future__ import annotations

import ctypes
import warnings
from ctypes import c_int, c_int64, c_void_p
from functools import cache
from pathlib import Path

from ._loader import LibraryError, LibraryWarning, Loader, Selection

LOADER = Loader("nibble", "BNB", Path(__file__).parent)

# These mirror csrc/nibble.h.
ABI_VERSION = 1
DTYPE_CODES = {"float32": 0, "float16": 1, "bfloat16": 2}
_SIGNATURES: dict[str, list[type[c_int | c_int64 | c_void_p]]] = {
    "check_device": [],
    "quantize": [c_int, c_void_p, c_void_p, c_void_p, c_int64, c_int, c_void_p],
    "dequantize": [c_int, c_void_p, c_void_p, c_void_p, c_int64, c_int, c_void_p],
    "gemm_fused": [c_int, *[c_void_p] * 4, c_int64, c_int64, c_int64, c_int, c_void_p],
    "gemm_blas": [c_int, c_void_p, c_void_p, c_void_p, c_int64, c_int64, c_int64, c_void_p],
    "allocate": [c_void_p, c_int64],
    "free": [c_void_p],
    "upload": [c_void_p, c_void_p, c_int64],
    "download": [c_void_p, c_void_p, c_int64],
}


class DeviceError(RuntimeError):
    """The GPU's runtime reported a failure."""


class NoDeviceError(DeviceError):
    """The GPU library loads, but finds no GPU."""

    fix = "Check the GPU's driver and this user's access to it, or pass device=\"cpu\"."

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"No GPU was found by {self.cause}. {self.fix}"


class UnsupportedError(DeviceError):
    """BLAS has no kernel for this GPU, dtype and shape, or cannot start during a graph capture."""


_ERRORS = {1: ValueError, 2: NoDeviceError, 3: MemoryError, 4: UnsupportedError}


class Library:
    """One loaded library, whose failures are exceptions."""

    def __init__(self, file: str, handle: ctypes.CDLL) -> None:
        self.file = file
        if not hasattr(handle, "nibble_abi_version") or handle.nibble_abi_version() != ABI_VERSION:
            raise LibraryError(
                f"{file} was not built for this version of nibble",
                "Reinstall the package, or build the library again.",
            )
        self._last_error = handle.nibble_last_error
        self._last_error.restype = ctypes.c_char_p
        self._functions = {name: handle[f"nibble_{name}"] for name in _SIGNATURES}
        for name, function in self._functions.items():
            function.argtypes = _SIGNATURES[name]

    def call(self, name: str, *arguments: object) -> None:
        status = self._functions[name](*arguments)
        if status == 0:
            return
        message = f"{self.file}: {self._last_error().decode(errors='replace')}"
        raise _ERRORS.get(status, DeviceError)(message)


@cache
def selection() -> Selection:
    return LOADER.select()


@cache
def cpu_library() -> Library:
    return Library(LOADER.cpu_file, LOADER.load_cpu())


@cache
def gpu_library() -> Library:
    """The chosen GPU library, once it is known to have a device."""
    chosen = selection()
    library = Library(str(chosen.file), LOADER.load_gpu(chosen))
    library.call("check_device")
    return library


@cache
def default_device() -> str:
    """Where NumPy arrays are processed when the caller does not say."""
    chosen = selection()
    if chosen.match == "cpu":
        return "cpu"
    try:
        gpu_library()
    except (LibraryError, NoDeviceError) as error:
        # A GPU build of PyTorch is often installed where no GPU is wanted. An override never is.
        if "override" in chosen.match:
            raise
        warnings.warn(f"Using the CPU: {error}", LibraryWarning, stacklevel=2)
        return "cpu"
    return "gpu"


def available_devices() -> list[str]:
    """Those of "cpu" and "gpu" that can be used. ``python -m nibble`` explains the others."""
    devices = []
    for device, load in (("cpu", cpu_library), ("gpu", gpu_library)):
        try:
            load()
        except (LibraryError, NoDeviceError):
            continue
        devices.append(device)
    return devices
