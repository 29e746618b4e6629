"""How arguments are passed, and the facts about them that a kernel is compiled for."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from anytile import ir
from anytile.errors import LaunchError
from anytile.runtime.protocols import PROTOCOLS

ALIGNMENT = 16
MAX_NESTING = 32
EXACT_TYPES = frozenset((int, bool, str, type(None)))  # equal values of one of these act alike
PLAIN_TYPES = EXACT_TYPES | {float}
_FLOATS = float, np.floating


@dataclass(frozen=True)
class Slot:
    """A kernel's parameter. The items of a tuple or list are passed as their container is."""

    name: str
    constant: bool = False  # the argument is part of the kernel
    specialize: bool = True  # on alignment, and on an integer's being 1
    dtype: ir.DType | None = None  # of a scalar; by default f32, or the first of i32, i64 and u64
    shaped: bool = False  # an array's sizes and strides are passed too
    bit_types: tuple[str, ...] = ()  # one-byte types that the IR lacks, whose arrays pass as u8


@dataclass(slots=True)
class Static:
    """An argument that is part of the kernel, whatever its slot says."""

    value: Any


@dataclass(frozen=True)
class ArrayValue:
    """What a kernel sees of an array. Sizes and strides count elements, and are i32 or i64."""

    base: ir.Value
    dtype: ir.DType
    shape: tuple[ir.Value, ...] = ()
    strides: tuple[ir.Value, ...] = ()
    bit_type: str | None = None  # which of its slot's `bit_types` it holds


class IntegerFacts(NamedTuple):
    dtype: ir.DType
    divisor: int = 1
    is_one: bool = False


_ONE = IntegerFacts(ir.I32, is_one=True)
_I32_BY_ALIGNMENT = IntegerFacts(ir.I32), IntegerFacts(ir.I32, ALIGNMENT)


def integer_facts(value: int) -> IntegerFacts:
    if -0x80000000 <= value <= 0x7FFFFFFF:
        return _ONE if value == 1 else _I32_BY_ALIGNMENT[not value % ALIGNMENT]
    if not ir.I64.lowest <= value <= ir.U64.highest:
        raise LaunchError("the integer does not fit in 64 bits")
    dtype = ir.I64 if value <= ir.I64.highest else ir.U64
    return IntegerFacts(dtype, 1 if value % ALIGNMENT else ALIGNMENT)


def declared_integer_facts(value: int, slot: Slot) -> IntegerFacts:
    facts = integer_facts(value)
    dtype = slot.dtype or facts.dtype
    if dtype.wrap(value) != value:
        raise LaunchError(f"{value} does not fit its declared type, {dtype}")
    return facts._replace(dtype=dtype) if slot.specialize else IntegerFacts(dtype)


def constant_key(value: Any, depth: int = 0) -> Hashable:
    """Equal only for constants that act alike, which 1, 1.0 and True, or 0.0 and -0.0, do not."""
    kind: Any = type(value)
    if kind is tuple and EXACT_TYPES.issuperset(kinds := tuple(map(type, value))):
        return kinds, value
    if issubclass(kind, _FLOATS):
        return kind.__name__, ir.exact_text(float(value))
    if parts_of := _parts_by_type(kind):
        check_depth(depth)
        return kind, *[constant_key(part, depth + 1) for part in parts_of(value)]
    return kind, hash(value), value  # the hash keeps an overloaded `==` from being asked


@lru_cache(maxsize=256)
def _parts_by_type(kind: type) -> Callable[[Any], Iterable[Any]] | None:
    if issubclass(kind, tuple | list | set | frozenset):
        return iter
    if issubclass(kind, dict):
        return kind.items
    if dataclasses.is_dataclass(kind) and not issubclass(kind, ir.DType):
        names = [field.name for field in dataclasses.fields(kind)]
        return lambda value: [getattr(value, name, None) for name in names]
    if not issubclass(kind, Hashable) or any(hasattr(kind, name) for name in PROTOCOLS):
        raise LaunchError(f"a {kind.__name__} cannot be a compile-time constant")
    return None


def check_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise LaunchError(f"it is nested past the limit of {MAX_NESTING}")


Overlaps = tuple[tuple[int, int], ...] | None


def overlaps(*arrays: tuple[int, int, int, bool]) -> Overlaps:
    """For each (low, high, address, writable): its group, and the first array that it is.

    None stands for the usual case, where no two overlap.
    """
    end = 0
    for low, high, _, _ in sorted(arrays):
        if low < end:
            return _classify(arrays)
        end = high
    return None


@lru_cache(maxsize=256)
def _classify(arrays: tuple[tuple[int, int, int, bool], ...]) -> Overlaps:
    members: list[list[int]] = []
    end = 0
    for index in sorted(range(len(arrays)), key=arrays.__getitem__):
        if arrays[index][0] >= end:
            members.append([])
        members[-1].append(index)
        end = max(end, arrays[index][1])
    groups = {index: min(group) for group in members for index in group}
    return tuple([(groups[index], arrays.index(array)) for index, array in enumerate(arrays)])
