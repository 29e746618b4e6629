"""The routines that checked kernels call. They walk an access's lanes and test its bounds.

They are built and compiled once, like the CPU target's own. Each takes the launch's state first.
"""

import ctypes
from collections.abc import Callable, Sequence
from enum import IntEnum

from anytile import ir
from anytile.check import races
from anytile.check.state import (
    CACHED_WINDOWS,
    WINDOW_BITS,
    ArrayRecord,
    AxisRecord,
    Event,
    Fault,
    Fields,
    Header,
    Role,
    SiteRecord,
    call_back,
    is_set,
)

V = ir.Value

_PATIENCE = 1 << 12
_SCANNED_WORDS = 8  # at once. A staged tile has room for whole groups of them.


class _Walk(IntEnum):
    """What is done with each live lane."""

    CHECK = 0
    LIST = 1  # its address is listed, for the clocks
    COMPARE = 2  # after a store: if it does not hold this lane's value, another lane had it too
    FIND_NAN = 3  # in the value that it writes


def _call(routine: str, state: Fields, *arguments: ir.Operand) -> None:
    ir.call(f"anytile_check_{routine}", state.address, *arguments)


def _axis_record(state: Fields, k: ir.Operand) -> Fields:
    return Fields(AxisRecord, state.at("axes") + ir.as_i64(k) * ctypes.sizeof(AxisRecord))


def _choose_site(state: Fields, number: V) -> Fields:
    site = Fields(SiteRecord, state.sites + number * ctypes.sizeof(SiteRecord))
    state.set(site=site.address, array=site.array)
    return site


def _next(address: V, finished: V) -> None:
    """Starts the next program, or sets `program` to -1."""
    state = Fields(Header, address)
    turn, last, zero_at = state.started, state.programs - 1, state.turn_of_zero
    program = ir.select(ir.equal(turn, zero_at), 0, turn - ir.as_i64(turn > zero_at))
    program = ir.select(is_set(zero_at), ir.select(is_set(turn), program, last), turn)
    has_more = (turn <= last) & ~is_set(state.is_aborted)
    first = program * state.segments
    state.set(program=ir.select(has_more, program, -1), started=turn + ir.as_i64(has_more))
    state.set(first_segment=first, own_since=first, segment=first, block_met=first, warp_met=first)
    state.set(finished=state.finished + finished, knowledge=0, polls=0)


def _observe(address: V, word: V) -> None:
    state = Fields(Header, address)
    state.set(digest=state.digest * 1_000_003 + word)


def _poll(address: V, is_atomic: V, site: V) -> None:
    """Counts an iteration of a loop that may wait. One that stores, or is plain, seldom does."""
    state = Fields(Header, address)
    cost = ir.select(
        is_set(state.has_stored), ir.quotient(_PATIENCE, state.patience), _PATIENCE // 2
    )
    polls = state.polls + ir.select(is_set(is_atomic), cost, 1)
    state.set(polls=polls, has_stored=0, wait=site)
    ir.if_(polls >= _PATIENCE, lambda: call_back(state, Event.WAITS))


def _tick(state: Fields) -> None:
    state.set(segment=ir.minimum(state.segment + 1, state.first_segment + state.segments - 1))


def _meet(address: V, is_block: V) -> None:
    state = Fields(Header, address)
    _tick(state)
    segment = state.segment
    is_last = ir.equal(segment + 1, state.first_segment + state.segments)
    met = segment + ir.as_i64(is_last)  # with no segments left, all counts as ordered
    state.set(warp_met=met, block_met=ir.select(is_set(is_block), met, state.block_met))


def _fault(address: V, slot: V, other: V) -> None:
    """Counts a fault of the current site and lane, and has the first one described."""
    state = Fields(Header, address)
    at = (Fields(SiteRecord, state.site).number * state.slots + slot) * 8
    count = ir.read(state.counters, at, ir.I64)
    ir.write(state.counters, at, count + 1)

    def describe() -> None:
        state.set(slot=slot, other=other)
        call_back(state, Event.FAULT)

    ir.if_(ir.equal(count, 0), describe)


def _flag(address: V, number: V, origins: V, count: V, details: V) -> None:
    state = Fields(Header, address)
    _choose_site(state, number)
    state.set(values=details)

    def lane(i: V, _: object) -> None:
        def report() -> None:
            state.set(lane=i)
            _call("fault", state, origin, 0)

        ir.if_(is_set(origin := ir.read(origins, i, ir.U8)), report)

    ir.for_(0, count, 1, (), lane)


def _axis(address: V, k: V, pitch: V, stride: V, low: V, high: V) -> None:
    _axis_record(Fields(Header, address), k).set(pitch=pitch, stride=stride, low=low, high=high)


