"""Builds the body of an exported function: it tests a call against each variant's assumptions.

These tests are all that stands between a caller and wrong code, so they repeat in C's terms what
`runtime/launcher.py` keys a variant by, and the ranges that each artifact was proven for.
"""

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from anytile import ir
from anytile.export.interface import Function, is_zeroed, signature_of, written_by
from anytile.export.launches import Launched
from anytile.export.status import Status
from anytile.passes.analysis.intervals import Interval
from anytile.runtime.arguments import IntegerFacts, Kind
from anytile.runtime.signatures import Leaf

V = ir.Value
_MOST_PROGRAMS = 1 << 62


class ArrayArgument(NamedTuple):
    address: V
    size: V  # in bytes
    is_written: bool


Word = V | ArrayArgument  # what a kernel's parameter gets
Start = Callable[[Sequence[V], Sequence[Word]], V]  # takes the grid too, and gives a status
Zero = Callable[[ArrayArgument], V]  # which gives a status too


class Choice(NamedTuple):
    """Code for one variant, in some ranges of sizes."""

    launched: Launched
    ranges: tuple[Interval, ...]
    start: Start  # the same object for the same code


def _all(conditions: Iterable[V]) -> V:
    return reduce(operator.and_, conditions, ir.TRUE)


def in_turn(first: Callable[[], V], *rest: Callable[[], V]) -> V:
    """Stops at the first that does not give zero."""
    result = first()
    if not rest:
        return result
    return ir.if_(ir.equal(result, 0), lambda: [in_turn(*rest)], lambda: [result])[0]


def _within(x: V, bounds: Interval) -> V:
    low, high = max(bounds[0], x.dtype.lowest), min(bounds[1], x.dtype.highest)
    return ir.equal(x, low) if low == high else (x >= low) & (x <= high)


def _has_facts(x: V, facts: IntegerFacts) -> V:
    bounds = (1, 1) if facts.is_one else (facts.dtype.lowest, facts.dtype.highest)
    return _within(x, bounds) & ir.equal(x & facts.divisor - 1, 0)


