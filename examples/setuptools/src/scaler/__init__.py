"""Multiplies numbers on an AMD GPU."""

from array import array

from . import _core  # type: ignore[attr-defined]


def scale(values: list[float], factor: float) -> list[float]:
    floats = array("f", values)
    _core.scale(floats, factor)
    return floats.tolist()
