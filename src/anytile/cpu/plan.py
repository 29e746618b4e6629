"""Decides which tiles are stored, for how long, and which loads may be read where they lie.

Operations are numbered in order. A tile that is not stored is computed by each *reader*: an
operation that loops over it or over a recipe that holds it, or the end of a block that yields it.
"""

import bisect
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from anytile import ir, passes
from anytile.cpu.prefetch import lone_stream
from anytile.cpu.tiles import inner_axis
from anytile.cpu.transpose import LEAST_SIDE

RECIPES = (*ir.ELEMENTWISE, "iota", "broadcast_in_dim", "take")

# Rough instruction counts. A recipe this cheap is computed again rather than stored.
CHEAP = 3
_COSTS = {
    "broadcast_in_dim": 0,
    "bitcast": 0,
    "div": 4,
    "sqrt": 4,
    "rsqrt": 8,
    "idiv": 8,
    "rem": 8,
    "take": 8,
}
_COSTS |= dict.fromkeys(ir.LIBRARY_FUNCTIONS, 16)
_SLOW = (*ir.LIBRARY_FUNCTIONS, "dot", "scan")
_MAX_DEPTH = 40  # of a recipe, which is built by recursion


class _Readers(NamedTuple):
    first: int
    last: int
    repeats: bool = False  # whether one of them reads a lane more than once


def transposes(op: ir.Op) -> bool:
    """Whether `op` makes vectors of lanes that are not adjacent in its operand."""
    axis = inner_axis(op.result.shape) if op.name == "broadcast_in_dim" else None
    if axis is None or axis not in op.attrs["axes"]:
        return False
    return op.attrs["axes"].index(axis) != inner_axis(op.operands[0].shape)


def _packed_transposes(function: ir.Function) -> set[ir.Value]:
    """The tiles that only dots read, as right operands, and can transpose as they pack."""
    rights = Counter(op.operands[1] for op in function.body.walk() if op.name == "dot")
    uses = passes.use_counts(function.body) if rights else rights
    return {x for x in rights if rights[x] == uses[x] and x.op and _swaps_whole_words(x.op)}


def _swaps_whole_words(op: ir.Op) -> bool:
    *_, k, n = shape = op.results[0].shape
    is_swap = transposes(op) and op.attrs["axes"][-2:] == (len(shape) - 1, len(shape) - 2)
    return is_swap and not k % (4 * LEAST_SIDE) and not n % LEAST_SIDE


def _may_overlap(function: ir.Function, a: ir.Value, b: ir.Value) -> bool:
    """`a` may be a choice between two bases."""
    if choice := a.defined_by("select"):
        return any(ir.may_overlap(function, x, b) for x in choice.operands[1:])
    return ir.may_overlap(function, a, b)


def is_never_written(function: ir.Function, load: ir.Op) -> bool:
    """Whether no program can change the argument that `load` reads. It may read scratch instead."""
    choice = load.operands[0].defined_by("select")
    base, *others = choice.operands[1:] if choice else load.operands[:1]
    stored = (op.operands[0] for op in function.body.walk() if op.name in ("store", "atomic"))
    is_plain = bool(function.parameter_of(base)) and all(map(ir.is_scratch, others))
    return is_plain and not any(ir.may_overlap(function, base, x) for x in stored)


