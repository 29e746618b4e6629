"""Describes a kernel's tree by value, so that another process may reuse the IR built from it.

The tree holds all that the kernel's Python read, so nothing else needs a guard.
"""

import hashlib
import struct
from collections.abc import Iterable, Sequence
from enum import Enum
from functools import partial
from types import FunctionType, MethodType, NoneType
from typing import NamedTuple

from anytile import ir
from anytile.frontend.libraries import is_ours
from anytile.tilelang._language.dtypes import dtype
from anytile.tilelang._language.expr import EVERY_LANE, RUNNING, Axis, Symbol, TypedInt

_TOLD_BY_REPR = frozenset([bool, int, str, NoneType, TypedInt, dtype, ir.DType])


class Fingerprint(NamedTuple):
    digest: str
    doubts: Sequence[str]

    def guards(self) -> None:
        return None

    def with_constants(self, constants: Sequence[object]) -> "Fingerprint":
        digest, doubts = fingerprint_of(self.digest, list(constants))
        return Fingerprint(digest, [*self.doubts, *doubts])


def fingerprint_of(*roots: object) -> Fingerprint:
    walk = _Walk([RUNNING, EVERY_LANE, roots])
    return Fingerprint(hashlib.sha256(ascii(walk.parts).encode()).hexdigest(), walk.doubts)


class _Walk:
    """Numbers each object as it is found, since which nodes are one object is part of a tree."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.doubts: list[str] = []
        self._found: list[object] = []
        self._numbers: dict[int, int] = {}
        self._sets: list[Iterable[object]] = []
        self._ranks: list[float] = []
        self.parts: list[object] = [*map(self._named, roots)]
        for found in self._found:  # which grows meanwhile
            kind = type(found)
            self.parts.append((kind.__module__, kind.__name__, *map(self._named, self._in(found))))
        # A set's order differs between processes, so it can only name what is found elsewhere.
        for members in self._sets:
            self.parts.append(numbers := sorted([self._numbers.get(id(x), -1) for x in members]))
            if -1 in numbers:
                self.doubts.append("a set")
        # Ranks count the axes of the whole process, and only their order matters.
        order = {rank: i for i, rank in enumerate(sorted(self._ranks))}
        self.parts.append([order[x] for x in self._ranks])

    def _named(self, value: object) -> object:
        if (kind := type(value)) in _TOLD_BY_REPR:
            return kind.__name__, value
        if kind is float:
            return struct.pack("d", value)
        if isinstance(value, tuple):
            return [kind.__name__, *map(self._named, value)]
        if kind is frozenset or kind is set:
            assert isinstance(value, Iterable)
            self._sets.append(value)
            return "set"
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self._found)
            self._found.append(value)
        return self._numbers[id(value)]

    def _in(self, value: object) -> Iterable[object]:
        if type(value) is list:
            return value
        if type(value) is dict:
            return [*value, *value.values()]
        if type(value) is partial:
            return value.func, value.args, value.keywords
        if type(value) is MethodType:
            return value.__func__, value.__self__
        if type(value) is object:  # a token
            return ()
        if not is_ours(value) or isinstance(value, type) or not type(value).__dictoffset__:
            self.doubts.append(f"a {type(value).__name__}")
            return ()
        if isinstance(value, FunctionType):
            code, cells = value.__code__, [x.cell_contents for x in value.__closure__ or ()]
            place = code.co_filename, code.co_firstlineno, code.co_linetable.hex()
            return *place, value.__defaults__, value.__kwdefaults__, *cells
        if isinstance(value, Enum):
            return [value.name]
        fields = dict(vars(value))
        fields.pop("_linear", None)  # a memo
        fields.pop("_reads", None)  # which `leaves` shows
        if isinstance(value, Axis):
            self._ranks.append(fields.pop("rank"))
        elif isinstance(value, Symbol):
            del fields["number"]  # it only orders the kernel's parameters
        return " ".join(fields), *fields.values()
