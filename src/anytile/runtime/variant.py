"""One specialisation of a kernel, from its traced IR to the code that runs on one device."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from anytile import ir, passes
from anytile.runtime import cache
from anytile.runtime.interpreted import InterpretedTarget
from anytile.runtime.reports import launch_and_report

Reads = Iterable[tuple[Mapping[str, Any], str, Any]]  # (namespace, name, the value that it held)
Start = Callable[..., None]  # (stream, x, y, z, *words)

_REMEMBERED_SIZES = 1024


class Variant:
    """The usual code assumes that no offset wraps. A launch that cannot show it gets other code."""

    def __init__(self, function: ir.Function, reads: Reads, target: Any, hints: passes.Hints):
        self.function = function
        self.reads = tuple(reads)
        self.target = target
        self.hints = hints
        self.starts: dict[tuple[int, ...], Start] = {}  # by the grid and the integer arguments
        self.binary: Any = None  # the latest to be compiled
        self._compiled: list[tuple[passes.Assumptions, Start]] = []

    def is_stale(self) -> bool:
        for namespace, name, value in self.reads:  # noqa: SIM110
            if namespace.get(name) is not value:
                return True
        return False

    def start_for(self, sizes: tuple[int, ...]) -> Start:
        if len(self.starts) > _REMEMBERED_SIZES:
            self.starts.clear()
        if isinstance(self.target, InterpretedTarget):
            return partial(self.target.launch, self.function)
        found = (start for assumptions, start in self._compiled if assumptions.hold(sizes))
        start = self.starts[sizes] = next(found, None) or self._compile(sizes)
        return start

    def _compile(self, sizes: tuple[int, ...]) -> Start:
        prepared = passes.prepare(self.function, sizes, self.target.guards_views)
        self.binary = cache.compiled(self.target, prepared.function, self.hints)
        start: Start = self.target.load(self.binary).launch
        if prepared.reports:
            start = partial(launch_and_report, self.target, prepared.reports, start)
        self._compiled.append((prepared.assumptions, start))
        return start