def _access(
    address: V, number: V, base: V, start: V, rank: V, offsets: V, mask: V, threads: V, values: V
) -> None:
    state = Fields(Header, address)
    site = _choose_site(state, number)
    role = site.role
    _axis_record(state, rank).set(pitch=0, stride=0, low=0, high=1)  # so that a scalar has a row
    state.set(base=base, start=start, rank=rank, offsets=offsets, mask=mask)
    state.set(threads=threads, values=values)

    def synchronise() -> None:
        state.set(address_count=0)
        _call("walk", state, _Walk.LIST)
        call_back(state, Event.SYNCHRONISES)

    ir.if_(is_set(role & (Role.ACQUIRES | Role.RELEASES)), synchronise)
    # A store by threads is a segment of its own, which tells its lanes from those of a repeat.
    ir.if_(is_set(threads) & is_set(role & Role.WRITES), lambda: _tick(state))
    _call("walk", state, _Walk.CHECK)
    ir.if_(is_set(role & Role.RELEASES), lambda: _tick(state))
    ir.if_(is_set(site.bytes) & ~is_set(state.has_written_nan), lambda: _find_nan(state, site))


def _nan_signs(site: Fields) -> Callable[[V], V]:
    """What sets the sign bit of each NaN in some words of the site's floats, and no other bit."""
    signs, carry = site.signs, site.nan_carry
    return lambda words: (words & ~signs) + carry & signs


def _find_nan(state: Fields, site: Fields) -> None:
    """Few tiles have one in any lane, so only those are walked."""
    values, nans, shape = state.values, _nan_signs(site), (_SCANNED_WORDS,)

    def step(at: V, seen: Sequence[V]) -> list[V]:
        return [seen[0] | nans(ir.read(values, at, ir.I64, shape))]

    (seen,) = ir.for_(0, site.bytes, 8 * _SCANNED_WORDS, [ir.constant(0, ir.I64, shape)], step)
    ir.if_(~ir.all_lanes(ir.equal(seen, 0)), lambda: _call("walk", state, _Walk.FIND_NAN))


def _stored(address: V) -> None:
    state = Fields(Header, address)

    def compare() -> None:
        state.set(may_collide=0)
        _call("walk", state, _Walk.COMPARE)

    state.set(has_stored=1)
    ir.if_(is_set(state.may_collide), compare)


def _walk(address: V, purpose: V) -> None:
    """Rows run along the axis whose lanes are adjacent in memory, or else the longest."""
    state = Fields(Header, address)
    rank, size = state.rank, Fields(SiteRecord, state.site).size

    def choose(k: V, best: Sequence[V]) -> list[V]:
        axis, (inner, merit, lanes) = _axis_record(state, k), best
        length = ir.maximum(axis.high - axis.low, 0)
        own = length + ir.select(ir.equal(axis.stride, size) & (length > 1), ir.as_i64(1 << 32), 0)
        return [ir.select(own >= merit, k, inner), ir.maximum(own, merit), lanes * length]

    inner, _, lanes = ir.for_(0, rank, 1, [rank, ir.as_i64(0), ir.as_i64(1)], choose)
    along = _axis_record(state, inner)
    length = along.high - along.low

    def row(number: V, _: object) -> None:
        def place(j: V, at: Sequence[V]) -> list[V]:
            axis, (rest, lane, offset) = _axis_record(state, k := rank - 1 - j), at
            count = ir.select(ir.equal(k, inner), 1, axis.high - axis.low)
            (above,) = ir.if_(
                (rest < count) | ir.equal(count, 1),
                lambda: [ir.select(ir.equal(count, 1), rest, 0)],
                lambda: [ir.quotient(rest, axis.high - axis.low)],
            )
            index = axis.low + rest - above * count
            return [above, lane + index * axis.pitch, offset + index * axis.stride]

        _, lane, offset = ir.for_(0, rank, 1, [number, ir.as_i64(0), state.start], place)
        _call("row", state, purpose, lane, along.pitch, offset, along.stride, length)

    ir.for_(0, ir.quotient(lanes, length), 1, (), row)


def _locate(state: Fields, offset: V, extent: V, writes: V) -> V:
    """Whether `extent` bytes from `offset` are all elements of the array. It sets `position`."""
    array = Fields(ArrayRecord, state.array)

    def enter(k: V, at: Sequence[V]) -> list[V]:
        stride, count, pitch = (ir.read(array.at("gaps"), k * 24 + i, ir.U64) for i in (0, 8, 16))
        index = ir.quotient(at[0], stride)
        return [at[0] - index * stride, at[1] + index * pitch, at[2] & (index < count)]

    first, bias = (ir.cast(x, ir.U64) for x in (offset - array.low, array.bias))
    may_touch = ~writes | is_set(array.is_writable)
    rest, passed, is_inside = ir.for_(0, array.gap_count, 1, [first, bias, may_touch], enter)
    state.set(position=passed + rest)
    is_inside &= rest < ir.cast(ir.maximum(array.run - extent + 1, 0), ir.U64)
    ir.if_(is_inside & is_set(array.has_windows), lambda: _call("window", state, offset))
    return is_inside


