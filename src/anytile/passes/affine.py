"""Integer tiles as affine functions of the lane's index, and masks as boxes.

Origins and strides are computed in the tile's own type, so sums and products stay exact however
they wrap. Only widening and comparing need the true values; they add guards that no lane wraps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from anytile import ir

Guards = tuple[ir.Value, ...]
Reason = str  # stands in for a form: why a tile has none, in words for the kernel's author

# Within these, sums over a tile's lanes of 64-bit origins and strides cannot overflow.
_LARGEST_ORIGIN = 1 << 60
_LARGEST_STRIDE = 1 << 36


def guard(condition: ir.Value, speculative: bool = False) -> Guards:
    if not ir.is_uniform(condition):
        condition = ir.reduce_all("and", ir.compact(condition, sorted(ir.varying_axes(condition))))
    condition = ir.compact(condition, ())
    if condition is ir.TRUE:
        return ()
    return ir.emit("guard", [condition], [condition.type], speculative=speculative).results


def merged(*groups: Guards) -> Guards:
    return tuple(dict.fromkeys(x for group in groups for x in group))


@dataclass(frozen=True)
class Affine:
    """Where all `guards` hold, lane `i` is `origin + sum(i[k] * strides[k]) + rest[i]`."""

    origin: ir.Value
    strides: tuple[ir.Value, ...]
    rest: ir.Value
    guards: Guards = ()

    @staticmethod
    def of(tile: ir.Value) -> Affine:
        """For a tile of which nothing is known."""
        zero = ir.constant(0, tile.dtype)
        strides = (zero,) * len(tile.shape)
        if ir.is_uniform(tile):
            return Affine(ir.compact(tile, ()), strides, ir.constant(0, *tile.type))
        return Affine(zero, strides, tile)

    @property
    def strided_axes(self) -> list[int]:
        return [axis for axis, stride in enumerate(self.strides) if not ir.equals(stride, 0)]

    @property
    def is_pure(self) -> bool:
        return ir.equals(self.rest, 0)

    @property
    def is_uniform(self) -> bool:
        return self.is_pure and not self.strided_axes

    def map(self, function: Callable[..., ir.Value], *others: Affine) -> Affine:
        """Applies a linear function to each part."""
        forms = (self, *others)
        return Affine(
            function(*(x.origin for x in forms)),
            tuple(map(function, *(x.strides for x in forms))),
            function(*(x.rest for x in forms)),
            merged(*(x.guards for x in forms)),
        )

    def guarded(self, *guards: Guards) -> Affine:
        return replace(self, guards=merged(self.guards, *guards))

    def broadcast_in_dim(self, shape: ir.Shape, axes: Sequence[int | None]) -> Affine:
        moved = dict(zip(axes, self.strides, strict=True))
        zero = ir.constant(0, self.origin.dtype)
        strides = tuple(moved.get(axis, zero) for axis in range(len(shape)))
        return replace(self, strides=strides, rest=ir.broadcast_in_dim(self.rest, shape, axes))

    def reshaped(self, shape: ir.Shape) -> Affine | Reason:
        """Only where each new axis lies within an old one."""
        strides = []
        for axis, size in enumerate(shape):
            pitch = math.prod(shape[axis + 1 :])
            for old, stride in enumerate(self.strides):
                old_pitch = math.prod(self.rest.shape[old + 1 :])
                if not pitch % old_pitch and not old_pitch * self.rest.shape[old] % (pitch * size):
                    strides.append(stride * (pitch // old_pitch if size > 1 else 0))
                    break
            else:
                return "merges axes"
        return replace(self, strides=tuple(strides), rest=ir.reshape(self.rest, shape))

    def extremes(self) -> tuple[ir.Value, ir.Value]:
        """The least and the greatest lane of an exact form, along its strided axes."""
        low = high = self.origin if self.is_pure else self.rest + self.origin
        for axis in self.strided_axes:
            reach = self.strides[axis] * (self.rest.shape[axis] - 1)
            low, high = low + ir.minimum(reach, 0), high + ir.maximum(reach, 0)
        return low, high

    def exact(self) -> Affine:
        """The lanes' true values, as i64."""
        dtype, shape = self.origin.dtype, self.rest.shape
        form = self
        if not self.is_pure:  # the origin, and strides along gathered axes, wrap with the rest
            gathered, rest = ir.varying_axes(self.rest), self.rest + self.origin
            for axis in gathered:
                rest += ir.coordinates(shape, axis, dtype) * self.strides[axis]
            zero = ir.constant(0, dtype)
            strides = tuple(zero if k in gathered else x for k, x in enumerate(self.strides))
            form = Affine(zero, strides, rest, self.guards)
        signed = ir.integer_type(dtype.bits)
        strides = tuple(ir.as_i64(ir.cast(stride, signed)) for stride in form.strides)
        wide = Affine(ir.as_i64(form.origin), strides, ir.as_i64(form.rest), form.guards)
        if dtype.bits < 64 and not wide.strided_axes:
            return wide
        low, high = wide.extremes()
        fits = (low >= max(dtype.lowest, -_LARGEST_ORIGIN)) & (
            high <= min(dtype.highest, _LARGEST_ORIGIN)
        )
        if dtype.bits == 64:
            limits = [(wide.origin, _LARGEST_ORIGIN), (wide.rest, _LARGEST_ORIGIN)]
            for value, limit in [*limits, *((stride, _LARGEST_STRIDE) for stride in strides)]:
                fits &= (value >= -limit) & (value <= limit)
        return wide.guarded(guard(fits))


