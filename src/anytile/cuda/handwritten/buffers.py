"""Where the bytes of a kernel's own shared buffers lie: swizzled, as TMA and `wgmma` want them.

A buffer is a matrix of bytes. Its rows are grouped into *blocks*, and a block is stored as *panels*
of up to 128 bytes a row, one after another. Within a panel, the 16-byte pieces of each row are
permuted. So any access of up to 16 aligned bytes only has its address mapped.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from anytile import ir
from anytile.gpu.shared_memory.owners import Start, start_of
from anytile.gpu.shared_memory.tiles import BANK_ROW_BYTES
from anytile.gpu.thread_ir import VECTOR_BYTES

SWIZZLE_ROWS = 8
_LEAST_PANEL_BYTES = 32

_Offset = TypeVar("_Offset", int, ir.Value, NDArray[np.int64])


class Matrix(NamedTuple):
    """An access to whole rows and columns of a buffer. Its `axis` runs along a row."""

    start: Start
    rows: int
    bytes: int  # of each of its rows
    pitch: int
    axis: int


def matrix_of(access: ir.Access, size: int) -> Matrix | None:
    """A mask that is the same in all lanes is left to the caller."""
    strides = [int(x.value) for x in access.strides if isinstance(x, ir.Constant)]
    bounds = zip((*access.lows, *access.highs), (0, 0, *access.shape), strict=False)
    if not (
        len(strides) == len(access.shape) == 2
        and size in strides
        and ir.equals(access.offsets, 0)
        and ir.is_uniform(access.mask)
        and all(ir.equals(bound, whole) for bound, whole in bounds)
    ):
        return None
    axis = 1 if strides[1] == size else 0
    rows, width, pitch = access.shape[1 - axis], access.shape[axis] * size, strides[1 - axis]
    return Matrix(start_of(access.start), rows, width, pitch, axis) if width <= pitch else None


@dataclass(frozen=True)
class Buffer:
    """It is not swizzled if it has no `panel`."""

    bytes: int
    pitch: int = 0  # the bytes of a row
    rows: int = 1  # of a block
    panel: int = 0  # the bytes of a row of one

    @property
    def alignment(self) -> int:
        return SWIZZLE_ROWS * self.panel or VECTOR_BYTES

    def repeats_every(self, step: int) -> bool:
        """Whether an offset that is a multiple of `step` further on is mapped so much further."""
        return not self.panel or step % (self.rows * self.pitch) == 0

    def mapped(self, offset: _Offset, divide: Callable[[_Offset, int], _Offset]) -> _Offset:
        if not self.panel:
            return offset
        if self.panel < self.pitch:
            row = divide(offset, self.pitch)
            column, within = offset - row * self.pitch, row & self.rows - 1
            first = (row - within) * self.pitch + (column & -self.panel % (1 << 31)) * self.rows
            offset = first + within * self.panel + (column & self.panel - 1)
        return offset ^ (offset >> 3 & self.panel - VECTOR_BYTES)

    def at(self, offset: int) -> int:
        return self.mapped(offset, int.__floordiv__)

    def has_panels_for(self, matrix: Matrix) -> bool:
        """Whether it is whole panels wide, and starts where the swizzle does."""
        if not self.panel or matrix.pitch != self.pitch or matrix.start.origin < 0:
            return False
        row, column = divmod(matrix.start.origin, self.pitch)
        is_aligned = row % SWIZZLE_ROWS == column % self.panel == matrix.bytes % self.panel == 0
        is_inside = column + matrix.bytes <= self.pitch
        return is_aligned and is_inside and self.repeats_every(matrix.start.step)

    def holds_as_tile(self, matrix: Matrix) -> bool:
        """Whether its rows are evenly spaced too, in each panel."""
        if not self.has_panels_for(matrix) or matrix.rows < SWIZZLE_ROWS:
            return False
        row = matrix.start.origin // self.pitch
        return self.panel == self.pitch or row % self.rows + matrix.rows <= self.rows


def arranged(size: int, matrices: Iterable[Matrix], others: Iterable[Matrix]) -> Buffer:
    """`matrices` are what `wgmma` and TMA use of it. Without any, it suits the `others`."""
    wanted = list(matrices) or list(others)
    if not wanted or size % (pitch := wanted[0].pitch):
        return Buffer(size)
    wanted = [x for x in wanted if x.pitch == pitch]
    panel = math.gcd(BANK_ROW_BYTES, pitch)
    for x in wanted:
        if (narrower := math.gcd(panel, x.bytes, x.start.origin % pitch)) >= _LEAST_PANEL_BYTES:
            panel = narrower
    rows = math.gcd(size // pitch, 1 << max(x.rows for x in wanted).bit_length() - 1)
    for x in wanted:
        if x.start.step % (SWIZZLE_ROWS * pitch) == 0:
            rows = math.gcd(rows, x.start.step // pitch)
    if panel < _LEAST_PANEL_BYTES or rows < SWIZZLE_ROWS:
        return Buffer(size)
    return Buffer(size, pitch, SWIZZLE_ROWS if panel == pitch else rows, panel)
