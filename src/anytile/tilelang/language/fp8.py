"""Chooses an 8-bit float type."""

from typing import TYPE_CHECKING

from anytile.tilelang._language.dtypes import dtype

if TYPE_CHECKING:
    import torch

__all__ = ["determine_fp8_type", "determine_torch_fp8_type"]

_TYPES = {"e4m3": dtype("float8_e4m3fn"), "e5m2": dtype("float8_e5m2")}


def determine_fp8_type(fp8_format: str = "e4m3", device: object = None) -> dtype:
    """The type for "e4m3" or "e5m2"."""
    if fp8_format not in _TYPES:
        raise ValueError(f"`fp8_format` is e4m3 or e5m2, not {fp8_format!r}")
    return _TYPES[fp8_format]


def determine_torch_fp8_type(fp8_format: str = "e4m3", device: object = None) -> "torch.dtype":
    """PyTorch's type for "e4m3" or "e5m2"."""
    return determine_fp8_type(fp8_format).as_torch()
