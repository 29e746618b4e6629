"""Takes a traced function through the target-neutral passes, and hands it to a target."""

import copy
import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic, NamedTuple, Protocol, TypeVar

from anytile import ir, passes
from anytile.compiler.artifact import Artifact, Assumptions
from anytile.compiler.target import Binary, Target
from anytile.passes.analysis.intervals import Interval

T = TypeVar("T")
Specialise = Callable[[Sequence[Interval]], ir.Function]


class Remember(Protocol):
    """A cache. It may give what `make()` gave for the same key before, in any process."""

    def __call__(self, key: str, make: Callable[[], T]) -> T: ...


class Specialised(NamedTuple):
    """A function as its target gets it, under some assumptions."""

    prepared: ir.Function  # with its guards still in it
    proven: passes.Proven
    function: ir.Function
    hints: passes.Hints


class _Prepared(NamedTuple):
    function: ir.Function
    reports: passes.Reports
    prover: passes.Prover


def compile(
    function: ir.Function, assumptions: Assumptions, target: Target[Binary], hints: passes.Hints
) -> Artifact[Binary]:
    return Compiler(function, target, hints).compile(assumptions)


class Compiler(Generic[Binary]):
    """`compile`, for one function under many assumptions. It does each distinct step once."""

    def __init__(
        self,
        function: ir.Function,
        target: Target[Binary],
        hints: passes.Hints,
        remember: Remember | None = None,
    ) -> None:
        self._function, self._target, self._hints = function, target, hints
        self._remember = remember if target.identity else None
        self._traced: dict[tuple[ir.Parameter, ...], tuple[ir.Function, passes.Prover]] = {}
        self._prepared: dict[tuple[ir.Function, passes.Proven], _Prepared] = {}
        self._finished: dict[tuple[ir.Function, passes.Proven], Specialise] = {}
        self._binaries: dict[tuple[ir.Function, passes.Hints], tuple[Binary, str, bool]] = {}

    def compile(self, assumptions: Assumptions) -> Artifact[Binary]:
        """Assumptions that come to the same code get the same `binary` object."""
        prepared = self._prepare(assumptions)
        _, _, function, hints = self._specialise(prepared, assumptions)
        if (function, hints) not in self._binaries:
            writes_log = bool(prepared.reports) and passes.writes_log(function)
            self._binaries[function, hints] = *self._build(function, hints), writes_log
        binary, key, writes_log = self._binaries[function, hints]
        return Artifact(binary, assumptions, prepared.reports, writes_log, key)

    def specialise(self, assumptions: Assumptions) -> Specialised:
        return self._specialise(self._prepare(assumptions), assumptions)

    def _prepare(self, assumptions: Assumptions) -> _Prepared:
        if (parameters := assumptions.parameters) not in self._traced:
            traced = copy.copy(self._function)
            if [x.dtype for x in parameters] != [x.dtype for x in traced.parameters]:
                raise ValueError(f"{traced.name} was traced for other types than are assumed")
            traced.parameters = parameters
            if not getattr(self._target, "runs_warp_roles", False):
                traced = passes.take_turns(traced)
            self._traced[parameters] = traced, passes.sign_prover(traced)
        traced, signs = self._traced[parameters]
        if not (prepared := self._prepared.get(key := (traced, signs.proven(assumptions.ranges)))):
            function, reports = passes.prepare(*key)
            prover = passes.Prover(function, self._target.tests_guards)
            prepared = self._prepared[key] = _Prepared(function, reports, prover)
        return prepared

    def _specialise(self, prepared: _Prepared, assumptions: Assumptions) -> Specialised:
        key = prepared.function, prepared.prover.proven(assumptions.ranges)
        if key not in self._finished:
            finished = passes.finish(*key, tests := self._target.tests_guards)
            # A target that tests guards as it runs also picks its code for whole tiles so.
            self._finished[key] = (passes.LiveLanes if tests else passes.WholeTiles)(
                finished
            ).specialise
        function = self._finished[key](assumptions.ranges)
        kind = self._target.launch_kind(function, assumptions.ranges)
        return Specialised(*key, function, self._hints._replace(launch_kind=kind))

    def _build(self, function: ir.Function, hints: passes.Hints) -> tuple[Binary, str]:
        build = partial(self._target.compile, function, hints)
        if not self._remember:
            return build(), ""
        # The key is the IR itself, so whatever changes a kernel's meaning changes its key.
        places = [op.location for op in function.body.walk() if op.name in (*ir.ACCESSES, "while")]
        lines = [op.location and op.location[:2] for op in function.body.walk()]  # PTX names them
        key = self._target.identity, hints, function.parameters, str(function), places, lines
        digest = hashlib.sha256(ascii(key).encode()).hexdigest()
        return self._remember(digest, build), digest
