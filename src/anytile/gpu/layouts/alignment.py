"""In: a kernel that loads its own pointers and strides. Out: a version for when they are aligned.

A launch shows how its arguments are aligned, but not how the entries of a table of pointers are, as
in a grouped matmul. So the kernel tests those itself. Nothing is assumed that was not tested.
"""

from collections.abc import Collection
from typing import NamedTuple

from anytile import ir, passes
from anytile.gpu.layouts.coalescing import footprints_of
from anytile.passes.analysis.divisibility import Divisibility

_MULTIPLE = 16  # as for a launch's arguments
_WORDS = (ir.I32, ir.U32, ir.I64, ir.U64)
_MOST_SCALARS = 24
_MOST_OPERATIONS = 2000  # as they are compiled twice


class Versions(NamedTuple):
    aligned: ir.Function  # without the test, and so only for choosing a plan
    both: ir.Function


def version_by_alignment(function: ir.Function) -> Versions | None:
    ops = list(function.body.walk())
    if len(ops) > _MOST_OPERATIONS or not any(map(_is_through_a_table, ops)):
        return None
    if any(op.name == "asm" for op in ops):
        return None  # its threads may load different pointers, and disagree on the test
    scalars = [op.result for op in ops if _loads_an_integer(op)][-_MOST_SCALARS:]
    if (best := _vector_bits(function, scalars)) == _vector_bits(function, ()):
        return None
    for x in scalars:  # such as a count of rows, which would fail the test for nothing
        if _vector_bits(function, fewer := [y for y in scalars if y is not x]) == best:
            scalars = fewer
    # The test cannot cover scalars of another branch, or of a loop that has ended.
    known = _leading_to(function.body, scalars[-1])
    if not (scalars := [x for x in scalars if x.op in known]):
        return None
    built = (_Versioning(function, scalars, tests).run() for tests in (False, True))
    return Versions(*map(passes.remove_dead_code, built))


def _is_through_a_table(op: ir.Op) -> bool:
    """A pointer that was made from an integer has the constant base `ir.ABSOLUTE`."""
    return op.name in ir.ACCESSES and isinstance(op.operands[0], ir.Constant)


def _loads_an_integer(op: ir.Op) -> bool:
    return op.name == "load" and op.result.count == 1 and op.result.dtype in _WORDS


class _Supposing(Divisibility):
    def __init__(self, function: ir.Function, multiples: Collection[ir.Value]) -> None:
        self._multiples = {*multiples}
        super().__init__(function)

    def transfer(self, op: ir.Op, result: ir.Value) -> int | None:
        return _MULTIPLE if result in self._multiples else super().transfer(op, result)


def _vector_bits(function: ir.Function, multiples: Collection[ir.Value]) -> int:
    index = passes.IndexAnalysis(function)
    index.divisibility = _Supposing(function, multiples)
    return sum(x.vector_bits for x in footprints_of(function, index, False).values())


def _leading_to(block: ir.Block, last: ir.Value) -> list[ir.Op]:
    """The operations whose results are known once `last` is, if that is made in `block`."""
    for at, op in enumerate(block.ops):
        if last in op.results:
            return block.ops[: at + 1]
        for body in op.regions[-1:] if op.name == "while" else op.regions:
            if inner := _leading_to(body, last):
                return block.ops[:at] + inner
    return []


class _Versioning(ir.Rewriter):
    """What follows the last of `scalars` in its block goes under the test."""

    def __init__(self, function: ir.Function, scalars: list[ir.Value], tests: bool) -> None:
        super().__init__(function)
        self._scalars, self._tests = scalars, tests

    def inline(self, block: ir.Block, arguments: ir.Values = ()) -> ir.Values:
        if (last := self._scalars[-1].op) not in block.ops:
            return super().inline(block, arguments)
        assert last
        head, tail, at = ir.Block(), ir.Block(), block.ops.index(last) + 1
        head.params, head.ops = block.params, block.ops[:at]
        tail.ops, tail.results = block.ops[at:], block.results
        super().inline(head, arguments)

        def aligned() -> ir.Values:
            outer = dict(self.values)
            self._round_down()
            results, self.values = self.inline(tail), outer
            return results

        if not self._tests:
            return aligned()
        rests = (ir.cast(ir.reshape(self[x], ()), ir.U32) & _MULTIPLE - 1 for x in self._scalars)
        return ir.if_(ir.equal(sum(rests), 0), aligned, lambda: self.inline(tail))

    def _round_down(self) -> None:
        """That changes no value, but shows the index analysis what the test has found."""
        changed = {*self._scalars}
        for x in self._scalars:
            self.values[x] &= x.dtype.wrap(-_MULTIPLE)
        for op in _leading_to(self.function.body, self._scalars[-1]):
            is_pure = ir.OPERATIONS[op.name].effect == "none" and not op.regions
            if is_pure and not changed.isdisjoint(op.operands):
                results = self.rewrite(op, self.operands(op))
                self.values.update(zip(op.results, results, strict=True))
                changed.update(op.results)
