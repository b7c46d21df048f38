"""Multiplies numbers on an AMD GPU."""

from ._core import scale

__all__ = ["scale"]