def _window(address: V, offset: V) -> None:
    """Gives the current array the cells of the window that `offset` is in."""
    state = Fields(Header, address)
    at, within = state.base + offset, (1 << WINDOW_BITS) - 1
    entry = state.at("windows") + (at >> WINDOW_BITS & CACHED_WINDOWS - 1) * 24

    def ask() -> None:
        state.set(other=at | within)
        call_back(state, Event.NEEDS_WINDOW)

    ir.if_(ir.not_equal(ir.read(entry, 0, ir.I64), at | within), ask)
    writers, readers = (ir.read(entry, i, ir.I64) for i in (8, 16))
    Fields(ArrayRecord, state.array).set(writers=writers, readers=readers)
    state.set(position=at & within)


def _row(address: V, purpose: V, lane: V, pitch: V, offset: V, stride: V, length: V) -> None:
    state = Fields(Header, address)
    site, array = Fields(SiteRecord, state.site), Fields(ArrayRecord, state.array)
    offsets, mask = state.offsets, state.mask
    size, writes = site.size, is_set(site.role & Role.WRITES)

    def by_lanes(first: V, last: V) -> None:
        def visit(i: V, _: object) -> None:
            def live() -> None:
                (own,) = ir.if_(
                    is_set(offsets), lambda: [ir.read(offsets, at * 8, ir.I64)], lambda: [offsets]
                )
                _call("lane", state, purpose, at, offset + i * stride + own)

            at = lane + i * pitch
            (is_live,) = ir.if_(
                is_set(mask), lambda: [ir.read(mask, at, ir.BOOL)], lambda: [ir.TRUE]
            )
            ir.if_(is_live, live)

        ir.for_(first, last, 1, (), visit)

    def at_once() -> Sequence[V]:
        return ir.if_(
            is_set(array.writers), lambda: [races.note_run(state, length)], lambda: [length]
        )

    is_run = ~is_set(offsets | mask | state.threads | purpose)
    is_run &= ir.equal(stride, size) | ir.equal(length, 1)
    start = state.base + offset
    crosses = is_set((start ^ start + length * size - 1) >> WINDOW_BITS)
    is_run &= ~(is_set(array.has_windows) & crosses)
    (done,) = ir.if_(
        is_run & _locate(state, offset, length * size, writes), at_once, lambda: [ir.as_i64(0)]
    )
    by_lanes(done, length)


def _lane(address: V, purpose: V, lane: V, offset: V) -> None:
    state = Fields(Header, address)
    site, array = Fields(SiteRecord, state.site), Fields(ArrayRecord, state.array)
    size, writes = site.size, is_set(site.role & Role.WRITES)
    state.set(lane=lane, offset=offset)

    def check() -> None:
        def each_cell() -> None:
            step = ir.as_i64(1) << array.shift
            ir.for_(0, size, step, (), lambda part, _: _call("cell", state, part))

        def note() -> None:
            zero, one = ir.as_i64(0), ir.as_i64(1)
            (done,) = ir.if_(
                is_set(state.threads), lambda: [zero], lambda: [races.note_run(state, one)]
            )
            ir.if_(~is_set(done), each_cell)

        ir.if_(is_set(array.writers), note)

    def list_it() -> None:
        ir.write(state.addresses, state.address_count * 8, state.base + offset)
        state.set(address_count=state.address_count + 1)

    def compare() -> None:
        is_kept = races.same_bytes(state.base + offset, state.values + lane * size, size)
        ir.if_(~is_kept, lambda: _call("fault", state, Fault.RACE, 0))

    def find_nan() -> None:
        signs = _nan_signs(site)(ir.read(state.values, lane * size, ir.I64))
        ir.if_(is_set(signs >> size * 8 - 1 & 1), lambda: state.set(has_written_nan=1))

    def visit() -> None:
        ir.if_(ir.equal(purpose, _Walk.LIST), list_it)
        ir.if_(ir.equal(purpose, _Walk.COMPARE), compare)
        ir.if_(ir.equal(purpose, _Walk.FIND_NAN), find_nan)

    is_checking = ir.equal(purpose, _Walk.CHECK)
    ir.if_(
        _locate(state, offset, size, writes),
        lambda: ir.if_(is_checking, check, visit),
        lambda: ir.if_(is_checking, lambda: _call("fault", state, Fault.OUTSIDE, 0)),
    )


_SCHEDULING = _next, _observe, _poll
_OWN = _meet, _fault, _flag, _axis, _access, _stored, _walk, _window, _row, _lane
ROUTINES: dict[str, Callable[..., None]] = {
    f"anytile_check_{routine.__name__.lstrip('_')}": routine
    for routine in (*_SCHEDULING, *_OWN, races.cell, races.order)
}
