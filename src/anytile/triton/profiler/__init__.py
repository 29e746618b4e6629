"""Proton, which cannot be started. `anytile profile` measures kernels."""

from collections.abc import Iterator as _Iterator
from contextlib import contextmanager as _contextmanager

from anytile import lacking as _lacking


@_contextmanager
def scope(name: str, metrics: object = None) -> _Iterator[None]:
    """As in Proton, it does nothing until a session is started."""
    yield


__getattr__ = _lacking.Names(__name__)
