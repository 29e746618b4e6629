"""Reads and writes arrays and scratch. Each axis of a buffer is checked apart.

An index that is a lane plus a scalar makes a view, and any other a gather along its lanes.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeGuard

from anytile import ir
from anytile.tilelang._language.dtypes import INT32, INT64, dtype
from anytile.tilelang._language.expr import Axis, Expr, Size, cast, expr
from anytile.tilelang._language.linear import Atom, Linear, linear
from anytile.tilelang._language.tree import Arrangement
from anytile.tilelang._lower.extents import Extents
from anytile.tilelang._lower.layouts import positions
from anytile.tilelang._lower.tile import EVERYWHERE, Axes, Tile, both, lift, ordered, shape_of
from anytile.tilelang._lower.variance import is_vector

_SHORT_ROW = 8
_ZERO: ir.Value = ir.constant(0, ir.I64)


@dataclass(frozen=True)
class Place:
    """Where a storage is. Lane `i` of `owners` has its own copy, `i * owner_bits` further on."""

    base: ir.Value
    start: Tile = Tile(_ZERO)  # noqa: RUF009
    owners: Axes = ()
    owner_bits: int = 0
    spacing: int = 1  # between elements, where the owners' copies are interleaved
    strides: Sequence[Size] | None = None  # in place of the buffer's own, if its rows are padded


class Address:
    """The elements that the lanes name. It counts in bytes, or for four-bit types in elements."""

    def __init__(
        self,
        element: Expr,
        place: Place,
        lanes: Container[Axis],
        threads: Axes,
        extents: Extents,
        layout: Arrangement | None,
        evaluate: Callable[[Expr], Tile],
        annotate: Callable[[ir.Access, Sequence[Axis]], ir.Access],
    ) -> None:
        buffer = element.attrs["buffer"]
        self.kind: dtype = buffer.dtype
        self.base = place.base
        self._lanes, self._evaluate, self._annotate = lanes, evaluate, annotate
        self._extents, self._threads = extents, threads
        self._start, self._offsets, self._mask = _ZERO, Tile(_ZERO), EVERYWHERE
        self._strides: dict[Axis, ir.Value] = {}
        self._lows: dict[Axis, ir.Value] = {}
        self._highs: dict[Axis, ir.Value] = {}
        unit = min(self.kind.bits, 8)
        self._add(lift(lambda start: start * (8 // unit), place.start))
        step = place.owner_bits // unit
        for owner in reversed(place.owners):
            self._strides[owner] = ir.constant(step, ir.I64)
            step *= owner.size
        scale = self.kind.bits // unit * place.spacing
        strides, gathered = place.strides or buffer.strides, Linear({})
        for index, size, stride in zip(element.args, buffer.shape, strides, strict=True):
            # With a layout, the kernel's own indices only say which lanes are inside.
            stride = 0 if layout else stride
            if isinstance(stride, int) and _fits(form := linear(index)) and not self._split(form):
                gathered, stride = gathered + form * stride, 0
            self._add_dimension(index, size, self._wide(stride) * scale)
        self._add_gathered(gathered.rejoined(), ir.constant(scale, ir.I64))
        for form, stride in positions(element, layout) if layout else ():
            self._add_terms(form, self._wide(stride) * scale)

    def _add_terms(self, form: Linear, stride: ir.Value) -> None:
        for atom, factor in form.terms.items():
            step = stride * factor
            if self._is_lane(atom):
                self._strides[atom] = self._strides.get(atom, _ZERO) + step
            else:
                index = self._atom(atom)
                self._add(Tile(ir.cast(index.value, ir.I64) * step, index.axes))
        self._start += stride * form.offset

    def _add_gathered(self, form: Linear, stride: ir.Value) -> None:
        """The terms that are neither lanes nor scalars are summed in 32 bits, if they fit.

        Short lanes join them, as a CPU gathers a tile faster than it moves many short rows.
        """
        tiles = Linear({x: n for x, n in form.terms.items() if not self._split(Linear({x: n}))})
        if tiles.terms:
            lanes = ((x, n) for x, n in form.terms.items() if self._is_lane(x))
            tiles += Linear(
                {x: n for x, n in lanes if isinstance(x, Axis) and x.size <= _SHORT_ROW}
            )
        if len(tiles.terms) > 1 and _fits(tiles):
            form += tiles * -1 + Linear({tiles.as_type(INT32): 1})
        self._add_terms(form, stride)

    def _is_lane(self, atom: Atom) -> TypeGuard[Axis]:
        return isinstance(atom, Axis) and (atom in self._lanes or is_vector(atom))

    def _wide(self, x: Size) -> ir.Value:
        tile = self._evaluate(cast(x, INT64))
        if tile.axes:
            raise ValueError("a tensor's shape and strides must be the same in every thread")
        return tile.value

    def _add(self, offset: Tile) -> None:
        if offset.axes:
            self._offsets = lift(lambda a, b: a + b, self._offsets, offset)
        else:
            self._start += offset.value

    def _split(self, form: Linear) -> tuple[dict[Axis, int], Linear] | None:
        """The lanes' factors, and the rest, if that is a scalar."""
        factors, rest = {}, {}
        for atom, factor in form.terms.items():
            if self._is_lane(atom):
                factors[atom] = factor
            elif self._atom(atom).axes:
                return None
            else:
                rest[atom] = factor
        return factors, Linear(rest, form.offset)

    def _atom(self, atom: Atom) -> Tile:
        return self._evaluate(atom.index() if isinstance(atom, Axis) else atom)

    def _sum(self, form: Linear, kind: ir.DType) -> ir.Value:
        terms = (ir.cast(self._atom(x).value, kind) * factor for x, factor in form.terms.items())
        return reduce(operator.add, [*terms, ir.constant(form.offset, kind)])

    def _add_dimension(self, index: Expr, size: Size, stride: ir.Value) -> None:
        form, limit = linear(index), self._wide(size)
        low, high = form.bounds
        checks_low = low < 0
        checks_high = high >= expr(size).bounds[0] and not self._extents.is_below(form, size)
        split = self._split(form)
        factors, rest = split or ({}, Linear({}))
        origin = self._sum(rest, ir.I64)
        for axis, factor in factors.items():
            self._strides[axis] = self._strides.get(axis, _ZERO) + stride * factor
        steps = list(factors.values())
        if steps == [1] or (
            len(steps) == 1 and 0 < steps[0] <= high <= ir.I32.highest and low >= 0
        ):
            ((axis, step),) = factors.items()
            is_narrow = index.dtype is INT32 and expr(size).bounds[1] <= ir.I32.highest
            fits, first = _fits(rest), origin
            if is_narrow and (fits or (checks_low and checks_high)):  # which takes far less work
                first, limit = self._sum(rest, ir.I32), ir.cast(limit, ir.I32)
            self._start += (origin if fits else ir.as_i64(first)) * stride
            self._bound(axis, first, step, checks_low, limit if checks_high else None)
            return
        self._start += origin * stride
        if split is None or checks_low or checks_high:
            is_large = expr(size).bounds[1] > ir.I32.highest
            position = self._evaluate(form.as_type(INT64) if is_large else index)
            if split is None:
                self._add(lift(lambda i: ir.cast(i, ir.I64) * stride, position))
            if checks_low:
                self._mask = both(self._mask, lift(lambda i: i >= 0, position))
            if checks_high:
                self._mask = both(self._mask, lift(lambda i: i < ir.cast(limit, i.dtype), position))

    def _bound(
        self, axis: Axis, first: ir.Value, step: int, checks_low: bool, limit: ir.Value | None
    ) -> None:
        """Keeps the lanes of `axis`, which count up from `first`, from zero to below `limit`.

        Only a `step` of 1 may start below zero.
        """
        low: ir.Value = ir.constant(0, ir.I32)
        if checks_low:
            low, first = ir.cast(-ir.clamp(first, -axis.size, 0), ir.I32), ir.maximum(first, 0)
            self._lows[axis] = ir.maximum(self._lows.get(axis, low), low)
        if limit is not None:
            room = limit - first
            if step > 1:  # rounded up, in a way that cannot overflow
                room = ir.quotient(ir.maximum(room, 0) - 1, step, "down") + 1
            high = ir.cast(ir.clamp(room, 0, axis.size), ir.I32) + low
            self._highs[axis] = ir.minimum(self._highs.get(axis, high), high)

    @property
    def axes(self) -> Axes:
        return ordered([*self._strides, *self._offsets.axes, *self._mask.axes])

    def access(self, axes: Sequence[Axis], mask: Tile) -> ir.Access:
        view = ir.Access.view(
            self.base,
            shape_of(axes),
            self._start,
            [self._strides.get(axis, 0) for axis in axes],
            [self._lows.get(axis, 0) for axis in axes],
            [self._highs.get(axis, axis.size) for axis in axes],
        )
        mask = both(self._mask, mask.any_within(axes))
        return self._annotate(
            replace(view, offsets=self._offsets.to(axes), mask=mask.to(axes)), axes
        )

    def _dealt_to(self, axes: Axes) -> int:
        """How many threads the leading axes are, if they are all the block's."""
        is_dealt = self._threads and axes[: len(self._threads)] == self._threads
        return math.prod(shape_of(self._threads)) if is_dealt else 0

    def load(self, mask: Tile, other: Tile) -> Tile:
        axes = ordered([*self.axes, *other.axes])
        access, carrier = self.access(axes, mask), self.kind._carrier
        if self.kind.bits >= 8:
            value = ir.load(access, carrier, other.to(axes), threads=self._dealt_to(axes))
            return Tile.of(value, axes)
        byte_access, shift = _nibbles(access, carrier)
        value = ir.load(byte_access, carrier) << (4 - shift) >> 4
        return Tile.of(ir.select(access.live_lanes(), value, other.to(axes)), axes)

    def store(self, value: Tile, mask: Tile) -> None:
        axes = ordered([*self.axes, *value.axes])
        access = self.access(axes, mask)
        if self.kind.bits >= 8:
            return ir.store(access, value.to(axes), threads=self._dealt_to(axes))
        if whole := _whole_bytes(access):
            pairs = ir.reshape(ir.cast(value.to(axes), ir.U8) & 15, (*whole.shape, 2))
            shifts = ir.coordinates(pairs.shape, len(whole.shape), ir.U8) * 4
            return ir.store(whole, ir.reduce_with("or", pairs << shifts, len(whole.shape)))
        # Two lanes may share a byte, so the halves are written in turn.
        byte_access, shift = _nibbles(access, ir.U8)
        nibble = ir.cast(value.to(axes), ir.U8) & 15
        for half in (0, 4):
            part = replace(byte_access, mask=byte_access.mask & ir.equal(shift, half))
            ir.store(part, ir.preserved(ir.load(part, ir.U8)) & (0xF0 >> half) | nibble << half)
        return None

    def update(self, kind: str, value: Tile, mask: Tile, lanes: Axes, **attrs: str) -> Tile:
        """An atomic operation in each of `lanes`."""
        axes = ordered([*self.axes, *value.axes, *lanes])
        return Tile.of(ir.atomic(kind, self.access(axes, mask), value.to(axes), **attrs), axes)