def _fits(array: ArrayArgument, layout: Sequence[V], element_bytes: int) -> V:
    """Whether its sizes and strides stay inside it. Doubles cannot wrap, and are exact so far."""
    sizes, strides = layout[: len(layout) // 2], layout[len(layout) // 2 :]
    last: V = ir.constant(0, ir.F64)
    for size, stride in zip(sizes, strides, strict=True):
        last += (ir.cast(size, ir.F64) - 1) * ir.cast(stride, ir.F64)
    is_inside = (last + 1) * element_bytes <= ir.cast(array.size, ir.F64)
    is_empty = ~_all(x > 0 for x in sizes)
    return _all(x >= 0 for x in layout) & (is_empty | is_inside)


def _number(leaf: Leaf, values: Sequence[V]) -> V | None:
    if leaf.kind is Kind.CONSTANT:
        return ir.as_i64(leaf.value) if isinstance(leaf.value, int) else None
    return None if leaf.is_array else values[0]


def _are_apart(a: ArrayArgument, b: ArrayArgument) -> V:
    is_empty = ir.equal(a.size, 0) | ir.equal(b.size, 0)
    # Each difference wraps to a huge number if that array comes first.
    ahead, behind = (ir.cast(x.address - y.address, ir.U64) for x, y in ((b, a), (a, b)))
    return is_empty | ((ahead >= a.size) & (behind >= b.size))


class _Call:
    """A call's arguments, as one variant sees them."""

    def __init__(
        self, function: Function, launched: Launched, grid: Sequence[V], given: Sequence[list[V]]
    ) -> None:
        self.words: list[Word] = []
        self.sizes = list(grid)
        self._failures = dict.fromkeys(Status, ir.FALSE)
        arrays: list[tuple[Leaf, ArrayArgument]] = []
        leaves = zip(signature_of(launched).leaves, given, written_by(launched), strict=True)
        for number, (leaf, values, is_written) in enumerate(leaves):
            if leaf.is_array:
                address, size, *values = values
                arrays.append((leaf, self._array(leaf, ArrayArgument(address, size, is_written))))
                if leaf.slot.shaped:
                    self._need(Status.BAD_SIZE, _fits(arrays[-1][1], values, leaf.dtype.size))
            if leaf.kind is Kind.CONSTANT:
                wanted = function.constants[number].number_of(leaf.key)
                self._need(Status.BAD_CONSTANT, _all(ir.equal(x, wanted) for x in values))
                continue
            self.words += values
            if leaf.kind is not Kind.SCALAR:
                self.sizes += values
                self._need(Status.BAD_SIZE, _all(map(_has_facts, values, leaf.integers)))
        self.zeroed = [x for leaf, x in arrays if is_zeroed(launched, leaf)]
        self._test_overlaps(arrays)
        self._test_declared(launched, arrays)
        self._test_formulas(launched, grid, given)
        self._test_pinned(launched, given)

    def _test_formulas(
        self, launched: Launched, grid: Sequence[V], given: Sequence[list[V]]
    ) -> None:
        """A TileLang kernel works out its own grid and shapes, and relies on them."""
        leaves = (signature := signature_of(launched)).leaves
        if declared := signature.origin.declared:
            expected = declared.expected([*map(_number, leaves, given)])
            for size, wanted in zip(grid, expected.grid, strict=True):
                self._need(Status.BAD_GRID, ir.equal(size, ir.maximum(wanted or size, 0)))
            for number, layout in expected.layouts.items():
                if (leaf := leaves[number]).is_array:
                    array = ArrayArgument(given[number][0], given[number][1], False)
                    self._need(Status.BAD_SIZE, _fits(array, layout, leaf.dtype.size))

    def _test_pinned(self, launched: Launched, given: Sequence[list[V]]) -> None:
        """Its heuristics might choose other constants for any other arguments."""
        leaves = signature_of(launched).leaves

        def is_repeated(number: int, value: ir.Number) -> V:
            x = given[number][1 if leaves[number].is_array else 0]
            return ir.equal(x, ir.constant(value, x.dtype))

        if launched.pinned:
            differs = (~_all(itertools.starmap(is_repeated, x)) for x in launched.pinned)
            self._need(Status.BAD_SIZE, ~_all(differs))

    def _test_declared(
        self, launched: Launched, arrays: Sequence[tuple[Leaf, ArrayArgument]]
    ) -> None:
        """What the kernel declares of an array was compiled in, and a call cannot change it."""
        function = launched.variant.function
        used = {x for op in function.body.walk() for x in op.operands}
        integers = [x for x in function.body.params if x.dtype.is_integer]
        owners = [x for x in signature_of(launched).leaves for _ in x.integers]
        for at, (value, owner) in enumerate(zip(integers, owners, strict=True), 3):
            if owner.is_array and owner.slot.is_declared and value not in used:
                differs = (ir.not_equal(self.sizes[at], x[at]) for x in launched.extents)
                self._need(Status.BAD_SIZE, ~_all(differs))
        for sizes, extents in () if launched.is_example else launched.extents.items():
            pairs = zip(arrays, extents, strict=True)
            whole = [x.size >= extent.size for (leaf, x), extent in pairs if leaf.slot.is_declared]
            if whole:
                self._need(
                    Status.BAD_SIZE, ~self.is_within(zip(sizes, sizes, strict=True)) | _all(whole)
                )

    def _need(self, failure: Status, condition: V) -> None:
        self._failures[failure] |= ~condition

    def _array(self, leaf: Leaf, array: ArrayArgument) -> ArrayArgument:
        alignment = max(leaf.alignment, leaf.dtype.size)
        is_there = ir.not_equal(array.address, 0) | ir.equal(array.size, 0)
        self._need(Status.MISALIGNED, is_there & ir.equal(array.address & alignment - 1, 0))
        self._need(Status.BAD_SIZE, array.size < 1 << 52)
        self.words.append(array)
        return array

    def _test_overlaps(self, arrays: Sequence[tuple[Leaf, ArrayArgument]]) -> None:
        for leaf, array in arrays:  # those that were compiled as one must be one
            twin = arrays[leaf.twin][1]
            is_same = ir.equal(array.address, twin.address) & ir.equal(array.size, twin.size)
            self._need(Status.OVERLAP, is_same)
        for (first, a), (second, b) in itertools.combinations(arrays, 2):
            if first.group != second.group and (a.is_written or b.is_written):
                self._need(Status.OVERLAP, _are_apart(a, b))

    def is_within(self, ranges: Iterable[Interval]) -> V:
        return _all(map(_within, self.sizes, ranges))

    def status(self) -> V:
        """The first kind of assumption that it breaks."""
        status = Status.OK.constant
        for failure, has_failed in reversed(self._failures.items()):
            status = failure.where(has_failed, status)
        return status


def dispatch(
    function: Function,
    choices: Sequence[Choice],
    zero: Zero,
    grid: Sequence[V],
    arguments: Sequence[V],
) -> V:
    """Starts the first of `choices` that suits the call, and gives the status."""
    rest = iter(arguments)
    given = [[next(rest) for _ in parameters] for parameters in function.parameters]
    calls = {x: _Call(function, x, grid, given) for x in function.launched}
    statuses = {x: call.status() for x, call in calls.items()}
    starts = list(dict.fromkeys((x.launched, x.start) for x in choices))
    programs = reduce(operator.mul, (ir.cast(x, ir.F64) for x in grid))
    chosen: V = ir.constant(-1, ir.I32)
    # An empty grid is right for any arguments, unless a hook would have zeroed some even so.
    has_hooks, is_empty = any(x.zeroed for x in calls), ir.equal(programs, 0)
    for launched in reversed(calls) if has_hooks else ():
        chosen = ir.select(is_empty & ir.equal(statuses[launched], 0), len(starts), chosen)
        starts.append((launched, lambda grid, words: Status.OK.constant))
    for launched, ranges, start in reversed(choices):
        suits = ir.equal(statuses[launched], 0) & calls[launched].is_within(ranges)
        chosen = ir.select(suits, starts.index((launched, start)), chosen)
    # Where a variant's own assumptions hold, only its ranges can have turned the call away.
    refusals = (Status.BAD_SIZE.where(ir.equal(x, 0), x) for x in statuses.values())
    is_grid = _all(_within(x, (0, ir.I32.highest)) for x in grid) & (programs < _MOST_PROGRAMS)
    status = Status.OK.where(ir.FALSE if has_hooks else is_empty, reduce(ir.maximum, refusals))
    status = Status.BAD_GRID.where(~is_grid, status)

    def run(launched: Launched, start: Start) -> list[V]:
        call = calls[launched]
        return [in_turn(*(partial(zero, x) for x in call.zeroed), partial(start, grid, call.words))]

    for number, pair in enumerate(starts):
        unchanged = [status].copy
        (status,) = ir.if_(is_grid & ir.equal(chosen, number), partial(run, *pair), unchanged)
    return status
