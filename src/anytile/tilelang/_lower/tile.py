"""An IR tile whose axes have names, so that tiles line up by what they vary along."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from anytile import ir
from anytile.tilelang._language.expr import Axis

Axes = tuple[Axis, ...]


def ordered(axes: Iterable[Axis]) -> Axes:
    return tuple(sorted({axis for axis in axes if axis.size > 1}, key=lambda axis: axis.rank))


def shape_of(axes: Sequence[Axis]) -> ir.Shape:
    return tuple([axis.size for axis in axes])


class Tile(NamedTuple):
    """It is the same along every axis but `axes`, none of which has size 1."""

    value: ir.Value
    axes: Axes = ()

    @staticmethod
    def of(value: ir.Value, axes: Sequence[Axis]) -> Tile:
        varying = sorted(ir.varying_axes(value))
        return Tile(ir.compact(value, varying), tuple([axes[i] for i in varying]))

    def to(self, axes: Sequence[Axis]) -> ir.Value:
        return ir.broadcast_in_dim(
            self.value, shape_of(axes), [axes.index(axis) for axis in self.axes]
        )

    def reduced(self, name: str, axes: Iterable[Axis], **attrs: object) -> Tile:
        """A repetition counts as often as it is repeated."""
        tile = self
        for axis in reversed(ordered(axes)):
            if axis in tile.axes or name in ("add", "xor"):
                every = tile.axes if axis in tile.axes else (*tile.axes, axis)
                value = ir.reduce_with(name, tile.to(every), every.index(axis), **attrs)
                tile = Tile(value, tuple([other for other in every if other is not axis]))
        return tile

    def any_within(self, kept: Iterable[Axis]) -> Tile:
        """For a mask: whether any lane is set, along all the axes but `kept`."""
        return self.reduced("or", set(self.axes).difference(kept))


EVERYWHERE = Tile(ir.TRUE)


def lift(function: Callable[..., ir.Value], *tiles: Tile) -> Tile:
    """Applies an elementwise function."""
    orders = {tile.axes for tile in tiles if tile.axes}
    axes = orders.pop() if len(orders) == 1 else ordered(a for order in orders for a in order)
    return Tile.of(function(*(tile.to(axes) for tile in tiles)), axes)


def both(a: Tile, b: Tile) -> Tile:
    return lift(lambda x, y: x & y, a, b)
