"""Runs the child, and holds it to its limits of time and memory."""

import contextlib
import importlib.util
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple, cast

from anytile.compat import children
from anytile.errors import Location
from anytile.judge import Cancelled, Misuse
from anytile.judge.link import Link
from anytile.judge.messages import Fault, Ready, Reason, Request, quoted
from anytile.system.processes import Apart

_POLL_SECONDS = 0.05
_STARTING_SECONDS = 300
_DUMP_SECONDS = 0.3
_KEPT_OUTPUT = 4_000  # bytes
# PyTorch allocates its results. Its time would be mostly page faults, if `free` gave pages back.
_REUSED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
_FRAME = re.compile(r'File "(.*)", line (\d+) in')


class Limits(NamedTuple):
    seconds: float = 20  # for each request
    memory: int = 4 << 30  # bytes, beyond what the child starts with


class Stopped(Exception):
    """The child ended, or was ended, before it answered."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class Child:
    """It starts at once, and imports PyTorch while the judge does other things."""

    def __init__(self, hides_gpu: bool = False, cancelled: threading.Event | None = None) -> None:
        if not importlib.util.find_spec("torch"):
            raise Misuse("the judge needs PyTorch; install it with: pip install 'anytile[judge]'")
        paths = filter(None, [children.STARTUP, os.environ.get("PYTHONPATH")])
        environment = os.environ | _REUSED_MEMORY | {"PYTHONPATH": os.pathsep.join(paths)}
        environment.pop("ANYTILE_INTERPRET", None)  # The large case would outlast the time limit.
        if hides_gpu:
            environment["CUDA_VISIBLE_DEVICES"] = ""
        self._apart = Apart(["-P", "-u", "-m", "anytile.judge.child"], environment)
        self._process, self._link = self._apart.process, Link(self._apart.link)
        self._printed, self._cancelled = b"", cancelled or threading.Event()
        self._ready: Ready | None = None
        self._idle_memory = 0
        self.user_folder: Path | None = None  # which tells the user's lines from the others

    @property
    def is_alive(self) -> bool:
        return not self._link.closed

    def ready(self) -> Ready:
        if not self._ready:
            try:
                self._ready = cast(Ready, self._receive(Limits(_STARTING_SECONDS, sys.maxsize)))
            except Stopped:
                raise Misuse(f"the judge could not start:\n{self.printed().rstrip()}") from None
            self._idle_memory = self._apart.memory()
            self.printed()
        assert self._ready
        return self._ready

    def ask(self, request: Request, limits: Limits) -> object:
        self.ready()
        with contextlib.suppress(ConnectionError):  # `_receive` finds out why.
            self._link.send(request)
        return self._receive(limits)

    def printed(self) -> str:
        """The end of what it has printed since this was last asked."""
        text, self._printed = self._printed, b""
        if len(text) > _KEPT_OUTPUT:
            text = b"...\n" + text[-_KEPT_OUTPUT:].split(b"\n", 1)[-1]
        return text.decode(errors="replace").replace("\r\n", "\n")

    def close(self) -> None:
        if self.is_alive:
            self._apart.end()
            self._link.close()

    def _receive(self, limits: Limits) -> object:
        deadline = time.monotonic() + limits.seconds
        while True:
            if self._cancelled.is_set():
                self.close()
                raise Cancelled
            has_spoken = self._apart.has_spoken(_POLL_SECONDS)
            self._drain()
            if has_spoken:
                with contextlib.suppress(EOFError, OSError):
                    return self._link.receive()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(_POLL_SECONDS)
            if (status := self._process.poll()) is not None:
                self._drain()
                if crash := self._apart.crash():
                    raise self._stop(Reason.CRASH, f"the process was killed by {crash}")
                text = f"the process exited with status {status}; solve must return"
                raise self._stop(Reason.EXIT, text)
            if self._apart.memory() - self._idle_memory > limits.memory:
                text = f"it used more than {limits.memory / 2**30:g} GiB of memory"
                raise self._stop(Reason.MEMORY, text)
            if time.monotonic() > deadline:
                text = f"it was still running after {limits.seconds:g} s; is there an endless loop?"
                raise self._stop(Reason.TIME, text)

    def _drain(self) -> None:
        self._printed = (self._printed + self._apart.printed())[-_KEPT_OUTPUT - 1 :]

    def _stop(self, reason: Reason, text: str) -> Stopped:
        if self._process.poll() is None:
            self._apart.ask_for_stacks()
            time.sleep(_DUMP_SECONDS)
        self._apart.stacks.seek(0)
        frames = _FRAME.findall(self._apart.stacks.read().decode(errors="replace"))
        self.close()
        for file, line in frames:
            if self.user_folder and Path(file).parent == self.user_folder:
                where = Location(file, int(line))
                return Stopped(Fault(reason, "\n".join([text, *quoted(where)]), where))
        return Stopped(Fault(reason, text))
