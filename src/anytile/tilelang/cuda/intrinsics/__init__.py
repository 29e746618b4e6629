"""Helpers for kernels that write their own matrix instructions."""

from anytile.tilelang._language.layouts import OnChipLayout as make_mma_swizzle_layout
from anytile.tilelang._language.layouts import get_swizzle_layout
from anytile.tilelang._language.mma import TensorCoreIntrinEmitter

__all__ = ["TensorCoreIntrinEmitter", "get_swizzle_layout", "make_mma_swizzle_layout"]
