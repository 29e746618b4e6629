"""One specialisation of a kernel, from its traced IR to the code that runs on one device."""

import copy
import hashlib
import os
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Protocol

from anytile import ir, passes
from anytile.caching import cached_property
from anytile.compiler import Artifact, Assumptions, Compiler, Resources
from anytile.errors import CompileError
from anytile.runtime import cache, workers
from anytile.runtime.backends import Executable, SomeBackend
from anytile.runtime.collector import uncollected
from anytile.runtime.context import Binder, Sizes, Watcher
from anytile.runtime.interpreted import bind_interpreted
from anytile.runtime.reports import with_reports
from anytile.runtime.signatures import Signature
from anytile.runtime.writes import writes_of

_REMEMBERED_SIZES = 1024
_SAVED_SIZES = 8  # in each process, as a size may change at every launch


class Guards(Protocol):
    """On what a trace read from outside its kernel. Its IR is stale once they do not hold."""

    @property
    def hold(self) -> Callable[[], bool]: ...


class Variant:
    """The usual code assumes that no offset wraps. A launch that cannot show it gets other code."""

    is_checked = False
    description: object = None  # what its language gives back from a launch
    signature: Signature | None = None  # only while a tool inspects launches

    def __init__(
        self,
        function: ir.Function | bytes,
        backend: SomeBackend | None,
        hints: passes.Hints,
        guards: Guards | None = None,
        constants: Sequence[tuple[str, object]] = (),
        watchers: Sequence[Watcher] = (),
        waits_for_asserts: bool = True,
    ):
        """With no `backend`, the interpreter runs it. A serialised function is read if needed."""
        if isinstance(function, bytes):
            self._serialised = function
        else:
            self.function = function
        self.backend, self.hints = backend, hints
        self.target: object = backend and backend.target
        self.is_current = guards.hold if guards else None  # which spares most launches a call
        self.constants = list(constants)  # the arguments that are compiled in, by name
        self.binders: dict[Sizes, Binder] = {}
        self.artifact: Artifact[object] | None = None  # for the latest new size of launch
        self.executable: Executable | None = None  # that artifact's
        self._watchers, self._waits_for_asserts = watchers, waits_for_asserts
        self._loaded: dict[Hashable, tuple[Executable, Binder]] = {}
        self._saved: dict[Sizes, Artifact[object]] = {}  # those that the disk has by their sizes
        # By process too, as a fork has none of the threads that wait for workers.
        self._started: dict[tuple[int, Sizes], Future[workers.Outcome]] = {}

    @cached_property
    def function(self) -> ir.Function:
        assert self._serialised
        return ir.deserialise(self._serialised)

    @cached_property
    def _serialised(self) -> bytes | None:
        return ir.serialise(self.function)

    @cached_property
    def _compiler(self) -> Compiler[object]:
        assert self.backend
        return Compiler(self.function, self.backend.target, self.hints, cache.remembered)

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
        artifact = self.artifact_for(sizes)
        if (key := (artifact.key or id(artifact.binary), *artifact.reports)) not in self._loaded:
            loaded, waits = self.backend.load(artifact.binary), self._waits_for_asserts
            self._loaded[key] = loaded, with_reports(loaded.bind, artifact, self.backend, waits)
        self.artifact, (self.executable, bind) = artifact, self._loaded[key]
        return bind

    @uncollected()
    def artifact_for(self, sizes: Sizes) -> Artifact[object]:
        """The disk knows which binary a variant's first few sizes lead to, so no pass need run."""
        if artifact := self._saved.get(sizes):
            return artifact
        if not (key := len(self._saved) < _SAVED_SIZES and self._key_of(sizes)):
            return self._compiled(sizes)
        if not (artifact := _read_artifact(key)):
            artifact = self._compiled(sizes)
            cache.write(key, replace(artifact, binary=None))
        self._saved[sizes] = artifact
        return artifact

    def _key_of(self, sizes: Sizes) -> str | None:
        if not (self.backend and self.backend.target.identity and self._serialised):
            return None
        digest = hashlib.sha256(self._serialised).hexdigest()
        return repr(("artifact", digest, self.backend.target.identity, self.hints, sizes))

    def _compiled(self, sizes: Sizes) -> Artifact[object]:
        started = self._started.get((os.getpid(), sizes))
        outcome = started.result() if started and not started.cancel() else None
        if isinstance(outcome, CompileError):
            raise copy.copy(outcome)  # a frame that held it would form a cycle with its traceback
        return outcome or self._compiler.compile(Assumptions.of_launch(self.function, sizes))

    def start_compiling(self, sizes: Sizes) -> Future[workers.Outcome] | None:
        """In a worker, unless there is nothing to do. Cancel it if no launch is to follow."""
        if sizes in self.binders or not (key := self._key_of(sizes)) or cache.read(key):
            return None
        assert self.backend and self._serialised
        job = workers.Job(self._serialised, self.backend.target, self.hints, sizes)
        self._started[os.getpid(), sizes] = future = workers.submit(job)
        return future


def _read_artifact(key: str) -> Artifact[object] | None:
    if isinstance(artifact := cache.read(key), Artifact) and (binary := cache.read(artifact.key)):
        return replace(artifact, binary=binary)
    return None
