"""What a variant assumes of each of its arguments, for a tool that must test that itself."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, cast

from anytile import ir
from anytile.runtime.arguments import ALIGNMENT, IntegerFacts, Kind, Overlaps, Slot
from anytile.runtime.arrays import dtype_named


class Leaf(NamedTuple):
    slot: Slot
    kind: Kind
    dtype: ir.DType = ir.BOOL  # of a number, or of an array's elements
    integers: tuple[IntegerFacts, ...] = ()  # itself, or an array's sizes and strides
    alignment: int = 1
    group: int = 0  # these two are as in `Overlaps`
    twin: int = 0
    value: object = None  # of a constant
    key: Hashable = None  # which tells that from others

    @property
    def is_array(self) -> bool:
        return self.kind is Kind.ARRAY


class Expected(NamedTuple):
    """As i64 values. What depends on more than the kernel's arguments is None, or left out."""

    grid: Sequence[ir.Value | None]
    layouts: Mapping[int, Sequence[ir.Value]]  # sizes and then strides, by the leaves' numbers


class Declared(Protocol):
    """What a kernel itself says of its grid and of its arrays' shapes."""

    def grid_text(self) -> str: ...
    def expected(self, numbers: Sequence[ir.Value | None]) -> Expected:
        """Builds them, from the value of each leaf that is a number."""


class Origin(NamedTuple):
    """What a language settles before a kernel is made, and a caller from C needs to know."""

    factory: str = ""
    constants: tuple[tuple[str, object], ...] = ()  # compile-time arguments that are not leaves
    declared: Declared | None = None


class Signature(NamedTuple):
    kernel: object  # the same for all of a kernel's variants
    meaning: Hashable  # the options that can change a result
    leaves: tuple[Leaf, ...]
    origin: Origin


def bit_type_of(slot: Slot, foreign_dtype: object) -> str | None:
    return next((x for x in slot.bit_types if str(foreign_dtype) == f"torch.{x}"), None)


def leaves_of(
    slots: Sequence[Slot],
    kinds: Sequence[Kind],
    facts: Sequence[Hashable],
    values: Sequence[object],
    overlaps: Overlaps,
) -> Iterator[Leaf]:
    places = iter(overlaps or [(i, i) for i in range(len(slots))])
    for slot, kind, fact, value in zip(slots, kinds, facts, values, strict=True):
        if kind is Kind.ARRAY:
            foreign, is_aligned, *sizes = cast(tuple[object, bool, *tuple[IntegerFacts, ...]], fact)
            dtype = ir.U8 if bit_type_of(slot, foreign) else dtype_named(foreign)
            yield Leaf(slot, kind, dtype, (*sizes,), ALIGNMENT if is_aligned else 1, *next(places))
        elif kind is Kind.CONSTANT:
            yield Leaf(slot, kind, value=value, key=(type(value).__name__, fact))
        elif isinstance(fact, IntegerFacts):
            yield Leaf(slot, kind, fact.dtype, (fact,))
        else:
            yield Leaf(slot, kind, next(x for x in ir.DTYPES if x.name == fact))
