"""In: a kernel. Out: its dry run, which takes one more array, of *notes*, and computes no result.

A dry run keeps only what decides the kernel's addresses, masks and branches. So it leaves out the
stores that nothing of that kind reads back, and with them most of the arithmetic.
"""

from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

from anytile import ir, passes
from anytile.profiler.pictures import BY_GROUP, SHARED
from anytile.profiler.survey import Site, Survey

COUNTER_ROWS = 64  # programs that run at once mostly add to different rows
DEAD = ir.I64.lowest  # in a sample, the offset of a lane that is masked
_SAMPLED_PROGRAMS, _SAMPLED_LANES = 256, 1 << 14
_WORD = 8
_ATOMICS = -1  # an element's writer is this, or 0 for none, or a program counted from 1

V = ir.Value


class Header(NamedTuple):
    """The start of the notes, in float64."""

    finds_races: V  # in a second run, after the first has found each element's writer
    group_width: V
    group_height: V
    group_columns: V
    groups: V


class Geometry(NamedTuple):
    """After the header, for each parameter, in float64. Most fields are those of a `Canvas`."""

    lowest: V
    span: V
    pitch: V
    step: V
    width: V
    height: V
    cell_width: V
    cell_height: V
    columns: V
    rows: V
    element_size: V
    layers: V  # where its planes of cells are, a byte for each
    writers: V  # where its elements' writers are, an i32 for each; 0 if they are not kept


class Sample(NamedTuple):
    """The offsets at which each of the first programs first makes an access, after a flag each."""

    start: int
    programs: int


class Notes:
    """Where things are in the notes, in bytes. Pictures follow `size`."""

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
        return (len(Header._fields) + parameter * len(Geometry._fields)) * _WORD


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


def _floor(x: V) -> V:
    return ir.elementwise("round", x, rounding="down")


def _quotient(whole: V, divisor: V) -> V:
    """Rounds down. A vector of floats multiplies far sooner than one of integers divides."""
    return _floor((whole + 0.5) * (1 / divisor))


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
        self._header = header = Header(*self._floats(0, len(Header._fields)))
        across = _quotient(ir.cast(x, ir.F64), header.group_width)
        down = _quotient(ir.cast(y + height * z, ir.F64), header.group_height)
        self._group = down * header.group_columns + across

    def _at(self, offsets: ir.Operand, live: V = ir.TRUE) -> ir.Access:
        return ir.Access.gather(self._base, ir.as_i64(offsets), live)

    def _floats(self, start: int, count: int) -> list[V]:
        return [ir.load(self._at(start + i * _WORD), ir.F64) for i in range(count)]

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
        if op.name not in (*ir.ACCESSES, "barrier"):
            return super().rewrite(op, operands)
        if site := self._sites.get(op):
            self._note(site, ir.Access.split(operands)[0])
        copy = ir.emit(op.name, operands, [x.type for x in op.results], **op.attrs)
        if op.name == "barrier":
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
                at = Geometry(*self._floats(Notes.geometry(array), len(Geometry._fields)))
                lanes = _Lanes(at, offsets, live & own, ~live & own)
                find_races, draw = (partial(x, site, lanes) for x in (self._find_races, self._draw))
                ir.if_(self._header.finds_races > 0, find_races, draw)

    def _sample(self, site: Site, offsets: V, live: V) -> None:
        start, programs = self._notes.samples[site.op]
        flag = self._at(self._program * _WORD + start)
        first = self._program * (site.lanes * _WORD) + (start + programs * _WORD)

        def keep() -> None:
            self._store(flag, _count(live))
            place = ir.Access.dense(self._base, ir.I64, offsets.shape, first)
            self._store(place, ir.select(live, offsets, DEAD))

        ir.if_(self._program < programs, lambda: ir.if_(ir.equal(ir.load(flag, ir.I64), 0), keep))

    def _mark(self, lanes: "_Lanes", layer: str, cells: V, marked: V) -> None:
        if ir.equals(marked, 0):
            return
        at, groups = lanes.geometry, self._header.groups
        if layer in SHARED:
            plane = groups * len(BY_GROUP) + SHARED.index(layer)
        else:
            plane = groups * BY_GROUP.index(layer) + self._group
        offsets = cells + (plane * at.rows * at.columns + at.layers)
        self._store(self._at(offsets, marked), ir.constant(1, ir.U8))

    def _writers(self, lanes: "_Lanes") -> ir.Access:
        return self._at(lanes.positions * 4 + lanes.geometry.writers, lanes.live & lanes.inside)

    def _draw(self, site: Site, lanes: "_Lanes") -> None:
        def keep_writers() -> None:
            writer = ir.as_i64(_ATOMICS) if site.op.name == "atomic" else self._program + 1
            self._store(self._writers(lanes), ir.cast(writer, ir.I32))

        self._mark(lanes, "read" if site.op.name == "load" else "written", lanes.cells, lanes.live)
        for layer, cells, marked in (
            ("out_of_bounds", lanes.cells, lanes.live & ~lanes.inside),
            ("masked", lanes.dead_cells(), lanes.dead),
        ):
            ir.if_(_count(marked) > 0, partial(self._mark, lanes, layer, cells, marked))
        if site.op.name != "load":
            ir.if_(lanes.geometry.writers > 0, keep_writers)

    def _find_races(self, site: Site, lanes: "_Lanes") -> None:
        def compare() -> None:
            writers = ir.load(self._writers(lanes), ir.I32)
            is_other = ir.not_equal(writers, ir.cast(self._program + 1, ir.I32))
            conflicts = writers > 0 if site.op.name == "atomic" else ir.not_equal(writers, 0)
            self._mark(lanes, "racing", lanes.cells, is_other & conflicts)

        ir.if_(lanes.geometry.writers > 0, compare)


class _Lanes:
    """Where the lanes of an access fall on an array's canvas."""

    def __init__(self, at: Geometry, offsets: V, live: V, dead: V) -> None:
        self.geometry, self.live, self.dead = at, live, dead
        self.positions = _quotient(ir.cast(offsets, ir.F64), at.element_size) - at.lowest
        self._rows = _quotient(self.positions, at.pitch)
        along = self.positions - self._rows * at.pitch
        self._columns = _quotient(along, at.step)
        self.inside = (self.positions >= 0) & (self.positions < at.span)
        self.inside &= (self._columns < at.width) & ir.equal(self._columns * at.step, along)
        self.cells = self._cells(self._rows, self._columns)

    def _cells(self, rows: V, columns: V) -> V:
        at = self.geometry
        row = ir.clamp(_quotient(rows, at.cell_height) + 1, 0, at.rows - 1)
        return row * at.columns + ir.clamp(_quotient(columns, at.cell_width), 0, at.columns - 1)

    def dead_cells(self) -> V:
        """Masked lanes past the end of a row are drawn there, and not in the row that follows."""
        if not (shape := self.positions.shape):
            return self.cells
        at, last = self.geometry, len(shape) - 1
        position, row, column = (
            ir.slice_along(x, last, 0, 1) for x in (self.positions, self._rows, self._columns)
        )
        index = ir.cast(ir.coordinates(shape, last), ir.F64)
        live = ir.reshape(ir.reduce_with("add", ir.cast(self.live, ir.F64), last), row.shape)
        overhangs = ir.equal(self.positions, index * at.step + position)
        overhangs &= (column + live <= at.width) & (at.columns * at.cell_width > at.width)
        return ir.select(overhangs, self._cells(row, index + column), self.cells)
