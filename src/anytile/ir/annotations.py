"""What a language tells the checker: the rules of the original that the IR itself does not have.

They are built only into a function that `is_checked`, and the checker takes them out again. Each
builder here does nothing in any other.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from anytile.ir.builder import emit, is_checked
from anytile.ir.constants import ABSOLUTE, TRUE, constant, equals
from anytile.ir.core import Value
from anytile.ir.machine import as_i64
from anytile.ir.memory import Access
from anytile.ir.operations import Operation
from anytile.ir.shapes import broadcast, broadcast_shapes
from anytile.ir.types import I16, Shape

# A lane is run by a thread, numbered from 1, by an iteration of a parallel loop, by several of
# either, or by the program as a whole.
WHOLE_PROGRAM = 0
FIRST_ITERATION = 1025
SEVERAL_THREADS = 2047


class LocalBuffer(NamedTuple):
    """A scratch buffer as the kernel declared it."""

    name: str
    shape: Shape
    element_size: int
    is_shared: bool  # by the threads of a block


ANNOTATIONS: dict[str, Operation] = {
    # (x, lanes): gives x. The original leaves its value open in `lanes`.
    "undefined": Operation("reads", {"cause": None, "label": None}),
    # (x): gives x, which was loaded only so that its other bits can be written back.
    "preserved": Operation("reads"),
    # (memory, live, *indices, *sizes): in each live lane, every index should be below its size.
    # They are `of` a "buffer", of the "tiles" of a view, or of a "block" pointer.
    "within": Operation("acts", {"of": None, "label": None}),
    # (mask, live, threads, *indices): gives the mask. Only `live` lanes of its access are the
    # kernel's own. `indices` are as the source computes them, where the access does so more widely.
    "attributed": Operation("reads", {"buffer": None}),
    "rendezvous": Operation("acts", {"scope": None}),  # the threads of the "block" or "warp" meet
    # The original deals each tile's lanes to several warps, and orders no access to global memory.
    "dealt_to_warps": Operation("acts"),
    # The checker's own. (*access, threads, value) and (origins, *details).
    "watch": Operation("acts", {"site": None, "array": None, "only_bounds": False}),
    "flag": Operation("acts", {"site": None}),
}


def undefined(x: Value, cause: str, name: str | None = None, lanes: Value = TRUE) -> Value:
    """`cause` is "mask", "boundary", "padding" or "buffer"."""
    if not is_checked() or equals(lanes, 0):
        return x
    return emit(
        "undefined", [x, broadcast(lanes, x.shape)], [x.type], cause=cause, label=name
    ).result


def undefined_where_dead(loaded: Value, access: Access, cause: str) -> Value:
    return undefined(loaded, cause, lanes=~access.live_lanes()) if is_checked() else loaded


def preserved(loaded: Value) -> Value:
    return emit("preserved", [loaded], [loaded.type]).result if is_checked() else loaded


def expect_within(
    indices: Sequence[Value],
    sizes: Sequence[Value],
    live: Value = TRUE,
    name: str | None = None,
    tiles_of: Value | None = None,
    block_of: Value | None = None,
) -> None:
    """The indices are those of the buffer `name`, or of a view or block pointer on some memory."""
    if is_checked() and indices:
        shape = broadcast_shapes(live.shape, *(x.shape for x in indices))
        operands = [broadcast(x, shape) for x in (live, *map(as_i64, (*indices, *sizes)))]
        of = "tiles" if tiles_of else "block" if block_of else "buffer"
        emit("within", [tiles_of or block_of or ABSOLUTE, *operands], of=of, label=name)


def attributed(
    access: Access,
    live: Value = TRUE,
    threads: Value | None = None,
    buffer: LocalBuffer | None = None,
    indices: Sequence[Value] = (),
) -> Access:
    """`threads` is of i16."""
    if not is_checked():
        return access
    tiles = access.mask, live, threads or constant(WHOLE_PROGRAM, I16), *indices
    operands = [broadcast(x, access.shape) for x in tiles]
    op = emit("attributed", operands, [access.mask.type], buffer=buffer)
    return replace(access, mask=op.result)


def rendezvous(scope: str) -> None:
    if is_checked():
        emit("rendezvous", scope=scope)


def dealt_to_warps() -> None:
    if is_checked():
        emit("dealt_to_warps")
