"""Which bytes are an array's elements, as opposed to the rest of its storage."""

import ctypes
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from anytile.check.state import MOST_GAPS

_UNKNOWN_LENGTH = 1 << 48  # a bare pointer is given all of memory


def memory_at(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address))


class Extent(NamedTuple):
    """Runs of `run` bytes, from the offset `low`, repeated by each (stride, count) of `gaps`."""

    low: int
    run: int
    gaps: tuple[tuple[int, int], ...] = ()  # the widest stride first

    @property
    def high(self) -> int:
        return self.low + self.run + sum(stride * (count - 1) for stride, count in self.gaps)

    @property
    def is_known(self) -> bool:
        """Whether it has any bytes, and they are those of one array."""
        return 0 < self.high - self.low < _UNKNOWN_LENGTH


class Argument(NamedTuple):
    """An array that a launch is given. Strides count elements."""

    address: int
    is_writable: bool
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    element_size: int

    def _axes(self) -> list[tuple[int, int, int]]:
        """The size of stride in bytes, count and position of those that move, the least first."""
        pairs = enumerate(zip(self.strides, self.shape, strict=True))
        return sorted((abs(s) * self.element_size, n, k) for k, (s, n) in pairs if s and n > 1)

    def extent(self) -> Extent:
        """Where axes interleave in no regular way, what lies between counts as elements too."""
        if 0 in self.shape:
            return Extent(0, 0)
        axes = self._axes()
        extent = Extent(
            -sum(s * (n - 1) for s, n, k in axes if self.strides[k] < 0), self.element_size
        )
        for stride, count, _ in axes:
            span, reach = extent.high - extent.low, stride * (count - 1)
            step, repeats = extent.gaps[0] if extent.gaps else (0, 0)
            if step and stride % step == 0 and stride <= step * repeats:
                extent = extent._replace(gaps=((step, repeats + reach // step), *extent.gaps[1:]))
            elif stride < (span if step else span + 1) or len(extent.gaps) == MOST_GAPS:
                extent = Extent(extent.low, span + reach)
            else:
                extent = extent._replace(gaps=((stride, count), *extent.gaps))
        return extent

    def contents(self) -> NDArray[np.uint8]:
        """A view of its elements' bytes, each once."""
        extent = self.extent()
        memory = memory_at(self.address + extent.low, extent.high - extent.low)
        strides, shape = zip(*extent.gaps, (1, extent.run), strict=True)
        return np.ndarray(shape, np.uint8, memory, 0, strides)

    def elements(self) -> NDArray[np.unsignedinteger]:
        """A view of their bits. Of an element wider than a word, it has the first word."""
        extent, dtype = self.extent(), f"u{min(self.element_size, 8)}"
        memory = memory_at(self.address + extent.low, extent.high - extent.low)
        strides = [stride * self.element_size for stride in self.strides]
        return np.ndarray(self.shape, dtype, memory, -extent.low, strides)

    def index_of(self, offset: int) -> tuple[int, ...] | None:
        """That of the element at a byte offset, if it plainly has one."""
        index, rest = [0] * len(self.shape), offset - self.extent().low
        for stride, count, k in reversed(self._axes()):
            at = min(rest // stride, count - 1)
            index[k], rest = count - 1 - at if self.strides[k] < 0 else at, rest - at * stride
        return tuple(index) if min(index, default=0) >= 0 <= rest < self.element_size else None
