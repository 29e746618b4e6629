"""Routines that every kernel shares, for the accesses that cannot use an array where it lies.

They copy between an array and a thread's arena, and test each live lane. Keeping them out of the
kernels keeps those free of masks, and quick to compile.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import and_

from anytile import ir
from anytile.cpu import job as jobs
from anytile.cpu.job import Record

V = ir.Value
_GROUP = 16  # lanes of a gather that are tried as one run
_SHORT_RUN = 4  # and then as runs of so many, such as the vectors of a TileLang kernel's threads
FILL_BYTES = 64  # a fill may pass the end of its row by less than this
STREAM_LEAD = 6144  # a page and a half, so that reads and prefetches never start on a page together


def _note_write(job: V, site: V, memory: V, offset: V) -> None:
    """Keeps a launch's first write outside an array."""
    field = job + jobs.OUT_OF_BOUNDS_WRITE

    def describe() -> None:
        ir.write(field, 8, memory)
        ir.write(field, 16, offset)

    def claim() -> None:
        earlier = ir.update("cas", field, site, ir.as_i64(0), order="relaxed")
        ir.if_(ir.equal(earlier, 0), describe)

    ir.if_(ir.equal(ir.read(field, 0, ir.I64, volatile=True), 0), claim)


def _note_read(job: V, site: V, memory: V, offset: V) -> None:
    """Logs a read outside an array, unless that site's read of that array is there already."""
    log, one = ir.read(job, jobs.READ_LOG, ir.I64), ir.as_i64(1)
    is_first = ir.equal(ir.read(job, jobs.OUT_OF_BOUNDS_READ, ir.I64), 0)
    ir.if_(is_first, lambda: ir.write(job, jobs.OUT_OF_BOUNDS_READ, one))

    def search(i: V, found: Sequence[V]) -> list[V]:
        logged = [ir.read(log, 24 * i + field, ir.I64) for field in (8, 16)]
        return [found[0] | (ir.equal(logged[0], site) & ir.equal(logged[1], memory))]

    def fill(entry: V) -> None:
        ir.write(entry, 8, memory)
        ir.write(entry, 16, offset)
        ir.update("add", entry, site)  # last, as the host takes an entry with a site to be whole

    def append() -> None:
        at = ir.update("add", log, one, order="relaxed")
        ir.if_(at < jobs.MOST_LOGGED_READS, lambda: fill(log + 8 + 24 * at))

    def look_up() -> None:
        (is_logged,) = ir.for_(0, count, 1, [ir.FALSE], search)
        ir.if_(~is_logged, append)

    count = ir.read(log, 0, ir.I64, volatile=True)
    ir.if_(count < jobs.MOST_LOGGED_READS, look_up)


def checked(
    job: V,
    site: V,
    memory: V,
    offset: V,
    dtype: ir.DType,
    writes: bool,
    touch: Callable[[V], V | None],
) -> V:
    """Gives `touch(address)` for one element if it is inside its array, and otherwise zero."""
    record, zero = Record.read(job, memory), ir.constant(0, dtype)

    def report() -> list[V]:
        ir.call("anytile_note_write" if writes else "anytile_note_read", job, site, memory, offset)
        return [zero]

    inside = record.holds(offset, dtype.size, writes)
    return ir.if_(inside, lambda: [touch(record.address + offset) or zero], report)[0]


def _move(dtype: ir.DType, writes: bool, job: V, site: V, memory: V, offset: V, lane: V) -> None:
    """Copies one element between the array and the address `lane`."""
    if writes:
        value = ir.read(lane, 0, dtype)
        checked(job, site, memory, offset, dtype, True, lambda at: ir.write(at, 0, value))
    else:
        value = checked(job, site, memory, offset, dtype, False, lambda at: ir.read(at, 0, dtype))
        ir.write(lane, 0, value)


def _copy(dtype: ir.DType, writes: bool, array: V, arena: V, shape: ir.Shape = ()) -> None:
    source, destination = (arena, array) if writes else (array, arena)
    ir.write(destination, 0, ir.read(source, 0, dtype, shape))


