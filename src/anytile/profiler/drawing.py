"""The native routine that a dry run calls for each access, to mark its lanes on a picture."""

from enum import IntEnum
from typing import NamedTuple

from anytile import cpu, ir
from anytile.profiler.pictures import BY_GROUP, SHARED

ROUTINE = "anytile_draw_lanes"
KINDS = "load", "store", "atomic"
_ATOMICS = -1  # an element's writer is this, or 0 for none, or a program counted from 1

V = ir.Value


class State(IntEnum):
    """Of a lane."""

    MASKED = 0
    LIVE = 1
    ELSEWHERE = 2  # it points into another array


class Task(IntEnum):
    """Of one dry run. Races are found once a drawing has found each element's writer."""

    COUNT = 0
    DRAW = 1
    FIND_RACES = 2


class Geometry(NamedTuple):
    """The routine's record of one array, in i64. The first fields are those of a `Canvas`."""

    lowest: V
    span: V
    pitch: V
    step: V
    width: V
    columns: V
    rows: V
    # The sizes of an element and of a cell, as powers of two.
    element_shift: V
    column_shift: V
    row_shift: V
    group_width: V
    group_height: V
    group_columns: V
    groups: V
    layers: V  # the address of its planes of cells, a byte for each
    writers: V  # the address of its elements' writers, an i32 for each; 0 if they are not kept
    task: V


class _Lane(NamedTuple):
    position: V
    row: V
    column: V
    is_inside: V


def _locate(at: Geometry, offset: V) -> _Lane:
    position = (offset >> at.element_shift) - at.lowest
    row = ir.quotient(position, at.pitch, "down")
    along = position - row * at.pitch
    column = ir.quotient(along, at.step)
    is_inside = (position >= 0) & (position < at.span) & (column < at.width)
    return _Lane(position, row, column, is_inside & ir.equal(column * at.step, along))


def _mark(at: Geometry, plane: V, row: V, column: V) -> None:
    row = ir.clamp((row >> at.row_shift) + 1, 0, at.rows - 1)
    column = ir.minimum(column >> at.column_shift, at.columns - 1)
    ir.write(at.layers, (plane * at.rows + row) * at.columns + column, ir.constant(1, ir.U8))


def _draw_lanes(
    geometry: V, offsets: V, states: V, count: V, length: V, kind: V, program: V, width: V
) -> None:
    """The access has `count` lanes, in rows of `length`. `width` is that of the grid."""
    at = Geometry(*(ir.read(geometry, 8 * i, ir.I64) for i in range(len(Geometry._fields))))
    x, y = ir.remainder(program, width), ir.quotient(program, width)
    group = ir.quotient(y, at.group_height) * at.group_columns + ir.quotient(x, at.group_width)
    planes = {name: at.groups * i + group for i, name in enumerate(BY_GROUP)}
    planes |= {name: at.groups * len(BY_GROUP) + i for i, name in enumerate(SHARED)}
    is_load, is_atomic = (ir.equal(kind, KINDS.index(x)) for x in ("load", "atomic"))
    plane = ir.select(is_load, planes["read"], planes["written"])
    writer = ir.cast(ir.select(is_atomic, _ATOMICS, program + 1), ir.I32)

    def has_state(i: V, state: State) -> V:
        return ir.equal(ir.read(states, i, ir.U8), int(state))

    def lane_at(i: V) -> _Lane:
        return _locate(at, ir.read(offsets, i * 8, ir.I64))

    def draw_live(i: V) -> None:
        position, row, column, is_inside = lane_at(i)
        _mark(at, plane, row, column)
        ir.if_(~is_inside, lambda: _mark(at, planes["out_of_bounds"], row, column))
        is_kept = is_inside & ~is_load & (at.writers > 0)
        ir.if_(is_kept, lambda: ir.write(at.writers, position * 4, writer))

    def draw_row(first: V, _: object) -> None:
        def count_live(i: V, total: ir.Values) -> ir.Values:
            ir.if_(is_live := has_state(i, State.LIVE), lambda: draw_live(i))
            return [total[0] + ir.as_i64(is_live)]

        def draw_masked(i: V) -> None:
            """One that is past the end of a row is drawn there, not in the row that follows."""
            lane, start = lane_at(i), lane_at(first)
            overhangs = ir.equal(lane.position, start.position + (i - first) * at.step)
            overhangs &= start.column + live <= at.width
            overhangs &= at.columns << at.column_shift > at.width
            column = ir.select(overhangs, start.column + (i - first), lane.column)
            _mark(at, planes["masked"], ir.select(overhangs, start.row, lane.row), column)

        def visit(i: V, _: object) -> None:
            ir.if_(has_state(i, State.MASKED), lambda: draw_masked(i))

        (live,) = ir.for_(first, first + length, 1, [ir.as_i64(0)], count_live)
        ir.for_(first, ir.select(live < length, first + length, first), 1, (), visit)

    def find_race(i: V, _: object) -> None:
        def compare() -> None:
            other = ir.read(at.writers, position * 4, ir.I32)
            is_own = ir.equal(other, writer) | ir.equal(other, ir.cast(program + 1, ir.I32))
            races = ir.not_equal(other, 0) & ~is_own
            ir.if_(races, lambda: _mark(at, planes["racing"], row, column))

        position, row, column, is_inside = lane_at(i)
        ir.if_(is_inside & has_state(i, State.LIVE), compare)

    ir.if_(
        ir.equal(at.task, int(Task.FIND_RACES)),
        lambda: ir.for_(0, ir.select(at.writers > 0, count, 0), 1, (), find_race),
        lambda: ir.for_(0, count, length, (), draw_row),
    )


cpu.ROUTINES[ROUTINE] = _draw_lanes
