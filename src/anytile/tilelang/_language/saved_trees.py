"""Keeps what tracing a function makes in the disk cache, under a fingerprint of all that it reads.

A tree shares objects with the program, such as a `T.dynamic` size. Those are saved by the numbers
that the fingerprint gives them, so a later process puts its own in their places.
"""

import io
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import FunctionType
from typing import TypeVar

import ml_dtypes
import numpy as np

from anytile import check, frontend
from anytile.frontend.libraries import package_of
from anytile.runtime import cache
from anytile.runtime.collector import uncollected
from anytile.tilelang._language.buffers import VECTOR_RANK, vector_axis
from anytile.tilelang._language.dtypes import dtype
from anytile.tilelang._language.expr import EVERY_LANE, RUNNING, Axis, Expr, Symbol, node
from anytile.tilelang._language.typed_int import TypedInt

_T = TypeVar("_T")

# Of an expression: a memo, what follows from its other fields, and what only orders parameters.
_UNSEEN_FIELDS = "_linear", "leaves", "number"
_STABLE_PACKAGES = "anytile", "builtins", "copyreg", "functools"


@uncollected()
def traced_once(
    source: frontend.Source,
    language: frontend.Language,
    inputs: object,
    trace: Callable[[], tuple[_T, frontend.Guards]],
) -> tuple[_T, frontend.Guards]:
    """What `trace` gives, or gave in an earlier process, for `source` and these `inputs`."""

    def fingerprint() -> frontend.Fingerprint:
        arguments, versions = (RUNNING, EVERY_LANE, inputs), (np.__version__, ml_dtypes.__version__)
        return frontend.Fingerprint(source, language, arguments, versions, cache.remembered)

    if check.profile() or (before := fingerprint()).doubts:  # a profile watches the tracing
        return trace()
    key = f"tree {before.digest}"
    if isinstance(data := cache.read(key), bytes):
        with suppress(RecursionError):  # this stack may be deeper than that of its writer
            return _restored(data, before.objects), before.guards()  # type: ignore[return-value]
    made, guards = trace()
    # Tracing may change what it reads, as may another thread. It must then run in each process.
    after = fingerprint()
    if after.digest == before.digest and not after.doubts:
        with suppress(pickle.PicklingError, TypeError, AttributeError, RecursionError):
            cache.write(key, _saved(made, after.objects))
    return made, guards


def contents(value: object) -> Sequence[object] | None:
    """What tells one of the language's objects from another, where its attributes do not."""
    if type(value) is TypedInt:
        return [int(value)]
    if isinstance(value, str):  # a type's name
        return [str(value), *vars(value), *vars(value).values()]
    if isinstance(value, Expr):
        fields = {name: x for name, x in vars(value).items() if name not in _UNSEEN_FIELDS}
        return [*fields, *fields.values()]
    return None


class _Pickler(pickle.Pickler):
    """Notes the axes and symbols, whose ranks and numbers only mean something in one process."""

    def __init__(self, file: io.BytesIO, outside: Sequence[object]) -> None:
        super().__init__(file)
        self._numbers = {id(x): i for i, x in enumerate(outside)}
        self.axes: list[Axis] = []
        self.symbols: list[Symbol] = []

    def persistent_id(self, value: object) -> int | None:
        return self._numbers.get(id(value))

    def reducer_override(
        self, value: object
    ) -> tuple[Callable[..., object], tuple[object, ...], object]:
        if type(value) is Expr:  # equal ones must be one object again
            parts = value.op, value.dtype, value.args, *value._reads, value.bounds, value.attrs
            memo = {"_linear": vars(value)["_linear"]} if "_linear" in vars(value) else None
            return _node, parts, memo
        if type(value) is Axis:
            if value.rank >= VECTOR_RANK:
                return vector_axis, (value.size,), None
            self.axes.append(value)
        elif isinstance(value, Symbol):
            self.symbols.append(value)
        elif isinstance(value, FunctionType | type) and package_of(value) not in _STABLE_PACKAGES:
            raise pickle.PicklingError  # its name may mean other code in another process
        return NotImplemented


def _node(
    op: str,
    kind: dtype,
    args: Sequence[Expr],
    reads: Sequence[Axis],
    binds: Axis | None,
    bounds: tuple[int, int],
    attrs: dict[str, object],
) -> Expr:
    return node(op, kind, args, reads, bounds, binds=binds, **attrs)


def _saved(made: object, outside: Sequence[object]) -> bytes:
    pickler = _Pickler(file := io.BytesIO(), outside)
    pickler.dump(made)
    axes = sorted(pickler.axes, key=lambda x: x.rank)
    pickler.dump((axes, sorted(pickler.symbols, key=lambda x: x.number)))
    return file.getvalue()


class _Unpickler(pickle.Unpickler):
    outside: Sequence[object]

    def persistent_load(self, number: int) -> object:
        return self.outside[number]


def _restored(data: bytes, outside: Sequence[object]) -> object:
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.outside = outside
    made, (axes, symbols) = unpickler.load(), unpickler.load()
    for axis in axes:
        axis.rank = next(Axis._ranks)
    for symbol in symbols:
        symbol.number = next(Symbol._numbers)
    return made
