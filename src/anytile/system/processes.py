"""Starts, watches and ends other processes, on any system."""

import ctypes
import faulthandler
import mmap
import os
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

_PIPE_BYTES = 1 << 20
_WATCH_SECONDS = 0.1 if sys.platform == "win32" else 0.5

if sys.platform == "win32":
    import _winapi
    import msvcrt

    _WORD, _KERNEL = ctypes.c_void_p, ctypes.WinDLL("kernel32")
    _KERNEL.CreateJobObjectW.restype = _KERNEL.OpenProcess.restype = _WORD
    _KILL_ON_JOB_CLOSE, _SILENT_BREAKAWAY_OK, _EXTENDED_LIMITS = 0x2000, 0x1000, 9
    _DIE_ON_UNHANDLED_EXCEPTION = 0x400  # or a crash might wait in a dialog, and pass for a hang
    _FIRST_NT_ERROR = 0xC0000000


def run(
    command: Sequence[str], environment: Mapping[str, str] | None = None, stdout: int | None = None
) -> int:
    """Gives the status as a shell would. From now on, Ctrl-C is for that program alone."""
    program = subprocess.Popen(command, env=environment, stdout=stdout)
    if sys.platform == "win32":
        _job_of(program.pid, _KILL_ON_JOB_CLOSE | _SILENT_BREAKAWAY_OK)  # its children are its own
        for number in (signal.SIGINT, signal.SIGBREAK):  # the console tells every process
            signal.signal(number, signal.SIG_IGN)
        return ctypes.c_int32(program.wait()).value  # as `sys.exit` takes it
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: program.send_signal(number))
    if os.isatty(0) or os.isatty(2):  # a terminal interrupts the program itself
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    status = program.wait()
    return status if status >= 0 else 128 - status


def become(command: Sequence[str]) -> NoReturn:
    """On Windows `exec` would return to the shell at once, and leave the program running."""
    if sys.platform == "win32":
        sys.exit(run(command))
    os.execv(command[0], list(command))


class Apart:
    """A Python that ends with its children when it is told to, or when this one ends.

    It has a socket to this one, and a file for its stacks. It must start by calling `attach`.
    """

    def __init__(self, python_arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        self.link, theirs = socket.socketpair()
        self.stacks = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._watched: list[socket.socket | int] = [self.link]
        if sys.platform == "win32":
            # It cannot be waited for together with the socket, so it holds what comes meanwhile.
            self._output, writer = map(_descriptor, _winapi.CreatePipe(None, _PIPE_BYTES))
            os.set_handle_inheritable(stacks := msvcrt.get_osfhandle(self.stacks.fileno()), True)
            self.process = subprocess.Popen(
                # A virtual environment's own `python.exe` would start another process in turn.
                [vars(sys)["_base_executable"], *python_arguments, str(stacks)],
                env={**environment, "__PYVENV_LAUNCHER__": sys.executable},
                stdin=subprocess.PIPE,
                stdout=writer,
                stderr=writer,
                startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": [stacks]}),
                creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,
            )
            self._job = _job_of(self.process.pid, _KILL_ON_JOB_CLOSE | _DIE_ON_UNHANDLED_EXCEPTION)
            assert self.process.stdin
            with self.process.stdin as pipe:  # a socket is not inherited, but described
                pipe.write(theirs.share(self.process.pid))
        else:
            self._output, writer = os.pipe()
            os.set_blocking(self._output, False)
            self._watched.append(self._output)
            descriptors = theirs.fileno(), self.stacks.fileno()
            self.process = subprocess.Popen(
                [sys.executable, *python_arguments, *map(str, descriptors)],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=writer,
                stderr=writer,
                pass_fds=descriptors,
                start_new_session=True,
            )
        theirs.close()
        os.close(writer)

    def has_spoken(self, seconds: float) -> bool:
        """Waits that long for a message, or less if it prints."""
        with selectors.DefaultSelector() as selector:
            for source in self._watched:
                selector.register(source, selectors.EVENT_READ)
            return any(key.fileobj is self.link for key, _ in selector.select(seconds))

    def printed(self) -> bytes:
        """Some of what is new. It does not wait."""
        with suppress(BlockingIOError, BrokenPipeError):
            if sys.platform == "win32":
                waiting = _winapi.PeekNamedPipe(msvcrt.get_osfhandle(self._output))[0]
                return os.read(self._output, waiting)
            if data := os.read(self._output, _PIPE_BYTES):
                return data
            del self._watched[1:]  # it has closed its end
        return b""

    def memory(self) -> int:
        """Without the pages of files, such as the GPU's libraries, which load on first use."""
        pid, fields = self.process.pid, (ctypes.c_uint64 * 12)()
        if sys.platform == "win32":
            with _opened(pid) as process:
                _KERNEL.K32GetProcessMemoryInfo(process, fields, 72)
            return fields[7]  # PagefileUsage, of a PROCESS_MEMORY_COUNTERS
        if sys.platform == "darwin":
            ctypes.CDLL(None).proc_pid_rusage(pid, 0, fields)
            return fields[9]  # ri_phys_footprint, of a rusage_info_v0
        try:
            _, resident, of_files, *_ = Path(f"/proc/{pid}/statm").read_bytes().split()
        except OSError:
            return 0
        return (int(resident) - int(of_files)) * mmap.PAGESIZE

    def ask_for_stacks(self) -> None:
        if sys.platform == "win32":
            self.stacks.write(b"\n")
        else:
            self.process.send_signal(signal.SIGUSR1)

    def crash(self) -> str | None:
        """What killed it, if it has ended and did not exit."""
        status = self.process.returncode or 0
        if sys.platform == "win32":
            return f"exception {status:#x}" if status >= _FIRST_NT_ERROR else None
        return f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else None

    def end(self) -> None:
        if sys.platform == "win32":
            _KERNEL.CloseHandle(self._job)
            self.process.kill()
        else:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.stacks.close()
        os.close(self._output)


def attach() -> socket.socket:
    """For the process of an `Apart`. Gives its end of the socket."""
    if sys.platform == "win32":
        link, stacks = socket.fromshare(sys.stdin.buffer.read()), _descriptor(int(sys.argv[-1]))
    else:
        link, stacks = socket.socket(fileno=int(sys.argv[-2])), int(sys.argv[-1])
        parent = os.getppid()
        faulthandler.register(signal.SIGUSR1, stacks)
    faulthandler.enable(stacks)

    def watch() -> None:
        if sys.platform == "win32":  # where its job ends it, but no signal can ask for its stacks
            while not os.fstat(stacks).st_size:
                time.sleep(_WATCH_SECONDS)
            faulthandler.dump_traceback(stacks)
        else:
            while os.getppid() == parent:
                time.sleep(_WATCH_SECONDS)
            os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    return link


if sys.platform == "win32":

    def _descriptor(handle: int) -> int:
        return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)

    @contextmanager
    def _opened(pid: int) -> Iterator[ctypes.c_void_p]:
        yield (process := _WORD(_KERNEL.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, pid)))
        _KERNEL.CloseHandle(process)

    def _job_of(pid: int, flags: int) -> ctypes.c_void_p:
        """A new job object. It is closed at the latest when this process ends, however it does."""
        job, limits = _WORD(_KERNEL.CreateJobObjectW(None, None)), (ctypes.c_uint64 * 18)()
        limits[2] = flags  # of a JOBOBJECT_EXTENDED_LIMIT_INFORMATION
        _KERNEL.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, ctypes.sizeof(limits))
        with _opened(pid) as process:
            _KERNEL.AssignProcessToJobObject(job, process)
        return job
