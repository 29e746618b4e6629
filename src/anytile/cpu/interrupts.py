"""Lets Python's signal handlers run during a launch, so that Ctrl-C stops even an endless kernel.

A thread burns *fuel* as it works, and polls when that runs out. On the main thread a poll now and
then runs the handlers. If one raises, the job keeps the exception and every thread halts at its
next poll. If none does, the kernel carries on, so a handler cannot cost a result.
"""

import ctypes
from collections.abc import Callable
from typing import NoReturn

from anytile import ir
from anytile.cpu import job as jobs
from anytile.system import NATIVES

V = ir.Value

FULL_TANK = ir.constant(1 << 22, ir.I64)  # in lanes computed
_PATIENCE = 100_000_000  # nanoseconds between visits to Python, each of which waits for the GIL
_EAGER_POLLS = 1 << 13  # before it yields, which on a busy machine costs a whole time slice

_PYTHON = ("PyGILState_Ensure", "PyGILState_Release", "PyErr_CheckSignals", "PyErr_Fetch")
IMPORTS = {
    name: ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0
    for name in _PYTHON
}
_restore = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(("PyErr_Restore", ctypes.pythonapi))


def cost(block: ir.Block) -> int:
    """The fuel for one pass through `block`, less that for the blocks inside it."""
    return 1 + sum(
        max((x.count for x in (*op.operands, *op.results)), default=1) for op in block.ops
    )


def refuelled(job: V, fuel: V, after_poll: Callable[[], None]) -> V:
    def poll() -> list[V]:
        ir.call("anytile_poll", job)
        ir.if_(_is_stopped(job), lambda: ir.emit("halt").results)
        after_poll()
        return [FULL_TANK]

    return ir.if_(fuel < 0, poll, lambda: [fuel])[0]


def raise_kept(fields: memoryview) -> NoReturn:
    _restore(*fields[jobs.EXCEPTION // 8 : jobs.EXCEPTION // 8 + 3])
    raise AssertionError("ctypes raises what was restored")


def _is_stopped(job: V) -> V:
    return ~ir.equal(ir.read(job, jobs.STOPPED, ir.I64, volatile=True), 0)


def _result_of(symbol: str, dtype: ir.DType) -> V:
    return ir.emit("call", (), [(dtype, ())], symbol=symbol).result


def _is_main_thread(job: V) -> V:
    dtype = ir.integer_type(NATIVES.thread_id_bits)
    return ir.equal(_result_of(NATIVES.thread_id, dtype), ir.read(job, jobs.MAIN_THREAD, dtype))


def _poll(job: V) -> None:
    def run_handlers() -> None:
        ir.write(job, jobs.IN_PYTHON, ir.as_i64(1))
        state = _result_of("PyGILState_Ensure", ir.I32)
        status = _result_of("PyErr_CheckSignals", ir.I32)
        ir.call("PyErr_Fetch", *[job + (jobs.EXCEPTION + 8 * i) for i in range(3)])
        ir.call("PyGILState_Release", state)
        ir.write(job, jobs.IN_PYTHON, ir.as_i64(0))
        ir.update("exchange", job + jobs.STOPPED, ir.as_i64(status))
        ir.update("or", job + jobs.UNFINISHED, ir.as_i64(status))

    def watch_clock() -> None:
        ir.call(NATIVES.read_clock, *NATIVES.clock_arguments, job + jobs.CLOCK)
        coarse, fine = (
            ir.read(job, jobs.CLOCK + 8 * i, ir.I64) * unit
            for i, unit in enumerate(NATIVES.clock_units)
        )
        now, due = coarse + fine, ir.read(job, jobs.NEXT_VISIT, ir.I64)
        ir.if_(now > due, lambda: ir.write(job, jobs.NEXT_VISIT, now + _PATIENCE))
        ir.if_((now > due) & (due > 0), run_handlers)

    ir.if_(_is_main_thread(job) & ~_is_stopped(job), watch_clock)


def _take_part(job: V) -> None:
    """Runs the kernel, if a seat is left. The main thread then polls while others still run."""

    def wait(polls: ir.Values) -> ir.Values:
        ir.call("anytile_poll", job)
        ir.if_(polls[0] > _EAGER_POLLS, lambda: ir.call(NATIVES.give_way))
        return [polls[0] + 1]

    def wait_for_others() -> None:
        ir.while_([ir.as_i64(0)], others_run, wait)

    def others_run(_: object) -> V:
        return ir.read(job, jobs.RUNNING, ir.I64, volatile=True) > 0

    ir.update("add", job + jobs.RUNNING, ir.as_i64(1))
    has_seat = ir.update("add", job + jobs.SEATS, ir.as_i64(-1)) > 0
    ir.if_(has_seat, lambda: ir.call("anytile_invoke", ir.read(job, jobs.KERNEL, ir.I64), job))
    ir.update("add", job + jobs.RUNNING, ir.as_i64(-1))
    ir.if_(_is_main_thread(job), wait_for_others)


ROUTINES: dict[str, Callable[..., None]] = {"anytile_poll": _poll, "anytile_take_part": _take_part}
