"""Where new operations go: each thread has a current block and a current source location.

An operation without effects is merged with an identical one that is already in scope.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from anytile.errors import CompileError, Location
from anytile.ir.core import Block, Function, Op, Type, Value
from anytile.ir.operations import OPERATIONS
from anytile.ir.types import Shape

MAX_TILE_ELEMENTS = 1 << 24
MAX_RANK = 24
MAX_OPERATIONS = 1_000_000


class _Cursor(threading.local):
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.known: dict[Hashable, Op] = {}  # what is in scope, in the order that it was built
        self.location: Location | None = None
        self.emitted = 0
        self.is_checked = False


_cursor = _Cursor()


def is_building() -> bool:
    return bool(_cursor.blocks)


def is_checked() -> bool:
    return _cursor.is_checked


def current_location() -> Location | None:
    return _cursor.location


def set_location(location: Location | None) -> None:
    _cursor.location = location


@contextmanager
def building(function: Function) -> Iterator[list[Value]]:
    """Appends to `function`, whose parameters it gives, and sets aside any other being built."""
    outer = dict(vars(_cursor))
    _cursor.blocks, _cursor.known, _cursor.is_checked = [function.body], {}, function.is_checked
    _cursor.location, _cursor.emitted = None, 0
    try:
        yield function.body.params
    finally:
        vars(_cursor).update(outer)


@contextmanager
def inside(block: Block) -> Iterator[list[Value]]:
    """Appends to `block`, which will be a region of an operation of the current block."""
    location, known = _cursor.location, _cursor.known
    outside = len(known)
    _cursor.blocks.append(block)
    try:
        yield block.params
    finally:
        _cursor.blocks.pop()
        for _ in range(len(known) - outside):
            known.popitem()
        _cursor.location = location


def hoist(block: Block) -> None:
    """Moves the operations of `block` to the end of the current one."""
    _cursor.blocks[-1].ops += block.ops
    block.ops = []


def check_shape(shape: Shape) -> Shape:
    if any(size < 1 for size in shape):
        message = f"a tile's sizes must be positive, not {list(shape)}"
        raise CompileError(message, _cursor.location, "mask the lanes that are not wanted")
    if len(shape) > MAX_RANK or math.prod(shape) > MAX_TILE_ELEMENTS:
        raise CompileError(
            f"a tile of shape {list(shape)} is past the limit of {MAX_TILE_ELEMENTS:,} elements "
            f"and {MAX_RANK} axes",
            _cursor.location,
            "loop over smaller tiles",
        )
    return shape


def emit(
    name: str,
    operands: Sequence[Value] = (),
    result_types: Sequence[Type] = (),
    regions: Sequence[Block] = (),
    **attrs: Any,
) -> Op:
    """Appends an operation as it is given, with no broadcasting or folding."""
    operation = OPERATIONS[name]
    if operation.attrs:
        attrs = {**operation.attrs, **attrs}
    is_pure = operation.effect == "none" and not regions
    return append(name, operands, result_types, regions, attrs, is_pure)


def append(
    name: str,
    operands: Sequence[Value],
    result_types: Sequence[Type],
    regions: Sequence[Block],
    attrs: dict[str, Any],
    is_pure: bool,
) -> Op:
    """`emit`, for a builder that has filled in the default attributes."""
    cursor = _cursor
    block, known = cursor.blocks[-1], cursor.known
    key = None
    if is_pure:
        key = (name, *operands, *result_types, *attrs.values())
        if (same := known.get(key)) is not None:
            return same
    cursor.emitted += 1
    if cursor.emitted > MAX_OPERATIONS:
        raise CompileError(
            f"the kernel is past the limit of {MAX_OPERATIONS:,} operations",
            cursor.location,
            "use a loop that is not unrolled",
        )
    op = Op(name, operands, result_types, attrs, regions, cursor.location)
    block.ops.append(op)
    if key is not None:
        known[key] = op
    return op
