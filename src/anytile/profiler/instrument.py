"""In: a kernel. Out: its dry run, which takes one more array, of *notes*, and computes no result.

A dry run keeps only what decides the kernel's addresses, masks and branches. So it leaves out the
stores that nothing of that kind reads back, and with them most of the arithmetic.
"""

from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

from anytile import ir, passes
from anytile.profiler import drawing
from anytile.profiler.survey import Site, Survey

COUNTER_ROWS = 64  # programs that run at once mostly add to different rows
DEAD = ir.I64.lowest  # in a sample, the offset of a lane that is masked
_SAMPLED_PROGRAMS, _SAMPLED_LANES = 256, 1 << 14
_WORD = 8
_KEPT = "barrier", "assert"  # an assertion may guard an access through a raw pointer

V = ir.Value


class Sample(NamedTuple):
    """The offsets at which each of the first programs first makes an access, after a flag each."""

    start: int
    programs: int


class Notes:
    """Where things are in the notes, in bytes. They start with each parameter's `Geometry`."""

    def __init__(self, survey: Survey) -> None:
        keys = [*survey.work, *((x.op, array) for x in survey.sites for array in x.arrays)]
        self.counters: dict[Hashable, int] = {key: i for i, key in enumerate(keys)}
        self.first_counter = self.geometry(len(survey.function.parameters))
        self.counters_in_row = len(keys) + 8  # a cache line apart
        self.size = self.first_counter + COUNTER_ROWS * self.counters_in_row * _WORD
        self.samples: dict[ir.Op, Sample] = {}
        for site in survey.sites:
            programs = min(max(_SAMPLED_LANES // site.lanes, 1), _SAMPLED_PROGRAMS)
            self.samples[site.op] = Sample(self.size, programs)
            self.size += programs * (1 + site.lanes) * _WORD

    @staticmethod
    def geometry(parameter: int) -> int:
        return parameter * len(drawing.Geometry._fields) * _WORD


class DryRun(NamedTuple):
    function: ir.Function
    # As `Survey.memories` names them.
    read: set[Hashable]
    written: set[Hashable]


def instrument(survey: Survey, notes: Notes, draws: bool) -> DryRun:
    read: set[Hashable] = set()
    while True:
        rewriter = _Instrumenter(survey, notes, draws, read)
        function = rewriter.run([ir.Parameter("<notes>", ir.MEMORY, 16, group=-1)])
        passes.remove_dead_code(function, rewriter.roots.__contains__)
        kept = [rewriter.originals[op] for op in function.body.walk() if op in rewriter.originals]
        needed = {x for op in kept if op.name != "store" for x in survey.memories(op)}
        if needed <= read:
            written = {x for op in kept if op.name != "load" for x in survey.memories(op)}
            return DryRun(function, read, written)
        read = read | needed


def _count(live: V) -> V:
    distinct = ir.compact(live, sorted(ir.varying_axes(live)))
    total = ir.reduce_all("add", ir.cast(distinct, ir.I32))
    return ir.as_i64(total) * (live.count // distinct.count)


class _Instrumenter(ir.Rewriter):
    """It keeps the writes to `read`."""

    def __init__(self, survey: Survey, notes: Notes, draws: bool, read: set[Hashable]) -> None:
        super().__init__(survey.function)
        self._survey, self._notes, self._draws, self._read = survey, notes, draws, read
        self._sites = {site.op: site for site in survey.sites}
        self.roots: set[ir.Op] = set()
        self.originals: dict[ir.Op, ir.Op] = {}  # of the kernel's own accesses

    def _start(self) -> None:
        self._base = self.result.body.params[-1]
        x, y, z = (ir.as_i64(ir.program_id(k)) for k in range(3))
        width, height, depth = (ir.as_i64(ir.num_programs(k)) for k in range(3))
        self._program = x + width * (y + height * z)
        row = ir.quotient(self._program, ir.quotient(width * height * depth, COUNTER_ROWS) + 1)
        self._counters = row * (self._notes.counters_in_row * _WORD) + self._notes.first_counter
        self._width = width
        # Where an access puts its lanes' offsets and states, for the routine that draws them.
        self._most_lanes = max((x.lanes for x in self._survey.sites), default=1)
        self._lanes = ir.scratch(self._most_lanes * (_WORD + 1))

    def _at(self, offsets: ir.Operand, live: V = ir.TRUE) -> ir.Access:
        return ir.Access.gather(self._base, ir.as_i64(offsets), live)

    def _store(self, access: ir.Access, value: V) -> None:
        self.roots.add(ir.emit("store", [*access.operands, ir.broadcast(value, access.shape)]))

    def _add(self, key: Hashable, amount: V) -> None:
        at = self._at(self._counters + self._notes.counters[key] * _WORD)
        operands, types = [*at.operands, amount], [amount.type]
        self.roots.add(ir.emit("atomic", operands, types, kind="add", order=ir.Order.RELAXED))

    def inline(self, block: ir.Block, arguments: ir.Values = ()) -> ir.Values:
        if block is self.function.body:
            self._start()
        if block in self._notes.counters:
            self._add(block, ir.as_i64(1))
        return super().inline(block, arguments)

    def rewrite(self, op: ir.Op, operands: ir.Values) -> ir.Values:
        if op.name not in (*ir.ACCESSES, *_KEPT):
            return super().rewrite(op, operands)
        if site := self._sites.get(op):
            self._note(site, ir.Access.split(operands)[0])
        copy = ir.emit(op.name, operands, [x.type for x in op.results], **op.attrs)
        if op.name in _KEPT:
            self.roots.add(copy)
            return ()
        self.originals[copy] = op
        if op.name != "load" and self._survey.memories(op) & self._read:
            self.roots.add(copy)
        return copy.results

    def _note(self, site: Site, access: ir.Access) -> None:
        offsets, live = access.lane_offsets(), access.live_lanes()
        self._sample(site, offsets, live)
        for array in site.arrays:
            own: V = ir.broadcast(ir.TRUE, access.shape)
            if len(site.arrays) > 1:
                base = ir.ABSOLUTE if array is None else self.result.body.params[array]
                own &= ir.equal(ir.address_of(access.base), ir.address_of(base))
            self._add((site.op, array), _count(live & own))
            if self._draws and array is not None:
                at = Notes.geometry(array) + drawing.Geometry._fields.index("task") * _WORD
                draws = ir.not_equal(ir.load(self._at(at), ir.I64), int(drawing.Task.COUNT))
                ir.if_(draws, partial(self._draw, site, array, offsets, live, own))

    def _sample(self, site: Site, offsets: V, live: V) -> None:
        start, programs = self._notes.samples[site.op]
        flag = self._at(self._program * _WORD + start)
        first = self._program * (site.lanes * _WORD) + (start + programs * _WORD)

        def keep() -> None:
            self._store(flag, _count(live))
            place = ir.Access.dense(self._base, ir.I64, offsets.shape, first)
            self._store(place, ir.select(live, offsets, DEAD))

        ir.if_(self._program < programs, lambda: ir.if_(ir.equal(ir.load(flag, ir.I64), 0), keep))

    def _draw(self, site: Site, array: int, offsets: V, live: V, own: V) -> None:
        shape, start = offsets.shape, self._most_lanes * _WORD
        states = ir.select(own, ir.cast(live, ir.U8), int(drawing.State.ELSEWHERE))
        self._store(ir.Access.dense(self._lanes, ir.I64, shape), offsets)
        self._store(ir.Access.dense(self._lanes, ir.U8, shape, start), states)
        geometry, lanes = (
            ir.address_of(self._base) + Notes.geometry(array),
            ir.address_of(self._lanes),
        )
        sizes, kind = (site.lanes, shape[-1] if shape else 1), drawing.KINDS.index(site.op.name)
        places: list[ir.Operand] = [geometry, lanes, lanes + start]
        arguments = [*places, *sizes, kind, self._program, self._width]
        self.roots.add(ir.emit("call", [*map(ir.as_i64, arguments)], symbol=drawing.ROUTINE))
