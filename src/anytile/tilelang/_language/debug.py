"""Printing and assertions on the device."""

from __future__ import annotations

from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import Buffer, Region, region_of
from anytile.tilelang._language.builder import current
from anytile.tilelang._language.expr import Operand, expr, truth


def print(
    obj: Operand | str | None = None, msg: str = "", warp_group_id: int = 0, warp_id: int = 0
) -> None:
    """Prints a value in each thread that runs this, or each element of a buffer once."""
    builder = current()
    if isinstance(obj, str):
        builder.emit(tree.Print(obj, None))
    elif isinstance(obj, Buffer | Region):
        region = region_of(obj)
        with builder.lanes(region.shape, "tile") as indices:
            builder.emit(tree.Print(msg, region.at(indices), region.buffer.name))
    else:
        builder.emit(tree.Print(msg, None if obj is None else expr(obj)))


def device_assert(condition: Operand, msg: str = "", no_stack_info: bool = False) -> None:
    """Makes the call raise `KernelAssertionError` if `condition` fails in any thread."""
    current().emit(tree.Assert(truth(condition), msg or "assertion failed"))
