"""Lowers what a loop that may wait needs: a suspension point, and a record of its progress.

A *worker* is an arena, in which programs run one after another. A kernel that cannot wait has one
for each thread. In one that can, a worker whose program has spun for a while is suspended, and
`rounds` resumes it later.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from anytile import ir, numerics
from anytile.cpu import job as jobs
from anytile.cpu.frame import LASTING_BYTES, Frame
from anytile.errors import Location

SUSPEND = "anytile_suspend"  # `resumable` replaces each call of it

# In an arena: the fuel left for spinning, the point at which it is suspended or 0, a word for each
# scalar of `ir.Waits.state` with those of the polls first, and one for what each loop last polled.
_SPIN_FUEL, POINT = LASTING_BYTES, LASTING_BYTES + 8

# An iteration costs `IDLE_SPIN` if its coherent polls read nothing new, and otherwise 1. So a wait
# is suspended soon, and a loop that works seldom is.
ROUND_FUEL, IDLE_SPIN = 1 << 18, 256


class WaitLayout(NamedTuple):
    sites: tuple[Location | None, ...]  # of the suspension points, from 1
    polls: int  # how many words after `POINT` hold what they read
    state_bytes: int  # the part of an arena that stays the same while its program is stuck


def claim_arena(job: ir.Value, turn: ir.Value, first: ir.Value) -> ir.Value:
    """A launch starts with a thread's `first` arena. Its later rounds list the arenas to resume."""
    table = ir.read(job, jobs.ARENA_TABLE, ir.I64)

    def start() -> list[ir.Value]:
        ir.write(first, POINT, ir.as_i64(0))
        return [first]

    def resume() -> list[ir.Value]:
        ir.if_(turn >= ir.read(job, jobs.WORKERS, ir.I64), lambda: ir.emit("halt").results)
        return [ir.read(table, turn * 8, ir.I64)]

    return ir.if_(ir.equal(table, 0), start, resume)[0]


def end_round_after(job: ir.Value, program: ir.Value) -> None:
    """Otherwise the last worker that is not suspended would run the rest of the grid alone."""
    others_wait = ir.not_equal(ir.read(job, jobs.UNFINISHED, ir.I64, volatile=True), 0)
    is_late = program >= ir.read(job, jobs.END_OF_ROUND, ir.I64)
    ir.if_(others_wait & is_late, lambda: ir.emit("halt").results)


class WaitLowering:
    """It must be the first to take space in the arena."""

    def __init__(self, function: ir.Function, waits: ir.Waits, frame: Frame) -> None:
        self.loops = waits.loops
        self._frame = frame
        self._sites: list[Location | None] = []
        self._nested = {op for loop in waits.loops for op in loop.nested()}
        polls = {op.result: None for ops in waits.loops.values() for op in ops}
        self._polls = [x for x in polls if not x.shape]
        ops = list(function.body.walk())
        values = [x for op in ops for region in op.regions for x in region.params]
        values += [x for op in ops for x in op.results]
        others = [x for x in values if x in waits.state and x not in polls and not x.shape]
        recorded: list[ir.Value | ir.Op] = [*self._polls, *others, *waits.loops]
        self._words = {x: POINT + 8 * i for i, x in enumerate(recorded, 1)}
        if waits.loops:
            start = frame.reserve(16 + 8 * len(self._words), float("inf"))
            assert start == _SPIN_FUEL

    def layout(self) -> WaitLayout:
        return WaitLayout(tuple(self._sites), len(self._polls), self._frame.arena_bytes)

    def record(self, olds: Sequence[ir.Value], values: Sequence[ir.Value]) -> None:
        """Tiles need no record, as they lie in the arena or in an array."""
        for old, value in zip(olds, values, strict=True):
            if old in self._words:
                bits = numerics.signed_bits(value) if value.dtype.is_float else value
                ir.write(self._frame.arena, self._words[old], ir.as_i64(bits))

    def enter(self, loop: ir.Op) -> None:
        if loop in self.loops and loop not in self._nested:
            self._refuel()

    def _refuel(self) -> None:
        given = ir.read(self._frame.job, jobs.SPIN_FUEL, ir.I64)
        ir.write(self._frame.arena, _SPIN_FUEL, ir.select(given > 0, given, ROUND_FUEL))

    def spin(self, loop: ir.Op) -> None:
        """Counts an iteration of any `while`."""
        if loop not in self.loops:
            return
        job, arena = self._frame.job, self._frame.arena
        self._sites.append(loop.location)

        def suspend() -> None:
            ir.write(arena, _SPIN_FUEL, ir.as_i64(0))
            ir.write(job, jobs.UNFINISHED, ir.as_i64(1))
            ir.call(SUSPEND, len(self._sites))
            self._refuel()

        ir.write(arena, _SPIN_FUEL, fuel := ir.read(arena, _SPIN_FUEL, ir.I64) - self._cost(loop))
        ir.if_(fuel < 0, suspend)

    def _cost(self, loop: ir.Op) -> ir.Operand:
        arena, polls = self._frame.arena, self.loops[loop]
        if not any(map(ir.is_coherent, polls)):
            return 1
        words = [self._words[op.result] for op in polls if not op.result.shape]
        polled = sum((ir.read(arena, word, ir.I64) for word in words), ir.as_i64(0))
        is_idle = ir.equal(polled, ir.read(arena, self._words[loop], ir.I64))
        ir.write(arena, self._words[loop], polled)
        return ir.select(is_idle, IDLE_SPIN, ir.as_i64(1))


def _resume_workers(job: ir.Value) -> None:
    def has_more(_: object) -> ir.Value:
        turn, stopped = (
            ir.read(job, x, ir.I64, volatile=True) for x in (jobs.NEXT_ARENA, jobs.STOPPED)
        )
        return (turn < ir.read(job, jobs.WORKERS, ir.I64)) & ir.equal(stopped, 0)

    kernel = ir.read(job, jobs.RESUMED_KERNEL, ir.I64)
    ir.while_((), has_more, lambda _: ir.call("anytile_invoke", kernel, job))


ROUTINES: dict[str, Callable[..., None]] = {"anytile_resume_workers": _resume_workers}
