"""The picture of an array: which programs of a launch touch which of its elements.

Elements are gathered into *cells*, and programs into *groups*, so that a picture's size is bounded.
"""

import math
import zlib
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MOST_GROUPS = 1024
BY_GROUP = "read", "written", "masked"  # the layers that have a plane of cells for each group
SHARED = "out_of_bounds", "racing"  # and those that have one plane
_MOST_CELLS = 64  # along each axis of the array itself


class Layout(NamedTuple):
    """Of an array that a launch is given. Strides count elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    element_size: int

    @property
    def bytes(self) -> int:
        sizes = (n for n, stride in zip(self.shape, self.strides, strict=True) if stride or not n)
        return math.prod(sizes) * self.element_size


def _block(size: int, most: int) -> int:
    """The least power of two that cuts `size` into at most `most` pieces."""
    return 1 << (max(-(-size // most), 1) - 1).bit_length()


class Canvas(NamedTuple):
    """An array as rows of memory. Position `p` from its lowest element is in row `p // pitch`.

    One row of cells lies above it, and margins below and to the right, for the lanes outside it.
    """

    lowest: int  # the position of that element, from the array's address
    span: int  # of the positions
    pitch: int
    step: int  # between columns
    width: int
    height: int
    cell_width: int
    cell_height: int
    columns: int  # of cells, with the margins
    rows: int
    is_wrapped: bool  # the array has one axis, which is cut into rows
    is_transposed: bool

    @staticmethod
    def of(layout: Layout) -> "Canvas":
        pairs = list(enumerate(zip(layout.strides, layout.shape, strict=True)))
        axes = sorted((abs(stride), n, k) for k, (stride, n) in pairs if stride and n > 1)
        lowest = sum(stride * (n - 1) for _, (stride, n) in pairs if stride < 0)
        span = 1 + sum(stride * (n - 1) for stride, n, _ in axes) if layout.bytes else 0
        is_wrapped = len(axes) < 2 or axes[1][0] < axes[0][0] * axes[0][1]
        if is_wrapped:
            step = axes[0][0] if len(axes) == 1 else 1
            count = -(-span // step)
            cell_width, cell_height = _block(count, _MOST_CELLS**2), 1
            width = min(_block(count, 1), _MOST_CELLS * cell_width)
            pitch, margin = width * step, 0
        else:
            (step, width, _), pitch = axes[0], axes[1][0]
            cell_width = _block(width, _MOST_CELLS)
            cell_height, margin = _block(-(-span // pitch), _MOST_CELLS), _MOST_CELLS // 2
        height = -(-span // pitch)
        cells = -(-width // cell_width) + margin, 1 + -(-height // cell_height) + _MOST_CELLS // 4
        sizes = width, height, cell_width, cell_height, *cells
        is_transposed = not is_wrapped and axes[0][2] < axes[1][2]
        return Canvas(lowest, span, pitch, step, *sizes, is_wrapped, is_transposed)

    @property
    def cells(self) -> int:
        return self.rows * self.columns


class Groups(NamedTuple):
    """The grid in two axes: its first, and the other two as one."""

    width: int  # in programs
    height: int
    columns: int
    rows: int

    @staticmethod
    def of(grid: tuple[int, ...]) -> "Groups":
        groups = Groups(1, 1, grid[0], grid[1] * grid[2])
        while groups.total > MOST_GROUPS:
            groups = groups.merged()
        return groups

    @property
    def total(self) -> int:
        return self.columns * self.rows

    def merged(self) -> "Groups":
        if self.columns >= self.rows:
            return self._replace(width=2 * self.width, columns=-(-self.columns // 2))
        return self._replace(height=2 * self.height, rows=-(-self.rows // 2))


@dataclass(frozen=True)
class Picture:
    array: str
    layout: Layout
    canvas: Canvas
    grid: tuple[int, ...]
    groups: Groups
    # A bit for each cell of each plane, by rows, compressed with zlib. Empty layers are left out.
    layers: dict[str, bytes]
    may_be_ordered: bool  # the kernel synchronises, so "racing" elements may be in no race

    def layer(self, name: str) -> NDArray[np.bool_]:
        """Its axes are the groups, if it has them, and the rows and columns of cells."""
        planes = (self.groups.rows, self.groups.columns) if name in BY_GROUP else ()
        shape = (*planes, self.canvas.rows, self.canvas.columns)
        if name not in self.layers:
            return np.zeros(shape, bool)
        bits = np.frombuffer(zlib.decompress(self.layers[name]), np.uint8)
        return np.unpackbits(bits, count=math.prod(shape)).view(bool).reshape(shape)

    def coarser(self) -> "Picture":
        """With half as many groups."""
        groups, layers = self.groups.merged(), dict(self.layers)
        axis = 1 if groups.width > self.groups.width else 0
        for name in set(BY_GROUP) & layers.keys():
            cells = self.layer(name)
            pairs = np.arange(0, cells.shape[axis], 2)
            layers[name] = packed(np.logical_or.reduceat(cells, pairs, axis))
        return replace(self, groups=groups, layers=layers)


def packed(cells: NDArray[np.generic]) -> bytes:
    return zlib.compress(np.packbits(cells.view(np.uint8)).tobytes())
