"""One specialisation of a kernel, from its traced IR to the code that runs on one device."""

import gc
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Protocol

from anytile import ir, passes
from anytile.caching import cached_property
from anytile.compiler import Artifact, Assumptions, Compiler, Resources
from anytile.runtime.backends import SomeBackend
from anytile.runtime.cache import remembered
from anytile.runtime.context import Binder, Sizes, Watcher
from anytile.runtime.interpreted import bind_interpreted
from anytile.runtime.reports import with_reports
from anytile.runtime.writes import writes_of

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


class Variant:
    """The usual code assumes that no offset wraps. A launch that cannot show it gets other code."""

    is_checked = False
    description: object = None  # what its language gives back from a launch

    def __init__(
        self,
        function: ir.Function,
        backend: SomeBackend | None,
        hints: passes.Hints,
        guards: Guards | None = None,
        constants: Sequence[tuple[str, object]] = (),
        watchers: Sequence[Watcher] = (),
        waits_for_asserts: bool = True,
    ):
        """With no `backend`, the interpreter runs it."""
        self.function, self.backend, self.hints = function, backend, hints
        self.target: object = backend and backend.target
        self.is_current = guards.hold if guards else None  # which spares most launches a call
        self.constants = list(constants)  # the arguments that are compiled in, by name
        self.binders: dict[Sizes, Binder] = {}
        self.artifact: Artifact[object] | None = None  # for the latest new size of launch
        self._watchers, self._waits_for_asserts = watchers, waits_for_asserts
        self._compiler = backend and Compiler(function, backend.target, hints, remembered)
        self._loaded: dict[int, Binder] = {}  # by the identity of a binary of the compiler's

    @cached_property
    def written(self) -> set[str]:
        return writes_of(self.function).arrays

    def resources(self) -> Resources | None:
        return (
            self.backend.measure(self.artifact.binary) if self.backend and self.artifact else None
        )

    def watched(self, sizes: Sizes, make: Callable[[], Binder]) -> Binder:
        """The binder that `make` gives, as the watchers wrap it."""
        for watcher in self._watchers:
            make = partial(watcher, self, sizes, make)
        return make()

    @uncollected()
    def binder_for(self, sizes: Sizes) -> Binder:
        bind = self.watched(sizes, partial(self._make_binder, sizes))
        if len(self.binders) > _REMEMBERED_SIZES:
            self.binders.clear()
        self.binders[sizes] = bind
        return bind

    def _make_binder(self, sizes: Sizes) -> Binder:
        if not self.backend:
            return partial(bind_interpreted, self.function)
        artifact = self._artifact_for(sizes)
        if (key := id(artifact.binary)) not in self._loaded:
            bind = self.backend.load(artifact.binary).bind
            self._loaded[key] = with_reports(bind, artifact, self.backend, self._waits_for_asserts)
        self.artifact = artifact
        return self._loaded[key]

    def _artifact_for(self, sizes: Sizes) -> Artifact[object]:
        assert self._compiler
        return self._compiler.compile(Assumptions.of_launch(self.function, sizes))