def _load_alternate(dtype: ir.DType, array: V, stride: V, row: V, low: V, high: V) -> V:
    """Of a row of every second element, copies whole vectors, and gives the lane after them.

    It leaves the last lane, as the element after that one may be outside the array.
    """
    lanes = FILL_BYTES // dtype.size

    def copy(i: V, _: object) -> None:
        lines = i * stride, i * stride + FILL_BYTES
        a, b = (ir.read(array, at, dtype, (lanes,), volatile=True) for at in lines)  # in order
        for at in lines:
            ir.emit("prefetch", [array, at + STREAM_LEAD])
        ir.write(row, i * dtype.size, ir.shuffle(a, b, range(0, 2 * lanes, 2)))

    end = ir.select(ir.equal(stride, 2 * dtype.size), low + (high - low - 1 & -lanes), low)
    ir.for_(low, end, lanes, (), copy)
    return end


def _row(
    dtype: ir.DType,
    writes: bool,
    job: V,
    site: V,
    memory: V,
    start: V,
    stride: V,
    row: V,
    low: V,
    high: V,
) -> None:
    """Copies lanes `low` up to `high` of a row, whose lane 0 is at `start` in the array."""
    record, size, first = Record.read(job, memory), dtype.size, start + low * stride

    def each(lane: V, copy: Callable[[V, V], None]) -> None:
        ir.for_(lane, high, 1, (), lambda i, _: copy(start + i * stride, row + i * size))

    def at_once() -> None:
        ends = record.address + first, row + low * size
        ir.call("memmove", *(ends if writes else ends[::-1]), (high - low) * size)

    def strided() -> None:
        array = record.address + start
        rest = low if writes else _load_alternate(dtype, array, stride, row, low, high)
        each(rest, lambda at, lane: _copy(dtype, writes, record.address + at, lane))

    def unchecked() -> None:
        ir.if_(ir.equal(stride, size), at_once, strided)

    inside = (low < high) & record.holds_view(first, [stride], [high - low], size, writes)
    ir.if_(inside, unchecked, lambda: each(low, partial(_move, dtype, writes, job, site, memory)))


def _pad(dtype: ir.DType, row: V, low: V, high: V, bits: V) -> None:
    lanes = FILL_BYTES // dtype.size
    padding = ir.broadcast(ir.cast(bits, dtype), (lanes,))
    ir.for_(low, high, lanes, (), lambda i, _: ir.write(row, i * dtype.size, padding))


def _load_row(
    dtype: ir.DType,
    job: V,
    site: V,
    memory: V,
    start: V,
    stride: V,
    row: V,
    low: V,
    high: V,
    count: V,
    bits: V,
) -> None:
    """The other lanes up to `count` get the padding's `bits`."""
    _pad(dtype, row, ir.as_i64(0), low, bits)
    _pad(dtype, row, high, count, bits)
    _row(dtype, False, job, site, memory, start, stride, row, low, high)


def _load_rows(
    dtype: ir.DType,
    job: V,
    site: V,
    memory: V,
    start: V,
    stride: V,
    tile: V,
    low: V,
    high: V,
    count: V,
    row_stride: V,
    top: V,
    bottom: V,
    height: V,
    bits: V,
) -> None:
    """Fills a dense tile, whose rows `top` up to `bottom` are live."""

    def row(i: V, _: object) -> None:
        end = ir.select((top <= i) & (i < bottom), high, 0)
        lanes = start + i * row_stride, stride, tile + i * count * dtype.size, low, end
        ir.call(f"anytile_load_row{dtype.size}", job, site, memory, *lanes, count, bits)

    ir.for_(0, height, 1, (), row)


def _store_rows(
    dtype: ir.DType,
    job: V,
    site: V,
    memory: V,
    start: V,
    stride: V,
    tile: V,
    low: V,
    high: V,
    count: V,
    row_stride: V,
    top: V,
    bottom: V,
) -> None:
    def row(i: V, _: object) -> None:
        lanes = start + i * row_stride, stride, tile + i * count * dtype.size, low, high
        ir.call(f"anytile_store_row{dtype.size}", job, site, memory, *lanes)

    ir.for_(top, bottom, 1, (), row)


