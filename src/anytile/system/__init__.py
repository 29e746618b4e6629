"""Private. What differs between Linux, macOS and Windows. `processes` has the rest."""

import ctypes
import mmap
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple, NoReturn


class Natives(NamedTuple):
    """The functions by which generated code runs on threads."""

    lock: str
    unlock: str
    wait: str  # takes a condition variable, its mutex, and then `no_timeout`
    no_timeout: tuple[int, ...]
    wake_all: str
    give_way: str
    thread_id: str  # gives the same as `threading.get_ident`
    thread_id_bits: int
    read_clock: str  # takes `clock_arguments`, and then the address of two words to fill
    clock_arguments: tuple[int, ...]
    clock_units: tuple[int, int]  # the nanoseconds that each word counts


if sys.platform == "win32":
    import msvcrt

    # CPython's own C runtime comes first. Older ones may be loaded too, and lack much of C99.
    _C, _KERNEL = ctypes.CDLL("ucrtbase"), ctypes.WinDLL("kernel32", use_last_error=True)
    _LIBRARIES = _C, _KERNEL, ctypes.WinDLL("ntdll")
    PROGRAM_SUFFIX = ".exe"
    NATIVES = Natives(
        "AcquireSRWLockExclusive",
        "ReleaseSRWLockExclusive",
        "SleepConditionVariableSRW",
        (0xFFFFFFFF, 0),
        "WakeAllConditionVariable",
        "SwitchToThread",
        "GetCurrentThreadId",
        32,
        "QueryUnbiasedInterruptTime",
        (),
        (100, 0),
    )
else:
    import fcntl

    _C = ctypes.CDLL(None)
    _LIBRARIES = (_C,)
    PROGRAM_SUFFIX = ""
    NATIVES = Natives(
        "pthread_mutex_lock",
        "pthread_mutex_unlock",
        "pthread_cond_wait",
        (),
        "pthread_cond_broadcast",
        "sched_yield",
        "pthread_self",
        64,
        "clock_gettime",
        (time.CLOCK_MONOTONIC,),
        (10**9, 1),
    )

HAS_JITLINK = sys.platform != "win32"  # llvmlite has only the older RuntimeDyld there
AMX_REQUEST = 158, 0x1023, 18  # on x86-64 Linux, arch_prctl(ARCH_REQ_XCOMP_PERM, XTILEDATA)

_WORD = ctypes.c_void_p
_SPELLINGS = {"hypotf": "_hypotf"} if sys.platform == "win32" else {}
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0
_PF_FORKNOEXEC = 0x40
_EXCLUSIVE_LOCK = 2


# Native code


def address_of(name: str) -> int | None:
    """Of a function of the C library or the system."""
    for library in _LIBRARIES:
        if function := getattr(library, _SPELLINGS.get(name, name), None):
            return ctypes.cast(function, _WORD).value
    return None


def start_native_thread(function: int, argument: int) -> None:
    """It never holds the GIL, and is not waited for at exit. A failure to start is silent."""
    ctypes.pythonapi.PyThread_start_new_thread(_WORD(function), _WORD(argument))


def initialise_condition(condition: int, mutex: int) -> None:
    """In zeroed memory, which on Windows is all that they need."""
    if sys.platform != "win32":
        _C.pthread_mutex_init(_WORD(mutex), None)
        _C.pthread_cond_init(_WORD(condition), None)


def openmp_parallel() -> int | None:
    """The address of `GOMP_parallel`, if it is loaded and no fork has cost it its threads."""
    if sys.platform != "linux":  # PyTorch has other runtimes there
        return None
    flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
    return None if flags & _PF_FORKNOEXEC else address_of("GOMP_parallel")


def request_amx() -> bool:
    """Whether this process, with its threads and forks, may now use AMX's registers."""
    return sys.platform == "linux" and _C.syscall(*map(ctypes.c_long, AMX_REQUEST)) == 0


def processor_count() -> int:
    """Of those that this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


# Memory


def allocate_for_good(size: int) -> int:
    """The address of zeroed memory that outlives the interpreter."""
    return int(ctypes.CFUNCTYPE(_WORD, ctypes.c_size_t, ctypes.c_size_t)(("calloc", _C))(1, size))


def reserve(size: int, is_filled: bool = False) -> mmap.mmap:
    """Zeroed memory, of which only the pages that are touched are real.

    Windows still counts it all against its page file.
    """
    if sys.platform == "win32":
        return mmap.mmap(-1, size)
    mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    if is_filled and sys.platform == "linux":
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return mapping


def physical_memory() -> int:
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX, which starts with its own size
        _KERNEL.GlobalMemoryStatusEx(status)
        return status[1]
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


# Files


def cache_home() -> Path:
    return _home("XDG_CACHE_HOME", "~/.cache")


def data_home() -> Path:
    return _home("XDG_DATA_HOME", "~/.local/share")


def _home(variable: str, usual: str) -> Path:
    if sys.platform == "win32":
        usual = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    return Path(os.path.expanduser(os.environ.get(variable) or usual))


@contextmanager
def locked(file: IO[str] | IO[bytes]) -> Iterator[None]:
    """Waits until no other process or thread has the same file so. It bars no read or write."""
    if sys.platform == "win32":
        # Its locks do bar others, so this is of one byte that lies past the end of any file.
        handle = _WORD(msvcrt.get_osfhandle(file.fileno()))
        place = (ctypes.c_uint64 * 4)(0, 0, 1 << 62)  # an OVERLAPPED
        if not _KERNEL.LockFileEx(handle, _EXCLUSIVE_LOCK, 0, 1, 0, place):
            raise ctypes.WinError(ctypes.get_last_error())
    else:
        fcntl.flock(file, fcntl.LOCK_EX)
    try:
        yield
    finally:
        if sys.platform == "win32":
            _KERNEL.UnlockFileEx(handle, 0, 1, 0, place)
        else:
            fcntl.flock(file, fcntl.LOCK_UN)


# Forks


def after_fork(in_child: Callable[[], object]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=in_child)


def around_fork(
    before: Callable[[], object], in_parent: Callable[[], object], in_child: Callable[[], object]
) -> None:
    if sys.platform != "win32":
        os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)
