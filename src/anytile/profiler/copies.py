"""Private copies of a launch's arrays, on which a kernel can run without a trace."""

import ctypes
from collections.abc import Callable, Collection, Hashable, Sequence

from anytile import ir
from anytile.cpu.threads import aligned_bytes
from anytile.interpreter import Region, arguments_in

Copy = Callable[[int, int, int], object]  # (to, from, bytes), as C's `memmove`
_PAGE = 4096


class Copies:
    """Of the storages of the arrays in `groups`. Arrays that overlap still do."""

    def __init__(
        self, function: ir.Function, words: Sequence[ir.Number], groups: Collection[Hashable]
    ) -> None:
        self._arguments = list(zip(function.parameters, arguments_in(function, words), strict=True))
        self._spans: dict[int, tuple[int, int]] = {}
        for parameter, x in self._arguments:
            if isinstance(x, Region) and parameter.group in groups:
                low, high = self._spans.get(parameter.group, (x.low, x.high))
                self._spans[parameter.group] = min(low, x.low), max(high, x.high)
        self.bytes = sum(high - low for low, high in self._spans.values())
        self._blocks: dict[int, tuple[object, int]] = {}

    def refresh(self, copy: Copy = ctypes.memmove) -> list[ir.Number]:
        """Makes the copies equal to the arrays, and gives the words of a launch on them."""
        distances = {}
        for group, (low, high) in self._spans.items():
            if group not in self._blocks:
                self._blocks[group] = aligned_bytes(high - low + _PAGE)
            start = self._blocks[group][1] + low % _PAGE  # so that it is aligned alike
            distances[group] = start - low
            if high > low:
                copy(start, low, high - low)
        words: list[ir.Number] = []
        for parameter, x in self._arguments:
            if isinstance(x, Region):
                words += [*(at + distances.get(parameter.group, 0) for at in x[:3]), x.writable]
            else:
                words.append(x)
        return words
