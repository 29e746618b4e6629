"""In: a lowered kernel with suspension points. Out: a stackless coroutine.

At a suspension point it notes the point's number in its arena, and returns. When it is called again
with that arena, it skips to that point. So each value that crosses a point is kept in the arena.
"""

import itertools
from collections.abc import Sequence

from anytile import ir
from anytile.cpu.frame import Frame
from anytile.cpu.waits import POINT, SUSPEND


def make_resumable(function: ir.Function, frame: Frame) -> ir.Function:
    """What comes before the arena is known runs on every call."""
    return _Resumable(function, frame).run()


def _last_point(op: ir.Op) -> int:
    """Points are numbered in order, from 1."""
    if op.name == "call" and op.attrs["symbol"] == SUSPEND:
        return next(x.value for x in op.operands if isinstance(x, ir.Constant))
    return max((_last_point(x) for region in op.regions for x in region.ops), default=0)


def _part(ops: Sequence[ir.Op], results: ir.Values = ()) -> ir.Block:
    part = ir.Block()
    part.ops, part.results = list(ops), list(results)
    return part


def _split(ops: Sequence[ir.Op], results: ir.Values) -> list[ir.Block]:
    """Each operation that may suspend is a part of its own. A part yields what later ones use."""
    parts, needed = [], dict.fromkeys(results)
    for run in reversed([list(run) for _, run in itertools.groupby(ops, _last_point)]):
        parts.append(part := _part(run, [x for op in run for x in op.results if x in needed]))
        for op in part.walk():
            needed |= dict.fromkeys(itertools.chain(op.operands, *(x.results for x in op.regions)))
    return parts[::-1]


class _Resumable(ir.Rewriter):
    def __init__(self, function: ir.Function, frame: Frame) -> None:
        super().__init__(function)
        self._frame = frame
        self._slots: dict[ir.Value, int] = {}

    def _point(self) -> ir.Value:
        """Zero, unless the worker is on its way back to a point."""
        return ir.read(self[self._frame.arena], POINT, ir.I64)

    def _slot(self, old: ir.Value) -> int:
        if old not in self._slots:
            self._slots[old] = self._frame.arena_bytes
            self._frame.arena_bytes += -(-old.count * old.dtype.size // 8) * 8
        return self._slots[old]

    def _save(self, olds: ir.Values, values: ir.Values) -> None:
        for old, value in zip(olds, values, strict=True):
            ir.write(self[self._frame.arena], self._slot(old), value)

    def _restore(self, olds: ir.Values) -> ir.Values:
        return [ir.read(self[self._frame.arena], self._slot(x), *x.type) for x in olds]

    def inline(self, block: ir.Block, arguments: ir.Values = ()) -> ir.Values:
        if not any(map(_last_point, block.ops)):
            return super().inline(block, arguments)
        self.values.update(zip(block.params, arguments, strict=True))
        arena = self._frame.arena
        start = next((i + 1 for i, op in enumerate(block.ops) if arena in op.results), 0)
        super().inline(_part(block.ops[:start]))
        for part in _split(block.ops[start:], block.results):
            self._run_or_skip(part)
        return [self[x] for x in block.results]

    def _run_or_skip(self, part: ir.Block) -> None:
        copy = super().inline
        is_due = self._point() <= _last_point(part.ops[0])
        ir.if_(is_due, lambda: self._save(part.results, copy(part)))
        self.values.update(zip(part.results, self._restore(part.results), strict=True))

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op.name not in ("call", "for", "while") or not _last_point(op):
            return super().rewrite(op, operands)
        if op.name == "call":
            point = ir.select(ir.equal(self._point(), 0), operands[0], 0)
            ir.write(self[self._frame.arena], POINT, point)
            return ir.if_(ir.not_equal(point, 0), lambda: ir.emit("halt").results)
        first, last = op.regions[0], op.regions[-1]

        def enter(arguments: ir.Values) -> ir.Values:
            self._save(first.params, arguments)
            return self.inline(first, arguments)

        initial = operands if op.name == "while" else [operands[0], *operands[3:]]
        ir.if_(ir.equal(self._point(), 0), lambda: self._save(first.params, initial))
        resumed = self._restore(first.params)
        if op.name == "while":
            return ir.while_(resumed, lambda xs: enter(xs)[0], lambda xs: self.inline(last, xs))
        index, *carried = resumed
        return ir.for_(index, operands[1], operands[2], carried, lambda i, xs: enter([i, *xs]))
