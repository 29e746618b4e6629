"""Layouts are hints: the compiler chooses its own, so they hold nothing."""

__all__ = ["Fragment", "Layout"]


class Layout:
    """Where a buffer's elements lie. It is accepted, and has no effect."""

    def __init__(self, *description: object, **named: object) -> None:
        pass


class Fragment(Layout):
    """Which thread holds each of a fragment's elements. It is accepted, and has no effect."""


def __getattr__(name: str) -> type[Layout]:
    """`make_swizzled_layout` and its kin."""
    if name.startswith("make_"):
        return Layout
    raise AttributeError(f"module 'tilelang.layout' has no attribute {name!r}")
