"""Keeps traced functions in the disk cache, under a fingerprint of all that they depend on."""

from collections.abc import Callable, Sequence
from typing import Protocol

import ml_dtypes
import numpy as np

from anytile import ir
from anytile.runtime import cache
from anytile.runtime.variant import Guards


class Fingerprint(Protocol):
    """`digest` stands for a kernel's source and all that it reads, unless there are `doubts`."""

    @property
    def digest(self) -> str: ...
    @property
    def doubts(self) -> Sequence[str]: ...
    def guards(self) -> Guards | None: ...


def traced_once(
    function: ir.Function,
    trace: Callable[[], Guards | None],
    fingerprint: Callable[[], Fingerprint],
    signature: object,
) -> tuple[ir.Function | bytes, Guards | None]:
    """Gives `function` once `trace` has built it, or else what an earlier trace serialised."""
    if (before := fingerprint()).doubts:
        return function, trace()
    key = repr(("trace", np.__version__, ml_dtypes.__version__, signature, before.digest))
    if isinstance(data := cache.read(key), bytes):
        return data, before.guards()
    guards = trace()
    # Tracing may change what it reads, as may another thread. It must then run in each process.
    after = fingerprint()
    if after.digest == before.digest and not after.doubts and (data := ir.serialise(function)):
        cache.write(key, data)
        return data, guards
    return function, guards
