"""One specialisation of a kernel, from its traced IR to the code that runs on one device."""

import gc
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol

from anytile import ir, passes
from anytile.caching import cached_property
from anytile.passes.analysis.flow import Flow
from anytile.runtime import cache
from anytile.runtime.interpreted import InterpretedTarget, target_that_stops
from anytile.runtime.reports import bind_reporting, bind_without_log

Binder = Callable[..., Callable[[int], None]]  # from (x, y, z, *words) to what starts on a stream
Sizes = tuple[int, ...]  # the grid's three, then the integer arguments

_REMEMBERED_SIZES = 1024


class Guards(Protocol):
    """On what a trace read from outside its kernel. Its IR is stale once they do not hold."""

    @property
    def hold(self) -> Callable[[], bool]: ...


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


class Readied(NamedTuple):
    """A variant as its target gets it, for one size of launch."""

    prepared: ir.Function  # with its guards still in it
    proven: passes.Proven
    function: ir.Function
    hints: passes.Hints


class Variant:
    """The usual code assumes that no offset wraps. A launch that cannot show it gets other code."""

    is_checked = False
    description: object = None  # what its language gives back from a launch

    def __init__(
        self,
        function: ir.Function,
        guards: Guards | None,
        target: Any,
        hints: passes.Hints,
        constants: Sequence[tuple[str, object]] = (),
    ):
        self.function = function
        self.is_current = guards.hold if guards else None  # which spares most launches a call
        stop = next((op for op in function.body.walk() if op.name == "breakpoint"), None)
        self.target: Any = target_that_stops(stop, target, self.is_checked) if stop else target
        self.hints = hints
        self.constants = constants  # the arguments that are compiled in, by name
        self.binders: dict[Sizes, Binder] = {}
        self.binary: Any = None  # the latest to be compiled
        self._finished: dict[passes.Proven, ir.Function] = {}
        self._compiled: dict[tuple[passes.Proven, passes.Hints], Binder] = {}

    @cached_property
    def written(self) -> set[str]:
        """The names of the arrays that it may write to."""
        body = self.function.body
        bases = [op.operands[0] for op in body.walk() if op.name in ("store", "atomic")]
        reached = Flow(self.function).upstream(bases, lambda x: x.dtype is ir.MEMORY)
        pairs = zip(body.params, self.function.parameters, strict=True)
        return {parameter.name for value, parameter in pairs if value in reached}

    @cached_property
    def _prepared(self) -> tuple[ir.Function, passes.Reports, passes.Prover]:
        function, reports = passes.prepare(self.function)
        return function, reports, passes.Prover(function, self.target.guards_views)

    def readied(self, sizes: Sizes) -> Readied:
        prepared, _, prover = self._prepared
        proven = prover.proven(sizes)
        if proven not in self._finished:
            self._finished[proven] = passes.finish(prepared, proven, self.target.guards_views)
        function = self._finished[proven]
        hints = self.hints._replace(mapping=self.target.mapping(function, sizes))
        return Readied(prepared, proven, function, hints)

    @uncollected()
    def binder_for(self, sizes: Sizes) -> Binder:
        make: Callable[[], Binder] = partial(self._make_binder, sizes)
        for watcher in watchers:
            make = partial(watcher, self, sizes, make)
        bind = make()
        if len(self.binders) > _REMEMBERED_SIZES:
            self.binders.clear()
        self.binders[sizes] = bind
        return bind

    def _make_binder(self, sizes: Sizes) -> Binder:
        if isinstance(self.target, InterpretedTarget):
            return partial(self.target.bind, self.function)
        _, proven, function, hints = self.readied(sizes)
        if (proven, hints) not in self._compiled:
            self.binary = cache.compiled(self.target, function, hints)
            bind = self.target.load(self.binary).bind
            if reports := self._prepared[1]:
                if reports.are_reached_in(function):
                    bind = partial(bind_reporting, self.target, reports, bind)
                else:
                    bind = partial(bind_without_log, (0,) * self.target.array_words, bind)
            self._compiled[proven, hints] = bind
        return self._compiled[proven, hints]


# Tools that see each new size of launch. One is given the means to make the binder, and gives it.
watchers: list[Callable[[Variant, Sizes, Callable[[], Binder]], Binder]] = []