def _fits(form: Linear) -> bool:
    return ir.I32.lowest <= form.bounds[0] and form.bounds[1] <= ir.I32.highest


def _is_even(x: ir.Value) -> bool:
    if isinstance(x, ir.Constant):
        return x.value % 2 == 0
    if op := x.defined_by("mul"):
        return any(map(_is_even, op.operands))
    op = x.defined_by("add", "sub", "min", "max", "cast")
    return bool(op and all(y.dtype.is_integer and _is_even(y) for y in op.operands))


def _whole_bytes(access: ir.Access) -> ir.Access | None:
    """For a view of four-bit elements that has both halves of every byte that it touches."""
    if not access.shape or access.shape[-1] % 2 or len(access.shape) - 1 in access.gathered_axes:
        return None
    (*strides, last), (*lows, low), (*highs, high) = access.strides, access.lows, access.highs
    numbers = access.start, *strides, low, high
    if (
        not ir.equals(last, 1)
        or not all(map(_is_even, numbers))
        or not ir.equals(access.offsets, 0)
    ):
        return None
    shape, rows = (*access.shape[:-1], access.shape[-1] // 2), range(len(strides))
    steps = [*(x >> 1 for x in strides), last]
    view = ir.Access.view(
        access.base, shape, access.start >> 1, steps, [*lows, low >> 1], [*highs, high >> 1]
    )
    return replace(view, mask=ir.broadcast_in_dim(ir.compact(access.mask, rows), shape, rows))


def _nibbles(access: ir.Access, carrier: ir.DType) -> tuple[ir.Access, ir.Value]:
    """The access to the bytes that hold four-bit elements, and how far up each lies."""
    offsets = access.lane_offsets()
    shift = ir.cast(offsets & 1, carrier) * 4
    return ir.Access.gather(access.base, offsets >> 1, access.live_lanes()), shift
