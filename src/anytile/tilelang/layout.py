"""Layouts. The compiler chooses its own for what is on chip, so most are only hints."""

from anytile.tilelang._language.layouts import Fragment, Layout, OnChipLayout

__all__ = ["Fragment", "Layout"]


def __getattr__(name: str) -> type[Layout]:
    """`make_swizzled_layout` and its kin."""
    if name.startswith("make_"):
        return OnChipLayout
    raise AttributeError(f"module 'tilelang.layout' has no attribute {name!r}")
