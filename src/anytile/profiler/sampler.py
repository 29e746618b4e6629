"""Samples the instruction pointer of a thread that launches, with a timer and a native handler.

That thread takes its share of every launch's programs, so it stands for the others.
"""

import ctypes
import platform
import random
import signal
import sys
import threading
import time
import weakref
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from anytile import ir, llvm, system
from anytile.cpu.linker import build


class _Registers(NamedTuple):
    """Their offsets in Linux's `ucontext_t`."""

    instruction: int
    link: int  # which holds a return address; where there is none, the same as above
    stack: int


_MACHINES = {"x86_64": _Registers(168, 168, 160), "aarch64": _Registers(440, 424, 432)}
IS_SUPPORTED = sys.platform == "linux" and platform.machine() in _MACHINES

_SIGEV_THREAD_ID, _SA_SIGINFO, _SA_RESTART, _SI_VALUE = 4, 4, 0x10000000, 24
_FRAME_BYTES = 2048  # no routine that a kernel calls takes more of the stack


class _Event(ctypes.Structure):
    _fields_ = (
        ("value", ctypes.c_void_p),
        ("signal", ctypes.c_int),
        ("notify", ctypes.c_int),
        ("thread", ctypes.c_int),
        ("padding", ctypes.c_int * 11),
    )


class _Action(ctypes.Structure):
    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_uint64 * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


_Times = ctypes.c_long * 4  # a `struct itimerspec`
_NEVER = _Times()


class Histogram:
    """How often each byte of a kernel's code was the last of the instruction that had just run."""

    def __init__(self, address: int, spans: Sequence[range]) -> None:
        """`spans` are the offsets of the functions that have lines. Other bytes hold -1."""
        self.counts = np.full(max(x.stop for x in spans), -1, np.int32)
        for span in spans:
            self.counts[span.start : span.stop] = 0
        self.fields = [address, len(self.counts), self.counts.ctypes.data]

    @property
    def total(self) -> int:
        return int(self.counts.clip(0).sum())


def _handler() -> ir.Function:
    """A sample in a routine counts for the call, whose return address is on the stack."""
    registers = _MACHINES[platform.machine()]
    names = "signal", "information", "context"
    function = ir.Function("anytile_sample", [ir.Parameter(x, ir.I64) for x in names])
    with ir.building(function) as (_, information, context):
        fields = ir.read(information, _SI_VALUE, ir.I64)
        code, size, counts = (ir.read(fields, 8 * i, ir.I64) for i in range(3))
        instruction, link, stack = (ir.read(context, x, ir.I64) for x in registers)

        def counter(address: ir.Value) -> ir.Value:
            """An interrupt comes once an instruction has retired, so it was the one before."""
            return counts + (address - code - 1) * 4

        def is_own(address: ir.Value) -> ir.Value:
            return ir.if_(
                (address > code) & (address <= code + size),
                lambda: [ir.read(counter(address), 0, ir.I32) >= 0],
                lambda: [ir.FALSE],
            )[0]

        address, _ = ir.while_(
            [ir.select(is_own(instruction), instruction, link), ir.as_i64(0)],
            lambda found: ~is_own(found[0]) & (found[1] < _FRAME_BYTES),
            lambda found: [ir.read(stack, found[1], ir.I64), found[1] + 8],
        )
        at = counter(address)
        ir.if_(is_own(address), lambda: ir.write(at, 0, ir.read(at, 0, ir.I32) + 1))
    return function


@cache
def _installed() -> tuple[ctypes.CDLL, int]:
    """The C library and the signal. The handler is never unloaded."""
    code = build(llvm.host(), _handler())
    address = llvm.load_object(code.data, [code.name])[code.name]
    library, number = ctypes.CDLL("librt.so.1", use_errno=True), signal.SIGRTMAX - 3
    action = _Action(address, flags=_SA_SIGINFO | _SA_RESTART)
    ctypes.CDLL(None).sigaction(number, ctypes.byref(action), None)
    return library, number


class Timer:
    """The calling thread's."""

    def __init__(self) -> None:
        library, number = _installed()
        self._fields, self._id = (ctypes.c_int64 * 3)(), ctypes.c_void_p()
        self._set, self._random = library.timer_settime, random.Random(0)
        address, thread = ctypes.addressof(self._fields), threading.get_native_id()
        event = _Event(address, number, _SIGEV_THREAD_ID, thread)
        if library.timer_create(time.CLOCK_MONOTONIC, ctypes.byref(event), ctypes.byref(self._id)):
            raise OSError(ctypes.get_errno(), "the profiler could not make a timer")
        self.delete = weakref.finalize(self, library.timer_delete, self._id)

    def start(self, histogram: Histogram, period: int) -> None:
        """In nanoseconds. The first sample is at a random time, so no phase of a launch is lost."""
        self._fields[:] = [*histogram.fields]
        self._set(self._id, 0, _Times(0, period, 0, self._random.randint(1, period)), None)

    def stop(self) -> None:
        self._set(self._id, 0, _NEVER, None)
        self._fields[1] = 0  # for a signal that is already on its way


_timers = threading.local()


def timer() -> Timer:
    if not hasattr(_timers, "own"):
        _timers.own = Timer()
    return _timers.own


def _forget_timer() -> None:
    """A child has none of its parent's."""
    if own := vars(_timers).pop("own", None):
        own.delete.detach()


system.after_fork(_forget_timer)