def _lanes(
    dtype: ir.DType,
    writes: bool,
    job: V,
    site: V,
    memory: V,
    memories: V,
    offsets: V,
    mask: V,
    tile: V,
    count: V,
) -> None:
    """Gathers or scatters live lanes. Unless `memories` is null, it has each lane's MEMORY."""
    size, record, is_one = dtype.size, Record.read(job, memory), ir.equal(memories, 0)

    def one_by_one(low: V, high: V) -> None:
        def move(i: V) -> None:
            at, lane = ir.read(offsets, i * 8, ir.I64), tile + i * size

            def check() -> None:
                (own,) = ir.if_(
                    is_one, lambda: [memory], lambda: [ir.read(memories, i * 8, ir.I64)]
                )
                _move(dtype, writes, job, site, own, at, lane)

            copy = partial(_copy, dtype, writes, record.address + at, lane)
            ir.if_(is_one & record.holds(at, size, writes), copy, check)

        ir.for_(low, high, 1, (), lambda i, _: ir.if_(ir.read(mask, i, ir.BOOL), lambda: move(i)))

    def in_short_runs(i: V, live: V) -> None:
        def offset(lane: int, shape: ir.Shape = ()) -> V:
            return ir.read(offsets, (i + lane) * 8, ir.I64, shape)

        def try_copying() -> list[V]:
            starts = offset(0, (_GROUP,)) - ir.iota(_GROUP, ir.I64) * size
            firsts = ir.shuffle(starts, starts, [lane & -_SHORT_RUN for lane in range(_GROUP)])
            runs = {k: offset(k) for k in range(0, _GROUP, _SHORT_RUN)}
            tests = (record.holds(x, _SHORT_RUN * size, writes) for x in runs.values())
            is_plain = reduce(and_, tests, ir.all_lanes(live & ir.equal(starts, firsts)))

            def copy() -> None:
                for k, at in runs.items():
                    _copy(dtype, writes, record.address + at, tile + (i + k) * size, (_SHORT_RUN,))

            ir.if_(is_plain, copy)
            return [is_plain]

        is_likely = ir.equal(offset(1) - offset(0), size) & is_one
        (is_done,) = ir.if_(is_likely, try_copying, lambda: [ir.FALSE])
        ir.if_(~is_done, lambda: one_by_one(i, i + _GROUP))

    def group(i: V, _: object) -> None:
        at, live = ir.read(offsets, i * 8, ir.I64, (_GROUP,)), ir.read(mask, i, ir.BOOL, (_GROUP,))
        first = ir.extract(at, 0)
        is_run = ir.all_lanes(live & ir.equal(at, ir.iota(_GROUP, ir.I64) * size + first))
        ir.if_(
            is_run & is_one & record.holds(first, _GROUP * size, writes),
            lambda: _copy(dtype, writes, record.address + first, tile + i * size, (_GROUP,)),
            lambda: ir.if_(~ir.all_lanes(~live), lambda: in_short_runs(i, live)),
        )

    whole = count & -_GROUP
    ir.for_(0, whole, _GROUP, (), group)
    one_by_one(whole, count)


# Those that move elements end in the element's size.
ROUTINES: dict[str, Callable[..., None]] = {
    "anytile_note_write": _note_write,
    "anytile_note_read": _note_read,
}
for _dtype in (ir.U8, ir.U16, ir.U32, ir.U64):
    ROUTINES[f"anytile_load_row{_dtype.size}"] = partial(_load_row, _dtype)
    ROUTINES[f"anytile_store_row{_dtype.size}"] = partial(_row, _dtype, True)
    ROUTINES[f"anytile_load_rows{_dtype.size}"] = partial(_load_rows, _dtype)
    ROUTINES[f"anytile_store_rows{_dtype.size}"] = partial(_store_rows, _dtype)
    ROUTINES[f"anytile_gather{_dtype.size}"] = partial(_lanes, _dtype, False)
    ROUTINES[f"anytile_scatter{_dtype.size}"] = partial(_lanes, _dtype, True)
