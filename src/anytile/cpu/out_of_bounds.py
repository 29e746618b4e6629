"""Turns the out-of-bounds accesses that a kernel noted into warnings and errors."""

import warnings

import numpy as np

from anytile.cpu import job as jobs
from anytile.cpu.kernel import Layout
from anytile.errors import OutOfBoundsError, OutOfBoundsWarning


class Reporter:
    """Keeps one kernel's log of reads, which lasts from launch to launch."""

    def __init__(self, layout: Layout) -> None:
        self._sites = layout.sites
        offsets = jobs.argument_offsets([x.dtype for x in layout.parameters])
        self._names = {at: f"`{x.name}`" for at, x in zip(offsets, layout.parameters, strict=True)}
        self._log = np.zeros(jobs.READ_LOG_BYTES // 8, np.int64)
        self._warned: set[tuple[int, str | None]] = set()
        self.log_address: int = self._log.ctypes.data

    def report(self, fields: memoryview) -> None:
        """Warns once of each array that each site reads outside, and raises for the first write."""
        try:
            self._warn(fields)
        finally:  # a filter may have made a warning an error, and the write matters more
            first = jobs.OUT_OF_BOUNDS_WRITE // 8
            site, memory, offset = fields[first : first + 3]
            if site:
                message = self._describe("writes", fields, memory, offset)
                hint = "the write was dropped; check its mask"
                raise OutOfBoundsError(message, self._sites[site - 1], hint)

    def _warn(self, fields: memoryview) -> None:
        for site, memory, offset in self._log[1:].reshape(-1, 3)[: self._log[0]].tolist():
            if site and (key := (site, self._names.get(memory))) not in self._warned:
                self._warned.add(key)
                message = f"{self._describe('reads', fields, memory, offset)}; it gives zero"
                file, line = (self._sites[site - 1] or ("<kernel>", 0))[:2]
                warnings.warn_explicit(message, OutOfBoundsWarning, file, line)

    def _describe(self, verb: str, fields: memoryview, memory: int, offset: int) -> str:
        if not memory:
            return f"this {verb} at the address {offset:#x}"
        if not (name := self._names.get(memory)):
            return f"this {verb} outside a local buffer, at byte {offset:,}"
        address, low, high, writable = fields[memory // 8 : memory // 8 + 4]
        if verb == "writes" and not writable:
            return f"this writes to {name}, which is read-only"
        span = f"bytes {low - address:,} up to {high - address:,}" if high > low else "no bytes"
        return f"this {verb} outside {name}: at byte {offset:,}, where it has {span}"
