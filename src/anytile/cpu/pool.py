"""Routines for our own worker threads, which enter native code once and park there.

A launch offers tickets, does its share, takes back the tickets that are left, and waits for the
workers that took one. So it never waits for a worker to wake.
"""

from collections.abc import Callable

from anytile import ir
from anytile.system import NATIVES

V = ir.Value

# A pool is zeroed memory, with room for a mutex and condition variable of any system.
MUTEX, CONDITION, _BUSY, _KERNEL, _JOB, _TICKETS, _FINISHED = 0, 128, 256, 264, 272, 320, 384
POOL_BYTES = 448

_SPINS = 400  # yields before a worker sleeps, about as long as waking it takes

INVOKE = """
define void @anytile_invoke(i64 %kernel, i64 %job) {
  %function = inttoptr i64 %kernel to ptr
  call void %function(i64 %job)
  ret void
}
"""


def _peek(pool: V, field: int) -> V:
    return ir.read(pool, field, ir.I64, volatile=True)


def _update(kind: str, pool: V, field: int, *data: ir.Operand) -> V:
    return ir.update(kind, pool + field, *map(ir.as_i64, data))


def _work(pool: V) -> None:
    def run() -> None:
        ir.call("anytile_invoke", _peek(pool, _KERNEL), _peek(pool, _JOB))
        _update("add", pool, _FINISHED, 1)

    def take(tickets: V) -> ir.Values:
        ir.if_(ir.equal(_update("cas", pool, _TICKETS, tickets - 1, tickets), tickets), run)
        return [ir.as_i64(0)]

    def sleep() -> None:
        ir.call(NATIVES.lock, pool + MUTEX)
        ir.while_(
            (),
            lambda _: ir.equal(_peek(pool, _TICKETS), 0),
            lambda _: ir.call(NATIVES.wait, pool + CONDITION, pool + MUTEX, *NATIVES.no_timeout),
        )
        ir.call(NATIVES.unlock, pool + MUTEX)

    def idle(spins: V) -> ir.Values:
        ir.if_(spins < _SPINS, lambda: ir.call(NATIVES.give_way), sleep)
        return [ir.select(spins < _SPINS, spins + 1, 0)]

    def poll(spins: ir.Values) -> ir.Values:
        tickets = _peek(pool, _TICKETS)
        return ir.if_(tickets > 0, lambda: take(tickets), lambda: idle(spins[0]))

    ir.while_([ir.as_i64(0)], lambda _: ir.TRUE, poll)


def _share(pool: V, kernel: V, job: V, helpers: V) -> None:
    def with_helpers() -> None:
        ir.write(pool, _KERNEL, kernel)
        ir.write(pool, _JOB, job)
        ir.call(NATIVES.lock, pool + MUTEX)
        _update("exchange", pool, _TICKETS, helpers)
        ir.call(NATIVES.unlock, pool + MUTEX)
        ir.call(NATIVES.wake_all, pool + CONDITION)
        ir.call("anytile_invoke", kernel, job)
        started = helpers - _update("exchange", pool, _TICKETS, 0)
        ir.while_(
            (), lambda _: _peek(pool, _FINISHED) < started, lambda _: ir.call(NATIVES.give_way)
        )
        _update("exchange", pool, _FINISHED, 0)
        _update("exchange", pool, _BUSY, 0)

    is_free = ir.equal(_update("exchange", pool, _BUSY, 1), 0)
    ir.if_(is_free, with_helpers, lambda: ir.call("anytile_invoke", kernel, job))


ROUTINES: dict[str, Callable[..., None]] = {"anytile_work": _work, "anytile_share": _share}
