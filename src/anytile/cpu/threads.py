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
from pathlib import Path

import numpy as np

from anytile.cpu import pool
from anytile.cpu.linker import Linker

_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC
_C = ctypes.CDLL(None)
_WORD = ctypes.c_int64


def thread_count() -> int:
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()
    return _default_count()


@cache
def _default_count() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        return int(asked)
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@cache
def _openmp(torch_is_loaded: bool) -> Callable[..., None] | None:
    if not torch_is_loaded or sys.platform != "linux":
        return None
    flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
    parallel = getattr(_C, "GOMP_parallel", None)
    if flags & _FORKED_WITHOUT_EXEC or not parallel:
        return None
    return ctypes.CFUNCTYPE(None, _WORD, _WORD, ctypes.c_uint, ctypes.c_uint)(("GOMP_parallel", _C))


class _Pool:
    def __init__(self, linker: Linker) -> None:
        self._work = linker.address_of("anytile_work")
        self._share = ctypes.CFUNCTYPE(None, *[_WORD] * 4)(linker.address_of("anytile_share"))
        self._workers = 0
        self._lock = threading.Lock()
        # Never freed, as workers stay parked on it while the interpreter exits.
        self._address = ctypes.CFUNCTYPE(_WORD, _WORD, _WORD)(("calloc", _C))(1, pool.POOL_BYTES)
        _C.pthread_mutex_init(_WORD(self._address + pool.MUTEX), None)
        _C.pthread_cond_init(_WORD(self._address + pool.CONDITION), None)

    def run(self, kernel: int, job: int, count: int) -> None:
        if self._workers < count - 1:
            self._grow(count - 1)
        self._share(self._address, kernel, job, count - 1)

    def _grow(self, workers: int) -> None:
        with self._lock:
            while self._workers < workers:
                # One that cannot start only leaves its ticket untaken.
                start = _WORD(self._work), _WORD(self._address)
                _C.pthread_create(ctypes.byref(_WORD()), None, *start)
                self._workers += 1


_pool = cache(_Pool)


def run_shared(linker: Linker, kernel: int, job: int, count: int) -> None:
    """Calls `kernel(job)` on this thread, and on up to `count - 1` others."""
    if parallel := _openmp("torch" in sys.modules):
        parallel(kernel, job, count, 0)
    else:
        _pool(linker).run(kernel, job, count)


def aligned_bytes(size: int) -> tuple[np.ndarray[tuple[int], np.dtype[np.uint8]], int]:
    """Uninitialised memory that starts on a page, and its address."""
    block = np.empty(size + 4096, np.uint8)
    skipped = -block.ctypes.data % 4096
    return block[skipped : skipped + size], block.ctypes.data + skipped


def _forget_threads() -> None:
    for remembered in (_openmp, _pool, _default_count):
        remembered.cache_clear()


os.register_at_fork(after_in_child=_forget_threads)