@dataclass(frozen=True)
class Box:
    """Where all `guards` hold, the mask is `rest` within the i64 bounds on some of its axes."""

    rest: ir.Value
    lows: dict[int, ir.Value] = field(default_factory=dict)
    highs: dict[int, ir.Value] = field(default_factory=dict)
    guards: Guards = ()

    @staticmethod
    def of(mask: ir.Value) -> Box:
        """For a mask of which nothing is known."""
        if not mask.shape or not ir.is_uniform(mask) or ir.equals(mask, 1):
            return Box(mask)
        axis = max(range(len(mask.shape)), key=mask.shape.__getitem__)
        high = ir.select(ir.compact(mask, ()), ir.as_i64(mask.shape[axis]), 0)
        return Box(ir.broadcast(ir.TRUE, mask.shape), {}, {axis: high})

    @staticmethod
    def below(a: Affine, b: Affine, or_equal: bool) -> Box | Reason:
        """`a < b` or `a <= b`, if their difference has a constant stride along one axis."""
        if not (a.is_pure and b.is_pure):
            return "compares tiles that have no stride"
        difference = a.exact().map(ir.Value.__sub__, b.exact())
        if len(axes := difference.strided_axes) != 1:
            return "does not bound exactly one axis"
        stride, origin = difference.strides[axes[0]], difference.origin - int(or_equal)
        if not isinstance(stride, ir.Constant):
            return "compares a tile whose stride is not a constant"
        everywhere, steps = ir.broadcast(ir.TRUE, a.rest.shape), abs(stride.value)
        if stride.value > 0:
            high = ir.quotient((steps - 1) - origin, steps, "down")
            return Box(everywhere, {}, {axes[0]: high}, difference.guards)
        low = ir.quotient(difference.origin + (steps - int(or_equal)), steps, "down")
        return Box(everywhere, {axes[0]: low}, {}, difference.guards)

    def __and__(self, other: Box) -> Box:
        lows, highs = self.lows | other.lows, self.highs | other.highs
        lows |= {axis: ir.maximum(low, lows[axis]) for axis, low in self.lows.items()}
        highs |= {axis: ir.minimum(high, highs[axis]) for axis, high in self.highs.items()}
        return Box(self.rest & other.rest, lows, highs, merged(self.guards, other.guards))

    def broadcast_in_dim(self, shape: ir.Shape, axes: Sequence[int | None]) -> Box | Reason:
        targets = {axis: target for axis, target in enumerate(axes) if target is not None}
        if not targets.keys() >= self.lows.keys() | self.highs.keys():
            return "broadcasts a bound on an axis of size 1"
        lows, highs = ({targets[k]: x for k, x in xs.items()} for xs in (self.lows, self.highs))
        return Box(ir.broadcast_in_dim(self.rest, shape, axes), lows, highs, self.guards)

    def is_full(self) -> ir.Value:
        """Whether the bounds leave out no lane."""
        full = ir.TRUE
        for axis, size in enumerate(self.rest.shape):
            full &= self.lows[axis] <= 0 if axis in self.lows else ir.TRUE
            full &= self.highs[axis] >= size if axis in self.highs else ir.TRUE
        return full
