"""Runs a kernel on several threads: PyTorch's where it has started them, and otherwise our own.

PyTorch's OpenMP workers spin for milliseconds after each operation, so a second pool would fight
them for the cores. They do not survive a fork.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from functools import cache

import numpy as np

from anytile import system
from anytile.cpu import pool
from anytile.cpu.linker import Linker

_WORD, _POINTER = ctypes.c_int64, ctypes.c_void_p

process = object()  # a fork has another


def thread_count() -> int:
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()
    return _default_count()


@cache
def _default_count() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        return int(asked)
    return system.processor_count()


@cache
def _openmp(torch_is_loaded: bool) -> Callable[..., None] | None:
    if not torch_is_loaded or not (parallel := system.openmp_parallel()):
        return None
    # It takes two pointers and two ints, which ctypes passes soonest if no types are declared.
    return ctypes.CFUNCTYPE(None)(parallel)


def borrows_openmp() -> bool:
    return _openmp("torch" in sys.modules) is not None


class _Pool:
    def __init__(self, linker: Linker) -> None:
        self._work = linker.address_of("anytile_work")
        signature = ctypes.CFUNCTYPE(None, _WORD, _POINTER, _POINTER, _WORD)
        self._share = signature(linker.address_of("anytile_share"))
        self._workers = 0
        self._lock = threading.Lock()
        # Never freed, as workers stay parked on it while the interpreter exits.
        self._address = system.allocate_for_good(pool.POOL_BYTES)
        system.initialise_condition(self._address + pool.CONDITION, self._address + pool.MUTEX)

    def run(self, kernel: ctypes.c_void_p, job: object, count: int) -> None:
        if self._workers < count - 1:
            self._grow(count - 1)
        self._share(self._address, kernel, job, count - 1)

    def _grow(self, workers: int) -> None:
        with self._lock:
            while self._workers < workers:
                # One that cannot start only leaves its ticket untaken.
                system.start_native_thread(self._work, self._address)
                self._workers += 1


_pool = cache(_Pool)


def run_shared(
    linker: Linker, kernel: ctypes.c_void_p, job: object, count: int, available: int
) -> None:
    """Calls `kernel(job)` on this thread, and on up to `count - 1` others or all of PyTorch's.

    `job` is a pointer of ctypes, and `available` is `thread_count()`.
    OpenMP would end the threads that a smaller team leaves out, and start them again for the next.
    """
    if parallel := _openmp("torch" in sys.modules):
        parallel(kernel, job, available, 0)
    else:
        _pool(linker).run(kernel, job, count)


def aligned_bytes(size: int) -> tuple[np.ndarray[tuple[int], np.dtype[np.uint8]], int]:
    """Uninitialised memory that starts on a page, and its address."""
    block = np.empty(size + 4096, np.uint8)
    skipped = -block.ctypes.data % 4096
    return block[skipped : skipped + size], block.ctypes.data + skipped


def _forget_threads() -> None:
    global process
    process = object()
    for remembered in (_openmp, _pool, _default_count):
        remembered.cache_clear()


system.after_fork(_forget_threads)
