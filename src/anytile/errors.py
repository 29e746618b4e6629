"""The errors and warnings that anytile raises, and the source locations that they point at."""

from __future__ import annotations

import linecache
import os
import sys
from typing import NamedTuple, Self

__all__ = [
    "AnytileError",
    "CompileError",
    "DeadlockError",
    "DeviceError",
    "KernelAssertionError",
    "LaunchError",
    "OutOfBoundsError",
    "OutOfBoundsWarning",
]

_CALLERS_SHOWN = 6
_CONTROL_CHARACTERS = {c: f"\\x{c:02x}" for c in [*range(32), *range(127, 160)] if c not in (9, 10)}


def printable(text: str) -> str:
    """Escapes the characters that would drive a terminal."""
    return text.translate(_CONTROL_CHARACTERS)


class Location(NamedTuple):
    """A span of one line of a kernel. Columns count UTF-8 bytes, as in Python's `ast`."""

    file: str
    line: int
    column: int = 0
    end_column: int | None = None
    caller: Location | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def excerpt(self) -> list[str]:
        """The source line with carets under the span; nothing if the source is gone."""
        source = linecache.getline(self.file, self.line).rstrip().encode()
        if not source:
            return []
        before, span, after = (
            printable(part.decode(errors="replace")).replace("\t", " ")
            for part in (
                source[: self.column],
                source[self.column : self.end_column],
                source[self.end_column or len(source) :],
            )
        )
        before = before.lstrip()
        return [f"    {before}{span}{after}", f"    {' ' * len(before)}{'^' * max(len(span), 1)}"]

    def excerpts(self) -> list[str]:
        """Its own `excerpt`, and then the places and excerpts of its nearest callers."""
        lines, caller = self.excerpt(), self.caller
        for _ in range(_CALLERS_SHOWN):
            if caller:
                lines += [f"  called from {caller}", *caller.excerpt()]
                caller = caller.caller
        return lines


class AnytileError(Exception):
    """The base of every error. It prints with the kernel's line, a caret and a hint."""

    def __init__(
        self, message: str, location: Location | None = None, hint: str | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.location = location
        self.hint = hint

    def __str__(self) -> str:
        lines = [self.message]
        if self.location:
            lines = [f"{self.location}: {self.message}", *self.location.excerpts()]
        if self.hint:
            lines.append(f"  hint: {self.hint}")
        return printable("\n".join(lines))

    def _for_user(self) -> Self:
        """Drops the compiler's own frames, unless ANYTILE_TRACEBACK asks to keep them."""
        if os.environ.get("ANYTILE_TRACEBACK"):
            return self
        self.__cause__, self.__suppress_context__ = None, True
        return self.with_traceback(None)


class CompileError(AnytileError):
    """A kernel is ill-typed, or uses something that is not supported."""


class SharedMemoryError(CompileError):
    """A kernel needs `required` bytes of a GPU's shared memory, which has `limit`."""

    required: int
    limit: int


class LaunchError(AnytileError, TypeError, ValueError):
    """A launch has bad arguments or a bad grid. The originals raise either built-in class."""


class DeviceError(AnytileError, RuntimeError):
    """The GPU or its driver is missing, or refused a request."""


class NeedsGpuError(DeviceError):
    """The CPU cannot stand in for a GPU in this. Under pytest, the test is skipped."""


class DeadlockError(AnytileError, RuntimeError):
    """Every running program of a launch waits for something that will not happen."""


class OutOfBoundsError(AnytileError, IndexError):
    """A kernel wrote outside its array, or to a read-only one. The write was dropped."""


class KernelAssertionError(AnytileError, AssertionError, RuntimeError):
    """An assertion failed while a kernel ran."""


class OutOfBoundsWarning(RuntimeWarning):
    """A kernel read outside its array, and got zero."""


def say(text: str) -> None:
    """Prints a message of anytile's own, apart from what the user's program prints."""
    print(printable(f"anytile: {text}"), file=sys.stderr, flush=True)
