"""Finds races, with two *cells* of shadow memory for each element. Each holds a stamp, or zero.

The *writer* cell has the last plain write, or failing that an atomic one. The *reader* cell has one
access of any other sort: a read, an atomic operation, or a write of the value that was there
already. Of two accesses that are not ordered and do not race, a cell keeps the first, as the later
program cannot race with itself.

An access races with a cell's if one writes, one is not atomic, and nothing orders them. So the
order in which programs happen to run does not matter.

The cells are plain arrays, taken a page at a time. Smaller blocks or a hash table would save memory
on scattered accesses, but dense ones would lose their vectors, and be ten or more times slower.
"""

import ctypes
from collections.abc import Sequence
from functools import partial

from anytile import ir
from anytile.check.state import (
    CACHED_ANSWERS,
    SEGMENT_BITS,
    SITE_BITS,
    THREAD_SHIFT,
    ArrayRecord,
    Event,
    Fault,
    Fields,
    Header,
    Order,
    Role,
    SiteRecord,
    call_back,
    is_set,
)

V = ir.Value

_WARP = 32
_VECTOR_BYTES = 64
_PAGE = 4096
_SEVERAL = ir.I64.wrap(ir.SEVERAL_THREADS << THREAD_SHIFT)


def _segment(stamp: V) -> V:
    return stamp >> SITE_BITS & (1 << SEGMENT_BITS) - 1


def _thread(stamp: V) -> V:
    return stamp >> THREAD_SHIFT & ir.SEVERAL_THREADS


def _site(stamp: V) -> V:
    return stamp & (1 << SITE_BITS) - 1


def _stamp(state: Fields) -> V:
    """For the current access, with no thread."""
    return state.segment << SITE_BITS | Fields(SiteRecord, state.site).number


def _is_in_program(state: Fields, stamp: V) -> V:
    distance = ir.cast(_segment(stamp) - state.first_segment, ir.U64)
    return is_set(stamp) & (distance < ir.cast(state.segments, ir.U64))


def same_bytes(a: V, b: V, size: V) -> V:
    def step(i: V, equal: Sequence[V]) -> list[V]:
        return [equal[0] & ir.equal(ir.read(a, i, ir.U8), ir.read(b, i, ir.U8))]

    return ir.for_(0, size, 1, [ir.TRUE], step)[0]


def order(address: V, segment: V) -> None:
    """Sets `order` and `merged` for a segment of another program or role. Python has the clocks."""
    state = Fields(Header, address)
    bucket = ir.cast(ir.cast(segment, ir.U64) * 0x9E3779B97F4A7C15 >> 32, ir.I64)
    entry, knowledge = state.at("answers") + (bucket & CACHED_ANSWERS - 1) * 32, state.knowledge

    def ask() -> None:
        state.set(other=segment)
        call_back(state, Event.ASKS_ORDER)
        for i, word in enumerate((segment, knowledge, state.order, state.merged)):
            ir.write(entry, 8 * i, word)

    is_known = ir.equal(ir.read(entry, 0, ir.I64), segment)
    ir.if_(~(is_known & ir.equal(ir.read(entry, 8, ir.I64), knowledge)), ask)
    state.set(order=ir.read(entry, 16, ir.I64), merged=ir.read(entry, 24, ir.I64))


def _comes_before(state: Fields, stamp: V, thread: V) -> V:
    """Whether an access by the running program or role surely comes before one by its `thread`."""
    other, segment = _thread(stamp), _segment(stamp)
    is_vague = ir.equal(ir.maximum(other, thread), ir.SEVERAL_THREADS)
    is_whole = ir.equal(ir.minimum(other, thread), ir.WHOLE_PROGRAM)
    in_warp = is_vague | ir.equal(other - 1 & -_WARP, thread - 1 & -_WARP)
    have_met = (segment < state.block_met) | (in_warp & (segment < state.warp_met))
    return is_whole | (ir.equal(other, thread) & ~is_vague) | have_met


class _Act:
    """What a role does, as two booleans."""

    def __init__(self, role: V) -> None:
        self.writes, self.is_atomic = is_set(role & Role.WRITES), is_set(role & Role.ATOMIC)
        self.stores = self.writes & ~self.is_atomic

    def conflicts_with(self, other: "_Act") -> V:
        return (self.writes | other.writes) & ~(self.is_atomic & other.is_atomic)


