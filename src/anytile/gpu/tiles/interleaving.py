"""In: two accesses whose elements alternate, as `x[2 * i]` and `x[2 * i + 1]`. Out: one of pairs.

Each lane then moves an integer twice as wide, and the lanes may be adjacent, and so form vectors.
"""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

from anytile import ir, passes

_WIDEST = 8  # bytes of an integer
_OWN_LAYOUTS = ("dot", "scratch")  # these choose how their tiles are read


class _Pair(NamedTuple):
    low: ir.Op  # the one at the lower address
    high: ir.Op


def merge_interleaved(function: ir.Function) -> ir.Function:
    ops = list(function.body.walk())
    if any(op.name in _OWN_LAYOUTS for op in ops):
        return function
    blocks = (function.body, *(x for op in ops for x in op.regions))
    pairs = [pair for block in blocks for pair in _neighbours(function, block)]
    index, merged = passes.IndexAnalysis(function), dict[ir.Op, _Pair]()
    for pair in pairs:
        if merged.keys().isdisjoint(pair) and _is_aligned(pair.low, index):
            merged |= dict.fromkeys(pair, pair)
    if not merged:
        return function
    # The pairs may alternate too, as four bytes of a pixel do.
    return merge_interleaved(passes.remove_dead_code(_Merging(function, merged).run()))


def _origin(op: ir.Op) -> tuple[ir.Value, int]:
    """An access's start, as a value and a constant that is added to it."""
    start, bytes_on = ir.Access.split(op.operands)[0].start, 0
    while (add := start.defined_by("add")) and isinstance(add.operands[1], ir.Constant):
        start, bytes_on = add.operands[0], bytes_on + int(add.operands[1].value)
    if isinstance(start, ir.Constant):
        return ir.constant(0, ir.I64), bytes_on + int(start.value)
    return start, bytes_on


def _can_merge(op: ir.Op) -> bool:
    if op.name not in ("load", "store") or ir.is_strong(op):
        return False
    data = op.operands[-1]
    is_narrow = data.dtype is not ir.BOOL and data.dtype.size < _WIDEST
    return is_narrow and (op.name == "store" or isinstance(data, ir.Constant))


def _neighbours(function: ir.Function, block: ir.Block) -> Iterator[_Pair]:
    """Those that are one element apart, with nothing between them that needs their order."""
    waiting: dict[Hashable, ir.Op] = {}
    for op in block.ops:
        key = None
        if _can_merge(op):
            (base, _, *lanes, data), (start, at) = op.operands, _origin(op)
            kind = op.name, base, start, *lanes, data.dtype, *op.attrs.items()
            key, size = (kind, at), data.dtype.size
            if below := waiting.get((kind, at - size)):
                yield _Pair(below, op)
            if above := waiting.get((kind, at + size)):
                yield _Pair(op, above)
        for inner in (op, *op.nested()):
            if inner.name in ir.ACCESSES and not ir.is_strong(inner):
                waiting = {k: x for k, x in waiting.items() if _commute(function, x, inner)}
            elif ir.acts(inner):
                waiting = {}
        if key:
            waiting[key] = op


def _commute(function: ir.Function, a: ir.Op, b: ir.Op) -> bool:
    return a.name == b.name == "load" or not ir.may_overlap(function, a.operands[0], b.operands[0])


def _is_aligned(low: ir.Op, index: passes.IndexAnalysis) -> bool:
    access, (data,) = ir.Access.split(low.operands)
    strides = (x for x, size in zip(access.strides, access.shape, strict=True) if size > 1)
    terms = access.base, access.start, access.offsets, *strides
    return all(index.divisibility[x] >= 2 * data.dtype.size for x in terms)


def _joined(low: ir.Value, high: ir.Value) -> ir.Value:
    narrow, wide = (ir.integer_type(8 * low.dtype.size * n, signed=False) for n in (1, 2))
    if isinstance(low, ir.Constant) and isinstance(high, ir.Constant):
        return ir.constant(ir.bits_of(low) | ir.bits_of(high) << narrow.bits, wide, low.shape)
    first, second = (ir.cast(ir.bitcast(x, narrow), wide) for x in (low, high))
    return first | second << narrow.bits


def _halves(both: ir.Value, dtype: ir.DType) -> ir.Values:
    narrow = ir.integer_type(8 * dtype.size, signed=False)
    return [ir.bitcast(ir.cast(x, narrow), dtype) for x in (both, both >> narrow.bits)]


class _Merging(ir.Rewriter):
    """A pair is loaded where the first of them was, and stored where the second was."""

    def __init__(self, function: ir.Function, pairs: dict[ir.Op, _Pair]) -> None:
        super().__init__(function)
        self._pairs = pairs
        self._begun: set[_Pair] = set()

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if not (pair := self._pairs.get(op)):
            return super().rewrite(op, operands)
        is_second = pair in self._begun
        self._begun.add(pair)
        if op.name == "load" and not is_second:
            halves = _halves(self._merged(op, pair, operands).result, op.result.dtype)
            self.values.update(zip((x.result for x in pair), halves, strict=True))
        elif op.name == "store" and is_second:
            self._merged(op, pair, operands)
        return [self[x] for x in op.results]

    def _merged(self, op: ir.Op, pair: _Pair, operands: ir.Values) -> ir.Op:
        start, bytes_on = _origin(pair.low)
        access = replace(ir.Access.split(operands)[0], start=self[start] + bytes_on)
        both = _joined(*(self[x.operands[-1]] for x in pair))
        types = [(both.dtype, x.shape) for x in op.results]
        return ir.emit(op.name, [*access.operands, both], types, **op.attrs)
