"""An analysis: which of a Triton program's own accesses need a barrier between them on a GPU.

Triton deals a tile's lanes to threads, and does not order their accesses to global memory. The
layout is its own choice, so each lane counts as a thread here, and races are found as they are for
TileLang's threads. The first thread stores a scalar, and every thread loads one.
"""

from collections.abc import Iterable, Iterator, Sequence

from anytile import ir
from anytile.passes.analysis.flow import Flow

_WARP = 32
_FIRST_THREAD, _THREADS = 1, ir.FIRST_ITERATION - 1


def _lanes(op: ir.Op) -> int:
    return ir.Access.split(op.operands)[0].offsets.count


def _surely_apart(accesses: Sequence[ir.Op]) -> Iterator[ir.Op]:
    """The stores of a scalar and the loads of several warps, if there are both."""
    stores = [op for op in accesses if op.name == "store" and _lanes(op) == 1]
    loads = [op for op in accesses if op.name == "load" and _lanes(op) > _WARP]
    if stores and loads:
        yield from (*stores, *loads)


def _maybe_apart(accesses: Sequence[ir.Op], in_loops: set[ir.Op]) -> Iterator[ir.Op]:
    """All, unless each lane plainly keeps to one element."""
    places = {
        (x.start, x.offsets, x.strides) for x, _ in (ir.Access.split(y.operands) for y in accesses)
    }
    is_fixed = len(places) == 1 and in_loops.isdisjoint(accesses) and _lanes(accesses[0]) > 1
    if not is_fixed and len(accesses) > 1 and any(op.name == "store" for op in accesses):
        yield from accesses


class Warps:
    """`regions` has the accesses to each region of global memory."""

    def __init__(
        self, function: ir.Function, flow: Flow, regions: Iterable[Sequence[ir.Op]], is_strict: bool
    ) -> None:
        self._flow = flow
        self.accesses: set[ir.Op] = set()  # whose lanes count as threads
        ops = list(function.body.walk())
        if any(op.name == "dealt_to_warps" for op in ops):
            in_loops = {x for op in ops if op.name in ("for", "while") for x in op.nested()}
            for region in regions:
                plain = [op for op in region if not ir.is_strong(op)]
                self.accesses.update(
                    _maybe_apart(plain, in_loops) if is_strict else _surely_apart(plain)
                )
        tiles = (op for op in ops if self.accesses and op.name in ir.ACCESSES and _lanes(op) > 1)
        self._used_by_all = flow.upstream(x for op in tiles for x in op.operands)

    def threads_of(self, op: ir.Op, shape: ir.Shape) -> ir.Value:
        """Builds the number of each lane's thread."""
        if _lanes(op) > 1:
            return ir.cast(ir.lane_numbers(shape) & _THREADS - 1, ir.I16) + _FIRST_THREAD
        is_shared = not self._used_by_all.isdisjoint(op.results)
        return ir.constant(ir.SEVERAL_THREADS if is_shared else _FIRST_THREAD, ir.I16, shape)

    def meet_at(self, op: ir.Op) -> bool:
        """Whether it is a barrier, or an operation for which Triton may well make one."""
        if not self.accesses:
            return False
        if op.name == "atomic" and _lanes(op) == 1 and op.result in self._flow.used:
            return True  # its result is shared through shared memory
        return op.name in ("reduce", "scan", "dot") or ir.is_fence(op)
