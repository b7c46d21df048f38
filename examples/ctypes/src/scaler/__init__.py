"""Multiplies numbers on an AMD GPU."""

import ctypes
from pathlib import Path

_library = ctypes.CDLL(str(Path(__file__).with_name("libscaler.so")))
_library.scale_on_gpu.restype = ctypes.c_char_p


def scale(values: list[float], factor: float) -> list[float]:
    floats = (ctypes.c_float * len(values))(*values)
    if error := _library.scale_on_gpu(floats, len(values), ctypes.c_float(factor)):
        raise RuntimeError(error.decode())
    return list(floats)
