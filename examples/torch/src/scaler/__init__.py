"""Multiplies tensors on an AMD GPU."""

import torch

from . import _core  # type: ignore[attr-defined]  # noqa: F401

scale_ = torch.ops.scaler.scale_
