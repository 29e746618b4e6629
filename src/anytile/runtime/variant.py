"""One specialisation of a kernel, from its traced IR to the code that runs on one device."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from anytile import ir, passes
from anytile.caching import cached_property
from anytile.runtime import cache
from anytile.runtime.interpreted import InterpretedTarget
from anytile.runtime.reports import bind_reporting

Reads = Iterable[tuple[Mapping[str, Any], str, Any]]  # (namespace, name, the value that it held)
Binder = Callable[..., Callable[[int], None]]  # from (x, y, z, *words) to what starts on a stream

_REMEMBERED_SIZES = 1024


@contextmanager
def uncollected() -> Iterator[None]:
    """Pauses the cycle collector, which would age short-lived IR and then scan every object."""
    if not gc.isenabled():
        yield
        return
    _paused.add(pause := object())
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        _paused.discard(pause)


def _resume_collection() -> None:
    """For a child, which lacks the thread that would have done it."""
    if _paused:
        _paused.clear()
        gc.enable()


_paused: set[object] = set()
os.register_at_fork(after_in_child=_resume_collection)


class Variant:
    """The usual code assumes that no offset wraps. A launch that cannot show it gets other code."""

    def __init__(self, function: ir.Function, reads: Reads, target: Any, hints: passes.Hints):
        self.function = function
        self.reads = tuple(reads)
        self.target = target
        self.hints = hints
        self.binders: dict[tuple[int, ...], Binder] = {}  # by the grid and the integer arguments
        self.binary: Any = None  # the latest to be compiled
        self._finished: dict[passes.Proven, ir.Function] = {}
        self._compiled: dict[tuple[passes.Proven, passes.Hints], Binder] = {}

    def is_stale(self) -> bool:
        for namespace, name, value in self.reads:  # noqa: SIM110
            if namespace.get(name) is not value:
                return True
        return False

    @cached_property
    def _prepared(self) -> tuple[ir.Function, passes.Reports, passes.Prover]:
        function, reports = passes.prepare(self.function)
        return function, reports, passes.Prover(function, self.target.guards_views)

    @uncollected()
    def binder_for(self, sizes: tuple[int, ...]) -> Binder:
        if isinstance(self.target, InterpretedTarget):
            return partial(self.target.bind, self.function)
        function, reports, prover = self._prepared
        proven = prover.proven(sizes)
        if proven not in self._finished:
            self._finished[proven] = passes.finish(function, proven, self.target.guards_views)
        function = self._finished[proven]
        hints = self.hints._replace(mapping=self.target.mapping(function, sizes))
        if (proven, hints) not in self._compiled:
            self.binary = cache.compiled(self.target, function, hints)
            bind = self.target.load(self.binary).bind
            if reports:
                bind = partial(bind_reporting, self.target, reports, bind)
            self._compiled[proven, hints] = bind
        if len(self.binders) > _REMEMBERED_SIZES:
            self.binders.clear()
        bind = self.binders[sizes] = self._compiled[proven, hints]
        return bind