class Plan:
    def __init__(self, function: ir.Function) -> None:
        self.positions: dict[ir.Op | ir.Block, int] = {}  # a block's is that of its end
        self.stored: set[ir.Value] = set()
        self.last_read: dict[ir.Value, int] = {}
        self.costs: dict[ir.Value, int] = {}
        self._function = function
        self._loops: list[tuple[ir.Op, ...]] = []  # those around each position
        self._depths: dict[ir.Value, int] = {}
        self._indexlike: set[ir.Value] = set()  # recipes that read no buffer
        self._writers: list[ir.Op] = []
        self._readers: dict[ir.Value, _Readers] = {}
        self._loads = [op for op in function.body.walk() if op.name == "load"]
        self._read_bases = {op.operands[0] for op in self._loads}
        self._packed = _packed_transposes(function)
        self._number(function.body, ())
        self._decide(function.body)
        self.lone_stream = lone_stream(function)
        self.has_dots = any(op.name == "dot" for op in function.body.walk())
        # Whether a program leaves memory idle while it makes further passes over its tiles.
        self.is_busy = any(op.name in _SLOW for op in function.body.walk()) or self._rereads()

    def _number(self, block: ir.Block, loops: tuple[ir.Op, ...]) -> None:
        for op in block.ops:
            self.positions[op] = len(self._loops)
            self._loops.append(loops)
            if op.name in ("for", "while", "if"):
                for region in op.regions:
                    self._number(region, loops if op.name == "if" else (*loops, op))
            elif op.name in RECIPES:
                self._estimate(op)
            elif op.name == "dot":
                self._store(op.operands[0])
            elif op.name in ("store", "atomic", "barrier") or op.attrs.get("volatile"):
                self._writers.append(op)
        self.positions[block] = len(self._loops)
        self._loops.append(loops)

    def _estimate(self, op: ir.Op) -> None:
        result, tiles = op.result, [x for x in op.operands if not ir.is_uniform(x)]
        if op.name != "take" and self._indexlike.issuperset(tiles):
            self._indexlike.add(result)
        if not result.shape:
            return
        own = _COSTS.get(op.name, 3 if result.dtype.is_narrow_float else 1)
        cost = own + sum(self.costs.get(x, 0) for x in set(tiles))
        depth = 1 + max((self._depths.get(x, 0) for x in op.operands), default=0)
        if op.name == "take":
            self._store(op.operands[0])
        if transposes(op) and result not in self._indexlike and result not in self._packed:
            self._store(op.operands[0])
            self.stored.add(result)
        elif depth > _MAX_DEPTH:
            self.stored.add(result)
        else:
            self.costs[result], self._depths[result] = min(cost, 1000), depth
        if result in self.stored:
            self._indexlike.discard(result)

    def _store(self, value: ir.Value) -> None:
        if value.defined_by(*RECIPES):
            self.stored.add(value)

    def _read(self, values: Sequence[ir.Value], by: _Readers) -> None:
        for x in values:
            if x.shape:
                old = self._readers.get(x, by)
                first, last = min(old.first, by.first), max(old.last, by.last)
                self._readers[x] = _Readers(first, last, old.repeats or by.repeats)

    def _close(self, value: ir.Value, defined: int) -> _Readers:
        """All readers of `value`. One in a loop that starts later reads until that loop's end."""
        readers = self._readers.get(value, _Readers(defined, defined))
        for loop in self._loops[readers.last]:
            if self.positions[loop] > defined:
                readers = _Readers(readers.first, self.positions[loop.regions[-1]], True)
                break
        self.last_read[value] = readers.last
        return readers

    def _decide(self, block: ir.Block, start: int = -1) -> None:
        self._read(block.results, _Readers(self.positions[block], self.positions[block]))
        for op in reversed(block.ops):
            here = self.positions[op]
            readers = _Readers(here, here)
            ends = [here]
            if op.name in ("for", "while", "if"):
                ends.append(self.positions[op.regions[-1]])
                for region in reversed(op.regions):
                    self._decide(region, here)
            closed = [self._close(x, max(ends)) for x in op.results if x.shape]
            if op.name in RECIPES and closed:
                is_shared = closed[0].repeats or closed[0].first != closed[0].last
                if is_shared and self.costs.get(op.result, 0) > CHEAP:
                    self.stored.add(op.result)
                if op.result not in self.stored:
                    spreads = (
                        op.name == "broadcast_in_dim" and op.result.count > op.operands[0].count
                    )
                    readers = closed[0]._replace(repeats=closed[0].repeats or spreads)
            self._read(op.operands, readers)
        for param in block.params:
            if param.shape:
                self._close(param, start)

    def _rereads(self) -> bool:
        readers = (self._readers.get(op.result) for op in self._loads)
        return any(x and x.first != x.last for x in readers)

    def is_write_only(self, store: ir.Op) -> bool:
        bases = self._read_bases
        return not any(_may_overlap(self._function, x, store.operands[0]) for x in bases)

    def first_conflict(self, load: ir.Op) -> ir.Op | None:
        """What may change the memory that `load` names before its last reader is done."""
        first = bisect.bisect_left(
            self._writers, self.positions[load], key=self.positions.__getitem__
        )
        for op in map(self._writers.__getitem__, range(first, len(self._writers))):
            if self.positions[op] > self.last_read[load.result]:
                break
            if op.name not in ("store", "atomic") or ir.is_fence(op):  # it may order any memory
                return op
            if _may_overlap(self._function, load.operands[0], op.operands[0]):
                return op
        return None
