"""The Ascend dialect's cache of launches, which every launch here already has."""

from collections.abc import Callable as _Callable


def libentry() -> _Callable[[object], object]:
    return lambda kernel: kernel