class _Cell(_Act):
    """One cell as `thread` of the running program finds it. An empty one is ordered."""

    def __init__(self, state: Fields, plane: V, number: V, thread: V) -> None:
        self._is_narrow = ir.equal(size := state.cell_size, 4)
        self._address = plane + number * size
        (stamp,) = ir.if_(
            self._is_narrow,
            lambda: [ir.as_i64(ir.read(self._address, 0, ir.U32))],
            lambda: [ir.read(self._address, 0, ir.I64)],
        )
        in_program = _is_in_program(state, stamp)
        is_local = is_set(Fields(ArrayRecord, state.array).is_local)
        self.stamp = ir.select(is_local & ~in_program, 0, stamp)
        is_own = in_program & (is_local | (_segment(stamp) >= state.own_since))

        def by_clocks() -> list[V]:
            ir.call("anytile_check_order", state.address, _segment(stamp))
            return [state.order, state.merged]

        order, self._merged = ir.if_(
            is_set(self.stamp) & ~is_own & is_set(state.knowledge),
            by_clocks,
            lambda: [ir.as_i64(int(Order.NONE)), ir.as_i64(0)],
        )
        self.is_own = is_own | ir.equal(order, int(Order.SAME_ROLE))
        (self.is_ordered,) = ir.if_(
            self.is_own,
            lambda: [_comes_before(state, stamp, thread)],
            lambda: [~is_set(self.stamp) | ir.equal(order, int(Order.BEFORE))],
        )
        site = state.sites + _site(self.stamp) * ctypes.sizeof(SiteRecord)
        super().__init__(Fields(SiteRecord, site).role)

    def put(self, stamp: V) -> None:
        ir.if_(
            self._is_narrow,
            lambda: ir.write(self._address, 0, ir.cast(stamp, ir.U32)),
            lambda: ir.write(self._address, 0, stamp),
        )

    def join(self, stamp: V) -> None:
        """Takes `stamp` if that comes later. If another thread or role made it, it holds both."""
        merged = self._merged << SITE_BITS | _site(self.stamp)
        both = ir.select(self.is_own, self.stamp | _SEVERAL, merged)
        changes = self.is_ordered | self.is_own | is_set(self._merged)
        ir.if_(changes, lambda: self.put(ir.select(self.is_ordered, stamp, both)))


def cell(address: V, part: V) -> None:
    """Checks and notes the current lane's access to the cell `part` bytes into its element."""
    state = Fields(Header, address)
    site, array = Fields(SiteRecord, state.site), Fields(ArrayRecord, state.array)
    offset, lane, threads, own = state.offset + part, state.lane, state.threads, _Act(site.role)
    (thread,) = ir.if_(
        is_set(threads), lambda: [ir.as_i64(ir.read(threads, lane * 2, ir.I16))], lambda: [threads]
    )
    stamp, number = _stamp(state) | thread << THREAD_SHIFT, state.position + part >> array.shift
    writer, reader = (_Cell(state, x, number, thread) for x in (array.writers, array.readers))

    # Memory does not show an earlier lane of this same store yet, so `stored` compares those.
    is_again = own.stores & ~is_set((writer.stamp ^ stamp) & ~_SEVERAL)
    value = state.values + lane * site.size + part
    (repeats,) = ir.if_(
        own.stores & writer.stores & ~is_again,
        lambda: [same_bytes(state.base + offset, value, ir.as_i64(1) << array.shift)],
        lambda: [ir.FALSE],
    )
    # The order cannot matter to one who has made that same write too.
    by_several = writer.stores & writer.is_own & ir.equal(_thread(writer.stamp), ir.SEVERAL_THREADS)
    has_written = ~own.writes & (by_several | (reader.stores & reader.is_ordered))
    all_overwrite = own.stores & by_several & ir.equal(thread, ir.SEVERAL_THREADS)
    is_excused = is_again | repeats | has_written | all_overwrite
    with_writer = own.conflicts_with(writer) & ~(writer.is_ordered | is_excused)
    is_excused = (repeats & ~reader.is_atomic) | (reader.stores & ~own.writes)
    with_reader = own.conflicts_with(reader) & ~(reader.is_ordered | is_excused)

    other = ir.select(with_writer, writer.stamp, reader.stamp)
    ir.if_(
        (with_writer | with_reader) & ~is_set(site.role & Role.POLLS),
        lambda: ir.call("anytile_check_fault", address, _site(other) + Fault.RACE, other),
    )

    def note_again() -> None:
        state.set(may_collide=1)
        writer.put(ir.select(ir.equal(writer.stamp, stamp), stamp, stamp | _SEVERAL))

    def note_repeat() -> None:
        is_shared = writer.is_own & ~writer.is_ordered
        ir.if_(is_shared, lambda: writer.join(stamp), lambda: reader.put(stamp))

    def note_store() -> None:
        writer.put(stamp)
        ir.if_(is_set(reader.stamp), lambda: reader.put(ir.as_i64(0)))

    def note_other() -> None:
        is_kept = (reader.stores & ~writer.is_ordered) | is_set(site.role & Role.POLLS)
        ir.if_(
            own.writes & ~writer.stores,
            lambda: writer.join(stamp),
            lambda: ir.if_(~is_kept, lambda: reader.join(stamp)),
        )

    ir.if_(
        own.stores,
        lambda: ir.if_(is_again, note_again, lambda: ir.if_(repeats, note_repeat, note_store)),
        note_other,
    )


