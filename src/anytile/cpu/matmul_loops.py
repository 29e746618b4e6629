"""Finds the dots that a loop accumulates, and what else is known of their operands."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from anytile import ir, passes
from anytile.cpu.accesses import has_rows, is_view
from anytile.cpu.plan import is_never_written
from anytile.passes.analysis.flow import Flow


class MatmulLoop(NamedTuple):
    """A dot whose accumulator `loop` carries, and nothing else in it reads or changes."""

    loop: ir.Op
    dot: ir.Op
    initial: ir.Value

    @property
    def left_load(self) -> ir.Op | None:
        """The load in the loop that the left operand is, but for casts."""
        a = self.dot.operands[0]
        while cast := a.defined_by("cast"):
            a = cast.operands[0]
        load = a.defined_by("load")
        return load if load in self.loop.regions[0].ops else None

    @property
    def right_view(self) -> ir.Op | None:
        """The load of a view in the loop that the right operand is, but for a transpose."""
        b = self.dot.operands[1]
        transpose = b.defined_by("broadcast_in_dim")
        load = (transpose.operands[0] if transpose else b).defined_by("load")
        is_whole = load and load.result.count == b.count and is_view(load)
        return load if is_whole and load in self.loop.regions[0].ops else None


def matmul_loops(function: ir.Function) -> Iterator[MatmulLoop]:
    loops = [op for op in function.body.walk() if op.name == "for"]
    dots = [(loop, op) for loop in loops for op in loop.regions[0].ops if op.name == "dot"]
    uses = passes.use_counts(function.body) if dots else {}
    for loop, dot in dots:
        body, sums = loop.regions[0], dot.operands[2]
        for initial, *ends in zip(loop.operands[3:], body.params[1:], body.results, strict=True):
            is_alone = ends == [sums, dot.result] and uses[sums] == uses[dot.result] == 1
            if is_alone and len(sums.shape) == 2 and min(sums.shape) > 1:
                yield MatmulLoop(loop, dot, initial)


def may_defer(function: ir.Function, it: MatmulLoop) -> bool:
    """Whether the operands are still in their arrays as the loop ends, the right one for good."""

    def writes(op: ir.Op) -> bool:
        return ir.acts(op) and not (op.name == "store" and ir.is_scratch(op.operands[0]))

    load, ops = it.right_view, it.loop.regions[0].walk()
    is_quiet = not any(op.name == "while" or writes(op) for op in ops)
    return load is not None and is_quiet and is_never_written(function, load)


def neighbours_may_share(function: ir.Function, it: MatmulLoop) -> bool:
    """Whether the program's id reaches the right view only through a quotient or a load."""
    assert it.right_view
    start = ir.Access.split(it.right_view.operands)[0].start
    sources = Flow(function).upstream([start], lambda x: not x.defined_by("idiv", "shr", "load"))
    return not any(x.op and x.op.name == "program_id" and not x.op.attrs["axis"] for x in sources)


def take_equally_long(function: ir.Function, dots: Sequence[ir.Op]) -> bool:
    """Whether all programs go round these dots' loops equally often."""
    loops = [op for op in function.body.ops if op.name == "for"]
    if not set(dots) <= {op for loop in loops for op in loop.regions[0].ops}:
        return False
    deciding = Flow(function).upstream(x for loop in loops for x in loop.operands[:3])
    return not any(x.defined_by("program_id", "load") for x in deciding)


def row_bounds(it: MatmulLoop) -> tuple[ir.Value, ir.Value] | None:
    """The mask and the upper bound of the left operand's rows, if its dead rows have equal sums.

    They have if they start equal, and the same rows are dead in every iteration.
    """
    load, body = it.left_load, it.loop.regions[0]
    if not load or not has_rows(load) or 0 in ir.varying_axes(it.initial):
        return None
    access = ir.Access.split(load.operands)[0]
    (height, depth), bounds = access.shape, (access.mask, access.highs[0])
    is_full = ir.equals(access.mask, 1) and ir.equals(access.highs[0], height)
    varies = any(x in body.params or x.op in body.ops for x in bounds)
    return None if is_full or varies or depth == 1 else bounds
