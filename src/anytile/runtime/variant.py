"""One specialisation of a kernel, from its traced IR to the code that runs on one device."""

import gc
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

from anytile import ir, passes
from anytile.runtime import cache
from anytile.runtime.interpreted import InterpretedTarget
from anytile.runtime.reports import launch_and_report

Reads = Iterable[tuple[Mapping[str, Any], str, Any]]  # (namespace, name, the value that it held)
Start = Callable[..., None]  # (stream, x, y, z, *words)

_REMEMBERED_SIZES = 1024


@contextmanager
def uncollected() -> Iterator[None]:
    """Pauses the cycle collector, which would age short-lived IR and then scan every object."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Variant:
    """The usual code assumes that no offset wraps. A launch that cannot show it gets other code."""

    def __init__(self, function: ir.Function, reads: Reads, target: Any, hints: passes.Hints):
        self.function = function
        self.reads = tuple(reads)
        self.target = target
        self.hints = hints
        self.starts: dict[tuple[int, ...], Start] = {}  # by the grid and the integer arguments
        self.binary: Any = None  # the latest to be compiled
        self._finished: dict[passes.Proven, ir.Function] = {}
        self._compiled: dict[tuple[passes.Proven, passes.Hints], Start] = {}

    def is_stale(self) -> bool:
        for namespace, name, value in self.reads:  # noqa: SIM110
            if namespace.get(name) is not value:
                return True
        return False

    @cached_property
    def _prepared(self) -> tuple[ir.Function, passes.Reports, passes.Prover]:
        function, reports = passes.prepare(self.function)
        return function, reports, passes.Prover(function)

    @uncollected()
    def start_for(self, sizes: tuple[int, ...]) -> Start:
        if isinstance(self.target, InterpretedTarget):
            return partial(self.target.launch, self.function)
        function, reports, prover = self._prepared
        proven = prover.proven(sizes)
        if proven not in self._finished:
            self._finished[proven] = passes.finish(function, proven, self.target.guards_views)
        function = self._finished[proven]
        hints = self.hints._replace(mapping=self.target.mapping(function, sizes[:3]))
        if (proven, hints) not in self._compiled:
            self.binary = cache.compiled(self.target, function, hints)
            start = self.target.load(self.binary).launch
            if reports:
                start = partial(launch_and_report, self.target, reports, start)
            self._compiled[proven, hints] = start
        if len(self.starts) > _REMEMBERED_SIZES:
            self.starts.clear()
        start = self.starts[sizes] = self._compiled[proven, hints]
        return start
