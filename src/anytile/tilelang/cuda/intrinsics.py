"""Of the original's helpers for matrix instructions, only the layout, which is a hint."""

from anytile.tilelang._language.layouts import OnChipLayout as make_mma_swizzle_layout

__all__ = ["make_mma_swizzle_layout"]
