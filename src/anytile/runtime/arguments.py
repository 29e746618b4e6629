"""How arguments are passed, and the facts about them that a kernel is compiled for."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from anytile import ir
from anytile.errors import LaunchError

ALIGNMENT = 16
MAX_NESTING = 32
EXACT_TYPES = frozenset((int, bool, str, type(None)))  # equal values of one of these act alike
PLAIN_TYPES = EXACT_TYPES | {float}


class Kind(Enum):
    """How a leaf of an argument reaches the kernel."""

    ARRAY = auto()
    INTEGER = auto()
    SCALAR = auto()
    CONSTANT = auto()


@dataclass(frozen=True)
class Slot:
    """A kernel's parameter. The items of a tuple or list are passed as their container is."""

    name: str
    constant: bool = False  # the argument is part of the kernel
    specialize: bool = True  # on alignment, and on an integer's being 1
    dtype: ir.DType | None = None  # of a scalar; by default f32, or the first of i32, i64 and u64
    shaped: bool = False  # an array's sizes and strides are passed too
    bit_types: tuple[str, ...] = ()  # one-byte types that the IR lacks, whose arrays pass as u8
    # What the kernel touches of a tensor follows from its address and the other arguments. So on a
    # GPU, a launch that repeats those need not look at the tensor again.
    by_address: bool = False
    is_declared: bool = False  # the kernel declares an array's shape, or a part of that


@dataclass(slots=True)
class Static:
    """An argument that is part of the kernel, whatever its slot says."""

    value: object


class Missing:
    """An argument that was not given. No launcher takes this type, so none need look for it."""


def check_given(named: Iterable[tuple[str, object]]) -> None:
    if missing := [f"`{name}`" for name, value in named if isinstance(value, Missing)]:
        raise LaunchError(f"no argument was given for {', '.join(missing)}")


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


@lru_cache(maxsize=1024)
def layout_facts(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[IntegerFacts, ...]:
    return tuple(map(integer_facts, (*shape, *strides)))


def declared_integer_facts(value: int, slot: Slot) -> IntegerFacts:
    facts = integer_facts(value)
    dtype = slot.dtype or facts.dtype
    if dtype.wrap(value) != value:
        raise LaunchError(f"{value} does not fit its declared type, {dtype}")
    return facts._replace(dtype=dtype) if slot.specialize else IntegerFacts(dtype)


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
