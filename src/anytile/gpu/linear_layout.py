"""Linear layouts: which element of a tile each register of each thread holds.

Tiles here have power-of-two sizes, so an element's row-major index is a string of bits, and each
axis owns a run of them. Every bit of a register's or a thread's number sets one bit of the index,
or none, where threads hold copies. Bits are written as masks: 1, 2, 4, ...
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from anytile.caching import cached_property
from anytile.ir import Shape

Bits = tuple[int, ...]


def log2(power: int) -> int:
    return power.bit_length() - 1


def next_power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def bits_below(size: int) -> Bits:
    return tuple([1 << i for i in range(log2(size))])


def axis_bits(shape: Shape, axis: int) -> Bits:
    """The bits of the index that belong to `axis`, lowest first."""
    stride = math.prod(shape[axis + 1 :])
    return tuple([stride * bit for bit in bits_below(shape[axis])])


def moved_bits(source: Shape, target: Shape, axes: Sequence[int | None]) -> dict[int, int]:
    """The bit of `target` for each bit of `source`, when axis i becomes the axis `axes[i]`."""
    return {
        old: new
        for axis, moved in enumerate(axes)
        if moved is not None
        for old, new in zip(axis_bits(source, axis), axis_bits(target, moved), strict=True)
    }


def span(images: Iterable[int]) -> list[int]:
    """The image of every number in turn, under the linear map that sends bit i to `images[i]`."""
    result = [0]
    for image in images:
        result += [x ^ image for x in result]
    return result


def apply(images: Sequence[int], number: int) -> int:
    """One entry of `span(images)`."""
    result = 0
    for position, image in enumerate(images):
        result ^= image * (number >> position & 1)
    return result


def independent(vectors: Iterable[int]) -> list[int]:
    """Those of `vectors` that are not a sum of earlier ones."""
    kept: list[int] = []
    reduced: list[int] = []
    for vector in vectors:
        rest = vector
        for row in reduced:
            rest = min(rest, rest ^ row)
        if rest:
            kept.append(vector)
            reduced.append(rest)
    return kept


def inverse(images: Sequence[int]) -> dict[int, int]:
    """For each bit that occurs in a basis, the number whose image it is."""
    rows: dict[int, tuple[int, int]] = {}
    for position, image in enumerate(images):
        number = 1 << position
        for pivot, (other, other_number) in rows.items():
            if image & pivot:
                image, number = image ^ other, number ^ other_number
        pivot = image & -image
        for key, (other, other_number) in rows.items():
            if other & pivot:
                rows[key] = other ^ image, other_number ^ number
        rows[pivot] = image, number
    return {pivot: number for pivot, (_, number) in rows.items()}


@dataclass(frozen=True)
class Layout:
    registers: Bits  # in increasing order, and never zero
    threads: Bits  # the lanes of a warp come first

    @staticmethod
    def of(registers: Iterable[int], threads: Iterable[int]) -> Layout:
        return Layout(tuple(sorted(bit for bit in registers if bit)), tuple(threads))

    @staticmethod
    def dealt(order: Sequence[int], vector_bits: int, thread_bits: int) -> Layout:
        """Deals out `order`: first to a vector of registers, then threads, then registers."""
        threads = order[vector_bits : vector_bits + thread_bits]
        copies = [0] * (thread_bits - len(threads))
        return Layout.of((bit for bit in order if bit not in threads), (*threads, *copies))

    @staticmethod
    def by_thread(count: int, thread_bits: int) -> Layout:
        """Each thread has a run of consecutive elements."""
        return Layout.dealt(bits_below(count), log2(count) - thread_bits, thread_bits)

    def __str__(self) -> str:
        """Names the bit of the index that each bit sets. A dash stands for copies."""
        registers, threads = (
            " ".join(str(log2(bit)) if bit else "-" for bit in bits)
            for bits in (self.registers, self.threads)
        )
        return f"registers({registers}) threads({threads})"

    @cached_property
    def indices(self) -> list[int]:
        """The element in each register of thread 0. Other threads add their own bits to these."""
        return span(self.registers)

    @property
    def bits(self) -> Bits:
        return tuple(sorted(bit for bit in (*self.registers, *self.threads) if bit))

    @property
    def copy_mask(self) -> int:
        """The bits of a thread's number that make no difference to what it holds."""
        return sum(1 << position for position, bit in enumerate(self.threads) if not bit)

    def renamed(self, names: Mapping[int, int]) -> Layout:
        """The layout of a tile whose bits are `names` of these. Those without a name are gone."""
        return Layout.of(
            (names.get(bit, 0) for bit in self.registers),
            (names.get(bit, 0) for bit in self.threads),
        )

    def without(self, bits: Collection[int]) -> Layout:
        return self.renamed({bit: bit for bit in self.bits if bit not in bits})
