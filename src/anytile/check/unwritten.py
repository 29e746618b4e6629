"""Follows global memory that nothing has written, such as that of `torch.empty`.

New memory is filled with a *poison*, and an element is unwritten for as long as it holds that. So
no write has to be seen, whether a kernel, PyTorch, NumPy or C makes it, and a copy carries the
poison along. Whatever reads an unwritten element gets zero, so that one fault makes one finding.

The poison is a NaN in a 16-bit float. Any other element under 32 bits could well hold it by chance,
so that is unwritten only if the whole aligned word round it is.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from anytile import ir
from anytile.check.callers import users_line
from anytile.check.extents import Argument, memory_at
from anytile.check.updates import bits
from anytile.errors import Location

LARGEST = 1 << 30  # Filling takes real pages, which a larger allocation may never have needed.

_POISON = 0xFFA5_FFA5_FFA5_FFA5
_WORD = 4
_SCANNED_BYTES = 1 << 18  # at once


@dataclass
class Allocation:
    """Where some unwritten memory came from, and who last had the chance to write it."""

    location: Location | None
    kernel: str | None = None
    launch: Location | None = None
    unit: int = _WORD  # the fewest bytes of poison that show an unwritten element
    written: int = 0  # how many of the first bytes are known to have none

    @property
    def source(self) -> str:
        return f"allocated at {self.location}" if self.location else "allocated"

    @property
    def hint(self) -> str:
        if self.kernel:
            return f"check the grid and the masks of `{self.kernel}`, which left it unwritten"
        return "write it first, as `torch.zeros` does"


# By the address of their storages. A stale entry is harmless, as only the poison is believed.
allocations: dict[int, Allocation] = {}


def _poison(size: int) -> int:
    return _POISON & (1 << 8 * min(size, 8)) - 1


def unit_of(size: int, is_float: bool) -> int:
    return size if size == 2 and is_float else _WORD


def _units(address: int, size: int, unit: int) -> NDArray[np.unsignedinteger]:
    return np.frombuffer(memory_at(address, size - size % unit), f"u{unit}")


def fill(address: int, size: int) -> None:
    _units(address, size, 2).fill(_poison(2))


def allocation_in(address: int, size: int) -> Allocation | None:
    """That of a storage, if any of it is still unwritten. Each written byte is scanned once."""
    if allocation := allocations.get(address):
        for start in range(allocation.written, size, _SCANNED_BYTES):
            allocation.written, length = start, min(size - start, _SCANNED_BYTES)
            if (_units(address + start, length, allocation.unit) == _poison(allocation.unit)).any():
                return allocation
        allocations.pop(address, None)
    return None


def note_launch(address: int, kernel: str) -> None:
    """A kernel that writes to a storage has run."""
    if allocation := allocations.get(address):
        allocation.kernel, allocation.launch = kernel, users_line()


def elements_of(array: Argument, is_float: bool, storage_end: int) -> NDArray[np.bool_]:
    """Which elements of an array are unwritten. Its strides are not negative."""
    size = array.element_size
    if size >= unit_of(size, is_float):
        return np.asarray(array.elements() == _poison(size))
    start, length = array.address - array.address % _WORD, array.extent().high
    flags = np.zeros(length + 2 * _WORD, bool)
    words = _units(start, min(len(flags), storage_end - start), _WORD)
    flags[: words.nbytes] = np.repeat(words == _poison(_WORD), _WORD)
    strides = [stride * size for stride in array.strides]
    return np.ndarray(array.shape, bool, flags.data, array.address - start, strides)


def mark(array: Argument, elements: NDArray[np.bool_]) -> None:
    """Makes some elements unwritten. Its strides are not negative."""
    poison: NDArray[np.unsignedinteger] = np.array(_poison(array.element_size), np.uint64)
    if array.element_size == 1:  # each gets the byte that `fill` would give its address
        pairs = np.full(array.extent().high // 2 + 1, _poison(2), np.uint16)
        poison = np.ndarray(array.shape, np.uint8, pairs.data, array.address % 2, array.strides)
    np.copyto(array.elements(), poison, where=elements)


def lanes_of(access: ir.Access, loaded: ir.Value) -> ir.Value:
    """Builds the tile that says which lanes of a load have read an unwritten element."""
    size = loaded.dtype.size
    if size < unit_of(size, loaded.dtype.is_float):
        offsets = access.lane_offsets()
        offsets -= ir.address_of(access.base) + offsets & _WORD - 1
        loaded = ir.load(ir.Access.gather(access.base, offsets, access.live_lanes()), ir.U32)
    return ir.equal(bits(loaded), _poison(loaded.dtype.size))