def note_run(state: Fields, length: V) -> V:
    """Notes adjacent elements, a vector at a time, until another program or role has touched one.

    Gives how many it noted. The rest are for `cell`.
    """
    site, array = Fields(SiteRecord, state.site), Fields(ArrayRecord, state.array)
    is_plain = ir.equal(ir.as_i64(1) << array.shift, site.size) & (site.role <= Role.WRITES)
    run = partial(_note_run, state, state.position >> array.shift, length)

    def by_width() -> Sequence[V]:
        return ir.if_(ir.equal(state.cell_size, 4), partial(run, ir.U32), partial(run, ir.U64))

    return ir.if_(is_plain, by_width, lambda: [ir.as_i64(0)])[0]


def _note_run(state: Fields, number: V, length: V, dtype: ir.DType) -> Sequence[V]:
    array, stamp = Fields(ArrayRecord, state.array), ir.cast(_stamp(state), dtype)
    writers, readers = (x + number * dtype.size for x in (array.writers, array.readers))
    writes, shares_reads = is_set(Fields(SiteRecord, state.site).role), is_set(array.shares_reads)
    is_local, has_readers = is_set(array.is_local), is_set(array.has_readers)
    first = ir.cast(state.own_since << SITE_BITS, dtype)
    span = ir.cast(state.first_segment + state.segments - state.own_since << SITE_BITS, dtype)
    unthreaded = min((1 << THREAD_SHIFT) - 1, dtype.highest)

    def is_free(stamps: V) -> V:
        return ir.equal(stamps, 0) | ((stamps & unthreaded) - first < span) | is_local

    def note(at: V, shape: ir.Shape) -> V:
        """Says whether it could."""
        written = ir.read(writers, at, dtype, shape)

        def write() -> list[V]:
            (is_unread,) = ir.if_(
                has_readers,
                lambda: [ir.all_lanes(is_free(ir.read(readers, at, dtype, shape)))],
                lambda: [ir.TRUE],
            )
            can = is_unread & ir.all_lanes(is_free(written))

            def put() -> None:
                is_new = ir.all_lanes(ir.not_equal(written, stamp))
                ir.if_(~is_new, lambda: state.set(may_collide=1))
                ir.write(writers, at, ir.broadcast(stamp, shape))

            ir.if_(can, put)
            return [can]

        def read() -> list[V]:
            old = ir.read(readers, at, dtype, shape)
            can = ir.all_lanes(is_free(written) & (is_free(old) | shares_reads))
            ir.if_(can, lambda: ir.write(readers, at, ir.select(is_free(old), stamp, old)))
            return [can]

        return ir.if_(writes, write, read)[0]

    def strips(done: V, shape: ir.Shape) -> V:
        lanes = shape[0] if shape else 1

        def step(at: Sequence[V]) -> list[V]:
            can = note(at[0] * dtype.size, shape)
            return [ir.select(can, at[0] + lanes, at[0]), can]

        return ir.while_([done, ir.TRUE], lambda at: at[1] & (at[0] + lanes <= length), step)[0]

    def touch(page: V, _: object) -> None:
        """A page that is read before it is written faults twice."""
        ir.update("cas", page, *[ir.constant(0, ir.U32)] * 2, order="relaxed")

    plane = ir.select(writes, writers, readers)
    ir.for_(plane + (_PAGE - 1) & -_PAGE, plane + length * dtype.size, _PAGE, (), touch)
    return [strips(strips(ir.as_i64(0), (_VECTOR_BYTES // dtype.size,)), ())]
